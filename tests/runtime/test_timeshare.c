/* The rule of layered prefill, on made-up times. A step takes 1. */
#include "runtime/timeshare.h"
#include "tests/support/testing.h"

struct outcome {
    double prompt_share, longest_slice;
};

static double slice_of(double budget, double stage)
{
    const double chunk = 1000;
    double taken = 0;
    while (taken < chunk && moe_slice_takes_more(budget, taken, stage))
        taken += stage;
    return taken;
}

static struct outcome simulate(double stage, int prompts)
{
    struct moe_timeshare share = {.prompts = prompts};
    double steps = 0, slices = 0, longest = 0;
    for (int turn = 0; turn < 10000; turn++) {
        double budget =
            moe_timeshare_next(&share, (struct moe_contenders){.step = true, .prompt = true});
        double seconds = budget > 0 ? slice_of(budget, stage) : 0;
        if (budget > 0)
            moe_timeshare_count_slice(&share, seconds, true);
        else
            moe_timeshare_count_step(&share, 1, true);
        steps += budget == 0;
        slices += seconds;
        longest = fmax(longest, seconds);
    }
    return (struct outcome){.prompt_share = slices / (slices + steps), .longest_slice = longest};
}

TEST(a_prompt_gets_its_share_whatever_its_stages_take)
{
    const double stages[] = {0.01, 0.4, 0.7, 1, 1.6, 2, 5, 40};
    for (int i = 0; i < MOE_COUNT(stages); i++) {
        struct outcome outcome = simulate(stages[i], 1);
        assert_near(outcome.prompt_share, 0.6, 0.01);
        assert_true(outcome.longest_slice <= fmax(2.5, stages[i]));
    }
}

TEST(each_prompt_earns_a_share_but_the_gaps_stay_bounded)
{
    assert_near(simulate(0.4, 2).prompt_share, 3.0 / 4, 0.01);
    assert_near(simulate(0.4, 3).prompt_share, 9.0 / 11, 0.01);
    struct outcome crowd = simulate(0.4, 1000);
    assert_near(crowd.prompt_share, 6.0 / 7, 0.01);
    assert_true(crowd.longest_slice <= 8.5);
}

TEST(either_side_alone_has_all_the_time_and_saves_none)
{
    struct moe_timeshare share = {0};
    for (int i = 0; i < 100; i++) {
        assert_near(moe_timeshare_next(&share, (struct moe_contenders){.step = true}), 0, 0);
        moe_timeshare_count_step(&share, 1, false);
    }
    assert_near(share.credit, 0, 0);
    for (int i = 0; i < 100; i++) {
        assert_true(moe_timeshare_next(&share, (struct moe_contenders){.prompt = true}) > 0);
        moe_timeshare_count_slice(&share, 1, false);
    }
    assert_near(moe_timeshare_next(&share, (struct moe_contenders){true, true}), 0, 0);
    moe_timeshare_count_step(&share, 1, true);
    assert_true(moe_timeshare_next(&share, (struct moe_contenders){true, true}) > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prompt_gets_its_share_whatever_its_stages_take),
        cmocka_unit_test(each_prompt_earns_a_share_but_the_gaps_stay_bounded),
        cmocka_unit_test(either_side_alone_has_all_the_time_and_saves_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
