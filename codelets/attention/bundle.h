/* A *bundle* is queries of one sequence and one KV head, which share each pass over a block.
 *
 * The softmax is online: it takes the cache a block at a time, and holds no matrix of scores. Those
 * are in units of ln 2. Each query keeps a reference score m, its sum of weights z, and its
 * weighted values u. For each block:
 *
 *     m' = the block's largest s[j] if that is well above m, or else m
 *     z  = 2^(m - m') z + sum(2^(s[j] - m'))
 *     u  = 2^(m - m') u + sum(2^(s[j] - m') v[j])
 *
 * Blocks lie at absolute positions, and one that a query cannot see leaves its sums as they were.
 * So a query's result does not depend on the rest of the bundle. */
#pragma once

#include "codelets/attention/softmax.h"

/* What of some queries meets one of the cache's arrays. */
struct moe_query_levels {
    _Alignas(MOE_CACHE_LINE) int16_t levels[MOE_MOST_QUERIES * MOE_MAX_HEAD_WIDTH];
    float scales[MOE_MOST_QUERIES];
};

/* The caller sets the fields up to `count`, which starts at 0. The others are too large to clear: a
 * bundle takes about 430 kB of its worker's stack.
 */
struct moe_bundle {
    const struct moe_job *job;
    const struct moe_attention *attention;
    int segment, kv_head, count;
    int positions[MOE_MOST_QUERIES];
    int begin, end; /* the positions that any of the queries sees */
    struct moe_query_levels queries[2];
    struct moe_weighing weighing;
    _Alignas(MOE_CACHE_LINE) float weighted_values[MOE_MOST_QUERIES * MOE_MAX_HEAD_WIDTH];
    _Alignas(MOE_CACHE_LINE) int16_t widened[MOE_KV_BLOCK * MOE_MAX_HEAD_WIDTH];
    _Alignas(MOE_CACHE_LINE) int16_t transposed[MOE_KV_BLOCK * MOE_MAX_HEAD_WIDTH];
};

static inline int moe_first_seen(const struct moe_attention *attention, int position)
{
    return moe_max(position + 1 - attention->window, 0);
}

void moe_bundle_add(struct moe_bundle *bundle, const float *query, int position);

/* Sums one partition afresh, for all the queries. */
void moe_bundle_sum(struct moe_bundle *bundle, int partition);

/* m, z and u. With nothing seen, they are -FLT_MAX and zeros. */
struct moe_attention_sums {
    float reference, weights, *values;
};

struct moe_attention_sums moe_bundle_result(struct moe_bundle *bundle, int query);
