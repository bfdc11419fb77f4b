/* The keys of the attention op, and what its CPU and CUDA code work out from them. */
#pragma once

#include "codelets/attention/rope.h"
#include "codelets/attention/softmax.h"

enum { IN, RESIDUAL };
enum { Q, K, V, OUT, Q_NORM, K_NORM, SINKS, ROPE_DIVISORS };
enum {
    HEADS,
    KV_HEADS,
    ROPE,
    WINDOW = ROPE + (int)MOE_ROPE_OPTION_COUNT,
    WINDOW_PERIOD,
    SCORE_SCALE,
    BRANCH_SCALE,
    NORM_EPS,
    GATED,
    VALUE_NORM,
};

/* Leaves the cache's `data` and the `sinks` NULL. */
struct moe_attention moe_attention_of(const struct moe_stage *stage);

struct moe_rope_keys moe_attention_rope(const struct moe_stage *stage);
