/* The CPU's attention against sums in doubles. Its error is held to that which exact arithmetic
 * would make, on keys and values that were rounded to f16 or to Q8_0. */
#include "codelets/attention/softmax.h"
#include "formats/half.h"
#include "tests/support/plain_job.h"

enum { HEADS = 6, CONTEXT = 3 * MOE_PARTITION + MOE_KV_BLOCK, PAGES = 2 * CONTEXT / MOE_KV_BLOCK };

/* Of two sequences, at the edges of blocks and of partitions. */
static const int32_t attending_rows[] = {
    0, 128, 1023, 1024, CONTEXT - 1, CONTEXT + 5, CONTEXT + 63, CONTEXT + 64, CONTEXT + 2500};

enum { ROWS = MOE_COUNT(attending_rows) };

/* Keys and values are [row of the batch][KV head][dimension]. */
struct trial {
    struct moe_arena arena;
    struct moe_attention attention;
    struct moe_batch *batch;
    float *keys, *values, *queries;
    size_t cached_floats;
    int width, out_width;
};

/* The pages lie in no order, and start as rubbish. */
static struct trial new_trial(struct moe_kv_cache cache, int window)
{
    struct trial trial = {.attention = {.cache = cache,
                                        .heads = HEADS,
                                        .query_stride = cache.head_width,
                                        .window = window,
                                        .scale = 4 / sqrtf((float)cache.head_width)},
                          .cached_floats = 2UL * CONTEXT * cache.kv_heads * cache.head_width,
                          .width = cache.head_width,
                          .out_width = moe_kv_width(&cache, MOE_KV_VALUES)};
    struct moe_arena *arena = &trial.arena;
    trial.batch = test_batch(
        arena, &(struct moe_batch){
                   .count = 2 * CONTEXT, .output_count = ROWS, .segments = 2, .pages = PAGES});
    for (int row = 0; row < 2 * CONTEXT; row++)
        trial.batch->rows[row] =
            (struct moe_row){.segment = row / CONTEXT, .position = row % CONTEXT};
    for (int page = 0; page < PAGES; page++)
        moe_batch_pages(trial.batch)[page] = page * 5 % PAGES;
    moe_batch_segments(trial.batch)[1].tables[MOE_PAGED] = PAGES / 2;
    size_t bytes = PAGES * moe_kv_page_bytes(&cache);
    trial.attention.cache.data = memset(test_array(arena, 1, bytes), 0xff, bytes);
    trial.keys = random_floats(arena, trial.cached_floats, 1);
    trial.values = cache.latent_width ? trial.keys : random_floats(arena, trial.cached_floats, 2);
    trial.queries = random_floats(arena, (size_t)ROWS * HEADS * trial.width, 3);
    return trial;
}

static void store_rows(const struct trial *trial, int first, int end)
{
    struct moe_job job = new_job(0);
    int kv_heads = trial->attention.cache.kv_heads;
    job.batch = trial->batch;
    for (int i = first * kv_heads; i < end * kv_heads; i++)
        moe_kv_store(&job, &trial->attention.cache, trial->batch->rows[i / kv_heads], i % kv_heads,
                     trial->keys + (size_t)i * trial->width,
                     trial->values + (size_t)i * trial->width);
}

/* For `rows` of the attending rows, from `first` on. */
static const float *attend(struct trial *trial, int first, int rows, int workers)
{
    const struct moe_limits limits = {.rows = ROWS, .context = CONTEXT};
    struct moe_team team = {.parallel_for = run_backwards, .workers = workers};
    struct moe_job job = new_job(rows);
    job.batch = trial->batch;
    job.limits = &limits;
    job.team = &team;
    job.outputs_only = true;
    memcpy(moe_batch_outputs(trial->batch), attending_rows + first, rows * sizeof(int32_t));
    struct moe_bump bump = {0};
    moe_alloc_partitions(&bump, &trial->attention, &limits);
    float *out = test_array(&trial->arena, (size_t)rows * HEADS * trial->out_width, sizeof(float));
    moe_attend(&job, &trial->attention, trial->queries + (size_t)first * HEADS * trial->width,
               test_array(&trial->arena, 1, bump.used), out);
    return out;
}

/* `out` starts as zeros. */
static void attend_exactly(const struct trial *trial, const float *keys, const float *values,
                           size_t query, float *out)
{
    const struct moe_attention *attention = &trial->attention;
    int row = attending_rows[query / HEADS], kv_heads = attention->cache.kv_heads;
    double total = attention->sinks ? exp((double)attention->sinks[query % HEADS]) : 0;
    double sums[MOE_MAX_HEAD_WIDTH] = {0};
    for (int seen = moe_max(row - row % CONTEXT, row - attention->window + 1); seen <= row;
         seen++) {
        size_t at = ((size_t)seen * kv_heads + query % HEADS / (HEADS / kv_heads)) * trial->width;
        double score = 0;
        for (int i = 0; i < trial->width; i++)
            score += (double)trial->queries[query * trial->width + i] * keys[at + i];
        double weight = exp(score * attention->scale);
        total += weight;
        for (int i = 0; i < trial->out_width; i++)
            sums[i] += weight * values[at + i];
    }
    for (int i = 0; i < trial->out_width; i++)
        out[i] = (float)(sums[i] / total);
}

static const float *rounded(struct trial *trial, const float *floats, enum moe_format_id id)
{
    void *stored = test_array(&trial->arena, trial->cached_floats, sizeof(float));
    float *result = test_array(&trial->arena, trial->cached_floats, sizeof(float));
    moe_format_encode(&moe_formats[id], floats, (int)trial->cached_floats, stored);
    moe_format_decode(&moe_formats[id], stored, 0, (int)trial->cached_floats, result);
    return result;
}

static const float *results_from(struct trial *trial, enum moe_format_id id)
{
    const float *keys = rounded(trial, trial->keys, id);
    const float *values = rounded(trial, trial->values, id);
    float *out = test_array(&trial->arena, (size_t)ROWS * HEADS * trial->out_width, sizeof(float));
    for (size_t query = 0; query < (size_t)ROWS * HEADS; query++)
        attend_exactly(trial, keys, values, query, out + query * trial->out_width);
    return out;
}

static void assert_as_accurate_as(struct trial *trial, enum moe_format_id id, double margin)
{
    store_rows(trial, 0, 2 * CONTEXT);
    size_t count = (size_t)ROWS * HEADS * trial->out_width;
    const float *exact = results_from(trial, MOE_F32);
    double allowed = row_error(results_from(trial, id), exact, count);
    assert_near(row_error(attend(trial, 0, ROWS, 3), exact, count), 0, margin * allowed);
    moe_arena_free(&trial->arena);
}

static const struct moe_kv_cache caches[] = {
    {.kv_heads = 2, .head_width = 34},
    {.kv_heads = 1, .head_width = 128},
    {.kv_heads = 1, .head_width = 160, .latent_width = 96},
};

static struct moe_kv_cache in_q8_0(struct moe_kv_cache cache)
{
    cache.types = (struct moe_kv_types){.keys = MOE_KV_Q8_0, .values = MOE_KV_Q8_0};
    return cache;
}

TEST(sixteen_bits_are_as_accurate_as_f16)
{
    for (int i = 0; i < MOE_COUNT(caches); i++) {
        struct trial trial = new_trial(caches[i], INT32_MAX);
        assert_as_accurate_as(&trial, MOE_F16, 1);
    }
}

/* The two round the same values to steps of nearly the same size, so either may be the luckier. */
TEST(eight_bits_are_as_accurate_as_q8_0)
{
    for (int i = 0; i < MOE_COUNT(caches); i++) {
        struct trial trial = new_trial(in_q8_0(caches[i]), INT32_MAX);
        assert_as_accurate_as(&trial, MOE_Q8_0, 1.2);
    }
}

static const float sinks[HEADS] = {3, -INFINITY, 0, 9, -4, 1};

TEST(a_window_and_sinks_limit_what_is_seen)
{
    struct trial trial = new_trial(caches[0], 1100);
    trial.attention.sinks = sinks;
    assert_as_accurate_as(&trial, MOE_F16, 1);
}

static void add_to_channel(float *heads, size_t count, int width, float bias)
{
    for (size_t i = 5; i < count; i += width)
        heads[i] += bias;
}

TEST(a_key_may_have_one_channel_100_times_the_rest)
{
    struct trial trial = new_trial(caches[1], INT32_MAX);
    add_to_channel(trial.keys, trial.cached_floats, trial.width, 100);
    assert_as_accurate_as(&trial, MOE_F16, 1);
}

TEST(a_query_may_share_the_large_channel_of_a_key_in_q8_0)
{
    struct trial trial = new_trial(in_q8_0(caches[1]), INT32_MAX);
    add_to_channel(trial.keys, trial.cached_floats, trial.width, 10);
    add_to_channel(trial.queries, (size_t)ROWS * HEADS * trial.width, trial.width, 10);
    assert_as_accurate_as(&trial, MOE_Q8_0, 1.2);
}

/* A head has one scale, so its other channels lose bits that f16 would keep. */
TEST(a_channel_100_times_the_rest_leaves_16_bits_far_better_than_q8_0)
{
    for (int i = 0; i < 3; i++) { /* of keys, of values, and of latents */
        struct trial trial = new_trial(caches[i < 2 ? 1 : 2], INT32_MAX);
        add_to_channel(i ? trial.values : trial.keys, trial.cached_floats, trial.width, 100);
        for (int query = 0; query < ROWS * HEADS; query++)
            trial.queries[query * trial.width + 5] = 0;
        assert_as_accurate_as(&trial, MOE_Q8_0, 0.1);
    }
}

TEST(keys_and_values_may_differ_in_type)
{
    for (int i = 0; i < 2; i++) {
        struct moe_kv_cache cache = caches[0];
        *(i ? &cache.types.keys : &cache.types.values) = MOE_KV_Q8_0;
        struct trial trial = new_trial(cache, INT32_MAX);
        assert_as_accurate_as(&trial, MOE_Q8_0, 1);
    }
}

/* A result that is not finite fails its request. */
TEST(a_key_or_a_value_too_large_to_scale_spoils_only_its_sequence)
{
    for (int i = 0; i < 4; i++) {
        struct trial trial = new_trial(i % 2 ? in_q8_0(caches[1]) : caches[1], INT32_MAX);
        float *spoiled = i / 2 ? trial.values : trial.keys;
        spoiled[0] = 1e20F;
        store_rows(&trial, 0, 2 * CONTEXT);
        const float *out = attend(&trial, 0, ROWS, 2);
        for (size_t row = 0; row < ROWS; row++)
            assert_int_equal(isfinite(out[row * HEADS * trial.out_width]) != 0,
                             attending_rows[row] >= CONTEXT);
        moe_arena_free(&trial.arena);
    }
}

/* A row alone has its partitions shared out. Among the others, one tile sums them all. */
TEST(no_sharing_of_the_work_changes_a_bit)
{
    const int windows[] = {1100, INT32_MAX, 20};
    for (int i = 0; i < 2 * MOE_COUNT(caches); i++) {
        struct trial trial =
            new_trial(i % 2 ? in_q8_0(caches[i / 2]) : caches[i / 2], windows[i % 3]);
        trial.attention.sinks = i < 3 ? sinks : NULL;
        const float *alone[ROWS];
        size_t floats = (size_t)HEADS * trial.out_width;
        for (int row = 0; row < ROWS; row++) { /* what follows a row is not yet written */
            store_rows(&trial, row ? attending_rows[row - 1] + 1 : 0, attending_rows[row] + 1);
            alone[row] = attend(&trial, row, 1, row % 2 ? 2 : 64);
        }
        const float *together = attend(&trial, 0, ROWS, 1);
        for (int row = 0; row < ROWS; row++)
            assert_memory_equal(alone[row], together + row * floats, floats * sizeof(float));
        for (int row = 0; row + 3 <= ROWS; row++) /* some see nothing of a shared partition */
            assert_memory_equal(attend(&trial, row, 3, 9), together + row * floats,
                                3 * floats * sizeof(float));
        moe_arena_free(&trial.arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sixteen_bits_are_as_accurate_as_f16),
        cmocka_unit_test(eight_bits_are_as_accurate_as_q8_0),
        cmocka_unit_test(a_window_and_sinks_limit_what_is_seen),
        cmocka_unit_test(a_key_may_have_one_channel_100_times_the_rest),
        cmocka_unit_test(a_query_may_share_the_large_channel_of_a_key_in_q8_0),
        cmocka_unit_test(a_channel_100_times_the_rest_leaves_16_bits_far_better_than_q8_0),
        cmocka_unit_test(keys_and_values_may_differ_in_type),
        cmocka_unit_test(a_key_or_a_value_too_large_to_scale_spoils_only_its_sequence),
        cmocka_unit_test(no_sharing_of_the_work_changes_a_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
