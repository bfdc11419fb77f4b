#include "codelets/attention/kv_cache.h"

#include "formats/half.h"

_Static_assert((int)MOE_KV_BLOCK == (int)MOE_PAGE_SIZE, "a page has one block for each head");

/* The number of q8_0 levels in a block's keys, or in its values. The scales follow them. */
static size_t count_levels(const struct moe_kv_cache *cache)
{
    return moe_kv_padded_width(cache) * MOE_KV_BLOCK;
}

static size_t array_bytes(const struct moe_kv_cache *cache, enum moe_kv_type type, size_t f16_width)
{
    return type == MOE_KV_Q8_0 ? moe_format_bytes(&moe_formats[MOE_Q8_0], count_levels(cache))
                               : f16_width * MOE_KV_BLOCK * sizeof(uint16_t);
}

static size_t key_bytes(const struct moe_kv_cache *cache)
{
    return cache->latent_width ? 0 : array_bytes(cache, cache->types.keys, cache->head_width);
}

size_t moe_kv_block_bytes(const struct moe_kv_cache *cache)
{
    return key_bytes(cache) + array_bytes(cache, cache->types.values, moe_kv_padded_width(cache));
}

uint8_t *moe_kv_block(const struct moe_kv_cache *cache, const struct moe_batch *batch,
                      struct moe_row row, int kv_head)
{
    size_t page = moe_block_table(batch, row.segment, cache->kind)[row.position / MOE_KV_BLOCK];
    return cache->data + (page * cache->kv_heads + kv_head) * moe_kv_block_bytes(cache);
}

/* ---- Storing ---- */

/* Where one position lies in a block's keys or values. */
struct cell {
    uint8_t *array;
    size_t first, step; /* in items; the step is from one dimension to the next */
};

static void store_halves(const struct moe_kernels *kernels, const float *head, int width,
                         struct cell cell)
{
    uint16_t halves[MOE_MAX_HEAD_WIDTH], *out = (uint16_t *)cell.array + cell.first;
    for (int i = 0; cell.step > 1 && i < width; i++) /* each is in another cache line */
        __builtin_prefetch(&out[i * cell.step], 1);
    kernels->to_halves(head, cell.step > 1 ? halves : out, width);
    for (int i = 0; cell.step > 1 && i < width; i++)
        out[i * cell.step] = halves[i];
}

/* A scale is capped so that no level times it overflows an f16. A NaN stays one. */
static void store_levels(const struct moe_kernels *kernels, const struct moe_kv_cache *cache,
                         const float *head, struct cell cell)
{
    const float largest_scale = 515.5F;
    size_t width = moe_kv_padded_width(cache);
    float padded[MOE_MAX_HEAD_WIDTH] = {0};
    struct moe_quant quants[MOE_MAX_HEAD_WIDTH / MOE_QUANT_BLOCK];
    kernels->quantize(memcpy(padded, head, cache->head_width * sizeof *head), quants, (int)width);
    uint16_t *scales = (uint16_t *)(cell.array + count_levels(cache)) +
                       (cell.step > 1 ? cell.first : cell.first / MOE_QUANT_BLOCK);
    for (size_t block = 0; block < width / MOE_QUANT_BLOCK; block++) {
        float scale = quants[block].scale;
        scales[block * cell.step] = moe_to_f16(scale > largest_scale ? largest_scale : scale);
        for (size_t i = 0; i < MOE_QUANT_BLOCK; i++)
            cell.array[cell.first + (block * MOE_QUANT_BLOCK + i) * cell.step] = quants[block].q[i];
    }
}

static void store(const struct moe_kernels *kernels, const struct moe_kv_cache *cache,
                  enum moe_kv_type type, const float *head, struct cell cell)
{
    if (type == MOE_KV_Q8_0)
        store_levels(kernels, cache, head, cell);
    else
        store_halves(kernels, head, cache->head_width, cell);
}

void moe_kv_store(const struct moe_job *job, const struct moe_kv_cache *cache, struct moe_row row,
                  int kv_head, const float *keys, const float *values)
{
    size_t offset = row.position % MOE_KV_BLOCK;
    uint8_t *block = moe_kv_block(cache, job->batch, row, kv_head);
    if (!cache->latent_width)
        store(job->kernels, cache, cache->types.keys, keys,
              (struct cell){.array = block, .first = offset, .step = MOE_KV_BLOCK});
    store(job->kernels, cache, cache->types.values, cache->latent_width ? keys : values,
          (struct cell){.array = block + key_bytes(cache),
                        .first = offset * moe_kv_padded_width(cache),
                        .step = 1});
}

/* ---- Reading ---- */

static struct moe_kv_halves read_array(const struct moe_kv_reading *reading, enum moe_kv_type type,
                                       const uint8_t *array, int count, bool by_lane)
{
    /* The difference wraps round if the next block lies lower in memory. */
    size_t ahead = (uintptr_t)reading->next_block - (uintptr_t)reading->block;
    if (type != MOE_KV_Q8_0)
        return (struct moe_kv_halves){.halves = (const uint16_t *)array, .ahead = ahead};
    reading->kernels->widen(
        &(struct moe_widening){.levels = (const int8_t *)array,
                               .scales = (const uint16_t *)(array + count_levels(reading->cache)),
                               .out = reading->widened,
                               .count = count,
                               .by_lane = by_lane,
                               .ahead = ahead});
    return (struct moe_kv_halves){.halves = reading->widened};
}

struct moe_kv_halves moe_kv_keys(const struct moe_kv_reading *reading)
{
    const struct moe_kv_cache *cache = reading->cache;
    return cache->latent_width ? moe_kv_values(reading)
                               : read_array(reading, cache->types.keys, reading->block,
                                            cache->head_width * MOE_KV_BLOCK, true);
}

struct moe_kv_halves moe_kv_values(const struct moe_kv_reading *reading)
{
    const struct moe_kv_cache *cache = reading->cache;
    return read_array(reading, cache->types.values, reading->block + key_bytes(cache),
                      reading->positions * (int)moe_kv_padded_width(cache), false);
}
