#include "codelets/attention/bundle.h"

static void round_query(struct moe_bundle *bundle, enum moe_kv_side side, const float *query)
{
    const struct moe_kv_cache *cache = &bundle->attention->cache;
    struct moe_query_levels *queries = &bundle->queries[side];
    float scale = bundle->job->kernels->round_to_levels(
        query, moe_kv_width(cache, side), INT16_MAX,
        queries->levels + (size_t)bundle->count * moe_kv_padded_width(cache, side));
    queries->scales[bundle->count] = scale * (bundle->attention->scale * (float)M_LOG2E);
}

void moe_bundle_add(struct moe_bundle *bundle, const float *query, int position)
{
    int latent_width = bundle->attention->cache.latent_width;
    round_query(bundle, MOE_KV_KEYS, query + latent_width);
    if (latent_width)
        round_query(bundle, MOE_KV_VALUES, query);
    int first = moe_first_seen(bundle->attention, position);
    bundle->begin = bundle->count ? moe_min(bundle->begin, first) : first;
    bundle->end = bundle->count ? moe_max(bundle->end, position + 1) : position + 1;
    bundle->positions[bundle->count++] = position;
}

/* scores = queries x keys, added to those so far if there is a `keep` */
static void score(struct moe_bundle *bundle, enum moe_kv_side side, struct moe_kv_levels keys,
                  const float *keep)
{
    bundle->job->kernels->pair_product(&(struct moe_pair_product){
        .left = bundle->queries[side].levels,
        .right = keys.levels,
        .rows = bundle->count,
        .pairs = moe_kv_padded_width(&bundle->attention->cache, side) / 2,
        .width = MOE_KV_BLOCK,
        .row_scales = bundle->queries[side].scales,
        .column_scales = keys.scales,
        .keep = keep,
        .out = bundle->weighing.scores[0],
        .ahead = keys.ahead,
    });
}

static void score_latents(struct moe_bundle *bundle, struct moe_kv_levels values)
{
    float ones[MOE_MOST_QUERIES];
    for (int q = 0; q < bundle->count; q++)
        ones[q] = 1;
    bundle->job->kernels->values_to_keys(
        values.levels, moe_kv_padded_width(&bundle->attention->cache, MOE_KV_VALUES),
        bundle->transposed);
    score(bundle, MOE_KV_VALUES,
          (struct moe_kv_levels){.scales = values.scales, .levels = bundle->transposed}, ones);
}

/* Of the block from `start`, a query sees nothing before its window, or after its position. */
static void mask(struct moe_bundle *bundle, int start)
{
    for (int q = 0; q < bundle->count; q++) {
        float *scores = bundle->weighing.scores[q];
        int position = bundle->positions[q];
        int too_old = moe_min(moe_first_seen(bundle->attention, position) - start, MOE_KV_BLOCK);
        for (int i = 0; i < too_old; i++)
            scores[i] = -INFINITY;
        for (int i = moe_max(position + 1 - start, 0); i < MOE_KV_BLOCK; i++)
            scores[i] = -INFINITY;
    }
}

static const uint8_t *block_at(const struct moe_bundle *bundle, int position)
{
    return moe_kv_block(&bundle->attention->cache, bundle->job->batch,
                        (struct moe_row){.segment = bundle->segment, .position = position},
                        bundle->kv_head);
}

static void add_block(struct moe_bundle *bundle, int start, bool is_first)
{
    const struct moe_kernels *kernels = bundle->job->kernels;
    const struct moe_kv_cache *cache = &bundle->attention->cache;
    struct moe_weighing *weighing = &bundle->weighing;
    /* After the last block, the next tile's is the next head's first. */
    const uint8_t *next_block = start + MOE_KV_BLOCK < bundle->end
                                    ? block_at(bundle, start + MOE_KV_BLOCK)
                                    : block_at(bundle, bundle->begin) + moe_kv_block_bytes(cache);
    const struct moe_kv_reading reading = {.kernels = kernels,
                                           .cache = cache,
                                           .block = block_at(bundle, start),
                                           .next_block = next_block,
                                           .widened = bundle->widened};

    /* 1. scores = queries x keys */
    score(bundle, MOE_KV_KEYS, moe_kv_read(&reading, MOE_KV_KEYS), NULL);
    struct moe_kv_levels values = moe_kv_read(&reading, MOE_KV_VALUES);
    if (cache->latent_width)
        score_latents(bundle, values);
    /* 2. weights = 2^(scores - m) */
    mask(bundle, start);
    weighing->value_scales = values.scales;
    kernels->weigh(weighing);
    /* 3. u = shrink * u + weights x values */
    kernels->pair_product(&(struct moe_pair_product){
        .left = weighing->weights[0][0],
        .right = values.levels,
        .rows = bundle->count,
        .pairs = MOE_KV_PAIRS,
        .width = moe_kv_padded_width(cache, MOE_KV_VALUES),
        .row_scales = weighing->scales,
        .keep = is_first ? NULL : weighing->shrink,
        .out = bundle->weighted_values,
        .ahead = values.ahead,
    });
}

void moe_bundle_sum(struct moe_bundle *bundle, int partition)
{
    int begin = moe_max(partition * MOE_PARTITION, bundle->begin - bundle->begin % MOE_KV_BLOCK);
    int end = moe_min((partition + 1) * MOE_PARTITION, bundle->end);
    size_t width = moe_kv_padded_width(&bundle->attention->cache, MOE_KV_VALUES);
    bundle->weighing.queries = bundle->count;
    for (int q = 0; q < bundle->count; q++)
        bundle->weighing.softmax[q] = (struct moe_softmax){.reference = -FLT_MAX};
    if (begin >= end)
        memset(bundle->weighted_values, 0, bundle->count * width * sizeof(float));
    for (int start = begin; start < end; start += MOE_KV_BLOCK)
        add_block(bundle, start, start == begin);
}

struct moe_attention_sums moe_bundle_result(struct moe_bundle *bundle, int query)
{
    const struct moe_softmax *softmax = &bundle->weighing.softmax[query];
    size_t width = moe_kv_padded_width(&bundle->attention->cache, MOE_KV_VALUES);
    struct moe_attention_sums sums = {.reference = softmax->reference,
                                      .values = bundle->weighted_values + query * width};
    for (int i = 0; i < MOE_MOST_LANES; i++)
        sums.weights += softmax->sums[i];
    return sums;
}
