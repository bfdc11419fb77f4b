/* The ops' CUDA sides, which cuda/ defines. An op only points to its own. */
#pragma once

#include "codelets/op.h"

extern const struct moe_cuda_op moe_cuda_attention, moe_cuda_combine, moe_cuda_convolution,
    moe_cuda_embedding, moe_cuda_gate, moe_cuda_group, moe_cuda_latent_attention, moe_cuda_linear,
    moe_cuda_rmsnorm, moe_cuda_routed_experts, moe_cuda_router, moe_cuda_scan,
    moe_cuda_shared_expert, moe_cuda_slice, moe_cuda_softcap;

/* For an op's `cuda`. */
#define MOE_IF_CUDA(op) (MOE_WITH_CUDA ? &(op) : NULL)
