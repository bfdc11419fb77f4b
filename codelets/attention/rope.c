#include "codelets/attention/rope.h"

/* Files write 0 for none. */
static double factor_of(struct moe_rope_keys keys)
{
    double factor = keys.options[MOE_ROPE_FACTOR];
    return keys.options[MOE_ROPE_SCALING] == MOE_ROPE_UNSCALED || factor == 0 ? 1 : factor;
}

/* A stated factor replaces YaRN's own, as transformers' attention_factor does. Converters write
 * vLLM's attn_factor to the same key. That one multiplies YaRN's own, and models give it to cancel
 * that, which tells the two apart. */
static double magnitude_of(struct moe_rope_keys keys)
{
    if (keys.options[MOE_ROPE_SCALING] != MOE_ROPE_YARN)
        return 1;
    double own = 1 + 0.1 * log(fmax(factor_of(keys), 1)), stated = keys.options[MOE_ROPE_MAGNITUDE];
    if (fabs(stated * own - 1) < 1e-4)
        return 1;
    return stated ? stated : own;
}

struct moe_rope moe_rope_of(struct moe_rope_keys keys)
{
    const double *options = keys.options;
    int width = options[MOE_ROPE_WIDTH] ? (int)options[MOE_ROPE_WIDTH] : keys.head_width;
    if (options[MOE_ROPE_PAIRS] == MOE_ROPE_NO_PAIRS)
        width = 0;
    return (struct moe_rope){.pairs = width / 2,
                             .adjacent = options[MOE_ROPE_PAIRS] == MOE_ROPE_ADJACENT,
                             .magnitude = magnitude_of(keys)};
}

/* The pair, as a real number, that makes `turns` full turns over the original context. */
static double pair_with_turns(struct moe_rope_keys keys, int pairs, double turns)
{
    return pairs * log(keys.options[MOE_ROPE_CONTEXT] / (2 * M_PI * turns)) /
           log(keys.options[MOE_ROPE_BASE]);
}

/* YaRN leaves fast pairs as they are, slows the slow ones fully, and has a ramp between:
 *
 *     ramp[i]       = (i - low) / (high - low), kept within 0 and 1
 *     frequency[i] *= 1 - ramp[i] + ramp[i] / factor */
static void slow_by_yarn(struct moe_rope_keys keys, int pairs, double *frequencies)
{
    double low = pair_with_turns(keys, pairs, keys.options[MOE_ROPE_FAST]);
    double high = pair_with_turns(keys, pairs, keys.options[MOE_ROPE_SLOW]);
    bool round = keys.options[MOE_ROPE_ROUND] != 0;
    low = fmax(round ? floor(low) : low, 0);
    high = fmin(round ? ceil(high) : high, 2 * pairs - 1);
    for (int i = 0; i < pairs; i++) {
        double ramp = fmin(fmax((i - low) / fmax(high - low, 0.001), 0), 1);
        frequencies[i] *= 1 - ramp + ramp / factor_of(keys);
    }
}

void moe_rope_frequencies(struct moe_rope_keys keys, double *frequencies)
{
    int pairs = moe_rope_of(keys).pairs;
    bool yarn = keys.options[MOE_ROPE_SCALING] == MOE_ROPE_YARN;
    double ratio = pow(keys.options[MOE_ROPE_BASE], -1.0 / pairs);
    for (int i = 0; i < pairs; i++)
        frequencies[i] = i ? frequencies[i - 1] * ratio : 1 / (yarn ? 1 : factor_of(keys));
    if (yarn)
        slow_by_yarn(keys, pairs, frequencies);
    const struct moe_tensor *tensor = &keys.divisors->matrix;
    if (!tensor->format)
        return;
    float divisors[MOE_MAX_HEAD_WIDTH / 2];
    moe_tensor_read(tensor, 0, 0, pairs, divisors);
    for (int i = 0; i < pairs; i++)
        frequencies[i] /= divisors[i];
}

bool moe_rope_check(struct moe_rope_keys keys, struct moe_error *error)
{
    int width = (int)keys.options[MOE_ROPE_WIDTH], pairs = moe_rope_of(keys).pairs;
    if (width % 2 || width > keys.head_width)
        return moe_fail(error, "rope.width (%d) must be even, and at most a head's (%d)", width,
                        keys.head_width);
    if (keys.options[MOE_ROPE_SCALING] == MOE_ROPE_YARN && keys.options[MOE_ROPE_CONTEXT] == 0)
        return moe_fail(error, "YaRN needs rope.context, the length before scaling");
    if (!moe_expect_vector(keys.divisors, pairs, error))
        return false;
    double frequencies[MOE_MAX_HEAD_WIDTH / 2] = {0};
    moe_rope_frequencies(keys, frequencies);
    for (int i = 0; i < pairs; i++)
        if (!(frequencies[i] >= 0 && isfinite(frequencies[i])))
            return moe_fail(error, "RoPE's pair %d would turn by %g a position", i, frequencies[i]);
    return true;
}

void moe_rotation_make(struct moe_rotation *rotation, struct moe_rope rope,
                       const double *frequencies, int position)
{
    rotation->rope = rope;
    for (int i = 0; i < rope.pairs; i++) {
        double angle = position * frequencies[i];
        rotation->pairs[i].cosine = (float)(rope.magnitude * cos(angle));
        rotation->pairs[i].sine = (float)(rope.magnitude * sin(angle));
    }
}

void moe_rotate(const struct moe_rotation *rotation, float *head)
{
    struct moe_rope rope = rotation->rope;
    size_t stride = rope.adjacent ? 2 : 1, partner = rope.adjacent ? 1 : rope.pairs;
    for (int i = 0; i < rope.pairs; i++) {
        float cosine = rotation->pairs[i].cosine, sine = rotation->pairs[i].sine;
        float x = head[i * stride], y = head[i * stride + partner];
        head[i * stride] = x * cosine - y * sine;
        head[i * stride + partner] = x * sine + y * cosine;
    }
}
