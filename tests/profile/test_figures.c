/* The arithmetic of a profile, on records whose figures can be worked out by hand. */
#include "codelets/op.h"
#include "profile/figures.h"
#include "tests/support/testing.h"

enum { ATTENTION_ROW = 0, GATE_ROW = 4, DOWN_ROW, SUM_ROW, SHARED_ROW, REST_ROW, ROWS };
enum { MS = 1000000, STAGES_A_LAYER = 4 };

#define assert_ms(seconds, expected) assert_near(1e3 * (seconds), expected, 1e-4)

static const int edges[][2] = {{-1, -1}, {0, -1}, {0, -1}, {1, 2},
                               {3, -1},  {4, -1}, {4, -1}, {5, 6}};
static struct moe_stage_facts stages[2 * STAGES_A_LAYER];
static struct moe_records records;
static struct moe_figures figures;
static struct moe_arena arena;

static const struct moe_activity *listed[MOE_MAX_OPS];

static const struct moe_activity *activity_of(const char *name)
{
    const struct moe_op *const *op = moe_ops;
    while (strcmp((*op)->name, name) != 0)
        op++;
    return (*op)->activity;
}

/* Two layers of attention, then routed and shared experts, then their sum; and two workers. */
static int set_up(void **state)
{
    (void)state;
    const struct moe_activity *const activities[] = {
        activity_of("attention"), activity_of("routed_experts"), activity_of("shared_expert"),
        activity_of("combine")};
    static const char *const workers[] = {"a", "b"};
    for (int i = 0; i < MOE_COUNT(stages); i++)
        stages[i] = (struct moe_stage_facts){.activity = activities[i % STAGES_A_LAYER],
                                             .layer = i / STAGES_A_LAYER,
                                             .edges = edges[i],
                                             .edge_count = 2,
                                             .all_rows = i < STAGES_A_LAYER};
    static const int sharers[] = {2, 2};
    records = (struct moe_records){.stages = stages,
                                   .stage_count = MOE_COUNT(stages),
                                   .workers = workers,
                                   .worker_count = 2,
                                   .sharers = sharers,
                                   .activities = listed,
                                   .activity_count = moe_list_activities(listed)};
    struct moe_error error;
    return !moe_figures_init(&figures, &records, &arena, &error);
}

static int tear_down(void **state)
{
    (void)state;
    moe_figures_free(&figures);
    moe_arena_free(&arena);
    free(records.tasks.items);
    free(records.batches.items);
    return 0;
}

struct ran {
    int stage, worker;
    int64_t start, end, worked[MOE_SUBSTAGES]; /* in ms */
};

/* The routed experts of layer 0 get a helper, and wait 1 ms for it. Listed in no useful order. */
static const struct ran batch[] = {
    {.stage = 7, .worker = 0, .start = 60, .end = 61, .worked = {1}},
    {.stage = 0, .worker = 0, .start = 0, .end = 10, .worked = {10}},
    {.stage = 1, .worker = 0, .start = 12, .end = 30, .worked = {9, 6, 2}},
    {.stage = 2, .worker = 1, .start = 11, .end = 20, .worked = {9}},
    {.stage = 3, .worker = 1, .start = 32, .end = 33, .worked = {1}},
    {.stage = 1, .worker = 1, .start = 22, .end = 28, .worked = {0, 6, 0}},
    {.stage = 4, .worker = 1, .start = 36, .end = 40, .worked = {4}},
    {.stage = 5, .worker = 0, .start = 40, .end = 45, .worked = {5}},
    {.stage = 6, .worker = 0, .start = 45, .end = 60, .worked = {15}},
};

/* `delay` holds back the second layer. */
static void add_batch(enum moe_phase phase, int rows, int64_t delay)
{
    int number = (int)records.batches.count;
    assert_true(
        moe_append(&records.batches, (struct moe_batch_record){number, phase, rows, 1, 10}));
    for (const struct ran *ran = batch; ran < batch + MOE_COUNT(batch); ran++) {
        int64_t shift = ran->stage < STAGES_A_LAYER ? 0 : delay;
        struct moe_task_record task = {.start = (ran->start + shift) * MS,
                                       .end = (ran->end + shift) * MS,
                                       .batch = number,
                                       .stage = ran->stage,
                                       .worker = ran->worker};
        for (int substage = 0; substage < MOE_SUBSTAGES; substage++)
            task.worked[substage] = ran->worked[substage] * MS;
        assert_true(moe_append(&records.tasks, task));
    }
}

static struct moe_profile sum_up(int64_t milliseconds)
{
    struct moe_period period = {
        .first_task = 0, .first_batch = 0, .nanoseconds = {milliseconds * MS}};
    moe_records_sort(&records, period);
    assert_true(moe_figures_add((struct moe_figures *[]){&figures, &figures}, period));
    return moe_figures_sum_up(&figures);
}

TEST(stage_times_and_idle_shares_make_up_the_whole)
{
    add_batch(MOE_DECODE, 1, 0);
    struct moe_profile profile = sum_up(100);
    const double expected[ROWS] = {[ATTENTION_ROW] = 7, [GATE_ROW] = 7,    [DOWN_ROW] = 6,
                                   [SUM_ROW] = 1,       [SHARED_ROW] = 12, [REST_ROW] = 1};
    for (int row = 0; row < ROWS; row++) {
        assert_ms(profile.stages[row].seconds, expected[row]);
        assert_near(profile.stages[row].share, expected[row] / 100, 1e-9);
    }
    assert_near(profile.idle[0], 0.52, 1e-9);
    assert_near(profile.idle[1], 0.80, 1e-9);
}

TEST(an_activity_that_an_op_declares_gets_its_own_rows)
{
    static const struct moe_activity added = {.rows = {"first", "second"}, .colour = "#123456"};
    listed[records.activity_count++] = stages[1].activity = &added;
    struct moe_error error;
    assert_true(moe_figures_init(&figures, &records, &arena, &error));
    add_batch(MOE_DECODE, 1, 0);
    struct moe_profile profile = sum_up(100);
    moe_figures_clear(&figures);
    const char *const names[] = {"attention",
                                 "RMSNorm",
                                 "router and top-k",
                                 "grouping",
                                 "routed experts: gate/up",
                                 "routed experts: down",
                                 "routed experts: accumulation",
                                 "shared expert",
                                 "first",
                                 "second",
                                 "the rest"};
    assert_int_equal(profile.stage_count, MOE_COUNT(names));
    for (int row = 0; row < MOE_COUNT(names); row++)
        assert_string_equal(profile.stages[row].name, names[row]);
    assert_ms(profile.stages[REST_ROW].seconds, 9 / 2.0);
    assert_ms(profile.stages[REST_ROW + 1].seconds, 12 / 2.0);
    assert_string_equal(moe_stage_colour(&stages[1]), "#123456");
}

TEST(gaps_and_overlap)
{
    add_batch(MOE_DECODE, 1, 0);
    struct moe_profile profile = sum_up(100);
    assert_int_equal(profile.gaps, 1);
    assert_ms(profile.median_gap_seconds, 3);
    assert_ms(profile.inner_gap_seconds, 1 + 2);
    assert_ms(profile.overlap_seconds, 8);
    assert_int_equal(profile.overlapped_layers, 1);
    assert_int_equal(profile.expert_layers, 2);
}

TEST(the_median_gap_is_over_all_batches_and_none_is_negative)
{
    const int delays[] = {100, 0, -5, 4};
    for (int i = 0; i < MOE_COUNT(delays); i++)
        add_batch(MOE_PREFILL, 16, delays[i]);
    struct moe_profile profile = sum_up(400);
    assert_int_equal(profile.tokens, 64);
    assert_ms(profile.median_gap_seconds, (3 + 7) / 2.0);
    assert_ms(profile.total_gap_seconds, 103 + 3 + 0 + 7);
    moe_figures_clear(&figures);
    assert_int_equal(moe_figures_sum_up(&figures).gaps, 0);
}

TEST(the_critical_path_takes_the_longer_branch_of_each_layer)
{
    add_batch(MOE_DECODE, 1, 0);
    struct moe_profile profile = sum_up(100);
    assert_ms(profile.critical_seconds, 10 + 18 + 1 + 4 + 15 + 1);
    assert_ms(profile.stages[SHARED_ROW].critical_seconds, 15);
    assert_ms(profile.stages[DOWN_ROW].critical_seconds, 18 * 12 / 23.0);
}

TEST(work_follows_rows_and_positions)
{
    for (int i = 0; i < MOE_COUNT(stages); i += STAGES_A_LAYER) {
        stages[i].multiply_adds[MOE_PREFILL][0] = stages[i].multiply_adds[MOE_DECODE][0] = 100;
        stages[i].multiply_adds_a_position = 2;
        stages[i].bytes[0] = 1000;
        stages[i].bytes_a_position = 3;
    }
    add_batch(MOE_PREFILL, 16, 0);
    add_batch(MOE_DECODE, 1, 0);
    struct moe_profile profile = sum_up(100);
    assert_near(profile.stages[ATTENTION_ROW].multiply_adds, 120 * (16 + 1 + 1 + 1), 0);
    assert_near(profile.stages[ATTENTION_ROW].bytes, 2 * 1030, 0);
}

#define FIGURES_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIGURES_TEST(stage_times_and_idle_shares_make_up_the_whole),
        FIGURES_TEST(an_activity_that_an_op_declares_gets_its_own_rows),
        FIGURES_TEST(gaps_and_overlap),
        FIGURES_TEST(the_median_gap_is_over_all_batches_and_none_is_negative),
        FIGURES_TEST(the_critical_path_takes_the_longer_branch_of_each_layer),
        FIGURES_TEST(work_follows_rows_and_positions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
