/* One layer's KV cache is an array of blocks, [page][kv head]. A block holds the keys of
 * MOE_KV_BLOCK positions, and then their values. Each is an *array*:
 *
 *     | a bf16 scale for each position | a pair matrix of int16, as in kernels/int16.h |
 *
 * Keys have a column for each position, and values one for each dimension. Scores and weighted
 * values are then the same kind of product, with one result to a vector lane. Dimensions are padded
 * with zeros to whole strips.
 *
 * In q8_0 the matrix is of int8, and factors follow it: a byte that multiplies 32 dimensions of one
 * position, which keys hold twice. It is widened to int16 as it is read.
 *
 * In a *latent* cache, a position's value is the start of its key. The keys' array holds only the
 * rest, and the values are transposed as they are read. */
#pragma once

#include "codelets/op.h"

enum { MOE_MAX_HEAD_WIDTH = 640 };

struct moe_kv_cache {
    uint8_t *data;
    int kv_heads, head_width;
    enum moe_state_kind kind;
    int latent_width; /* of a value; 0 unless the cache is latent */
    struct moe_kv_types types;
};

enum moe_kv_side { MOE_KV_KEYS, MOE_KV_VALUES };

/* The dimensions that an array holds of each position. */
static inline int moe_kv_width(const struct moe_kv_cache *cache, enum moe_kv_side side)
{
    if (side == MOE_KV_KEYS)
        return cache->head_width - cache->latent_width;
    return cache->latent_width ? cache->latent_width : cache->head_width;
}

static inline int moe_kv_padded_width(const struct moe_kv_cache *cache, enum moe_kv_side side)
{
    return (int)moe_round_up(moe_kv_width(cache, side), MOE_STRIP);
}

size_t moe_kv_block_bytes(const struct moe_kv_cache *cache);

static inline size_t moe_kv_page_bytes(const struct moe_kv_cache *cache)
{
    return cache->kv_heads * moe_kv_block_bytes(cache);
}

/* The block that holds a row's position. */
uint8_t *moe_kv_block(const struct moe_kv_cache *cache, const struct moe_batch *batch,
                      struct moe_row row, int kv_head);

/* Stores one head's key and value for a row of the job's batch. A latent cache takes no value. */
void moe_kv_store(const struct moe_job *job, const struct moe_kv_cache *cache, struct moe_row row,
                  int kv_head, const float *key, const float *value);

/* Reading a block, with a view to the next. */
struct moe_kv_reading {
    const struct moe_kernels *kernels;
    const struct moe_kv_cache *cache;
    const uint8_t *block, *next_block;
    int16_t *widened; /* room for MOE_KV_BLOCK heads, which each read may overwrite */
};

/* A block's keys or values in 16 bits. */
struct moe_kv_levels {
    const uint16_t *scales;
    const int16_t *levels;
    size_t ahead; /* bytes from the levels to what should be prefetched */
};

struct moe_kv_levels moe_kv_read(const struct moe_kv_reading *reading, enum moe_kv_side side);
