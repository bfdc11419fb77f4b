c_tests = \
	tests/base/test_format \
	tests/codelets/test_kernels \
	tests/codelets/test_ops \
	tests/engine/test_session \
	tests/plan/test_plan \
	tests/runtime/test_machine \
	tests/runtime/test_schedule \
	tests/text/test_sampler

python_tests = \
	tests/cli/test_commands.py \
	tests/cli/test_graph.py \
	tests/cli/test_invariance.py \
	tests/cli/test_logits.py \
	tests/cli/test_model_files.py \
	tests/cli/test_oracles.py \
	tests/cli/test_run.py \
	tests/cli/test_text.py

LDADD = $(moe_sched_LDADD) $(CMOCKA_LIBS)

TESTS = $(python_tests)
if HAVE_CMOCKA
check_PROGRAMS = $(c_tests)
TESTS += $(c_tests)
else
check-local:
	@echo 'SKIP: the C tests need cmocka'
endif

LOG_COMPILER = $(srcdir)/tests/support/run-test.sh
LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh
AM_TESTS_ENVIRONMENT = export MOE_SCHED='$(abs_builddir)/moe-sched' \
	STARPU_PERF_MODEL_DIR='$(abs_builddir)/tests/starpu';

EXTRA_DIST += $(python_tests) tests/conftest.py tests/fixtures tests/support

clean-local:
	rm -rf tests/starpu
