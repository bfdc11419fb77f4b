#include "codelets/attention/kv_cache.h"

#include <assert.h>

enum { TILE_QUERIES = 24 };

static size_t padded_width(const struct moe_kv_cache *cache)
{
    return moe_round_up(cache->head_width, MOE_HALF_STRIP);
}

static size_t key_halves(const struct moe_kv_cache *cache)
{
    return (size_t)cache->head_width * MOE_KV_BLOCK;
}

static size_t block_halves(const struct moe_kv_cache *cache)
{
    return key_halves(cache) + padded_width(cache) * MOE_KV_BLOCK;
}

static uint16_t *block_at(const struct moe_kv_cache *cache, size_t sequence, int kv_head,
                          int position)
{
    size_t blocks = moe_ceil_div(cache->capacity, MOE_KV_BLOCK);
    size_t index =
        (sequence * cache->kv_heads + kv_head) * blocks + position / MOE_KV_BLOCK % blocks;
    return cache->data + index * block_halves(cache);
}

size_t moe_kv_bytes(const struct moe_kv_cache *cache, int sequences)
{
    return moe_size_mul((size_t)sequences * cache->kv_heads * block_halves(cache),
                        moe_ceil_div(cache->capacity, MOE_KV_BLOCK) * sizeof(uint16_t));
}

void moe_kv_store(const struct moe_kernels *kernels, const struct moe_kv_cache *cache,
                  struct moe_row row, int kv_head, const float *keys, const float *values)
{
    size_t lane = row.position % MOE_KV_BLOCK, width = cache->head_width;
    uint16_t *block = block_at(cache, row.sequence, kv_head, row.position);
    uint16_t *value_row = block + key_halves(cache) + lane * padded_width(cache);
    for (size_t i = 0; i < width; i++) /* each key's value is in another cache line */
        __builtin_prefetch(&block[i * MOE_KV_BLOCK + lane], 1);
    uint16_t halves[MOE_MAX_HEAD_WIDTH];
    kernels->to_halves(values, value_row, cache->head_width);
    kernels->to_halves(keys, halves, cache->head_width);
    for (size_t i = 0; i < width; i++)
        block[i * MOE_KV_BLOCK + lane] = halves[i];
}

/* The queries of one KV head are numbered row * group + head within its group. */
struct attending {
    const struct moe_job *job;
    const struct moe_kv_cache *cache;
    const float *queries;
    float *out;
    int group, tile_queries, tiles_a_head;
};

/* Queries of one sequence and one KV head, which share each pass over a block. */
struct bundle {
    int sequence, kv_head, count;
    int positions[TILE_QUERIES], heads[TILE_QUERIES];
    size_t offsets[TILE_QUERIES]; /* in `queries` and in `out` */
};

/* Of a query's scores for the block from `start`: those before its window get no weight. */
static float masked_softmax(const struct attending *work, float *scores, int position, int start,
                            struct moe_softmax *softmax)
{
    int visible = moe_min(moe_max(position + 1 - start, 0), MOE_KV_BLOCK);
    int passed = moe_max(position + 1 - start, 0) - work->cache->window;
    for (int i = 0; i < moe_min(passed, visible); i++)
        scores[i] = -INFINITY;
    return work->job->kernels->softmax_block(scores, visible, softmax);
}

/* Online softmax over blocks at absolute positions. A block that a query cannot see leaves its sums
 * as they were, so its result does not depend on the rest of the bundle. */
static void attend_bundle(const struct attending *work, const struct bundle *bundle)
{
    const struct moe_kernels *kernels = work->job->kernels;
    const struct moe_kv_cache *cache = work->cache;
    int width = cache->head_width, padded = (int)padded_width(cache), begin = INT32_MAX, end = 1;
    _Alignas(MOE_CACHE_LINE) float scaled[TILE_QUERIES * MOE_MAX_HEAD_WIDTH],
        sums[TILE_QUERIES * MOE_MAX_HEAD_WIDTH];
    _Alignas(MOE_CACHE_LINE) float scores[TILE_QUERIES][MOE_KV_BLOCK], keep[TILE_QUERIES];
    struct moe_softmax softmax[TILE_QUERIES];

    for (int q = 0; q < bundle->count; q++) {
        for (int i = 0; i < width; i++)
            scaled[q * width + i] = work->queries[bundle->offsets[q] + i] * cache->scale;
        bool sinks = cache->sinks && cache->sinks[bundle->heads[q]] != -INFINITY;
        softmax[q] = (struct moe_softmax){sinks ? cache->sinks[bundle->heads[q]] : -FLT_MAX, sinks};
        begin = moe_min(begin, moe_max(bundle->positions[q] + 1 - cache->window, 0));
        end = moe_max(end, bundle->positions[q] + 1);
    }
    begin -= begin % MOE_KV_BLOCK;
    assert(begin < end); /* a query sees itself */
    for (int start = begin; start < end; start += MOE_KV_BLOCK) {
        const uint16_t *block = block_at(cache, bundle->sequence, bundle->kv_head, start);
        kernels->half_product(&(struct moe_half_product){
            .left = scaled,
            .left_stride = width,
            .halves = block,
            .rows = bundle->count,
            .depth = width,
            .width = MOE_KV_BLOCK,
            .out = scores[0],
            .ahead = block_halves(cache) * sizeof *block,
        });
        for (int q = 0; q < bundle->count; q++)
            keep[q] = masked_softmax(work, scores[q], bundle->positions[q], start, &softmax[q]);
        kernels->half_product(&(struct moe_half_product){
            .left = scores[0],
            .left_stride = MOE_KV_BLOCK,
            .halves = block + key_halves(cache),
            .rows = bundle->count,
            .depth = moe_min(end - start, MOE_KV_BLOCK),
            .width = padded,
            .keep = start > begin ? keep : NULL,
            .out = sums,
            .ahead = block_halves(cache) * sizeof *block,
        });
    }
    for (int q = 0; q < bundle->count; q++)
        for (int i = 0; i < width; i++)
            work->out[bundle->offsets[q] + i] = sums[q * padded + i] / softmax[q].sum;
}

static void attend_tile(void *context, int tile)
{
    const struct attending *work = context;
    const struct moe_kv_cache *cache = work->cache;
    int first = tile % work->tiles_a_head * work->tile_queries;
    int end = moe_min(first + work->tile_queries, work->job->rows * work->group);
    struct bundle bundle = {.kv_head = tile / work->tiles_a_head};
    for (int query = first; query < end; query++) {
        size_t index = query / work->group;
        struct moe_row row = work->job->batch->rows[index];
        if (bundle.count && row.sequence != bundle.sequence) {
            attend_bundle(work, &bundle);
            bundle.count = 0;
        }
        int head = bundle.kv_head * work->group + query % work->group;
        bundle.sequence = row.sequence;
        bundle.positions[bundle.count] = row.position;
        bundle.heads[bundle.count] = head;
        bundle.offsets[bundle.count++] = (index * cache->heads + head) * cache->head_width;
    }
    attend_bundle(work, &bundle);
}

void moe_kv_attend(const struct moe_job *job, const struct moe_kv_cache *cache,
                   const float *queries, float *out)
{
    struct attending work = {job, cache, queries, .group = cache->heads / cache->kv_heads};
    work.out = out;
    int share = moe_ceil_div(job->rows * cache->heads, job->team->workers);
    work.tile_queries = moe_min(moe_max(share, 1), TILE_QUERIES);
    work.tiles_a_head = moe_ceil_div(job->rows * work.group, work.tile_queries);
    double positions = 0;
    for (int row = 0; row < job->rows; row++)
        positions += moe_min(job->batch->rows[row].position, cache->window) + MOE_KV_BLOCK;
    double multiplying = positions * cache->heads * cache->head_width / 10;
    double reading = positions / moe_max(job->rows, 1) * cache->kv_heads * cache->head_width / 3;
    moe_parallel_for(job, (struct moe_loop){work.tiles_a_head * cache->kv_heads,
                                            multiplying + reading, attend_tile, &work});
}
