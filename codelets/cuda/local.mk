# The ops' CUDA code. Automake knows nothing of .cu files, so their objects are made here.
cuda_sources = \
	codelets/cuda/attend.cu \
	codelets/cuda/attend_decode.cu \
	codelets/cuda/attend_prefill.cu \
	codelets/cuda/attention.cu \
	codelets/cuda/card.cu \
	codelets/cuda/combine.cu \
	codelets/cuda/convolution.cu \
	codelets/cuda/elementwise.cu \
	codelets/cuda/embedding.cu \
	codelets/cuda/group.cu \
	codelets/cuda/joins.cu \
	codelets/cuda/latent_attention.cu \
	codelets/cuda/linear.cu \
	codelets/cuda/mailbox.cu \
	codelets/cuda/matmul.cu \
	codelets/cuda/top_k.cu \
	codelets/cuda/rmsnorm.cu \
	codelets/cuda/routed_experts.cu \
	codelets/cuda/router.cu \
	codelets/cuda/scan.cu \
	codelets/cuda/shared_expert.cu \
	codelets/cuda/stamp.cu \
	codelets/cuda/stream.cu \
	codelets/cuda/tile_float.cu \
	codelets/cuda/tile_half.cu \
	codelets/cuda/tile_int8.cu \
	codelets/cuda/output_rows.cu

EXTRA_DIST += $(cuda_sources) tools/cuda-targets.sh \
	codelets/cuda/attend.cuh \
	codelets/cuda/expert.cuh \
	codelets/cuda/group.cuh \
	codelets/cuda/heads.cuh \
	codelets/cuda/instructions.cuh \
	codelets/cuda/joins.cuh \
	codelets/cuda/kv_cache.cuh \
	codelets/cuda/launch.cuh \
	codelets/cuda/matmul.cuh \
	codelets/cuda/matrix.cuh \
	codelets/cuda/ptx.cuh \
	codelets/cuda/quantized.cuh \
	codelets/cuda/rmsnorm.cuh \
	codelets/cuda/softmax.cuh \
	codelets/cuda/step.cuh \
	codelets/cuda/stream.cuh \
	codelets/cuda/tensor_tile.cuh \
	codelets/cuda/tile.cuh \
	codelets/cuda/warp.cuh

if CUDA
libmoe_a_LIBADD = $(cuda_sources:.cu=.o)

# As on the CPU, only an explicit fmaf fuses. The code needs no C++ library. What ptxas says of each
# kernel's registers is kept for the tests.
nvcc_flags = -std=c++20 -O3 -fmad=false -Xfatbin -compress-all $(project_includes) \
	-Xcompiler -fPIC,-ffunction-sections,-fno-exceptions,-fno-threadsafe-statics

# The file changes only with the targets. With no CUDA_ARCHS, the last ones stay.
codelets/cuda/targets: FORCE
	@$(MKDIR_P) $(@D)
	@[ -z '$(CUDA_ARCHS)' ] && [ -f $@ ] || { \
		$(srcdir)/tools/cuda-targets.sh '$(NVCC)' $(CUDA_ARCHS) >$@.new && \
		{ cmp -s $@.new $@ && rm $@.new || mv $@.new $@; }; }
FORCE:

codelets/cuda/%.o: codelets/cuda/%.cu codelets/cuda/targets
	$(AM_V_GEN)$(NVCC) $(nvcc_flags) $$(cat codelets/cuda/targets) $(NVCCFLAGS) $(if $(WERROR),-Werror all-warnings) \
		-Xptxas -v -MMD -MP -MF $(@:.o=.d) -c -o $@ $< 2>$(@:.o=.ptxas) || \
		{ cat $(@:.o=.ptxas) >&2; exit 1; }

codelets/cuda/%.ptx: codelets/cuda/%.cu codelets/cuda/%.o
	$(AM_V_GEN)$(NVCC) $(nvcc_flags) -arch=compute_80 -ptx -o $@ $<

-include $(wildcard codelets/cuda/*.d)
CLEANFILES += codelets/cuda/*.o codelets/cuda/*.d codelets/cuda/*.ptx* codelets/cuda/targets
endif
