/* The keys of the latent_attention op, and what its CPU and CUDA code work out from them. */
#pragma once

#include "codelets/attention/rope.h"
#include "codelets/attention/softmax.h"

enum { QUERIES_IN, LATENTS_IN };
enum { NORM, K_UP, V_UP };
enum {
    HEADS,
    KEY_WIDTH,
    VALUE_WIDTH,
    ROPE,
    LOG_MULTIPLIER = ROPE + (int)MOE_ROPE_OPTION_COUNT,
    NORM_EPS,
};

struct moe_latent {
    int heads;
    int plain, rotated; /* a query's values without RoPE, and then with it */
    int rank;           /* a latent's width, before the rotated part of its key */
    int value_width;
    struct moe_rope_keys rope_keys;
    struct moe_rope rope;
    struct moe_attention attention; /* with no data */
};

struct moe_latent moe_latent_of(const struct moe_stage *stage);
