#include "codelets/attention/softmax.h"

#include <assert.h>

enum { TILE_QUERIES = 24 };

/* The queries of one KV head are numbered row * group + head within its group. */
struct attending {
    const struct moe_job *job;
    const struct moe_attention *attention;
    const float *queries;
    float *out;
    int group, tile_queries, tiles_a_head;
};

/* Queries of one sequence and one KV head, which share each pass over a block. */
struct bundle {
    int segment, kv_head, count;
    int positions[TILE_QUERIES], heads[TILE_QUERIES];
    size_t numbers[TILE_QUERIES]; /* row * heads + head */
};

/* A bundle's sums over the blocks so far. */
struct running_sums {
    int begin, end; /* the positions that any of its queries sees, from the start of a block */
    struct moe_softmax softmax[TILE_QUERIES];
    _Alignas(MOE_CACHE_LINE) float scaled_queries[TILE_QUERIES * MOE_MAX_HEAD_WIDTH];
    _Alignas(MOE_CACHE_LINE) float weighted_values[TILE_QUERIES * MOE_MAX_HEAD_WIDTH];
    _Alignas(MOE_CACHE_LINE) uint16_t widened[MOE_KV_BLOCK * MOE_MAX_HEAD_WIDTH];
};

static void begin_sums(const struct attending *work, const struct bundle *bundle,
                       struct running_sums *sums)
{
    const struct moe_attention *attention = work->attention;
    int width = attention->cache.head_width;
    sums->begin = INT32_MAX;
    sums->end = 1;
    for (int q = 0; q < bundle->count; q++) {
        for (int i = 0; i < width; i++)
            sums->scaled_queries[q * width + i] =
                work->queries[bundle->numbers[q] * attention->query_stride + i] * attention->scale;
        float sink = attention->sinks ? attention->sinks[bundle->heads[q]] : -INFINITY;
        sums->softmax[q] = sink == -INFINITY ? (struct moe_softmax){.largest = -FLT_MAX, .sum = 0}
                                             : (struct moe_softmax){.largest = sink, .sum = 1};
        sums->begin =
            moe_min(sums->begin, moe_max(bundle->positions[q] + 1 - attention->window, 0));
        sums->end = moe_max(sums->end, bundle->positions[q] + 1);
    }
    sums->begin -= sums->begin % MOE_KV_BLOCK;
}

/* Turns a query's scores for the block from `start` into weights, which are zero after its position
 * and before its window. Returns the factor by which the weights of earlier blocks shrink. */
static float masked_softmax(const struct attending *work, float *scores, int position, int start,
                            struct moe_softmax *softmax)
{
    int not_future = moe_max(position + 1 - start, 0);
    int end = moe_min(not_future, MOE_KV_BLOCK), too_old = not_future - work->attention->window;
    for (int i = 0; i < moe_min(too_old, end); i++)
        scores[i] = -INFINITY;
    return work->job->kernels->softmax_block(scores, end, softmax);
}

static const uint8_t *block_at(const struct attending *work, const struct bundle *bundle,
                               int position)
{
    return moe_kv_block(&work->attention->cache, work->job->batch,
                        (struct moe_row){.segment = bundle->segment, .position = position},
                        bundle->kv_head);
}

/* The same product, for keys that lie a position to a row, as a matrix's weights do. */
static void score_latents(const struct attending *work, const struct moe_half_product *scoring,
                          int positions)
{
    const void *queries[TILE_QUERIES];
    for (int q = 0; q < scoring->rows; q++)
        queries[q] = scoring->left + q * scoring->left_stride;
    const uint8_t *keys = (const uint8_t *)scoring->halves;
    work->job->kernels->matmul_floats(&(struct moe_matmul_tile){
        .format = &moe_formats[MOE_F16],
        .weights = keys,
        .weight_stride = moe_kv_padded_width(&work->attention->cache) * sizeof *scoring->halves,
        .outputs = positions,
        .depth = scoring->depth,
        .inputs = queries,
        .rows = scoring->rows,
        .out = scoring->out,
        .out_stride = MOE_KV_BLOCK,
        .next = keys,
    });
}

/* Blocks lie at absolute positions, and one that a query cannot see leaves its sums as they were.
 * So a query's result does not depend on the rest of the bundle. */
static void add_block(const struct attending *work, const struct bundle *bundle, int start,
                      struct running_sums *sums)
{
    const struct moe_kernels *kernels = work->job->kernels;
    const struct moe_kv_cache *cache = &work->attention->cache;
    int positions = moe_min(sums->end - start, MOE_KV_BLOCK);
    /* After the last block, the next tile's is the next head's first. */
    const uint8_t *next_block =
        start + MOE_KV_BLOCK < sums->end
            ? block_at(work, bundle, start + MOE_KV_BLOCK)
            : block_at(work, bundle, sums->begin) + moe_kv_block_bytes(cache);
    const struct moe_kv_reading reading = {.kernels = kernels,
                                           .cache = cache,
                                           .block = block_at(work, bundle, start),
                                           .next_block = next_block,
                                           .positions = positions,
                                           .widened = sums->widened};
    _Alignas(MOE_CACHE_LINE) float scores[TILE_QUERIES][MOE_KV_BLOCK], shrink[TILE_QUERIES];

    /* 1. scores = queries x keys */
    struct moe_kv_halves keys = moe_kv_keys(&reading);
    struct moe_half_product scoring = {
        .left = sums->scaled_queries,
        .left_stride = cache->head_width,
        .halves = keys.halves,
        .rows = bundle->count,
        .depth = cache->head_width,
        .width = MOE_KV_BLOCK,
        .out = scores[0],
        .ahead = keys.ahead,
    };
    if (cache->latent_width)
        score_latents(work, &scoring, positions);
    else
        kernels->half_product(&scoring);
    /* 2. weights = e^(scores - the largest so far) */
    for (int q = 0; q < bundle->count; q++)
        shrink[q] = masked_softmax(work, scores[q], bundle->positions[q], start, &sums->softmax[q]);
    /* 3. weighted values = shrink * weighted values + weights x values */
    struct moe_kv_halves values = cache->latent_width ? keys : moe_kv_values(&reading);
    kernels->half_product(&(struct moe_half_product){
        .left = scores[0],
        .left_stride = MOE_KV_BLOCK,
        .halves = values.halves,
        .rows = bundle->count,
        .depth = positions,
        .width = (int)moe_round_up(moe_kv_value_width(cache), MOE_HALF_STRIP),
        .stride = moe_kv_padded_width(cache),
        .keep = start > sums->begin ? shrink : NULL,
        .out = sums->weighted_values,
        .ahead = values.ahead,
    });
}

static void attend_bundle(const struct attending *work, const struct bundle *bundle)
{
    const struct moe_kv_cache *cache = &work->attention->cache;
    struct running_sums sums;
    begin_sums(work, bundle, &sums);
    assert(sums.begin < sums.end); /* a query sees itself */
    for (int start = sums.begin; start < sums.end; start += MOE_KV_BLOCK)
        add_block(work, bundle, start, &sums);
    size_t width = moe_kv_value_width(cache), padded = moe_round_up(width, MOE_HALF_STRIP);
    for (int q = 0; q < bundle->count; q++)
        for (size_t i = 0; i < width; i++)
            work->out[bundle->numbers[q] * width + i] =
                sums.weighted_values[q * padded + i] / sums.softmax[q].sum;
}

static void attend_tile(void *context, int tile)
{
    const struct attending *work = context;
    const struct moe_attention *attention = work->attention;
    int first = tile % work->tiles_a_head * work->tile_queries;
    int end = moe_min(first + work->tile_queries, work->job->rows * work->group);
    struct bundle bundle = {.kv_head = tile / work->tiles_a_head};
    for (int query = first; query < end; query++) {
        size_t index = query / work->group;
        struct moe_row row = moe_job_row(work->job, (int)index);
        if (bundle.count && row.segment != bundle.segment) {
            attend_bundle(work, &bundle);
            bundle.count = 0;
        }
        int head = bundle.kv_head * work->group + query % work->group;
        bundle.segment = row.segment;
        bundle.positions[bundle.count] = row.position;
        bundle.heads[bundle.count] = head;
        bundle.numbers[bundle.count++] = index * attention->heads + head;
    }
    attend_bundle(work, &bundle);
}

void moe_attend(const struct moe_job *job, const struct moe_attention *attention,
                const float *queries, float *out)
{
    const struct moe_kv_cache *cache = &attention->cache;
    struct attending work = {.job = job,
                             .attention = attention,
                             .queries = queries,
                             .group = attention->heads / cache->kv_heads};
    work.out = out;
    int share = moe_ceil_div(job->rows * attention->heads, job->team->workers);
    work.tile_queries = moe_min(moe_max(share, 1), TILE_QUERIES);
    work.tiles_a_head = moe_ceil_div(job->rows * work.group, work.tile_queries);
    double positions = 0;
    for (int row = 0; row < job->rows; row++)
        positions += moe_min(moe_job_row(job, row).position, attention->window) + MOE_KV_BLOCK;
    double multiplying = positions * attention->heads * cache->head_width / 10;
    double reading = positions * job->batch->segments / job->batch->count * cache->kv_heads *
                     cache->head_width / 3;
    moe_parallel_for(job, (struct moe_loop){.tiles = work.tiles_a_head * cache->kv_heads,
                                            .nanoseconds = multiplying + reading,
                                            .run = attend_tile,
                                            .context = &work});
}
