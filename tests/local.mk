c_tests = \
	tests/formats/test_format \
	tests/codelets/test_kernels \
	tests/codelets/test_attention \
	tests/codelets/test_ops \
	tests/config/test_resolve \
	tests/disk/test_folder \
	tests/engine/test_engine \
	tests/engine/test_grammar_work \
	tests/engine/test_reads \
	tests/engine/test_session \
	tests/generate/test_batching \
	tests/generate/test_queue \
	tests/generate/test_speculation \
	tests/offload/test_cache \
	tests/plan/test_plan \
	tests/profile/test_figures \
	tests/runtime/test_crowding \
	tests/runtime/test_machine \
	tests/runtime/test_numa \
	tests/runtime/test_parking \
	tests/runtime/test_ranges \
	tests/runtime/test_schedule \
	tests/runtime/test_tasks \
	tests/runtime/test_timeshare \
	tests/runtime/test_turns \
	tests/state/test_disk \
	tests/state/test_sequence \
	tests/text/test_parser \
	tests/text/test_sampler

python_tests = \
	tests/cli/test_agreement.py \
	tests/cli/test_apply.py \
	tests/cli/test_architectures.py \
	tests/cli/test_cache_dir.py \
	tests/cli/test_chat.py \
	tests/cli/test_commands.py \
	tests/cli/test_controls.py \
	tests/cli/test_conversation.py \
	tests/cli/test_dump.py \
	tests/cli/test_families.py \
	tests/cli/test_formats.py \
	tests/cli/test_gpu.py \
	tests/cli/test_gpu_cards.py \
	tests/cli/test_gpu_matrix.py \
	tests/cli/test_graph.py \
	tests/cli/test_histories.py \
	tests/cli/test_hub.py \
	tests/cli/test_info.py \
	tests/cli/test_install.py \
	tests/cli/test_invariance.py \
	tests/cli/test_kv_types.py \
	tests/cli/test_layers.py \
	tests/cli/test_limits.py \
	tests/cli/test_llama_flags.py \
	tests/cli/test_logits.py \
	tests/cli/test_model_files.py \
	tests/cli/test_offload.py \
	tests/cli/test_oracle_prompts.py \
	tests/cli/test_oracles.py \
	tests/cli/test_paging.py \
	tests/cli/test_policies.py \
	tests/cli/test_prediction_head.py \
	tests/cli/test_profile.py \
	tests/cli/test_properties.py \
	tests/cli/test_ranks.py \
	tests/cli/test_real_shapes.py \
	tests/cli/test_replay.py \
	tests/cli/test_run.py \
	tests/cli/test_sampling.py \
	tests/cli/test_sequences.py \
	tests/cli/test_speculation.py \
	tests/cli/test_stored.py \
	tests/cli/test_surroundings.py \
	tests/cli/test_templates.py \
	tests/cli/test_text.py \
	tests/cli/test_tokenizers.py \
	tests/cli/test_unread.py \
	tests/cli/test_weights.py \
	tests/emu/test_planted.py \
	tests/server/test_agents.py \
	tests/server/test_batch.py \
	tests/server/test_cache.py \
	tests/server/test_clients.py \
	tests/server/test_controls.py \
	tests/server/test_conversations.py \
	tests/server/test_fields.py \
	tests/server/test_log.py \
	tests/server/test_memory.py \
	tests/server/test_places.py \
	tests/server/test_requests.py \
	tests/server/test_safety.py \
	tests/server/test_schema_checks.py \
	tests/server/test_schemas.py \
	tests/server/test_strain.py \
	tests/server/test_traffic.py \
	tests/text/test_replies.py \
	tests/text/test_round_trip.py \
	tests/text/test_schema_grammars.py

# The archives refer to each other, so they are listed twice.
LDADD = $(noinst_LIBRARIES) $(LDADD_ENGINE) $(CMOCKA_LIBS)

# The long programs come first, so that no core waits for one at the end.
TESTS = $(cross_tests)
left_out =
check_PROGRAMS = tests/engine/mixer tests/text/schema_probe tests/text/replay

# These hold the engine's tasks, or make up its clocks.
hooks_sources = tests/support/hooks.c tests/support/hooks.h
hooks_ldflags = $(AM_LDFLAGS) -Wl,--wrap=moe_cpu_run,--wrap=sem_clockwait \
	-Wl,--wrap=clock_gettime,--wrap=pthread_getcpuclockid
timed_sources = $(hooks_sources) tests/support/timed_engine.h
check_PROGRAMS += moe-sched-held
moe_sched_held_SOURCES = $(moe_sched_SOURCES) $(hooks_sources) tests/support/held.c
moe_sched_held_LDADD = $(moe_sched_LDADD)
moe_sched_held_LDFLAGS = $(hooks_ldflags) -Wl,--wrap=moe_ranges_deal,--wrap=moe_ranges_take
tests_runtime_test_parking_SOURCES = tests/runtime/test_parking.c $(timed_sources)
tests_runtime_test_parking_LDFLAGS = $(hooks_ldflags) -Wl,--wrap=sem_wait
tests_runtime_test_schedule_SOURCES = tests/runtime/test_schedule.c $(hooks_sources)
tests_runtime_test_schedule_LDFLAGS = $(hooks_ldflags)
tests_runtime_test_tasks_SOURCES = tests/runtime/test_tasks.c $(timed_sources)
tests_runtime_test_tasks_LDFLAGS = $(hooks_ldflags) \
	-Wl,--wrap=moe_team_begin,--wrap=moe_budget_limit_cores
tests_runtime_test_turns_SOURCES = tests/runtime/test_turns.c $(timed_sources)
tests_runtime_test_turns_LDFLAGS = $(hooks_ldflags)

tests_engine_test_reads_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=io_uring_queue_init,--wrap=moe_source_open \
	-Wl,--wrap=open,--wrap=open64

# The GPU's tests are linked twice: with CUDA, and with the emulated device.
if CUDA
gpu_tests = tests/codelets/test_gpu_latent tests/codelets/test_gpu_ops tests/engine/test_gpu_families \
	tests/engine/test_gpu_model tests/engine/test_gpu_size tests/engine/test_offload
c_tests += $(gpu_tests) tests/codelets/test_gpu_latent_emulated \
	tests/codelets/test_gpu_ops_emulated tests/engine/test_gpu_model_emulated \
	tests/engine/test_gpu_families_emulated tests/engine/test_gpu_size_emulated \
	tests/engine/test_offload_emulated tests/emu/test_counts tests/emu/test_overlap
check_DATA = moe-sched-emu$(EXEEXT) codelets/cuda/stream.ptx codelets/cuda/tile_int8.ptx \
	codelets/cuda/tile_half.ptx
check_PROGRAMS += tests/emu/planted tests/engine/mixer_emulated
endif

tests_codelets_test_gpu_latent_SOURCES = tests/codelets/test_gpu_latent.c tests/support/gpu_trial.c
tests_codelets_test_gpu_latent_emulated_SOURCES = $(tests_codelets_test_gpu_latent_SOURCES)
tests_codelets_test_gpu_latent_emulated_LDADD = $(emu_ldadd) $(CMOCKA_LIBS)
tests_codelets_test_gpu_latent_emulated_LDFLAGS = $(emu_ldflags)
tests_codelets_test_gpu_ops_SOURCES = tests/codelets/test_gpu_ops.c tests/support/gpu_trial.c
tests_codelets_test_gpu_ops_emulated_SOURCES = $(tests_codelets_test_gpu_ops_SOURCES)
tests_codelets_test_gpu_ops_emulated_LDADD = $(emu_ldadd) $(CMOCKA_LIBS)
tests_codelets_test_gpu_ops_emulated_LDFLAGS = $(emu_ldflags)
tests_engine_test_gpu_families_emulated_SOURCES = tests/engine/test_gpu_families.c
tests_engine_test_gpu_families_emulated_LDADD = $(emu_ldadd) $(CMOCKA_LIBS)
tests_engine_test_gpu_families_emulated_LDFLAGS = $(emu_ldflags)
tests_engine_test_gpu_model_emulated_SOURCES = tests/engine/test_gpu_model.c
tests_engine_test_gpu_model_emulated_LDADD = $(emu_ldadd) $(CMOCKA_LIBS)
tests_engine_test_gpu_model_emulated_LDFLAGS = $(emu_ldflags)
tests_engine_test_gpu_size_emulated_SOURCES = tests/engine/test_gpu_size.c
tests_engine_test_gpu_size_emulated_LDADD = $(emu_ldadd) $(CMOCKA_LIBS)
tests_engine_test_gpu_size_emulated_LDFLAGS = $(emu_ldflags)
wrapped_for_offload = -Wl,--wrap=cudaMalloc,--wrap=cudaDeviceGetAttribute
tests_engine_test_offload_LDFLAGS = $(AM_LDFLAGS) $(wrapped_for_offload)
tests_engine_test_offload_emulated_SOURCES = tests/engine/test_offload.c
tests_engine_test_offload_emulated_LDADD = $(emu_ldadd) $(CMOCKA_LIBS)
tests_engine_test_offload_emulated_LDFLAGS = $(emu_ldflags) $(wrapped_for_offload)
tests_engine_mixer_emulated_SOURCES = tests/engine/mixer.c
tests_engine_mixer_emulated_LDADD = $(emu_ldadd)
tests_engine_mixer_emulated_LDFLAGS = $(emu_ldflags)
tests_emu_test_counts_LDADD = $(emu_ldadd) $(CMOCKA_LIBS)
tests_emu_test_counts_LDFLAGS = $(emu_ldflags)
tests_emu_test_overlap_LDADD = $(emu_ldadd) $(CMOCKA_LIBS)
tests_emu_test_overlap_LDFLAGS = $(emu_ldflags) \
	-Wl,--wrap=moe_cpu_run_stage,--wrap=moe_gpu_run,--wrap=moe_gpu_launch,--wrap=moe_upload \
	-Wl,--wrap=cudaGraphLaunch
tests_emu_planted_SOURCES =
tests_emu_planted_LDADD = tests/emu/planted.emu.o $(emu_ldadd)
tests_emu_planted_LDFLAGS = $(emu_ldflags)

# The AVX-512 and AVX-VNNI kernels again, on SIMDe, for a processor that lacks them.
if HAVE_SIMDE
c_tests += tests/codelets/test_kernels_simulated
else
left_out += 'the simulated kernels need SIMDe'
endif
tests_codelets_test_kernels_simulated_SOURCES = tests/codelets/test_kernels.c \
	codelets/kernels/avx512.c codelets/kernels/avx512_int16.c codelets/kernels/avx512_int8.c \
	codelets/kernels/avx512_matvec.c codelets/kernels/avx512bw.c codelets/kernels/avx512bw_matvec.c \
	codelets/kernels/avxvnni.c codelets/kernels/avxvnni_matvec.c
tests_codelets_test_kernels_simulated_CPPFLAGS = -isystem $(srcdir)/tests/support/simde -DSIMULATED \
	$(AM_CPPFLAGS)
tests_codelets_test_kernels_simulated_CFLAGS = $(AM_CFLAGS) -Wno-psabi

if HAVE_CMOCKA
check_PROGRAMS += $(c_tests)
TESTS += $(c_tests)
else
left_out += 'the C tests need cmocka'
endif
TESTS += $(python_tests)

check-local:
	@for reason in $(left_out); do echo "SKIP: $$reason"; done

# The quick check: the other C tests, and then the cases that tests/conftest.py chooses.
slow_c_tests = $(gpu_tests) %_emulated %_simulated %/test_kernels %/test_counts %/test_overlap
quick_programs = $(filter-out $(slow_c_tests),$(check_PROGRAMS))
.PHONY: check-quick
check-quick:
	$(MAKE) $(AM_MAKEFLAGS) check check_PROGRAMS='$(quick_programs)' \
		TESTS='$(filter $(c_tests),$(quick_programs))'
	$(AM_TESTS_ENVIRONMENT) $(LOG_COMPILER) --quick

LOG_COMPILER = $(srcdir)/tests/support/run-test.sh
LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh
AM_TESTS_ENVIRONMENT = export MOE_SCHED='$(abs_builddir)/moe-sched' \
	STARPU_PERF_MODEL_DIR='$(abs_builddir)/tests/starpu';

EXTRA_DIST += $(python_tests) tests/emu/planted.cu tests/fixtures tests/fuzz \
	tests/check-skips.sh \
	tests/conftest.py \
	tests/requirements.txt \
	tests/server/conftest.py \
	tests/support/budget.h \
	tests/support/commas.c \
	tests/support/families.py \
	tests/support/gguf_file.py \
	tests/support/gpu.h \
	tests/support/gpu_trial.h \
	tests/support/held.py \
	tests/support/histories.py \
	tests/support/hub.py \
	tests/support/oracle.py \
	tests/support/processes.py \
	tests/support/program.py \
	tests/support/prompts.py \
	tests/support/pydantic_models.py \
	tests/support/qmoe.py \
	tests/support/random_model.py \
	tests/support/random_schemas.py \
	tests/support/replay.py \
	tests/support/requests.h \
	tests/support/run-test.sh \
	tests/support/schemas.py \
	tests/support/seeded.py \
	tests/support/server.py \
	tests/support/simde/immintrin.h \
	tests/support/plain_job.h \
	tests/support/testing.h \
	tests/support/traces.py \
	tests/support/transformers_prompts.py \
	tests/support/zod_schemas.py

clean-local:
	rm -rf tests/starpu bundle bundle.tar.xz
