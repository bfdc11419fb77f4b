/* What a batch's tasks are like: their plan, their number, and the short cuts that steps take. None
 * of this changes a bit of the result, so no comparison of logits would notice its loss. */
#include "runtime/cpu/team.h"
#include "tests/support/timed_engine.h"
#include "text/budget.h"

enum { CHUNK = 64 };

/* Of the batch with `watched_rows` rows. The one worker writes this. */
static struct seen {
    int plan_rows, tasks, stages, kept_on_worker, lingering, most_submitted;
    double grammar_cores;
} seen;

static int watched_rows;
static bool is_watched;
static _Atomic double grammar_cores = INFINITY;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
__typeof__(moe_team_begin) __real_moe_team_begin, __wrap_moe_team_begin;
__typeof__(moe_budget_limit_cores) __wrap_moe_budget_limit_cores;

struct moe_team *__wrap_moe_team_begin(struct moe_teams *teams, int worker,
                                       struct moe_team_stage stage)
{
    seen.stages += is_watched;
    seen.lingering += is_watched && stage.may_linger;
    return __real_moe_team_begin(teams, worker, stage);
}

void __wrap_moe_budget_limit_cores(double cores)
{
    grammar_cores = cores;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void watch(const struct moe_call *call)
{
    AWAIT(host_is_asleep);
    if (!(is_watched = moe_buffer_set_batch(call->set)->count == watched_rows))
        return;
    seen.plan_rows = call->set->plan->limits.rows;
    seen.tasks++;
    seen.kept_on_worker += starpu_task_get_current()->execute_on_a_specific_worker;
    seen.most_submitted = moe_max(seen.most_submitted, starpu_task_nsubmitted());
    seen.grammar_cores = grammar_cores;
}

/* One batch, of `count` prompts. Those of one token make a step. */
static void run(struct moe_session_options options, int parallel, int count, int length)
{
    struct moe_error error;
    struct moe_generation *all[16];
    options.batch_size = CHUNK;
    seen = (struct seen){0};
    watched_rows = count * length;
    start_engine(options, parallel, watch);
    for (int i = 0; i < count; i++)
        all[i] = make(i, length, 1, NULL);
    assert_ok(moe_submit(all, count, &error), error);
    for (int i = 0; i < count; i++)
        finish(all[i]);
    close_engine();
    assert_true(seen.tasks > 0);
}

TEST(a_batch_takes_the_smallest_plan_that_holds_it)
{
    const struct {
        int count, length, plan_rows;
    } cases[] = {{.count = 1, .length = 1, .plan_rows = 1},
                 {.count = 2, .length = 1, .plan_rows = 8},
                 {.count = 8, .length = 1, .plan_rows = 8},
                 {.count = 9, .length = 1, .plan_rows = 16},
                 {.count = 1, .length = 32, .plan_rows = 32},
                 {.count = 1, .length = 33, .plan_rows = CHUNK}};
    for (int i = 0; i < MOE_COUNT(cases); i++) {
        run(cpu_options(1), 16, cases[i].count, cases[i].length);
        assert_int_equal(seen.plan_rows, cases[i].plan_rows);
    }
}

TEST(steps_and_short_prompts_take_the_short_cuts_and_chunks_do_not)
{
    const int lengths[] = {1, 8, CHUNK};
    for (int i = 0; i < MOE_COUNT(lengths); i++) {
        bool is_short = lengths[i] < CHUNK;
        run(cpu_options(1), 1, 1, lengths[i]);
        assert_int_equal(seen.tasks < seen.stages, is_short);
        assert_int_equal(seen.kept_on_worker > 0, is_short);
        assert_int_equal(seen.lingering, is_short ? seen.stages : 0);
    }
}

TEST(another_policy_places_every_task_itself)
{
    struct moe_session_options options = cpu_options(1);
    options.policy = "eager";
    run(options, 1, 1, 1);
    assert_int_equal(seen.kept_on_worker + seen.lingering, 0);
}

TEST(a_batch_is_submitted_whole_but_at_depth_0_by_layers)
{
    struct moe_session_options options = cpu_options(1);
    run(options, 1, 1, CHUNK);
    assert_int_equal(seen.most_submitted, seen.tasks);
    options.pipeline_depth = 0;
    run(options, 1, 1, CHUNK);
    assert_in_range(seen.most_submitted, 1, seen.tasks / 2);
}

TEST(grammars_get_few_cores_only_while_a_batch_runs)
{
    run(cpu_options(1), 1, 1, 1);
    assert_true(isfinite(seen.grammar_cores));
    assert_true(isinf(grammar_cores));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_takes_the_smallest_plan_that_holds_it),
        cmocka_unit_test(steps_and_short_prompts_take_the_short_cuts_and_chunks_do_not),
        cmocka_unit_test(another_policy_places_every_task_itself),
        cmocka_unit_test(a_batch_is_submitted_whole_but_at_depth_0_by_layers),
        cmocka_unit_test(grammars_get_few_cores_only_while_a_batch_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
