#include "codelets/attention/kv_cache.h"

_Static_assert((int)MOE_KV_BLOCK == (int)MOE_PAGE_SIZE, "a page has one block for each head");

uint16_t *moe_kv_block(const struct moe_kv_cache *cache, const struct moe_batch *batch,
                       struct moe_row row, int kv_head)
{
    size_t page = moe_block_table(batch, row.segment, cache->kind)[row.position / MOE_KV_BLOCK];
    return cache->data + (page * cache->kv_heads + kv_head) * moe_kv_block_halves(cache);
}

void moe_kv_store(const struct moe_job *job, const struct moe_kv_cache *cache, struct moe_row row,
                  int kv_head, const float *keys, const float *values)
{
    size_t lane = row.position % MOE_KV_BLOCK, width = cache->head_width;
    uint16_t *block = moe_kv_block(cache, job->batch, row, kv_head);
    uint16_t *value_row = block + moe_kv_key_halves(cache) + lane * moe_kv_padded_width(cache);
    if (cache->latent_width) {
        job->kernels->to_halves(keys, value_row, cache->head_width);
        return;
    }
    for (size_t i = 0; i < width; i++) /* each key's value is in another cache line */
        __builtin_prefetch(&block[i * MOE_KV_BLOCK + lane], 1);
    uint16_t halves[MOE_MAX_HEAD_WIDTH];
    job->kernels->to_halves(values, value_row, cache->head_width);
    job->kernels->to_halves(keys, halves, cache->head_width);
    for (size_t i = 0; i < width; i++)
        block[i * MOE_KV_BLOCK + lane] = halves[i];
}
