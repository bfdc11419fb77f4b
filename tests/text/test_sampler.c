#include "tests/support/testing.h"

enum { TOKENS = 5, DRAWS = 40000 };

/* Checks how often each token is drawn from probabilities 0.1, 0.4, 0.05, 0.3 and 0.15. */
static void check_odds(struct moe_sampling sampling, const double odds[TOKENS])
{
    const float logits[TOKENS] = {logf(2), logf(8), logf(1), logf(6), logf(3)};
    struct moe_error error;
    struct moe_sampler *sampler = moe_sampler_open(&sampling, TOKENS, &error);
    assert_ok(sampler, error);
    double shares[TOKENS] = {0}, total = 0;
    for (int i = 0; i < DRAWS; i++)
        shares[moe_sample(sampler, logits)] += 1.0 / DRAWS;
    for (int i = 0; i < TOKENS; i++)
        total += odds[i];
    for (int i = 0; i < TOKENS; i++)
        assert_near(shares[i], odds[i] / total, odds[i] > 0 ? 0.01 : 0);
    moe_sampler_close(sampler);
}

TEST(temperature_reshapes_the_distribution)
{
    check_odds((struct moe_sampling){.top_p = 1, .temperature = 1}, (double[]){2, 8, 1, 6, 3});
    check_odds((struct moe_sampling){.top_p = 1, .temperature = 0.5}, (double[]){4, 64, 1, 36, 9});
    check_odds((struct moe_sampling){.top_p = 1}, (double[]){0, 1, 0, 0, 0});
}

TEST(each_filter_cuts_the_tail)
{
    check_odds((struct moe_sampling){2, 1, 0, 1}, (double[]){0, 8, 0, 6, 0});
    check_odds((struct moe_sampling){0, 0.8, 0, 1}, (double[]){0, 8, 0, 6, 3});
    check_odds((struct moe_sampling){0, 1, 0.2, 1}, (double[]){2, 8, 0, 6, 3});
    check_odds((struct moe_sampling){0, 0, 0, 1}, (double[]){0, 1, 0, 0, 0});
}

TEST(greedy_ties_go_to_the_lowest_id)
{
    struct moe_error error;
    struct moe_sampler *sampler = moe_sampler_open(&(struct moe_sampling){0}, TOKENS, &error);
    assert_ok(sampler, error);
    assert_int_equal(moe_sample(sampler, (float[]){-3, -2, -1, -1, -1}), 2);
    moe_sampler_close(sampler);
    assert_null(moe_sampler_open(&(struct moe_sampling){.temperature = NAN}, TOKENS, &error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(temperature_reshapes_the_distribution),
        cmocka_unit_test(each_filter_cuts_the_tail),
        cmocka_unit_test(greedy_ties_go_to_the_lowest_id),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
