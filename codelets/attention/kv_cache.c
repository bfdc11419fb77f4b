#include "codelets/attention/kv_cache.h"

uint16_t *moe_kv_block(const struct moe_kv_cache *cache, size_t sequence, int kv_head, int position)
{
    size_t blocks = moe_ceil_div(cache->capacity, MOE_KV_BLOCK);
    size_t index =
        (sequence * cache->kv_heads + kv_head) * blocks + position / MOE_KV_BLOCK % blocks;
    return cache->data + index * moe_kv_block_halves(cache);
}

size_t moe_kv_bytes(const struct moe_kv_cache *cache, int sequences)
{
    return moe_size_mul((size_t)sequences * cache->kv_heads * moe_kv_block_halves(cache),
                        moe_ceil_div(cache->capacity, MOE_KV_BLOCK) * sizeof(uint16_t));
}

void moe_kv_store(const struct moe_kernels *kernels, const struct moe_kv_cache *cache,
                  struct moe_row row, int kv_head, const float *keys, const float *values)
{
    size_t lane = row.position % MOE_KV_BLOCK, width = cache->head_width;
    uint16_t *block = moe_kv_block(cache, row.sequence, kv_head, row.position);
    uint16_t *value_row = block + moe_kv_key_halves(cache) + lane * moe_kv_padded_width(cache);
    for (size_t i = 0; i < width; i++) /* each key's value is in another cache line */
        __builtin_prefetch(&block[i * MOE_KV_BLOCK + lane], 1);
    uint16_t halves[MOE_MAX_HEAD_WIDTH];
    kernels->to_halves(values, value_row, cache->head_width);
    kernels->to_halves(keys, halves, cache->head_width);
    for (size_t i = 0; i < width; i++)
        block[i * MOE_KV_BLOCK + lane] = halves[i];
}
