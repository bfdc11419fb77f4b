/* Attention's kernels around its product, for any vector instruction set. A file that includes this
 * has first included the set's header. */
#pragma once

#include "codelets/kernels/quads.h"

typedef int16_t shorts __attribute__((vector_size(sizeof(words))));

enum { BLOCK_VECTORS = MOE_KV_BLOCK / LANES };

/* A sum with this has the other term, rounded to an integer, in its low bits. */
#define ROUNDER 0x1.8p23F

static float round_to_levels(const float *values, int count, int largest_level, int16_t *levels)
{
    floats top = {0}, squares = {0};
    for (int at = 0; at < count; at += LANES) {
        floats own = load_first(values + at, count - at);
        top = maximum(top, maximum(own, -own));
        squares = multiply_add(own, own, squares);
    }
    float scale = moe_levels_scale(largest_lane(top), sum_lanes(squares), largest_level);
    float factor = 1 / scale;
    for (int at = 0; at < (int)moe_round_up(count, MOE_STRIP); at += LANES)
        store_int16(levels + at, load_first(values + moe_min(at, count), count - at) * factor);
    return scale;
}

SPECIALIZED void widen_lines(const struct moe_widening widening, bool by_column)
{
    for (size_t line = 0; line < (size_t)widening.lines; line++) {
        const int8_t *bytes = widening.bytes + line * MOE_LINE;
        const int8_t *factors = widening.factors + moe_widening_factor(by_column, line * MOE_LINE);
        words both = {0};
        if (!by_column)
            both += (uint16_t)factors[0] | (uint32_t)factors[1] << 16;
        prefetch((uintptr_t)bytes + widening.ahead);
        EACH (v, MOE_STRIP / LANES) {
            int at = 2 * LANES * v;
            words factor = by_column ? load_int8_pairs(factors + at) : both;
            store_words(widening.out + line * MOE_LINE + at,
                        (words)((shorts)load_int8_pairs(bytes + at) * (shorts)factor));
        }
    }
}

static void widen(const struct moe_widening *widening)
{
    if (widening->by_column)
        widen_lines(*widening, true);
    else
        widen_lines(*widening, false);
}

static void values_to_keys(const int16_t *values, int width, int16_t *keys)
{
    for (int column = 0; column < width; column += 4)
        EACH (v, MOE_KV_PAIRS / LANES) {
            words in[4]; /* for each of four dimensions, a pair of positions in each lane */
            load_transposed(
                (const uint8_t *)(values + moe_pair_index(MOE_KV_PAIRS, v * LANES, column)),
                MOE_LINE * sizeof *values, 0, in);
            EACH (i, 2) {
                words even = in[2 * i], odd = in[2 * i + 1];
                int pair = column / 2 + i, position = v * LANES;
                store_words(keys + moe_pair_index(width / 2, pair, position),
                            (even & 0xffff) | odd << 16);
                store_words(keys + moe_pair_index(width / 2, pair, position + MOE_KV_PAIRS),
                            even >> 16 | (odd & 0xffff0000));
            }
        }
}

/* 2^x within 3e-6, which is a tenth of a weight's last bit. The result is exact for an integer, and
 * means nothing below -126. */
SPECIALIZED floats exp2_lanes(floats x)
{
    static const float coefficients[] = {0.009582853F, 0.055906428F, 0.24024099F, 0.69312419F, 1};
    floats rounded = x + (ROUNDER + 127), rest = x - (rounded - (ROUNDER + 127));
    floats sum = each_lane(coefficients[0]);
    EACH (i, MOE_COUNT(coefficients) - 1)
        sum = multiply_add(sum, rest, each_lane(coefficients[i + 1]));
    return sum * (floats)((words)rounded << 23);
}

/* Returns the factor by which earlier weights shrink. Few blocks raise m, and the others are spared
 * the search for their largest score. */
SPECIALIZED float raise_reference(const float *scores, struct moe_softmax *softmax)
{
    floats top = load_first(scores, LANES);
    EACH (v, BLOCK_VECTORS - 1)
        top = maximum(top, load_first(scores + LANES * (v + 1), LANES));
    float before = softmax->reference;
    if (!any_above(top, before + MOE_SOFTMAX_SLACK))
        return 1;
    softmax->reference = largest_lane(top);
    floats fall = each_lane(before - softmax->reference);
    return unless_below(fall, -MOE_SOFTMAX_DEPTH, exp2_lanes(fall))[0];
}

/* Turns a query's scores into weights times their values' scales. Returns the sum of their
 * squares. */
SPECIALIZED float exponentiate(struct moe_weighing *weighing, int query, const floats *value_scales)
{
    float *scores = weighing->scores[query];
    struct moe_softmax *softmax = &weighing->softmax[query];
    float shrink = weighing->shrink[query] = raise_reference(scores, softmax);
    floats sums = load_first(softmax->sums, LANES) * shrink, squares = each_lane(MOE_LEAST_SQUARES);
    floats reference = each_lane(softmax->reference);
    EACH (v, BLOCK_VECTORS) {
        floats x = load_first(scores + LANES * v, LANES) - reference, power = exp2_lanes(x);
        floats weights = unless_below(x, -MOE_SOFTMAX_DEPTH, power * value_scales[v]);
        sums += unless_below(x, -MOE_SOFTMAX_DEPTH, power);
        squares = multiply_add(weights, weights, squares);
        store_first(scores + LANES * v, weights, LANES);
    }
    store_first(softmax->sums, sums, LANES);
    return sum_lanes(squares);
}

/* In three passes, so that no query waits for its own square root. */
static void weigh(struct moe_weighing *weighing)
{
    const int queries = weighing->queries;
    floats value_scales[BLOCK_VECTORS];
    float squares[MOE_MOST_QUERIES], factors[MOE_MOST_QUERIES];
    EACH (v, BLOCK_VECTORS)
        value_scales[v] = load_bf16(weighing->value_scales + LANES * v);
    for (int query = 0; query < queries; query++)
        squares[query] = exponentiate(weighing, query, value_scales);
    for (int query = 0; query < queries; query++) {
        float length = sqrtf(squares[query]);
        weighing->scales[query] = length * (1.0F / INT16_MAX);
        factors[query] = INT16_MAX / length;
    }
    for (int query = 0; query < queries; query++)
        EACH (v, BLOCK_VECTORS / 2) {
            words halves[2];
            EACH (i, 2)
                halves[i] = (words)multiply_add(
                    load_first(weighing->scores[query] + i * MOE_KV_PAIRS + LANES * v, LANES),
                    each_lane(factors[query]), each_lane(ROUNDER));
            store_words(weighing->weights[query][LANES * v],
                        (halves[0] & 0xffff) | halves[1] << 16);
        }
}

static void fill_int16_kernels(struct moe_kernels *kernels)
{
    kernels->round_to_levels = round_to_levels;
    kernels->widen = widen;
    kernels->values_to_keys = values_to_keys;
    kernels->weigh = weigh;
}
