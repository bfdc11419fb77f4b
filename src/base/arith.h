/* Small arithmetic. Sizes that come from a file saturate: SIZE_MAX fails every later limit. */
#pragma once

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MOE_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MOE_CACHE_LINE 64

static inline size_t moe_size_mul(size_t a, size_t b)
{
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static inline size_t moe_size_add(size_t a, size_t b)
{
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

static inline size_t moe_round_up(size_t size, size_t unit)
{
    return size % unit ? moe_size_add(size, unit - size % unit) : size;
}

static inline int moe_ceil_div(int a, int b)
{
    return a / b + (a % b > 0);
}

static inline int moe_min(int a, int b)
{
    return a < b ? a : b;
}

static inline int moe_max(int a, int b)
{
    return a > b ? a : b;
}

/* The loop has no early exit, so that it vectorizes. */
static inline bool moe_all_finite(const float *values, size_t count)
{
    int finite = 1;
    for (size_t i = 0; i < count; i++)
        finite &= fabsf(values[i]) <= FLT_MAX;
    return finite;
}

/* Of equal values, the first wins. A run of 64 is searched only if it holds a larger value than the
 * best so far, because the test for that vectorizes. */
static inline int moe_index_of_largest(const float *values, int count)
{
    enum { RUN = 64 };
    int best = 0;
    for (int first = 0; first < count; first += RUN) {
        int end = moe_min(first + RUN, count), larger = 0;
        for (int i = first; i < end; i++)
            larger |= values[i] > values[best];
        for (int i = first; larger && i < end; i++)
            if (values[i] > values[best])
                best = i;
    }
    return best;
}
