project_includes = -I$(srcdir) -I$(srcdir)/src -I$(srcdir)/include
AM_CPPFLAGS = -D_GNU_SOURCE -DMOE_DATA_FOLDER='"$(pkgdatadir)"' -DMOE_SOURCE_FOLDER='"$(srcdir)"' \
	$(project_includes) \
	$(STARPU_CFLAGS) $(DEPS_CFLAGS) $(EDIT_CFLAGS) $(HTTP_CFLAGS)

# WERROR=-Werror, in the environment or on the command line, makes warnings errors.
#
# No contraction: a multiply and an add that fused in one copy of a loop, and not in another, would
# break the invariance rule.
AM_CFLAGS = -std=gnu11 -fPIC -fno-semantic-interposition -ffp-contract=off \
	-Wall -Wextra -Wshadow -Wstrict-prototypes \
	-Wmissing-prototypes -Wformat=2 -Wno-missing-field-initializers $(WERROR)
AM_LDFLAGS = -Wl,-rpath,'$$ORIGIN/../lib/moe-sched' -Wl,-rpath,$(STARPU_LIBDIR)
LDADD_ENGINE = $(noinst_LIBRARIES) $(XGRAMMAR_LIBS) $(STARPU_LIBS) $(CUDA_LIBS) $(DEPS_LIBS)
moe_sched_LDADD = $(LDADD_ENGINE) $(EDIT_LIBS) $(HTTP_LIBS)

ARFLAGS = cr
noinst_LIBRARIES = libmoe.a
libmoe_a_SOURCES = \
	include/moe_sched.h \
	codelets/activity.h \
	codelets/attention/attention.c \
	codelets/attention/attention.h \
	codelets/attention/bundle.c \
	codelets/attention/bundle.h \
	codelets/attention/kv_cache.c \
	codelets/attention/kv_cache.h \
	codelets/attention/latent.c \
	codelets/attention/latent.h \
	codelets/attention/projection.c \
	codelets/attention/projection.h \
	codelets/attention/rope.c \
	codelets/attention/rope.h \
	codelets/attention/softmax.c \
	codelets/attention/softmax.h \
	codelets/batch.h \
	codelets/combine.c \
	codelets/concat.c \
	codelets/convolution.c \
	codelets/convolution.h \
	codelets/cuda/cuda.h \
	codelets/cuda/layout.c \
	codelets/cuda/layout.h \
	codelets/cuda/mailbox.h \
	codelets/cuda/tuning.c \
	codelets/cuda/tuning.h \
	codelets/cuda_ops.h \
	codelets/embedding.c \
	codelets/expert.c \
	codelets/expert.h \
	codelets/gate.c \
	codelets/group.c \
	codelets/hidden_state.c \
	codelets/journal.c \
	codelets/journal.h \
	codelets/kernels/activation.h \
	codelets/kernels/float_kernels.h \
	codelets/kernels/int16.h \
	codelets/kernels/int16_kernels.h \
	codelets/kernels/int16_product.h \
	codelets/kernels/int8_abreast.h \
	codelets/kernels/int8_byte_dots.h \
	codelets/kernels/int8_copies.h \
	codelets/kernels/int8_entries.h \
	codelets/kernels/int8_matmul.h \
	codelets/kernels/int8_matvec.h \
	codelets/kernels/int8_parts.h \
	codelets/kernels/int8_stretch.h \
	codelets/kernels/int8_vnni.h \
	codelets/kernels/int8_weights.h \
	codelets/kernels/kernels.h \
	codelets/kernels/quads.h \
	codelets/kernels/scalar.c \
	codelets/kernels/select.c \
	codelets/kernels/unpack.h \
	codelets/kernels/vector.h \
	codelets/linear.c \
	codelets/matmul.c \
	codelets/matmul.h \
	codelets/op.c \
	codelets/op.h \
	codelets/ops.c \
	codelets/rmsnorm.c \
	codelets/rmsnorm.h \
	codelets/routed_experts.c \
	codelets/router.c \
	codelets/router.h \
	codelets/rows.c \
	codelets/scan/delta_rule.c \
	codelets/scan/scan.c \
	codelets/scan/scan.h \
	codelets/scan/selective_scan.c \
	codelets/shared_expert.c \
	codelets/slice.c \
	codelets/slice.h \
	codelets/softcap.c \
	codelets/value.h \
	src/base/arena.c \
	src/base/arena.h \
	src/base/arith.h \
	src/base/bytes.c \
	src/base/bytes.h \
	src/base/candidates.h \
	src/base/data.c \
	src/base/data.h \
	src/base/error.c \
	src/base/error.h \
	src/base/files.c \
	src/base/files.h \
	src/base/json.c \
	src/base/json.h \
	src/base/list.h \
	src/base/names.c \
	src/base/names.h \
	src/base/plain_locale.h \
	src/base/random.h \
	src/base/span.h \
	src/base/table.c \
	src/base/table.h \
	src/base/tally_layout.h \
	src/base/timing.h \
	src/base/utf8.c \
	src/base/utf8.h \
	src/base/yaml_load.c \
	src/base/yaml_tree.c \
	src/base/yaml_tree.h \
	src/config/config.h \
	src/config/devices.c \
	src/config/features.c \
	src/config/identity.c \
	src/config/machine.h \
	src/config/plans.c \
	src/config/private.h \
	src/config/resolve.c \
	src/config/settings.c \
	src/config/settings.h \
	src/config/setup_json.c \
	src/disk/folder.c \
	src/disk/folder.h \
	src/disk/reader.c \
	src/disk/reader.h \
	src/engine/configure.c \
	src/engine/engine.c \
	src/engine/engine.h \
	src/engine/generation.c \
	src/engine/profile.c \
	src/engine/session.c \
	src/engine/thread.c \
	src/engine/thread.h \
	src/formats/blocks.c \
	src/formats/blocks.h \
	src/formats/codebook.c \
	src/formats/codebooks.inc \
	src/formats/format.c \
	src/formats/format.h \
	src/formats/half.h \
	src/formats/layout.h \
	src/formats/tensor.c \
	src/formats/tensor.h \
	src/generate/batching.c \
	src/generate/batching.h \
	src/generate/draft.h \
	src/generate/loop.c \
	src/generate/loop.h \
	src/generate/masks.c \
	src/generate/masks.h \
	src/generate/ngram.c \
	src/generate/ngram.h \
	src/generate/odds.h \
	src/generate/queue.c \
	src/generate/queue.h \
	src/generate/reply.c \
	src/generate/reply.h \
	src/generate/request.h \
	src/generate/speculation.c \
	src/generate/speculation.h \
	src/generate/step_cost.c \
	src/generate/step_cost.h \
	src/generate/tracker.c \
	src/generate/tracker.h \
	src/hub/cache.c \
	src/hub/cache.h \
	src/hub/choice.c \
	src/hub/download.c \
	src/hub/download.h \
	src/hub/http.c \
	src/hub/http.h \
	src/hub/listing.c \
	src/hub/listing.h \
	src/hub/pull.c \
	src/hub/settings.c \
	src/hub/settings.h \
	src/loader/file.c \
	src/loader/file.h \
	src/loader/gguf.c \
	src/loader/gguf.h \
	src/loader/mapping.c \
	src/loader/mapping.h \
	src/loader/pages.c \
	src/loader/pages.h \
	src/loader/safetensors.c \
	src/loader/safetensors.h \
	src/loader/shards.c \
	src/model/find_graph.c \
	src/model/find_graph.h \
	src/model/model.c \
	src/model/model.h \
	src/model/prepare_text.c \
	src/model/prompt.c \
	src/model/reply_grammar.c \
	src/model/reply_parser.c \
	src/model/sampling_defaults.c \
	src/network/metadata_checks.c \
	src/network/metadata_checks.h \
	src/network/mtp_head.c \
	src/network/mtp_head.h \
	src/network/network.c \
	src/network/network.h \
	src/network/weights.c \
	src/network/weights.h \
	src/offload/cache.c \
	src/offload/cache.h \
	src/offload/replay.c \
	src/offload/routing.c \
	src/offload/routing.h \
	src/offload/speeds.c \
	src/offload/speeds.h \
	src/offload/tournament.h \
	src/plan/footprint.c \
	src/plan/footprint.h \
	src/plan/placement.c \
	src/plan/placement.h \
	src/plan/plan.c \
	src/plan/plan.h \
	src/plan/ranks.c \
	src/plan/runs.c \
	src/plan/sizes.c \
	src/plan/sizes.h \
	src/profile/figures.c \
	src/profile/figures.h \
	src/profile/records.h \
	src/profile/report.c \
	src/profile/tally.c \
	src/profile/tally.h \
	src/profile/trace.c \
	src/profile/trace.h \
	src/runtime/buffer_set.c \
	src/runtime/cluster/cluster.h \
	src/runtime/cluster/launcher.c \
	src/runtime/cluster/pipeline.h \
	src/runtime/core/data.c \
	src/runtime/core/data.h \
	src/runtime/core/dispatch.c \
	src/runtime/core/dispatch.h \
	src/runtime/core/fxt.c \
	src/runtime/core/fxt.h \
	src/runtime/core/internal.h \
	src/runtime/core/pager.c \
	src/runtime/core/pager.h \
	src/runtime/core/paging.c \
	src/runtime/core/paging.h \
	src/runtime/core/scheduler.c \
	src/runtime/core/scheduler.h \
	src/runtime/core/stopwatch.c \
	src/runtime/core/stopwatch.h \
	src/runtime/core/task.c \
	src/runtime/core/task.h \
	src/runtime/core/topology.c \
	src/runtime/core/topology.h \
	src/runtime/cpu/crowding.c \
	src/runtime/cpu/crowding.h \
	src/runtime/cpu/follow_on.c \
	src/runtime/cpu/follow_on.h \
	src/runtime/cpu/numa.c \
	src/runtime/cpu/numa.h \
	src/runtime/cpu/parking.c \
	src/runtime/cpu/parking.h \
	src/runtime/cpu/ranges.c \
	src/runtime/cpu/ranges.h \
	src/runtime/cpu/stage.c \
	src/runtime/cpu/stage.h \
	src/runtime/cpu/team.c \
	src/runtime/cpu/team.h \
	src/runtime/disk.c \
	src/runtime/gpu/gpu.h \
	src/runtime/gpu/private.h \
	src/runtime/host.c \
	src/runtime/private.h \
	src/runtime/record/facts.c \
	src/runtime/record/private.h \
	src/runtime/record/recorder.c \
	src/runtime/record/recorder.h \
	src/runtime/record/starvz.c \
	src/runtime/record/starvz.h \
	src/runtime/runtime.c \
	src/runtime/runtime.h \
	src/runtime/saver.c \
	src/runtime/saver.h \
	src/runtime/system/calibration.c \
	src/runtime/system/calibration.h \
	src/runtime/system/cgroup.c \
	src/runtime/system/cgroup.h \
	src/runtime/system/policies.c \
	src/runtime/system/policies.h \
	src/runtime/system/preflight.c \
	src/runtime/system/preflight.h \
	src/runtime/system/probe.c \
	src/runtime/system/probe.h \
	src/runtime/system/workers.c \
	src/runtime/system/workers.h \
	src/runtime/timeshare.c \
	src/runtime/timeshare.h \
	src/runtime/turns.c \
	src/state/disk.c \
	src/state/disk.h \
	src/state/pool.c \
	src/state/pool.h \
	src/state/prefixes.c \
	src/state/prefixes.h \
	src/state/sequence.c \
	src/state/sequence.h \
	src/state/store.c \
	src/state/store.h \
	src/synth/recipe.c \
	src/synth/recipe.h \
	src/synth/synth.c \
	src/text/budget.c \
	src/text/budget.h \
	src/text/chat/answer.c \
	src/text/chat/answer.h \
	src/text/chat/arguments.c \
	src/text/chat/arguments.h \
	src/text/chat/barring.c \
	src/text/chat/barring.h \
	src/text/chat/calls.c \
	src/text/chat/calls.h \
	src/text/chat/child.c \
	src/text/chat/child.h \
	src/text/chat/conversation.c \
	src/text/chat/conversation.h \
	src/text/chat/cursor.c \
	src/text/chat/cursor.h \
	src/text/chat/items.c \
	src/text/chat/items.h \
	src/text/chat/literal.c \
	src/text/chat/literal.h \
	src/text/chat/parser.c \
	src/text/chat/parser.h \
	src/text/chat/parser_steps.c \
	src/text/chat/parser_steps.h \
	src/text/chat/python_calls.c \
	src/text/chat/scanner.c \
	src/text/chat/scanner.h \
	src/text/chat/syntax.c \
	src/text/chat/syntax.h \
	src/text/chat/tagged_calls.c \
	src/text/chat/template.c \
	src/text/chat/template.h \
	src/text/chat/transcript.c \
	src/text/chat/transcript.h \
	src/text/grammar/array_rules.c \
	src/text/grammar/automaton.c \
	src/text/grammar/automaton.h \
	src/text/grammar/automaton_rules.c \
	src/text/grammar/clauses.c \
	src/text/grammar/ebnf.c \
	src/text/grammar/ebnf.h \
	src/text/grammar/masker.c \
	src/text/grammar/masker.h \
	src/text/grammar/nfa.c \
	src/text/grammar/nfa.h \
	src/text/grammar/number_automaton.c \
	src/text/grammar/number_automaton.h \
	src/text/grammar/number_rules.c \
	src/text/grammar/object_rules.c \
	src/text/grammar/reply_grammar.c \
	src/text/grammar/reply_grammar.h \
	src/text/grammar/string_rules.c \
	src/text/grammar/subsets.c \
	src/text/grammar/value_grammar.c \
	src/text/grammar/value_grammar.h \
	src/text/grammar/values.h \
	src/text/grammar/xgrammar.h \
	src/text/pattern.c \
	src/text/pattern.h \
	src/text/sampler/logprobs.c \
	src/text/sampler/ranking.c \
	src/text/sampler/ranking.h \
	src/text/sampler/sampler.c \
	src/text/sampler/sampler.h \
	src/text/schema/checks.c \
	src/text/schema/checks.h \
	src/text/schema/classes.c \
	src/text/schema/classes.h \
	src/text/schema/drafts.c \
	src/text/schema/misspelling.c \
	src/text/schema/numbers.c \
	src/text/schema/numbers.h \
	src/text/schema/regex.c \
	src/text/schema/regex.h \
	src/text/schema/schema.c \
	src/text/schema/schema.h \
	src/text/schema/validate.c \
	src/text/stops.c \
	src/text/stops.h \
	src/text/tokenizer/bpe.c \
	src/text/tokenizer/bpe.h \
	src/text/tokenizer/byte_level.c \
	src/text/tokenizer/encode.c \
	src/text/tokenizer/pretokenizer.c \
	src/text/tokenizer/pretokenizer.h \
	src/text/tokenizer/reading.h \
	src/text/tokenizer/sentencepiece.c \
	src/text/tokenizer/sentencepiece.h \
	src/text/tokenizer/vocab.c \
	src/text/tokenizer/vocab.h \
	yaml/graph.c \
	yaml/graph.h \
	yaml/params.c \
	yaml/params.h \
	yaml/resolved.c \
	yaml/resolved.h \
	yaml/stage_keys.c \
	yaml/stage_list.c \
	yaml/stage_list.h \
	yaml/tensor_names.c \
	yaml/tensor_names.h

if MPI
libmoe_a_SOURCES += \
	src/runtime/cluster/cluster.c \
	src/runtime/cluster/pipeline.c \
	src/runtime/cluster/stops.c \
	src/runtime/ranks.c \
	src/runtime/record/gather.c
endif

# Only these files may hold vector instructions; they run once the processor is known to have them.
if X86_64
noinst_LIBRARIES += libmoe_avx2.a libmoe_avxvnni.a libmoe_avx512.a libmoe_avx512vnni.a
libmoe_avx2_a_CFLAGS = $(AM_CFLAGS) -mavx2 -mfma -mf16c
libmoe_avx2_a_SOURCES = codelets/kernels/avx2.c codelets/kernels/avx2.h codelets/kernels/avx2_int8.c \
	codelets/kernels/avx2_int8.h codelets/kernels/avx2_int16.h codelets/kernels/int8_pairs.h \
	codelets/kernels/int8_panels.h codelets/kernels/avx2_matvec.c
libmoe_avxvnni_a_CFLAGS = $(libmoe_avx2_a_CFLAGS) -mavxvnni
libmoe_avxvnni_a_SOURCES = codelets/kernels/avxvnni.c codelets/kernels/avxvnni_matvec.c
libmoe_avx512_a_CFLAGS = $(libmoe_avx2_a_CFLAGS) -mavx512f -mavx512bw -mavx512dq -mavx512vl
libmoe_avx512_a_SOURCES = codelets/kernels/avx512.c codelets/kernels/avx512.h \
	codelets/kernels/avx512_int8.h codelets/kernels/avx512bw.c codelets/kernels/avx512bw_matvec.c
libmoe_avx512vnni_a_CFLAGS = $(libmoe_avx512_a_CFLAGS) -mavx512vnni
libmoe_avx512vnni_a_SOURCES = codelets/kernels/avx512_int16.c codelets/kernels/avx512_int8.c \
	codelets/kernels/avx512_matvec.c
endif

# gcc's first scheduling pass, which is off on x86, would spill the unrolled kernels' registers.
neon_flags = -march=armv8.2-a+dotprod -fno-schedule-insns
neon_sources = codelets/kernels/neon.c codelets/kernels/neon.h codelets/kernels/neon_int8.c \
	codelets/kernels/neon_int8.h codelets/kernels/neon_matvec.c
if AARCH64
noinst_LIBRARIES += libmoe_neon.a
libmoe_neon_a_SOURCES = $(neon_sources)
endif
# The last -march wins, so this one must follow any in the user's CFLAGS.
codelets/kernels/neon%o: override CFLAGS += $(neon_flags)

if CUDA
libmoe_a_SOURCES += \
	src/runtime/gpu/buffer_set.c \
	src/runtime/gpu/cards.c \
	src/runtime/gpu/costs.c \
	src/runtime/gpu/costs.h \
	src/runtime/gpu/device.c \
	src/runtime/gpu/fusion.c \
	src/runtime/gpu/hybrid.c \
	src/runtime/gpu/mailbox.c \
	src/runtime/gpu/slots.c \
	src/runtime/gpu/stamps.c \
	src/runtime/gpu/upload.c
endif

if XGRAMMAR
noinst_LIBRARIES += libmoe_xgrammar.a
libmoe_xgrammar_a_CXXFLAGS = -std=c++17 -fPIC -Wall -Wextra -Wno-missing-field-initializers \
	$(XGRAMMAR_CFLAGS) $(WERROR)
libmoe_xgrammar_a_SOURCES = src/text/grammar/xgrammar.cc
else
libmoe_a_SOURCES += src/text/grammar/no_xgrammar.c
endif

bin_PROGRAMS = moe-sched
moe_sched_SOURCES = \
	src/cli/apply.c \
	src/cli/batch.c \
	src/cli/batch_results.c \
	src/cli/batch_results.h \
	src/cli/bench.c \
	src/cli/bench.h \
	src/cli/bench_arrival.c \
	src/cli/bench_schedules.c \
	src/cli/bench_tests.c \
	src/cli/chat.c \
	src/cli/cli.h \
	src/cli/console.c \
	src/cli/conversation.c \
	src/cli/conversation.h \
	src/cli/dot.c \
	src/cli/dot.h \
	src/cli/dump.c \
	src/cli/escape.c \
	src/cli/graph.c \
	src/cli/info.c \
	src/cli/info.h \
	src/cli/info_json.c \
	src/cli/input.c \
	src/cli/json.c \
	src/cli/llama_flags.c \
	src/cli/llama_flags.h \
	src/cli/log.c \
	src/cli/main.c \
	src/cli/messages.c \
	src/cli/messages.h \
	src/cli/npy.c \
	src/cli/options.c \
	src/cli/options.h \
	src/cli/output.c \
	src/cli/perplexity.c \
	src/cli/profile.c \
	src/cli/prompt.c \
	src/cli/prompt.h \
	src/cli/pull.c \
	src/cli/replay.c \
	src/cli/reply.c \
	src/cli/reply.h \
	src/cli/run.c \
	src/cli/sampling.c \
	src/cli/sampling.h \
	src/cli/serve.c \
	src/cli/serve.h \
	src/cli/service.c \
	src/cli/service.h \
	src/cli/settings.c \
	src/cli/setup.c \
	src/cli/setup.h \
	src/cli/signals.c \
	src/cli/sweep.c \
	src/cli/sweep.h \
	src/cli/synth.c \
	src/cli/terminal.c \
	src/cli/terminal.h \
	src/cli/tokenize.c \
	src/server/access.c \
	src/server/access.h \
	src/server/chat.c \
	src/server/choice.c \
	src/server/completions.c \
	src/server/connections.c \
	src/server/connections.h \
	src/server/context_edits.c \
	src/server/exchange.c \
	src/server/exchange.h \
	src/server/fields.c \
	src/server/fields.h \
	src/server/history.c \
	src/server/http.c \
	src/server/http.h \
	src/server/items.c \
	src/server/items.h \
	src/server/job.c \
	src/server/job.h \
	src/server/json.c \
	src/server/json.h \
	src/server/left_out.c \
	src/server/log.c \
	src/server/messages.c \
	src/server/metrics.c \
	src/server/metrics.h \
	src/server/openai.c \
	src/server/openai.h \
	src/server/prompts.c \
	src/server/prompts.h \
	src/server/protocol.h \
	src/server/reader.c \
	src/server/reader.h \
	src/server/request.c \
	src/server/request.h \
	src/server/responses.c \
	src/server/responses_request.c \
	src/server/routes.c \
	src/server/service.h \
	src/server/transfer.c \
	src/server/transfer.h \
	src/server/writer.c \
	src/server/writer.h

nobase_dist_pkgdata_DATA = \
	data/pretokenizers.yaml \
	data/replies.yaml \
	data/shapes/gemma-4-26b-a4b.yaml \
	data/shapes/glm-4.7-flash.yaml \
	data/shapes/gpt-oss-20b.yaml \
	data/shapes/qwen1.5-moe-a2.7b.yaml \
	data/shapes/qwen3-30b-a3b-skewed.yaml \
	data/shapes/qwen3-30b-a3b.yaml \
	data/shapes/qwen3.5-35b-a3b.yaml \
	data/tokenizers.yaml \
	data/unread.yaml \
	demo/demo.gguf \
	graphs/deepseek2.yaml \
	graphs/gemma4.yaml \
	graphs/glm4moe.yaml \
	graphs/gpt-oss.yaml \
	graphs/granitehybrid.yaml \
	graphs/granitemoe.yaml \
	graphs/lfm2moe.yaml \
	graphs/llama.yaml \
	graphs/minimax-m2.yaml \
	graphs/nemotron_h_moe.yaml \
	graphs/olmoe.yaml \
	graphs/qmoe.yaml \
	graphs/qwen2.yaml \
	graphs/qwen2moe.yaml \
	graphs/qwen3.yaml \
	graphs/qwen35.yaml \
	graphs/qwen35moe.yaml \
	graphs/qwen3moe.yaml \
	graphs/qwen3next.yaml \
	yaml/graph.schema.json
EXTRA_DIST = bootstrap demo/train.py pyproject.toml tools

# The report's page and the scripts that run chat templates are built into the library.
template_scripts = src/text/chat/guard.py src/text/chat/history.py src/text/chat/probes.py \
	src/text/chat/render.py src/text/chat/repairs.py src/text/chat/sandbox.py \
	src/text/chat/thinking.py src/text/chat/worker.py
src/text/chat/template.$(OBJEXT): $(template_scripts)
src/profile/report.$(OBJEXT): src/profile/report.html src/profile/report.js
EXTRA_DIST += src/profile/report.html src/profile/report.js $(template_scripts)

# So are the names of requests' fields, into the program.
src/server/fields.$(OBJEXT): src/server/fields.json
EXTRA_DIST += src/server/fields.json

# A program looks for its files in share/ beside itself, so edits to a graph need no rebuild.
share_links = share tests/config/share tests/emu/share tests/engine/share tests/plan/share \
	tests/runtime/share tests/text/share
all-local: $(share_links)
$(share_links):
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(LN_S) -fn '$(abs_srcdir)' $@
EXTRA_PROGRAMS =
CLEANFILES = $(share_links) $(EXTRA_PROGRAMS)

include install/local.mk
include codelets/cuda/local.mk
include tests/emu/local.mk
include tests/local.mk
include tests/arm/local.mk

# What tools/compare.py and doc/performance.md measure with.
.PHONY: benchmarks
cpu_benchmarks = bench/cpu_kernels bench/loop_cost
if X86_64
cpu_benchmarks += bench/cpu_limits
endif
EXTRA_PROGRAMS += $(cpu_benchmarks)
benchmarks: $(cpu_benchmarks)

# A folder to take to a GPU node that has no network and no packages.
.PHONY: bundle
if CUDA
EXTRA_PROGRAMS += bench/gpu_limits
bundled = moe-sched bench/gpu_limits $(gpu_tests)
# $(call variable_of,PROGRAM,SUFFIX) is that program's Automake variable.
variable_of = $($(subst -,_,$(subst /,_,$(1)))_$(2))
bundle:
	$(AM_V_at)$(MAKE) $(AM_MAKEFLAGS) CUDA_ARCHS='$(or $(CUDA_ARCHS),all)' $(bundled)
	$(AM_V_at)ARCHIVES='$(filter %.a,$(LDADD_ENGINE))' FIXTURES='$(FIXTURES)' \
		NVCC_FLAGS='$(filter-out -I%,$(nvcc_flags)) $(NVCCFLAGS)' \
		$(srcdir)/tools/bundle/make-bundle.sh '$(abs_builddir)/bundle' \
		$(foreach it,$(bundled),'$(it) $(call variable_of,$(it),OBJECTS) \
			$(filter $(wrapped_for_offload),$(call variable_of,$(it),LDFLAGS))')
else
bundle:
	@echo 'a bundle is for testing a GPU, and this build has no CUDA' >&2; exit 1
endif
