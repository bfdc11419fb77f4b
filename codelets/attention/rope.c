/* The angles of attention's rotary embedding. Pair i turns by base^(-i / pairs) radians for each
 * position, unless it is slowed for a longer context. */
#include "codelets/attention/attention.h"

/* Files write 0 for none. */
static double factor_of(const struct moe_stage *stage)
{
    double factor = stage->options[ROPE_FACTOR];
    return stage->options[ROPE_SCALING] == UNSCALED || factor == 0 ? 1 : factor;
}

struct moe_rope moe_rope_of(const struct moe_stage *stage)
{
    const double *options = stage->options;
    int width = options[ROPE_WIDTH] ? (int)options[ROPE_WIDTH] : moe_head_width(stage);
    double magnitude = options[ROPE_SCALING] == YARN ? 1 + 0.1 * log(fmax(factor_of(stage), 1)) : 1;
    return (struct moe_rope){width / 2, options[ROPE_PAIRS] == ADJACENT, magnitude};
}

/* The pair, as a real number, that makes so many turns over the original context. */
static double pair_that_turns(const struct moe_stage *stage, int pairs, double turns)
{
    return pairs * log(stage->options[ROPE_CONTEXT] / (2 * M_PI * turns)) /
           log(stage->options[ROPE_BASE]);
}

/* YaRN leaves fast pairs as they are, slows the slow ones fully, and has a ramp between. */
static void slow_by_yarn(const struct moe_stage *stage, int pairs, double *frequencies)
{
    double low = pair_that_turns(stage, pairs, stage->options[ROPE_FAST]);
    double high = pair_that_turns(stage, pairs, stage->options[ROPE_SLOW]);
    bool round = stage->options[ROPE_ROUND] != 0;
    low = fmax(round ? floor(low) : low, 0);
    high = fmin(round ? ceil(high) : high, 2 * pairs - 1);
    for (int i = 0; i < pairs; i++) {
        double ramp = fmin(fmax((i - low) / fmax(high - low, 0.001), 0), 1);
        frequencies[i] *= 1 - ramp + ramp / factor_of(stage);
    }
}

void moe_rope_frequencies(const struct moe_stage *stage, double *frequencies)
{
    int pairs = moe_rope_of(stage).pairs;
    bool yarn = stage->options[ROPE_SCALING] == YARN;
    double ratio = pow(stage->options[ROPE_BASE], -1.0 / pairs);
    for (int i = 0; i < pairs; i++)
        frequencies[i] = i ? frequencies[i - 1] * ratio : 1 / (yarn ? 1 : factor_of(stage));
    if (yarn)
        slow_by_yarn(stage, pairs, frequencies);
    const struct moe_tensor *tensor = &stage->weights[ROPE_DIVISORS].matrix;
    if (!tensor->format)
        return;
    float divisors[MOE_MAX_HEAD_WIDTH / 2];
    moe_tensor_read(tensor, 0, 0, pairs, divisors);
    for (int i = 0; i < pairs; i++)
        frequencies[i] /= divisors[i];
}

bool moe_rope_check(const struct moe_stage *stage, struct moe_error *error)
{
    int width = (int)stage->options[ROPE_WIDTH], pairs = moe_rope_of(stage).pairs;
    if (width % 2 || width > moe_head_width(stage))
        return moe_fail(error, "rope.width (%d) must be even, and at most a head's (%d)", width,
                        moe_head_width(stage));
    if (stage->options[ROPE_SCALING] == YARN && stage->options[ROPE_CONTEXT] == 0)
        return moe_fail(error, "YaRN needs rope.context, the length before scaling");
    if (!moe_expect_weight(&stage->weights[ROPE_DIVISORS], (struct moe_extent){pairs, 1, 1}, error))
        return false;
    double frequencies[MOE_MAX_HEAD_WIDTH / 2] = {0};
    moe_rope_frequencies(stage, frequencies);
    for (int i = 0; i < pairs; i++)
        if (!(frequencies[i] >= 0 && isfinite(frequencies[i])))
            return moe_fail(error, "RoPE's pair %d would turn by %g a position", i, frequencies[i]);
    return true;
}
