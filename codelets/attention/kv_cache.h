/* One layer's KV cache, and causal attention over it.
 *
 * The cache is f16, in blocks of MOE_KV_BLOCK positions: [sequence][kv head][block]. A block holds
 * its keys as [dimension][position], then its values as [position][dimension, padded]. Scores and
 * weighted values are then the same kind of product, with one result to a vector lane.
 *
 * Under a sliding window the blocks are a ring, and a position takes the place of an old one. */
#ifndef MOE_CODELETS_ATTENTION_KV_CACHE_H
#define MOE_CODELETS_ATTENTION_KV_CACHE_H

#include "codelets/op.h"

enum { MOE_MAX_HEAD_WIDTH = 512 };

struct moe_kv_cache {
    uint16_t *data;
    int heads, kv_heads, head_width;
    int capacity, window; /* positions that it holds, and that a query sees */
    float scale;          /* of the scores */
    const float *sinks;   /* for each head, or NULL */
};

size_t moe_kv_bytes(const struct moe_kv_cache *cache, int sequences);

/* Stores one head's key and value for a row. */
void moe_kv_store(const struct moe_kernels *kernels, const struct moe_kv_cache *cache,
                  struct moe_row row, int kv_head, const float *keys, const float *values);

/* out = softmax(scale queries keys) values, for the job's rows, each over its own
 * sequence up to its own position. Both arrays are [row][head][dimension]. */
void moe_kv_attend(const struct moe_job *job, const struct moe_kv_cache *cache,
                   const float *queries, float *out);

#endif
