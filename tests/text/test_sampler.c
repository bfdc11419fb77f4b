#include "base/random.h"
#include "tests/support/testing.h"
#include "text/sampler/ranking.h"
#include "text/sampler/sampler.h"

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
    check_odds((struct moe_sampling){.top_k = 2, .top_p = 1, .min_p = 0, .temperature = 1},
               (double[]){0, 8, 0, 6, 0});
    check_odds((struct moe_sampling){.top_k = 0, .top_p = 0.8, .min_p = 0, .temperature = 1},
               (double[]){0, 8, 0, 6, 3});
    check_odds((struct moe_sampling){.top_k = 0, .top_p = 1, .min_p = 0.2, .temperature = 1},
               (double[]){2, 8, 0, 6, 3});
    check_odds((struct moe_sampling){.top_k = 0, .top_p = 0, .min_p = 0, .temperature = 1},
               (double[]){0, 1, 0, 0, 0});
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

TEST(a_ranking_of_any_length_is_the_start_of_the_sorted_vocabulary)
{
    enum { VOCABULARY = 5000, EXCLUDED = VOCABULARY - 1 };
    static const float common[] = {0.0F, -0.0F, -INFINITY, 1, -1, 30};
    static float logits[VOCABULARY];
    static struct moe_candidate expected[VOCABULARY], actual[VOCABULARY], spare[VOCABULARY];
    uint64_t seed = 0;
    for (int32_t token = 0; token < VOCABULARY; token++) {
        logits[token] = token % 5 ? (float)(40 * moe_random_unit(&seed) - 20)
                                  : common[token / 5 % MOE_COUNT(common)];
        expected[token] = (struct moe_candidate){.logit = logits[token], .token = token};
    }
    moe_sort_candidates(expected, EXCLUDED);
    const struct moe_ranking ranking = {.logits = logits,
                                        .vocabulary = VOCABULARY,
                                        .excluded = EXCLUDED,
                                        .candidates = actual,
                                        .spare = spare};
    const int lengths[] = {1, 40, 200, 1000, VOCABULARY};
    for (int i = 0; i < MOE_COUNT(lengths); i++) {
        int count = moe_rank(&ranking, lengths[i]);
        assert_int_equal(count, moe_min(lengths[i], EXCLUDED));
        for (int rank = 0; rank < count; rank++)
            assert_int_equal(actual[rank].token, expected[rank].token);
    }
}

/* The greedy choice from the logits 4, 3, -1, -1.5 and 0.5, after the tokens 0, 0, 1 and 2. */
static int32_t choice_with(struct moe_penalties penalties, const double biases[TOKENS])
{
    struct moe_error error;
    struct moe_sampler *sampler = moe_sampler_open(&(struct moe_sampling){0}, TOKENS, &error);
    assert_ok(sampler && moe_sampler_set_penalties(sampler, &penalties, &error), error);
    for (int32_t token = 0; biases && token < TOKENS; token++)
        assert_ok(moe_sampler_add_bias(sampler, token, biases[token], &error), error);
    const float logits[TOKENS] = {4, 3, -1, -1.5F, 0.5F};
    const int32_t history[] = {0, 0, 1, 2};
    int32_t choice = moe_sample_after(sampler, logits, history, MOE_COUNT(history));
    assert_int_equal(moe_sample_after(sampler, logits, history, MOE_COUNT(history)), choice);
    moe_sampler_close(sampler);
    return choice;
}

TEST(penalties_follow_their_formula)
{
    assert_int_equal(choice_with((struct moe_penalties){7.9, .window = -1}, NULL), 0);
    assert_int_equal(choice_with((struct moe_penalties){8.1, .window = -1}, NULL), 4);
    assert_int_equal(choice_with((struct moe_penalties){1, 3.4, .window = -1}, NULL), 0);
    assert_int_equal(choice_with((struct moe_penalties){1, 3.6, .window = -1}, NULL), 4);
    assert_int_equal(choice_with((struct moe_penalties){1, 0, 0.9, -1}, NULL), 0);
    assert_int_equal(choice_with((struct moe_penalties){1, 0, 1.1, -1}, NULL), 1);
    assert_int_equal(choice_with((struct moe_penalties){1, 0, 1.1, 3}, NULL), 0);
    assert_int_equal(choice_with((struct moe_penalties){100, .window = 0}, NULL), 0);
}

TEST(biases_come_before_penalties)
{
    const double only_negative[TOKENS] = {-INFINITY, -INFINITY, 0, 0, -INFINITY};
    assert_int_equal(choice_with((struct moe_penalties){1.4, .window = -1}, only_negative), 2);
    assert_int_equal(choice_with((struct moe_penalties){1.6, .window = -1}, only_negative), 3);
    assert_int_equal(choice_with((struct moe_penalties){2, .window = -1}, (double[TOKENS]){0, 0.9}),
                     0);
    assert_int_equal(choice_with(moe_penalties_defaults(), (double[TOKENS]){0, 1.1}), 1);
}

TEST(reply_penalties_count_forced_tokens_and_start_afresh_with_a_generation)
{
    struct moe_error error;
    struct moe_sampler *sampler = moe_sampler_open(&(struct moe_sampling){0}, TOKENS, &error);
    assert_ok(sampler && moe_sampler_set_reply_penalties(sampler, 1.2, 1, &error), error);
    assert_false(moe_sampler_set_reply_penalties(sampler, NAN, 0, &error));
    const float logits[TOKENS] = {4, 3, -1, -1.5F, 0.5F};
    const int32_t prompt[] = {0, 0, 0};
    for (int generation = 0; generation < 2; generation++) {
        assert_ok(moe_sampler_claim(sampler, &error), error);
        assert_true(moe_sampler_force(sampler, 1));
        for (int i = 0; i < 2; i++)
            assert_int_equal(moe_sample_after(sampler, logits, prompt, MOE_COUNT(prompt)), 0);
        assert_true(moe_sampler_force(sampler, 1));
        assert_int_equal(moe_sample(sampler, logits), 0);
        assert_int_equal(moe_sample(sampler, logits), 4);
        moe_sampler_release(sampler);
    }
    moe_sampler_close(sampler);
}

TEST(logprobs_are_the_log_softmax)
{
    const float logits[TOKENS] = {900, 900 + logf(4), 900 + logf(2), 900, 900 + logf(2)};
    struct moe_logprob out[4];
    moe_logprobs(logits, TOKENS, 3, 3, out);
    const struct moe_logprob expected[] = {{.token = 3, .logprob = 0.1},
                                           {.token = 1, .logprob = 0.4},
                                           {.token = 2, .logprob = 0.2},
                                           {.token = 4, .logprob = 0.2}};
    for (int i = 0; i < MOE_COUNT(out); i++) {
        assert_int_equal(out[i].token, expected[i].token);
        assert_near(out[i].logprob, log(expected[i].logprob), 1e-4);
    }
}

TEST(a_stop_string_is_found_however_the_text_is_cut)
{
    const struct moe_stops stops = {.strings = {{.text = "abcd", .length = 4},
                                                {.text = "aab", .length = 3},
                                                {.text = "bc", .length = 2}},
                                    .count = 3};
    const char *text = "xa ab aa abcd";
    for (size_t size = 1; size <= strlen(text); size++) {
        struct moe_stop_search search = {.stops = &stops};
        struct moe_bytes kept = {0};
        for (size_t at = 0; at < strlen(text); at += size)
            moe_bytes_add(
                &kept, moe_stop_search_feed(&search,
                                            (struct moe_span){.text = text + at,
                                                              .length = strnlen(text + at, size)}));
        assert_true(search.found);
        assert_string_equal(kept.data, "xa ab aa a");
        free(kept.data);
        free(search.text.data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(temperature_reshapes_the_distribution),
        cmocka_unit_test(each_filter_cuts_the_tail),
        cmocka_unit_test(greedy_ties_go_to_the_lowest_id),
        cmocka_unit_test(a_ranking_of_any_length_is_the_start_of_the_sorted_vocabulary),
        cmocka_unit_test(penalties_follow_their_formula),
        cmocka_unit_test(biases_come_before_penalties),
        cmocka_unit_test(reply_penalties_count_forced_tokens_and_start_afresh_with_a_generation),
        cmocka_unit_test(logprobs_are_the_log_softmax),
        cmocka_unit_test(a_stop_string_is_found_however_the_text_is_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
