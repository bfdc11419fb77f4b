/* The keys of the attention op, and what its CPU and CUDA code work out from them. */
#ifndef MOE_CODELETS_ATTENTION_ATTENTION_H
#define MOE_CODELETS_ATTENTION_ATTENTION_H

#include "codelets/attention/kv_cache.h"

enum { IN, RESIDUAL };
enum { Q, K, V, OUT, Q_NORM, K_NORM, SINKS, ROPE_DIVISORS };
enum {
    HEADS,
    KV_HEADS,
    ROPE_PAIRS,
    ROPE_BASE,
    ROPE_WIDTH,
    ROPE_SCALING,
    ROPE_FACTOR,
    ROPE_CONTEXT,
    ROPE_ROUND,
    ROPE_FAST,
    ROPE_SLOW,
    WINDOW,
    WINDOW_PERIOD,
    SCORE_SCALE,
    BRANCH_SCALE,
    NORM_EPS,
};
enum { HALVES, ADJACENT };
enum { UNSCALED, LINEAR, YARN };
enum { MAX_HEADS = 1024 };

static inline int moe_head_width(const struct moe_stage *stage)
{
    return stage->weights[Q].matrix.rows / (int)stage->options[HEADS];
}

/* The stage's cache, with no data. */
struct moe_kv_cache moe_attention_cache(const struct moe_stage *stage,
                                        const struct moe_limits *limits);

/* ---- rope.c ---- */

/* The first 2 `pairs` values of each head turn, and are multiplied by `magnitude`. */
struct moe_rope {
    int pairs;
    bool adjacent;
    double magnitude;
};

struct moe_rope moe_rope_of(const struct moe_stage *stage);

/* Of each pair, in radians for each position. It reads a tensor, which must be the host's. */
void moe_rope_frequencies(const struct moe_stage *stage, double *frequencies);

bool moe_rope_check(const struct moe_stage *stage, struct moe_error *error);

#endif
