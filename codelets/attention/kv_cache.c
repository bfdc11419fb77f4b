#include "codelets/attention/kv_cache.h"

#include <stdlib.h>

_Static_assert((int)MOE_KV_BLOCK == (int)MOE_PAGE_SIZE, "a page has one block for each head");

/* The layout of a block's keys or values. Places are in bytes from the start of the block. */
struct array {
    bool of_keys, in_q8_0;
    int width; /* padded */
    size_t scales, levels, factors, end;
};

static struct array array_from(const struct moe_kv_cache *cache, enum moe_kv_side side,
                               size_t start)
{
    struct array array = {.of_keys = side == MOE_KV_KEYS,
                          .width = moe_kv_padded_width(cache, side),
                          .scales = start,
                          .levels = start + MOE_KV_BLOCK * sizeof(uint16_t)};
    size_t count = (size_t)array.width * MOE_KV_BLOCK;
    array.in_q8_0 = (array.of_keys ? cache->types.keys : cache->types.values) == MOE_KV_Q8_0;
    array.factors = array.levels + count * (array.in_q8_0 ? sizeof(int8_t) : sizeof(int16_t));
    array.end = array.factors + (array.in_q8_0 ? moe_widening_factor(array.of_keys, count) : 0);
    return array;
}

static struct array array_of(const struct moe_kv_cache *cache, enum moe_kv_side side)
{
    struct array keys = array_from(cache, MOE_KV_KEYS, 0);
    return side == MOE_KV_KEYS ? keys : array_from(cache, MOE_KV_VALUES, keys.end);
}

size_t moe_kv_block_bytes(const struct moe_kv_cache *cache)
{
    return array_of(cache, MOE_KV_VALUES).end;
}

uint8_t *moe_kv_block(const struct moe_kv_cache *cache, const struct moe_batch *batch,
                      struct moe_row row, int kv_head)
{
    size_t page = moe_block_table(batch, row.segment, cache->kind)[row.position / MOE_KV_BLOCK];
    return cache->data + (page * cache->kv_heads + kv_head) * moe_kv_block_bytes(cache);
}

/* ---- Storing ---- */

/* Where the levels of MOE_STRIP dimensions of one position lie in an array's matrix. */
struct cells {
    size_t first;
    size_t to_odd, to_next_even; /* from an even dimension */
};

static struct cells cells_at(const struct array *array, int position, int dimension)
{
    if (array->of_keys)
        return (struct cells){.first = moe_pair_index(array->width / 2, dimension / 2, position),
                              .to_odd = 1,
                              .to_next_even = MOE_LINE};
    return (struct cells){.first =
                              moe_pair_index(MOE_KV_PAIRS, position % MOE_KV_PAIRS, dimension) +
                              position / MOE_KV_PAIRS,
                          .to_odd = 2,
                          .to_next_even = 4};
}

static size_t cell(struct cells cells, int i)
{
    return cells.first + i / 2 * cells.to_next_even + i % 2 * cells.to_odd;
}

static void store_in_16_bits(const struct array *array, uint8_t *block, struct cells cells,
                             const int16_t *levels)
{
    int16_t *out = (int16_t *)(block + array->levels);
    for (int i = 0; i < MOE_STRIP; i += 2) {
        out[cell(cells, i)] = levels[i];
        out[cell(cells, i + 1)] = levels[i + 1];
    }
}

static void store_in_q8_0(const struct array *array, uint8_t *block, struct cells cells,
                          const int16_t *levels)
{
    int largest = 1;
    for (int i = 0; i < MOE_STRIP; i++)
        largest = moe_max(largest, abs(levels[i]));
    int factor = moe_ceil_div(largest, INT8_MAX), rounded[MOE_STRIP];
    for (int i = 0; i < MOE_STRIP; i++)
        rounded[i] = (int)((float)levels[i] / (float)factor + copysignf(0.5F, levels[i]));
    for (int i = 0; i < MOE_STRIP; i++)
        block[array->levels + cell(cells, i)] = (uint8_t)rounded[i];
    for (int i = 0; i < 2; i++)
        block[array->factors + moe_widening_factor(array->of_keys, cell(cells, i))] = factor;
}

/* A key's largest element is often a channel that queries weigh heavily, so in q8_0 it should be
 * 127 steps exactly. A scale in bf16 is too coarse for that, but one of several factors makes up
 * for it. Returns 127 times that factor. */
static int largest_q8_0_key(const float *key, int width)
{
    enum { FACTORS = 16 };
    float largest = 0, least_reach = INFINITY;
    int best = INT8_MAX * INT8_MAX;
    for (int i = 0; i < width; i++)
        largest = fabsf(key[i]) > largest ? fabsf(key[i]) : largest;
    for (int factor = INT8_MAX; factor > INT8_MAX - FACTORS; factor--) {
        int level = factor * INT8_MAX;
        float reach = (float)level * moe_levels_scale(largest, 0, level);
        best = reach < least_reach ? level : best;
        least_reach = reach < least_reach ? reach : least_reach;
    }
    return best;
}

static void store(const struct moe_kernels *kernels, const struct moe_kv_cache *cache,
                  enum moe_kv_side side, uint8_t *block, int position, const float *head)
{
    const struct array array = array_of(cache, side);
    int width = moe_kv_width(cache, side), largest = MOE_LARGEST_VALUE;
    if (array.of_keys)
        largest = array.in_q8_0 ? largest_q8_0_key(head, width) : INT16_MAX;
    int16_t levels[MOE_MAX_HEAD_WIDTH];
    float scale = kernels->round_to_levels(head, width, largest, levels);
    ((uint16_t *)(block + array.scales))[position] = moe_to_bf16(scale);
    for (int first = 0; first < array.width; first += MOE_STRIP) {
        struct cells cells = cells_at(&array, position, first);
        if (array.in_q8_0)
            store_in_q8_0(&array, block, cells, levels + first);
        else
            store_in_16_bits(&array, block, cells, levels + first);
    }
}

void moe_kv_store(const struct moe_job *job, const struct moe_kv_cache *cache, struct moe_row row,
                  int kv_head, const float *key, const float *value)
{
    int position = row.position % MOE_KV_BLOCK;
    uint8_t *block = moe_kv_block(cache, job->batch, row, kv_head);
    store(job->kernels, cache, MOE_KV_KEYS, block, position, key + cache->latent_width);
    store(job->kernels, cache, MOE_KV_VALUES, block, position, cache->latent_width ? key : value);
}

/* ---- Reading ---- */

static void prefetch_bytes(const uint8_t *block, size_t first, size_t end)
{
    for (size_t at = first; at < end; at += MOE_CACHE_LINE)
        __builtin_prefetch(block + at);
}

struct moe_kv_levels moe_kv_read(const struct moe_kv_reading *reading, enum moe_kv_side side)
{
    const struct array array = array_of(reading->cache, side);
    const uint8_t *block = reading->block;
    /* The difference wraps round if the next block lies lower in memory. */
    struct moe_kv_levels read = {.scales = (const uint16_t *)(block + array.scales),
                                 .levels = (const int16_t *)(block + array.levels),
                                 .ahead = (uintptr_t)reading->next_block - (uintptr_t)block};
    prefetch_bytes(reading->next_block, array.scales, array.levels);
    if (!array.in_q8_0)
        return read;
    prefetch_bytes(reading->next_block, array.factors, array.end);
    reading->kernels->widen(
        &(struct moe_widening){.bytes = (const int8_t *)(block + array.levels),
                               .factors = (const int8_t *)(block + array.factors),
                               .out = reading->widened,
                               .lines = array.width * MOE_KV_BLOCK / MOE_LINE,
                               .by_column = array.of_keys,
                               .ahead = read.ahead});
    return (struct moe_kv_levels){.scales = read.scales, .levels = reading->widened};
}
