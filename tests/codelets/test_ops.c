/* Ops on plain memory. */
#include "tests/support/plain_job.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(router_ties_go_to_the_lowest_index),
        cmocka_unit_test(router_normalizes_over_the_chosen),
        cmocka_unit_test(group_keeps_rows_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
