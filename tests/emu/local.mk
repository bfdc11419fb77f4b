# The emulated GPU: the .cu files compiled for the host, and a CUDA runtime that stands in for the
# real one. StarPU finds the stand-in because the program exports it. None of this is installed.
EXTRA_DIST += tests/emu/include/cuda_runtime.h

if CUDA
EXTRA_LIBRARIES = libemu.a
libemu_a_SOURCES = \
	tests/emu/access.cc \
	tests/emu/device.cc \
	tests/emu/emu.h \
	tests/emu/graphs.cc \
	tests/emu/instructions.cc \
	tests/emu/internal.h \
	tests/emu/memory.cc \
	tests/emu/streams.cc \
	tests/emu/threads.cc

# Thread-local variables are read at every access, and this code is only ever in a program.
AM_CXXFLAGS = -ftls-model=local-exec -std=c++20 -Wall -Wextra -Wno-missing-field-initializers $(WERROR)

emu_objects = $(cuda_sources:.cu=.emu.o)
# These objects come first, so the linker takes none of nvcc's from the library.
emu_ldadd = $(emu_objects) $(noinst_LIBRARIES) libemu.a $(XGRAMMAR_LIBS) $(STARPU_LIBS) \
	-L$(CUDA_LIBDIR) -lcudart $(DEPS_LIBS) -lstdc++
# Our StarPU has CUDA's runtime linked in, but for the copy that tools/build-starpu.sh leaves here.
emu_ldflags = -Wl,-rpath,$(STARPU_LIBDIR)/shared-cudart -Wl,-rpath,$(CUDA_LIBDIR) $(AM_LDFLAGS)

# The sanitizers only plant calls, which tests/emu/access.cc answers. A narrowing conversion to dim3
# is CUDA's own idiom.
%.emu.o: %.cu
	@$(MKDIR_P) $(@D)
	$(AM_V_CXX)$(CXX) -x c++ -O2 -g1 -ffp-contract=off -fno-strict-aliasing -fno-exceptions \
		-fsanitize=thread,alignment --param tsan-instrument-func-entry-exit=0 \
		$(AM_CXXFLAGS) -Wno-unknown-pragmas -Wno-narrowing -I$(srcdir)/tests/emu/include \
		$(AM_CPPFLAGS) -MMD -MP -c -o $@ $<

-include $(wildcard tests/emu/*.emu.d)

EXTRA_PROGRAMS += moe-sched-emu
moe_sched_emu_SOURCES = $(moe_sched_SOURCES) tests/emu/no_clock.c
EXTRA_moe_sched_emu_DEPENDENCIES = share
moe_sched_emu_LDFLAGS = $(emu_ldflags)
moe_sched_emu_LDADD = $(emu_ldadd) $(EDIT_LIBS) $(HTTP_LIBS)

CLEANFILES += $(EXTRA_LIBRARIES) tests/emu/*.emu.*
endif
