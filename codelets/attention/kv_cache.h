/* One layer's KV cache, in f16: [page][kv head]. Each of those is a block of MOE_KV_BLOCK
 * positions, which holds its keys as [dimension][position], then its values as
 * [position][dimension, padded]. Scores and weighted values are then the same kind of product, with
 * one result to a vector lane.
 *
 * In a *latent* cache, a position's value is the start of its key. A block holds only the keys,
 * laid out as values are. */
#ifndef MOE_CODELETS_ATTENTION_KV_CACHE_H
#define MOE_CODELETS_ATTENTION_KV_CACHE_H

#include "codelets/op.h"

enum { MOE_MAX_HEAD_WIDTH = 640 };

struct moe_kv_cache {
    uint16_t *data;
    int kv_heads, head_width;
    enum moe_state_kind kind;
    int latent_width; /* of a value; 0 unless the cache is latent */
};

static inline size_t moe_kv_padded_width(const struct moe_kv_cache *cache)
{
    return moe_round_up(cache->head_width, MOE_HALF_STRIP);
}

static inline int moe_kv_value_width(const struct moe_kv_cache *cache)
{
    return cache->latent_width ? cache->latent_width : cache->head_width;
}

static inline size_t moe_kv_key_halves(const struct moe_kv_cache *cache)
{
    return cache->latent_width ? 0 : (size_t)cache->head_width * MOE_KV_BLOCK;
}

static inline size_t moe_kv_block_halves(const struct moe_kv_cache *cache)
{
    return moe_kv_key_halves(cache) + moe_kv_padded_width(cache) * MOE_KV_BLOCK;
}

static inline size_t moe_kv_page_bytes(const struct moe_kv_cache *cache)
{
    return cache->kv_heads * moe_kv_block_halves(cache) * sizeof *cache->data;
}

/* The block that holds a row's position. */
uint16_t *moe_kv_block(const struct moe_kv_cache *cache, const struct moe_batch *batch,
                       struct moe_row row, int kv_head);

/* Stores one head's key and value for a row of the job's batch. */
void moe_kv_store(const struct moe_job *job, const struct moe_kv_cache *cache, struct moe_row row,
                  int kv_head, const float *keys, const float *values);

#endif
