/* The choice of drafts, with made-up texts and made-up timings. */
#include "generate/speculation.h"
#include "tests/support/requests.h"

/* Each row reads an eighth of the experts, so a second one costs over half as much again. */
static const struct moe_step_work work = {
    .dense = 1, .experts = 16, .chosen_share = 0.125, .each_row = 0.01};

static struct moe_speculator speculator(void)
{
    return (struct moe_speculator){
        .ngrams = true,
        .head = false,
        .length = MOE_AUTO,
        .context = LONGEST,
        .cost = moe_step_cost_for(work, (struct moe_step_work){.dense = 0.3})};
}

static void add_token(struct moe_request_state *request, int32_t token)
{
    assert_ok(moe_tokens_add(&request->sequence.tokens, token, &failure), failure);
    request->generated++;
}

/* A reply that has just repeated the first `repeated` tokens of its prompt. */
static struct moe_request_state *reply(int text, int repeated, int max_tokens)
{
    struct moe_request_state *request = arrive(text, 200, max_tokens);
    struct moe_sequence *sequence = &request->sequence;
    for (int i = 0; i < repeated; i++)
        add_token(request, sequence->tokens.ids[i]);
    int done = (int)sequence->tokens.count - 1;
    assert_true(moe_sequence_schedule(&queue.store, sequence, done));
    moe_sequence_commit(&queue.store, sequence, done);
    request->phase = MOE_DECODE;
    request->first_logits = done;
    return request;
}

static const char *next_step(const struct moe_speculator *rules, int rows)
{
    assert_true(
        moe_queue_schedule(&queue, (struct moe_batch_room){MOE_DECODE, rows, rows, 1}, &scheduled));
    moe_add_drafts(rules, &scheduled, rows, &queue.store);
    return scheduled_text();
}

/* The step gives `token`, and no more. */
static void reject_draft(struct moe_request_state *request, int32_t token)
{
    moe_sequence_commit(&queue.store, &request->sequence, 1);
    moe_sequence_take_back(&queue.store, &request->sequence);
    moe_end_draft(&request->draft, 0);
    add_token(request, token);
}

static void a_draft_continues_the_longest_match(void **state)
{
    (void)state;
    int32_t ids[] = {1, 2, 3, 4, 5, 9, 3, 6, 2, 3}, draft[9];
    const struct moe_tokens tokens = {.ids = ids, .count = MOE_COUNT(ids)};
    struct moe_ngram ngram = {0};
    moe_ngram_follow(&ngram, &tokens);
    assert_int_equal(ngram.length, 2);
    moe_ngram_draft(&ngram, &tokens, draft, MOE_COUNT(draft));
    assert_memory_equal(draft, ((int32_t[]){4, 5, 9, 3, 6, 2, 3, 4, 5}), sizeof draft);
}

static void guesses_are_scored_without_being_drafted(void **state)
{
    (void)state;
    int32_t right[60], wrong[60];
    struct moe_ngram of_right = {0}, of_wrong = {0};
    for (int i = 0; i < 60; i++) {
        int pair = i / 3; /* each is followed by a token that is new */
        right[i] = i % 3 == 2 ? 100 + i : i % 3;
        wrong[i] = i % 3 == 0 ? 0 : 100 + 2 * pair + i % 3;
        moe_ngram_follow(&of_right,
                         &(struct moe_tokens){.ids = right, .count = moe_min(i + 1, 58)});
        moe_ngram_follow(&of_wrong,
                         &(struct moe_tokens){.ids = wrong, .count = moe_min(i + 1, 58)});
    }
    assert_true(of_right.length == 1 && moe_ngram_chance(&of_right, 0) > 0.75);
    assert_true(of_wrong.length == 1 && moe_ngram_chance(&of_wrong, 0) < 0.05);
}

static void only_a_likely_match_gets_a_draft(void **state)
{
    (void)state;
    open_queue(32, 3);
    reply(0, 0, 500);
    reply(1, 1, 500);
    reply(2, 40, 500);
    struct moe_speculator rules = speculator();
    assert_string_equal(next_step(&rules, 18), "0:1+1 1:1+1 2:16+16");
    assert_int_equal(requests[2].draft.tokens[0], 2 * LONGEST + 40);
}

static void drafts_stop_at_every_limit(void **state)
{
    (void)state;
    open_queue(32, 4);
    reply(0, 40, 44);
    reply(1, 50, 500);
    reply(2, 40, 500)->forced = &(int32_t){0};
    reply(3, 40, 500);
    struct moe_speculator rules = speculator();
    rules.context = 253;
    rules.length = 9;
    assert_string_equal(next_step(&rules, 15), "0:4+4 1:3+3 2:1+1 3:7+7");
}

static void a_draft_preempts_no_one(void **state)
{
    (void)state;
    open_queue(4, 1);
    reply(0, 54, 500);
    struct moe_speculator rules = speculator();
    assert_string_equal(next_step(&rules, 16), "0:1+1");
    assert_int_equal(requests[0].sequence.scheduled, 254);
}

static void costly_rows_end_drafts_for_a_while(void **state)
{
    (void)state;
    open_queue(32, 1);
    struct moe_request_state *request = reply(0, 40, 500);
    struct moe_speculator rules = speculator();
    for (int i = 0; i < 20; i++) /* a row in a draft costs more than a step of its own */
        moe_step_cost_count(&rules.cost, i % 2 ? 1 : 8, i % 2 ? 1 : 12);
    assert_true(fabs(moe_step_cost(&rules.cost, 8) - 12) < 1.5);
    assert_string_equal(next_step(&rules, 16), "0:1+1");
    reject_draft(request, 40);
    for (int i = 0; i < 1000; i++)
        moe_step_cost_count(&rules.cost, 1, 1);
    assert_string_equal(next_step(&rules, 16), "0:16+16");
}

static void a_machine_that_slows_down_changes_no_cost(void **state)
{
    (void)state;
    struct moe_step_cost cost = speculator().cost;
    const double ratio = moe_step_cost(&cost, 4);
    for (int i = 0; i < 300; i++)
        moe_step_cost_count(&cost, i % 10 ? 1 : 4, (i % 10 ? 1 : ratio) * (1 + i / 100.0));
    assert_true(fabs(moe_step_cost(&cost, 4) / ratio - 1) < 0.01);
}

static void a_head_that_is_never_right_is_seldom_tried(void **state)
{
    (void)state;
    open_queue(32, 1);
    struct moe_request_state *request = reply(0, 0, 1000);
    struct moe_speculator rules = speculator();
    rules.head = true;
    rules.cost.work.dense = 8;
    int tries[2] = {0};
    for (int i = 0; i < 600; i++) {
        next_step(&rules, 16);
        tries[i >= 300] += request->draft.length > 0;
        reject_draft(request, LONGEST + i);
    }
    assert_in_range(tries[0], 1, 12);
    assert_in_range(tries[1], 1, 9);
}

TEST(a_draft_that_gave_a_nan_bars_only_the_next)
{
    open_queue(32, 1);
    struct moe_request_state *request = reply(0, 40, 500);
    struct moe_speculator rules = speculator();
    request->draft.barred = true;
    assert_string_equal(next_step(&rules, 16), "0:1+1");
    reject_draft(request, 40);
    assert_string_equal(next_step(&rules, 16), "0:16+16");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_draft_continues_the_longest_match),
        cmocka_unit_test(guesses_are_scored_without_being_drafted),
        QUEUE_TEST(only_a_likely_match_gets_a_draft),
        QUEUE_TEST(drafts_stop_at_every_limit),
        QUEUE_TEST(a_draft_preempts_no_one),
        QUEUE_TEST(costly_rows_end_drafts_for_a_while),
        cmocka_unit_test(a_machine_that_slows_down_changes_no_cost),
        QUEUE_TEST(a_head_that_is_never_right_is_seldom_tried),
        QUEUE_TEST(a_draft_that_gave_a_nan_bars_only_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
