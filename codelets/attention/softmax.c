#include "codelets/attention/softmax.h"

#include "codelets/attention/bundle.h"

/* Sharing has been timed on two cores only, so these are judged, and not tuned. */
enum {
    SHARED_ROWS = 4,    /* at a full context, the most whose partitions workers can share */
    TILES_A_WORKER = 4, /* with fewer, the last tiles would leave workers idle for long */
    STORED_HEAD = 2,    /* floats before a stored partition's u: its m and z */
    MOST_STORED_FLOATS = 4 << 20, /* unless one row needs more */
};

/* A query's *number* is row * heads + head. A tile has some queries of one KV head, in order. */
struct attending {
    const struct moe_job *job;
    const struct moe_attention *attention;
    const float *queries;
    float *out;
    int width, group, tile_queries, tiles_a_head;
    /* If workers share partitions, a tile has just one, and its sums go here by query and then by
     * partition. Otherwise NULL. */
    float *stored;
    int first_partition, partitions; /* those that any row sees */
};

static size_t stored_floats(const struct moe_attention *attention)
{
    return STORED_HEAD + moe_kv_width(&attention->cache, MOE_KV_VALUES);
}

/* How many stored partitions there is room for. */
static size_t count_room(const struct moe_attention *attention, const struct moe_limits *limits)
{
    size_t partitions = moe_min(limits->context, attention->window) / MOE_PARTITION + 2;
    size_t of_a_row = partitions * attention->heads;
    int rows = (int)(MOST_STORED_FLOATS / (of_a_row * stored_floats(attention)));
    return of_a_row * moe_min(moe_max(rows, 1), moe_min(limits->rows, SHARED_ROWS));
}

float *moe_alloc_partitions(struct moe_bump *bump, const struct moe_attention *attention,
                            const struct moe_limits *limits)
{
    return moe_bump_alloc(bump, count_room(attention, limits),
                          stored_floats(attention) * sizeof(float));
}

/* ---- Merging partitions, into a query's place in `out` ---- */

static struct moe_attention_sums begin_total(const struct attending *work, size_t number)
{
    const struct moe_attention *attention = work->attention;
    float sink = attention->sinks ? attention->sinks[number % attention->heads] : -INFINITY;
    float *out = memset(work->out + number * work->width, 0, work->width * sizeof(float));
    if (sink == -INFINITY)
        return (struct moe_attention_sums){.reference = -FLT_MAX, .weights = 0, .values = out};
    return (struct moe_attention_sums){
        .reference = sink * (float)M_LOG2E, .weights = 1, .values = out};
}

static void merge(struct moe_attention_sums *total, struct moe_attention_sums part, int width)
{
    float rise = part.reference - total->reference;
    float shrink = fabsf(rise) > MOE_SOFTMAX_DEPTH ? 0 : exp2f(-fabsf(rise));
    float of_total = rise > 0 ? shrink : 1, of_part = rise > 0 ? 1 : shrink;
    total->reference = rise > 0 ? part.reference : total->reference;
    total->weights = of_total * total->weights + of_part * part.weights;
    for (int i = 0; i < width; i++)
        total->values[i] = of_total * total->values[i] + of_part * part.values[i];
}

static void finish_total(struct moe_attention_sums total, int width)
{
    float factor = 1 / total.weights;
    for (int i = 0; i < width; i++)
        total.values[i] *= factor;
}

static void sum_all_partitions(const struct attending *work, struct moe_bundle *bundle,
                               const size_t *numbers)
{
    const int count = bundle->count;
    struct moe_attention_sums totals[MOE_MOST_QUERIES];
    for (int q = 0; q < count; q++)
        totals[q] = begin_total(work, numbers[q]);
    for (int partition = bundle->begin / MOE_PARTITION; partition * MOE_PARTITION < bundle->end;
         partition++) {
        moe_bundle_sum(bundle, partition);
        for (int q = 0; q < count; q++)
            merge(&totals[q], moe_bundle_result(bundle, q), work->width);
    }
    for (int q = 0; q < count; q++)
        finish_total(totals[q], work->width);
}

/* ---- Partitions that workers share. An `index` counts from the first partition. ---- */

static float *stored_at(const struct attending *work, size_t number, int index)
{
    return work->stored + (number * work->partitions + index) * (STORED_HEAD + work->width);
}

static void store_partition(const struct attending *work, struct moe_bundle *bundle,
                            const size_t *numbers, int index)
{
    const int count = bundle->count;
    moe_bundle_sum(bundle, work->first_partition + index);
    for (int q = 0; q < count; q++) {
        struct moe_attention_sums sums = moe_bundle_result(bundle, q);
        float *stored = stored_at(work, numbers[q], index);
        stored[0] = sums.reference;
        stored[1] = sums.weights;
        memcpy(stored + STORED_HEAD, sums.values, work->width * sizeof(float));
    }
}

static void merge_stored(void *context, int number)
{
    const struct attending *work = context;
    struct moe_attention_sums total = begin_total(work, number);
    for (int index = 0; index < work->partitions; index++) {
        float *stored = stored_at(work, number, index);
        struct moe_attention_sums part = {
            .reference = stored[0], .weights = stored[1], .values = stored + STORED_HEAD};
        merge(&total, part, work->width);
    }
    finish_total(total, work->width);
}

/* ---- Tiles, numbered by KV head, then by queries, and last by any partition ---- */

static void attend_tile(void *context, int tile)
{
    const struct attending *work = context;
    const struct moe_attention *attention = work->attention;
    int cuts = work->stored ? work->partitions : 1;
    int query = tile / cuts % work->tiles_a_head * work->tile_queries;
    int end = moe_min(query + work->tile_queries, work->job->rows * work->group);
    struct moe_bundle bundle;
    bundle.job = work->job;
    bundle.attention = attention;
    bundle.begin = bundle.end = 0;
    bundle.kv_head = tile / cuts / work->tiles_a_head;
    while (query < end) {
        size_t numbers[MOE_MOST_QUERIES] = {0};
        bundle.segment = moe_job_row(work->job, query / work->group).segment;
        for (bundle.count = 0; query < end; query++) {
            int index = query / work->group;
            int head = bundle.kv_head * work->group + query % work->group;
            struct moe_row row = moe_job_row(work->job, index);
            if (row.segment != bundle.segment)
                break;
            size_t number = numbers[bundle.count] = (size_t)index * attention->heads + head;
            moe_bundle_add(&bundle, work->queries + number * attention->query_stride, row.position);
        }
        if (work->stored)
            store_partition(work, &bundle, numbers, tile % cuts);
        else
            sum_all_partitions(work, &bundle, numbers);
    }
}

/* Finds the partitions that the rows see. Returns the positions that they see, in all. */
static double survey_rows(struct attending *work)
{
    int begin = INT32_MAX, end = 0;
    double positions = 0;
    for (int row = 0; row < work->job->rows; row++) {
        int position = moe_job_row(work->job, row).position;
        int first = moe_first_seen(work->attention, position);
        begin = moe_min(begin, first);
        end = moe_max(end, position + 1);
        positions += position - first + MOE_KV_BLOCK;
    }
    work->first_partition = begin / MOE_PARTITION;
    work->partitions = moe_ceil_div(end, MOE_PARTITION) - work->first_partition;
    return positions;
}

/* Where full bundles would leave workers idle, the context is cut first. Only then are bundles made
 * smaller, since each reads the cache again. Returns the number of tiles. */
static int cut_tiles(struct attending *work, float *room)
{
    const struct moe_job *job = work->job;
    int kv_heads = work->attention->cache.kv_heads, workers = job->team->workers;
    int queries = job->rows * work->group; /* of each KV head */
    int bundles = moe_ceil_div(queries, MOE_MOST_QUERIES);
    bool fits =
        (size_t)queries * kv_heads * work->partitions <= count_room(work->attention, job->limits);
    if (work->partitions > 1 && fits && bundles * kv_heads < TILES_A_WORKER * workers)
        work->stored = room;
    int cuts = work->stored ? work->partitions : 1;
    bundles = moe_max(bundles, moe_ceil_div(workers, kv_heads * cuts));
    work->tile_queries = moe_max(moe_ceil_div(queries, moe_max(bundles, 1)), 1);
    work->tiles_a_head = moe_ceil_div(queries, work->tile_queries);
    return kv_heads * work->tiles_a_head * cuts;
}

void moe_attend(const struct moe_job *job, const struct moe_attention *attention,
                const float *queries, float *partitions, float *out)
{
    const struct moe_kv_cache *cache = &attention->cache;
    struct attending work = {.job = job,
                             .attention = attention,
                             .queries = queries,
                             .width = moe_kv_width(cache, MOE_KV_VALUES),
                             .group = attention->heads / cache->kv_heads};
    work.out = out;
    double positions = survey_rows(&work);
    double multiplying = positions * attention->heads * cache->head_width / 16;
    double reading = positions * job->batch->segments / job->batch->count * cache->kv_heads *
                     cache->head_width / 3;
    moe_parallel_for(job, (struct moe_loop){.tiles = cut_tiles(&work, partitions),
                                            .nanoseconds = multiplying + reading,
                                            .run = attend_tile,
                                            .context = &work});
    int numbers = job->rows * attention->heads;
    if (work.stored)
        moe_parallel_for(
            job, (struct moe_loop){.tiles = numbers,
                                   .nanoseconds = 0.5 * numbers * work.partitions * work.width,
                                   .run = merge_stored,
                                   .context = &work});
}
