/* Ops on plain memory, with a team of one that runs tiles backwards. */
#include "codelets/attention/softmax.h"
#include "formats/half.h"
#include "tests/support/testing.h"

static void run_backwards(struct moe_team *team, const struct moe_loop *loop)
{
    (void)team;
    for (int tile = loop->tiles - 1; tile >= 0; tile--)
        loop->run(loop->context, tile);
}

static struct moe_job new_job(int rows)
{
    static struct moe_kernels kernels;
    static struct moe_team team = {
        .parallel_for = run_backwards, .workers = 3, .cache_bytes = 1 << 18};
    static const struct moe_limits limits = {
        .rows = 8, .outputs = 8, .context = 256, .sequences = 2};
    struct moe_error error;
    assert_ok(moe_kernels_select(&kernels, NULL, &error), error);
    static int32_t blank_batch[64];
    static uint8_t fault;
    fault = 0;
    return (struct moe_job){.limits = &limits,
                            .batch = (const struct moe_batch *)blank_batch,
                            .rows = rows,
                            .faults = &fault,
                            .kernels = &kernels,
                            .team = &team};
}

static bool run_op(const char *name, struct moe_job *job, struct moe_arena *arena,
                   struct moe_error *error)
{
    const struct moe_op *const *entry = moe_ops;
    while (strcmp((*entry)->name, name) != 0)
        entry++;
    const struct moe_op *op = *entry;
    job->stage.out.kind = op->result;
    assert_ok(op->shape(&job->stage, error), *error);
    job->out = test_array(arena, 1, moe_value_bytes(job->stage.out, job->limits, job->rows));
    job->workspace =
        test_array(arena, 1, op->workspace ? op->workspace(&job->stage, job->limits) : 0);
    op->cpu(job);
    return !*job->faults;
}

enum { EXPERTS = 60, TOP_K = 4 };

/* The input is the number 1, so the weights are the logits. */
static const struct moe_assignment *route(const float *logits, bool normalize,
                                          struct moe_arena *arena)
{
    static const float one = 1;
    struct moe_job job = new_job(1);
    job.stage = (struct moe_stage){.in = {{.kind = MOE_ACTIVATIONS, .width = 1}},
                                   .options = {TOP_K, normalize, 0 /* softmax */, 1 /* scale */}};
    job.stage.weights[0].matrix = (struct moe_tensor){.name = "w",
                                                      .format = &moe_formats[MOE_F32],
                                                      .columns = 1,
                                                      .rows = EXPERTS,
                                                      .count = 1,
                                                      .data = logits};
    job.in[0] = &one;
    struct moe_error error;
    return run_op("router", &job, arena, &error) ? job.out : NULL;
}

TEST(router_ties_go_to_the_lowest_index)
{
    struct moe_arena arena = {0};
    float logits[EXPERTS];
    for (int i = 0; i < EXPERTS; i++)
        logits[i] = -1e30f;
    const struct moe_assignment *choices = route(logits, false, &arena);
    for (int rank = 0; rank < TOP_K; rank++) {
        assert_int_equal(choices[rank].index, rank);
        assert_near(choices[rank].weight, 1.0 / EXPERTS, 1e-8);
    }
    moe_arena_free(&arena);
}

TEST(router_normalizes_over_the_chosen)
{
    struct moe_arena arena = {0};
    const float logits[EXPERTS] = {[59] = logf(5), [7] = logf(2), [3] = logf(2)};
    const struct moe_assignment *choices = route(logits, true, &arena);
    const struct moe_assignment expected[TOP_K] = {{.index = 59, .weight = 0.5f},
                                                   {.index = 3, .weight = 0.2f},
                                                   {.index = 7, .weight = 0.2f},
                                                   {.index = 0, .weight = 0.1f}};
    for (int rank = 0; rank < TOP_K; rank++) {
        assert_int_equal(choices[rank].index, expected[rank].index);
        assert_near(choices[rank].weight, expected[rank].weight, 1e-7);
    }
    assert_null(route((const float[EXPERTS]){[41] = NAN}, true, &arena));
    moe_arena_free(&arena);
}

TEST(group_keeps_rows_in_order)
{
    struct moe_arena arena = {0};
    const struct moe_assignment routing[] = {{.index = 3, .weight = 1}, {.index = 0, .weight = 2},
                                             {.index = 1, .weight = 3}, {.index = 3, .weight = 4},
                                             {.index = 3, .weight = 5}, {.index = 0, .weight = 6}};
    struct moe_job job = new_job(3);
    job.stage.in[0] = (struct moe_shape){.kind = MOE_ROUTING, .width = 5, .top_k = 2};
    job.in[0] = routing;
    struct moe_error error;
    assert_ok(run_op("group", &job, &arena, &error), error);
    struct moe_sorted_tokens groups = moe_sorted_tokens_view(job.out, job.stage.out, job.limits);
    const int32_t starts[] = {0, 2, 3, 3, 6, 6}, rows[] = {0, 2, 1, 0, 1, 2};
    const struct moe_assignment choices[] = {{.index = 3, .weight = 1}, {.index = 0, .weight = 2},
                                             {.index = 2, .weight = 3}, {.index = 4, .weight = 4},
                                             {.index = 5, .weight = 5}, {.index = 1, .weight = 6}};
    assert_memory_equal(groups.starts, starts, sizeof starts);
    assert_memory_equal(groups.rows, rows, sizeof rows);
    assert_memory_equal(groups.by_row, choices, sizeof choices);
    moe_arena_free(&arena);
}

enum { HEADS = 6, KV_HEADS = 2, WIDTH = 34, CONTEXT = 200, KV_ROW = KV_HEADS * WIDTH };

static double rounded(float value)
{
    return moe_from_f16(moe_to_f16(value));
}

/* `keys` and `values` point at one head of a sequence's first position. */
static void check_head(const float *query, const float *keys, const float *values, int last,
                       const float *out)
{
    double total = 0, sums[WIDTH] = {0};
    for (int at = 0; at <= last * KV_ROW; at += KV_ROW) {
        double score = 0;
        for (int i = 0; i < WIDTH; i++)
            score += query[i] * rounded(keys[at + i]);
        double weight = exp(score / sqrt(WIDTH));
        total += weight;
        for (int i = 0; i < WIDTH; i++)
            sums[i] += weight * rounded(values[at + i]);
    }
    for (int i = 0; i < WIDTH; i++)
        assert_near(out[i], sums[i] / total, 1e-6);
}

/* The pages lie in no order, and the output rows far apart. */
TEST(attention_serves_mixed_sequences_and_positions)
{
    enum { PAGES = 8 };
    struct moe_arena arena = {0};
    const int32_t output_count[] = {
        0, 128, 199, CONTEXT + 5, CONTEXT + 63, CONTEXT + 64, CONTEXT + 170};
    struct moe_batch *batch =
        test_batch(&arena, &(struct moe_batch){.count = 2 * CONTEXT,
                                               .output_count = MOE_COUNT(output_count),
                                               .segments = 2,
                                               .pages = PAGES});
    for (int row = 0; row < batch->count; row++)
        batch->rows[row] = (struct moe_row){.segment = row / CONTEXT, .position = row % CONTEXT};
    memcpy(moe_batch_outputs(batch), output_count, sizeof output_count);
    memcpy(moe_batch_pages(batch), (int32_t[PAGES]){5, 0, 7, 2, 1, 6, 3, 4},
           PAGES * sizeof(int32_t));
    moe_batch_segments(batch)[1].tables[MOE_PAGED] = PAGES / 2;
    struct moe_job job = new_job(MOE_COUNT(output_count));
    job.batch = batch;
    job.outputs_only = true;

    struct moe_kv_cache cache = {
        .data = NULL, .kv_heads = KV_HEADS, .head_width = WIDTH, .kind = MOE_PAGED};
    cache.data = test_array(&arena, PAGES, moe_kv_page_bytes(&cache));
    const float *keys = random_floats(&arena, 2UL * CONTEXT * KV_ROW, 1);
    const float *values = random_floats(&arena, 2UL * CONTEXT * KV_ROW, 2);
    for (int i = 0; i < 2 * CONTEXT * KV_HEADS; i++)
        moe_kv_store(&job, &cache, batch->rows[i / KV_HEADS], i % KV_HEADS,
                     keys + (size_t)i * WIDTH, values + (size_t)i * WIDTH);

    float out[MOE_COUNT(output_count) * HEADS * WIDTH];
    const float *queries = random_floats(&arena, MOE_COUNT(out), 3);
    moe_attend(&job,
               &(struct moe_attention){.cache = cache,
                                       .heads = HEADS,
                                       .query_stride = WIDTH,
                                       .window = CONTEXT,
                                       .scale = 1 / sqrtf(WIDTH)},
               queries, out);
    for (size_t q = 0; q < (size_t)job.rows * HEADS; q++) {
        struct moe_row row = batch->rows[output_count[q / HEADS]];
        size_t head =
            (size_t)row.segment * CONTEXT * KV_ROW + q % HEADS / (HEADS / KV_HEADS) * WIDTH;
        check_head(queries + q * WIDTH, keys + head, values + head, row.position, out + q * WIDTH);
    }
    moe_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(router_ties_go_to_the_lowest_index),
        cmocka_unit_test(router_normalizes_over_the_chosen),
        cmocka_unit_test(group_keeps_rows_in_order),
        cmocka_unit_test(attention_serves_mixed_sequences_and_positions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
