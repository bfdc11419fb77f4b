/* What the gated delta rule and Mamba-2's scan have in common. Each head has a state S, which is a
 * matrix of [depth][width]. For each row in turn, with its key k and query q of [depth], and its
 * value v of [width]:
 *
 *     S   = decay S + k (gain v - damping S'k)'
 *     out = scale S'q + skip v
 *
 * A prime marks a transpose. The result is [rows][heads][width].
 *
 * The two differ only in those five numbers. Rows go strictly in order, so no chunking changes a
 * bit. The columns of S never mix, so they are what runs in parallel. */
#pragma once

#include "codelets/op.h"

/* The order of both ops' ports, weights and options. */
enum { MOE_SCAN_IN, MOE_SCAN_STEP, MOE_SCAN_RATE };
enum { MOE_SCAN_DECAY, MOE_SCAN_STEP_BIAS, MOE_SCAN_SKIP };
enum { MOE_SCAN_KEY_HEADS, MOE_SCAN_DEPTH, MOE_SCAN_SHARING, MOE_SCAN_EPS };
enum { MOE_SHARED_BY_NEIGHBOURS, MOE_SHARED_IN_TURN };
enum { MOE_MOST_SCAN_DEPTH = 256, MOE_MOST_SCAN_HEADS = 1024, MOE_MOST_SCAN_WIDTH = 1 << 17 };

// clang-format off
#define MOE_SCAN_WEIGHTS                                                                           \
    MOE_FLAT_WEIGHT("weights.decay",                                                               \
                    "for each head, a negative number: the log of its decay over a step of 1"),    \
    MOE_FLAT_WEIGHT("weights.step_bias", "for each head, added to its step")
// clang-format on

struct moe_scan {
    bool is_delta_rule;
    int heads, key_heads, depth, width;
    bool in_turn;  /* head h has key head h mod key_heads; else neighbours share */
    int row_width; /* of the input */
    int queries_at, keys_at, values_at; /* in a row of the input */
    float eps;
    /* These point into the memory of the job's device. `steps` and `rates` have a value for each
     * row and head. */
    const float *steps, *rates;
    const float *decays, *step_biases, *skips;
};

/* The first leaves the pointers NULL, and the second fills them from the job. */
struct moe_scan moe_scan_of(const struct moe_stage *stage);

struct moe_scan moe_scan_of_job(const struct moe_job *job);

MOE_ANYWHERE int moe_scan_key_head(const struct moe_scan *scan, int head)
{
    return scan->in_turn ? head % scan->key_heads : head / (scan->heads / scan->key_heads);
}

/* The delta rule scales its key and its query to a length of 1, and the query by 1 / sqrt(depth).
 * The factors do that, from the sums of squares, so that neither is copied. */
MOE_ANYWHERE struct moe_scan_factors moe_scan_factors_of(const struct moe_scan *scan, size_t row,
                                                         int head, float key_squares,
                                                         float query_squares)
{
    size_t at = row * scan->heads + head;
    float step = scan->steps[at] + scan->step_biases[head];
    step = step > 20 ? step : log1pf(expf(step)); /* softplus */
    struct moe_scan_factors factors = {.decay = expf(step * scan->decays[head]),
                                       .gain = step,
                                       .damping = 0,
                                       .scale = 1,
                                       .skip = scan->skips ? scan->skips[head] : 0};
    if (!scan->is_delta_rule)
        return factors;
    float to_unit = 1 / sqrtf(key_squares + scan->eps), rate = 1 / (1 + expf(-scan->rates[at]));
    factors.gain = to_unit * rate;
    factors.damping = factors.gain * to_unit * factors.decay;
    factors.scale = 1 / sqrtf((query_squares + scan->eps) * (float)scan->depth);
    return factors;
}

/* For an op's table. */
bool moe_scan_shape(struct moe_stage *stage, struct moe_error *error);
size_t moe_scan_workspace(const struct moe_stage *stage, const struct moe_limits *limits);
struct moe_state moe_scan_state(const struct moe_stage *stage);
double moe_scan_cost(const struct moe_stage *stage, int position);
void moe_scan_cpu(const struct moe_job *job);
