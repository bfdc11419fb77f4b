/* What attention's kernels take. They multiply 16-bit integers, called *levels*, two at a time, and
 * add the products in 32 bits. A sum is exact, so it has no order. Two bounds keep it from
 * overflowing:
 *
 *     a query . a key     neither is longer than MOE_LEVELS_LENGTH
 *     weights . values    a block's weights have the length INT16_MAX, so their sum is at most 8
 *                         times that; no level of a value is over MOE_LARGEST_VALUE
 *
 * The right side of a product is a *pair matrix*, [strip][pair][MOE_STRIP][2]. A *line* is one pair
 * of rows, in one strip of MOE_STRIP columns. */
#pragma once

#include <stdalign.h>

#include "base/arith.h"
#include "formats/half.h"

enum {
    MOE_KV_BLOCK = 64, /* positions in a block of attention */
    MOE_KV_PAIRS = MOE_KV_BLOCK / 2,
    MOE_STRIP = 32,
    MOE_LINE = 2 * MOE_STRIP,  /* levels */
    MOE_LEVELS_LENGTH = 45000, /* the root of 2^31, less 3% for rounding to q8_0 */
    MOE_LARGEST_VALUE = 64 * INT8_MAX,
    MOE_MOST_QUERIES = 48, /* that go through a block together */
    MOE_MOST_LANES = 16,
};

/* Where the first of two levels lies, in a pair matrix of `pairs` pairs of rows. */
static inline size_t moe_pair_index(int pairs, int pair, int column)
{
    return ((size_t)(column / MOE_STRIP) * pairs + pair) * MOE_LINE + column % MOE_STRIP * 2UL;
}

/* A scale in bf16, just above the least that keeps the levels of some values within their bounds.
 * `squares` is the sum of the values' squares; if that is not finite, the scale is a NaN. */
static inline float moe_levels_scale(float largest_value, float squares, int largest_level)
{
    const float least = 0x1p-60F; /* so that no product of two is subnormal */
    float by_element = largest_value / (float)largest_level;
    float by_length = sqrtf(squares) / (float)MOE_LEVELS_LENGTH;
    float scale = by_element > by_length ? by_element : by_length;
    uint32_t bits = moe_bits_of_float(scale > least ? scale : least);
    return isfinite(squares) ? moe_float_of_bits((bits | 0xffff) + 1) : NAN;
}

/* out[row][column] = keep[row] * out[row][column]
 *                    + row_scales[row] * column_scales[column] * (left[row] . right[column]) */
struct moe_pair_product {
    const int16_t *left; /* [rows][2 pairs] */
    const int16_t *right;
    int rows, pairs, width; /* the width is whole strips */
    const float *row_scales;
    const uint16_t *column_scales; /* bf16; NULL for ones */
    const float *keep;             /* NULL starts from zero */
    float *out;
    size_t ahead; /* bytes from `right` to what should be prefetched */
};

/* A pair matrix in 16 bits, from one in 8: out[i] = bytes[i] * its factor. A line's two rows have a
 * factor each. With `by_column`, each MOE_STRIP / 2 lines instead share a line of factors. */
struct moe_widening {
    const int8_t *bytes, *factors;
    int16_t *out;
    int lines;
    bool by_column;
    size_t ahead; /* bytes from `bytes` to what should be prefetched */
};

static inline size_t moe_widening_factor(bool by_column, size_t level)
{
    size_t line = level / MOE_LINE;
    return by_column ? line / (MOE_STRIP / 2) * MOE_LINE + level % MOE_LINE : line * 2 + level % 2;
}

/* One query's softmax so far: m and z in codelets/attention/bundle.h. z is the sum of `sums`. The
 * state starts as -FLT_MAX and zeros. */
struct moe_softmax {
    float sums[MOE_MOST_LANES];
    float reference;
};

enum {
    MOE_SOFTMAX_SLACK = 8, /* m rises only for a score that is more than this above it */
    MOE_SOFTMAX_DEPTH = 60 /* a score that is this far below m has no weight */
};

/* From the scores of some queries for one block, to the left side of their product with its values:
 *
 *     scales[query] * weights[query][position] = 2^(score - m) * value_scales[position]
 *
 * Positions j and j + MOE_KV_PAIRS are a pair. One with no weight may have any value scale. */
struct moe_weighing {
    alignas(MOE_CACHE_LINE) float scores[MOE_MOST_QUERIES][MOE_KV_BLOCK]; /* are overwritten */
    int16_t weights[MOE_MOST_QUERIES][MOE_KV_PAIRS][2];
    float scales[MOE_MOST_QUERIES];
    float shrink[MOE_MOST_QUERIES]; /* of the weights of earlier blocks */
    struct moe_softmax softmax[MOE_MOST_QUERIES];
    const uint16_t *value_scales; /* bf16 */
    int queries;
};

/* The sum of the weights' squares starts from this, so that a block with no weight has a scale. */
#define MOE_LEAST_SQUARES 0x1p-120F
