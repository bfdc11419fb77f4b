# The tests of the kernels and the ops, cross-compiled for Arm. tests/support/run-test.sh runs each
# under qemu, on the processor that ends its name. The Cortex-A72 has no dot products.
arm_tests = \
	tests/arm/test_kernels.neoverse-n1 \
	tests/arm/test_ops.neoverse-n1 \
	tests/arm/test_plain_arm.cortex-a72

if X86_64
cross_tests = $(arm_tests)
endif

arm_cc = aarch64-linux-gnu-gcc
arm_flags = -O3 $(AM_CFLAGS)
# The cross compiler has only the C library, and no op reads JSON or YAML.
arm_sources = $(filter-out src/base/json.c src/base/yaml_load.c, \
	$(filter codelets/%.c src/base/%.c src/formats/%.c,$(libmoe_a_SOURCES) $(neon_sources)))
arm_objects = $(arm_sources:.c=.arm.o)

%.arm.o: %.c
	@$(MKDIR_P) $(@D)
	$(AM_V_CC)$(arm_cc) $(arm_flags) -D_GNU_SOURCE -DMOE_DATA_FOLDER='""' -DMOE_WITH_CUDA=0 \
		$(project_includes) -I$(srcdir)/tests/arm -MMD -MP -c -o $@ $<
codelets/kernels/neon%o: arm_flags += $(neon_flags)

arm_dependencies = $(arm_sources:.c=.arm.d) tests/codelets/*.arm.d
-include $(wildcard $(arm_dependencies))

# make looks for the compiler and its C library, as they may be installed after configure has run.
# Without them nothing is built, and the tests are skipped.
have_arm_cc := $(wildcard $(shell $(arm_cc) -print-file-name=libc.a 2>/dev/null))
arm_objects_of = $(if $(have_arm_cc),tests/codelets/$(1).arm.o $(arm_objects))

tests/arm/test_kernels.neoverse-n1: $(call arm_objects_of,test_kernels)
tests/arm/test_ops.neoverse-n1: $(call arm_objects_of,test_ops)
tests/arm/test_plain_arm.cortex-a72: $(call arm_objects_of,test_plain_arm)
$(arm_tests):
	@$(MKDIR_P) $(@D)
	$(if $(have_arm_cc),$(AM_V_CCLD)$(arm_cc) -static -o $@ $^ -lm)

EXTRA_DIST += tests/arm/cmocka.h tests/codelets/test_plain_arm.c
CLEANFILES += $(arm_tests) $(arm_objects) $(arm_dependencies) tests/codelets/*.arm.o
