/* Rotary position embedding. Pair i of a head, (x, y), is rotated by a = position * frequency[i]:
 *
 *     (x, y) becomes (x cos a - y sin a, x sin a + y cos a)
 *     frequency[i] = base^(-i / pairs), unless it is slowed for a longer context
 *
 * The pair is values 2i and 2i + 1 if pairs are `adjacent`, or values i and i + pairs for
 * `halves`. */
#pragma once

#include "codelets/attention/kv_cache.h"

/* An op lists MOE_ROPE_OPTIONS among its own. This is their order. */
enum {
    MOE_ROPE_PAIRS,
    MOE_ROPE_BASE,
    MOE_ROPE_WIDTH,
    MOE_ROPE_SCALING,
    MOE_ROPE_FACTOR,
    MOE_ROPE_CONTEXT,
    MOE_ROPE_ROUND,
    MOE_ROPE_FAST,
    MOE_ROPE_SLOW,
    MOE_ROPE_MAGNITUDE,
    MOE_ROPE_OPTION_COUNT,
};
enum { MOE_ROPE_HALVES, MOE_ROPE_ADJACENT, MOE_ROPE_NO_PAIRS };
enum { MOE_ROPE_UNSCALED, MOE_ROPE_LINEAR, MOE_ROPE_YARN };

// clang-format off
#define MOE_ROPE_OPTIONS                                                                           \
    MOE_CHOICE_OPTION("rope.pairs", "which values of a head turn together",                        \
                      "halves, adjacent, none", MOE_REQUIRED),                                     \
    MOE_NUMBER_OPTION("rope.base", "the base of the frequencies", 1, 1e15, "10000"),               \
    MOE_INTEGER_OPTION("rope.width", "values of a head that turn; 0 is all", 0,                    \
                       MOE_MAX_HEAD_WIDTH, "0"),                                                   \
    MOE_CHOICE_OPTION("rope.scaling", "for a longer context", "none, linear, yarn", "none"),       \
    MOE_NUMBER_OPTION("rope.factor", "how much longer", 0, 1e9, "1"),                              \
    MOE_INTEGER_OPTION("rope.context", "YaRN's original context", 0, INT32_MAX, "0"),              \
    MOE_BOOLEAN_OPTION("rope.round", "YaRN's ramp ends at whole pairs", "true"),                   \
    MOE_NUMBER_OPTION("rope.beta_fast", "the turns at which its ramp begins", 1e-9, 1e9, "32"),    \
    MOE_NUMBER_OPTION("rope.beta_slow", "and ends", 1e-9, 1e9, "1"),                               \
    MOE_NUMBER_OPTION("rope.attention_factor",                                                     \
                      "YaRN's scale of what turns; 0 is 1 + 0.1 ln factor", 0, 1e3, "0")
// clang-format on

/* What a stage says of its RoPE. */
struct moe_rope_keys {
    const double *options;             /* from MOE_ROPE_PAIRS on */
    const struct moe_weight *divisors; /* of each pair's frequency; may be absent */
    int head_width;
};

/* The first 2 `pairs` values of each head are rotated, and are multiplied by `magnitude`. */
struct moe_rope {
    int pairs;
    bool adjacent;
    double magnitude;
};

struct moe_rope moe_rope_of(struct moe_rope_keys keys);

/* Each pair's frequency, in radians for each position. Any divisors must be in the host's
 * memory. */
void moe_rope_frequencies(struct moe_rope_keys keys, double *frequencies);

bool moe_rope_check(struct moe_rope_keys keys, struct moe_error *error);

/* How each pair is rotated at one position. All heads of a row share it. */
struct moe_rotation {
    struct moe_rope rope;
    struct {
        float cosine, sine;
    } pairs[MOE_MAX_HEAD_WIDTH / 2];
};

void moe_rotation_make(struct moe_rotation *rotation, struct moe_rope rope,
                       const double *frequencies, int position);

/* Rotates one head, in place. */
void moe_rotate(const struct moe_rotation *rotation, float *head);
