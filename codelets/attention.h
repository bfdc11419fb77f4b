/* The keys of the attention op, and what its CPU and CUDA code work out from them. */
#ifndef MOE_CODELETS_ATTENTION_H
#define MOE_CODELETS_ATTENTION_H

#include "codelets/kv_cache.h"

enum { IN, RESIDUAL };
enum { Q, K, V, OUT };
enum { HEADS, KV_HEADS, ROPE_PAIRS, ROPE_BASE };
enum { HALVES, ADJACENT };
enum { MAX_HEADS = 1024 };

static inline int moe_head_width(const struct moe_stage *stage)
{
    return stage->weights[Q].matrix.rows / (int)stage->options[HEADS];
}

/* Pair i of each head turns by base^(-2i / head width) radians for each position. */
static inline void moe_rope_frequencies(const struct moe_stage *stage, double *frequencies)
{
    double ratio = pow(stage->options[ROPE_BASE], -2.0 / moe_head_width(stage));
    for (int i = 0; i < moe_head_width(stage) / 2; i++)
        frequencies[i] = i ? frequencies[i - 1] * ratio : 1;
}

#endif
