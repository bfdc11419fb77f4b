/* One layer's KV cache is an array of blocks, [page][kv head]. A block holds MOE_KV_BLOCK
 * positions:
 *
 *     | keys [dimension][position] | values [position][dimension, padded] |
 *
 * Scores and weighted values are then the same kind of product, with one result to a vector lane.
 * A value that is too large for the cache saturates, and does not overflow.
 *
 * In a *latent* cache, a position's value is the start of its key. A block holds only the keys,
 * laid out as values are.
 *
 * In q8_0, the keys or the values are int8 in the same order, with their dimensions padded. An f16
 * scale for each 32 dimensions of each position follows, again in that order:
 *
 *     keys      | int8 [dimension][position] | f16 [dimension / 32][position] |
 *     values    | int8 [position][dimension] | f16 [position][dimension / 32] |
 *
 * The levels are widened to f16 a block at a time, as they are read. */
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

static inline size_t moe_kv_padded_width(const struct moe_kv_cache *cache)
{
    return moe_round_up(cache->head_width, MOE_HALF_STRIP);
}

static inline int moe_kv_value_width(const struct moe_kv_cache *cache)
{
    return cache->latent_width ? cache->latent_width : cache->head_width;
}

size_t moe_kv_block_bytes(const struct moe_kv_cache *cache);

static inline size_t moe_kv_page_bytes(const struct moe_kv_cache *cache)
{
    return cache->kv_heads * moe_kv_block_bytes(cache);
}

/* The block that holds a row's position. */
uint8_t *moe_kv_block(const struct moe_kv_cache *cache, const struct moe_batch *batch,
                      struct moe_row row, int kv_head);

/* A block's keys or values as f16. */
struct moe_kv_halves {
    const uint16_t *halves;
    size_t ahead; /* bytes from there to what should be prefetched */
};

/* Reading a block, with a view to the next. Widened keys or values last until the next are
 * widened. */
struct moe_kv_reading {
    const struct moe_kernels *kernels;
    const struct moe_kv_cache *cache;
    const uint8_t *block, *next_block;
    int positions;     /* that will be used */
    uint16_t *widened; /* room for MOE_KV_BLOCK heads */
};

struct moe_kv_halves moe_kv_keys(const struct moe_kv_reading *reading);
struct moe_kv_halves moe_kv_values(const struct moe_kv_reading *reading);

/* Stores one head's key and value for a row of the job's batch. */
void moe_kv_store(const struct moe_job *job, const struct moe_kv_cache *cache, struct moe_row row,
                  int kv_head, const float *keys, const float *values);
