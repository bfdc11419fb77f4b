/* One layer's KV cache.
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
    int kv_heads, head_width;
    int capacity; /* positions */
};

static inline size_t moe_kv_padded_width(const struct moe_kv_cache *cache)
{
    return moe_round_up(cache->head_width, MOE_HALF_STRIP);
}

static inline size_t moe_kv_key_halves(const struct moe_kv_cache *cache)
{
    return (size_t)cache->head_width * MOE_KV_BLOCK;
}

static inline size_t moe_kv_block_halves(const struct moe_kv_cache *cache)
{
    return moe_kv_key_halves(cache) + moe_kv_padded_width(cache) * MOE_KV_BLOCK;
}

/* The block that holds a position. */
uint16_t *moe_kv_block(const struct moe_kv_cache *cache, size_t sequence, int kv_head,
                       int position);

size_t moe_kv_bytes(const struct moe_kv_cache *cache, int sequences);

/* Stores one head's key and value for a row. */
void moe_kv_store(const struct moe_kernels *kernels, const struct moe_kv_cache *cache,
                  struct moe_row row, int kv_head, const float *keys, const float *values);

#endif
