/* The public header's promises about engines and generations. tests/engine/mixer.c has the rest. */
#include <malloc.h>
#include <semaphore.h>

#include "engine/engine.h"
#include "tests/support/testing.h"

enum { VOCABULARY = 301, CONTEXT = 640, PROMPT = 200 };

static struct moe_model *model;
static struct moe_engine *engine;
static struct moe_error failure;
static int32_t tokens[CONTEXT + 1];

static int open_engine(void **state)
{
    for (int i = 0; i < MOE_COUNT(tokens); i++)
        tokens[i] = i * 37 % VOCABULARY;
    struct moe_session_options options = moe_session_defaults();
    options.context = CONTEXT;
    options.batch_size = 64;
    model =
        moe_model_open(&(struct moe_model_options){.path = *state ? *state : TINY_MODEL}, &failure);
    engine = model ? moe_engine_new(model, &options, &failure) : NULL;
    if (engine)
        moe_engine_set_parallel(engine, 4);
    return !engine || !moe_engine_start(engine, &failure);
}

static int close_engine(void **state)
{
    (void)state;
    moe_engine_close(engine);
    moe_model_close(model);
    return 0;
}

static struct moe_generation *make(const int32_t *prompt, size_t count, size_t max_tokens)
{
    struct moe_generation *generation = moe_generation_new(engine, prompt, count, &failure);
    assert_ok(generation, failure);
    moe_generation_set_max_tokens(generation, max_tokens);
    moe_generation_set_ignore_eos(generation, true);
    return generation;
}

static struct moe_generation *submit(struct moe_generation *generation)
{
    assert_ok(moe_submit(&generation, 1, &failure), failure);
    return generation;
}

/* Reads and closes it. */
static int count_tokens(struct moe_generation *generation, enum moe_finish finish)
{
    int count = 0;
    const struct moe_event *event;
    while ((event = moe_next_event(generation, INFINITY))->kind != MOE_EVENT_END)
        count += event->kind == MOE_EVENT_TOKEN;
    assert_int_equal(event->finish, finish);
    moe_generation_close(generation);
    return count;
}

static size_t cached_tokens(const int32_t *prompt, size_t count)
{
    struct moe_generation *generation = submit(make(prompt, count, 0));
    size_t cached = moe_await_end(generation)->cached_tokens;
    count_tokens(generation, MOE_FINISH_LENGTH);
    return cached;
}

TEST(events_come_in_order_and_the_end_stays)
{
    struct moe_generation *generation = submit(make(tokens, PROMPT, 3));
    const struct moe_event *end = moe_await_end(generation), *event = moe_next_event(generation, 0);
    assert_int_equal(event->kind, MOE_EVENT_PROGRESS);
    assert_near(event->fraction, 1, 0);
    assert_near(event->seconds, end->prompt_seconds, 0);
    for (int i = 0; i < 3; i++) {
        double before = event->seconds;
        event = moe_next_event(generation, 0);
        assert_int_equal(event->kind, MOE_EVENT_TOKEN);
        assert_true(before <= event->seconds && event->seconds <= end->seconds);
    }
    assert_ptr_equal(moe_next_event(generation, 0), end);
    assert_null(end->error);
    assert_int_equal(count_tokens(generation, MOE_FINISH_LENGTH), 0);
}

TEST(replies_that_each_need_the_whole_pool_are_not_cut_short)
{
    struct moe_generation *all[3];
    for (int i = 0; i < MOE_COUNT(all); i++)
        all[i] = make(tokens + i, 10, SIZE_MAX);
    assert_ok(moe_submit(all, MOE_COUNT(all), &failure), failure);
    for (int i = 0; i < MOE_COUNT(all); i++)
        assert_int_equal(count_tokens(all[i], MOE_FINISH_CONTEXT), CONTEXT - 10);
    assert_true(moe_engine_count(engine, MOE_PREEMPTIONS) > 0);
    assert_int_equal(moe_engine_count(engine, MOE_PAGES_IN_USE), 0);
}

TEST(a_prompt_reuses_what_it_continues_and_the_whole_pages_that_it_shares)
{
    assert_int_equal(cached_tokens(tokens, PROMPT), 0);
    assert_int_equal(moe_engine_count(engine, MOE_PAGES_CACHED), 4);
    assert_int_equal(cached_tokens(tokens, PROMPT + 5), PROMPT);
    assert_int_equal(cached_tokens(tokens, PROMPT + 5), 3 * MOE_PAGE_SIZE);
    assert_int_equal(cached_tokens(tokens + 1, PROMPT), 0);
}

TEST(prompts_that_arrive_together_compute_what_they_share_once)
{
    struct moe_generation *both[] = {make(tokens, PROMPT, 1), make(tokens, PROMPT, 1)};
    assert_ok(moe_submit(both, 2, &failure), failure);
    assert_int_equal(moe_await_end(both[1])->cached_tokens, 3 * MOE_PAGE_SIZE);
    for (int i = 0; i < 2; i++)
        count_tokens(both[i], MOE_FINISH_LENGTH);
}

static sem_t entered, gate;

static bool wait_at_gate(const float *logits, size_t position, void *user, struct moe_error *error)
{
    (void)logits, (void)position, (void)error;
    sem_post(&entered);
    sem_wait(&gate);
    sem_post(&gate);
    if (user)
        moe_generation_cancel(user);
    return true;
}

/* Returns once the engine's thread is held in the generation's first logits. */
static struct moe_generation *submit_held(struct moe_generation *generation, bool cancels_itself)
{
    sem_init(&entered, 0, 0);
    sem_init(&gate, 0, 0);
    moe_generation_set_on_logits(generation, 0, wait_at_gate, cancels_itself ? generation : NULL);
    submit(generation);
    sem_wait(&entered);
    return generation;
}

TEST(a_cancellation_ends_only_its_own_generation)
{
    struct moe_generation *running = submit_held(make(tokens, 1, 100), true);
    struct moe_generation *waiting = submit(make(tokens, 5, 100)),
                          *other = submit(make(tokens, 9, 100));
    assert_null(moe_next_event(other, 0.01));
    moe_generation_cancel(waiting);
    sem_post(&gate);
    assert_int_equal(count_tokens(running, MOE_FINISH_CANCELLED), 1);
    assert_int_equal(count_tokens(waiting, MOE_FINISH_CANCELLED), 0);
    assert_int_equal(count_tokens(other, MOE_FINISH_LENGTH), 100);
}

static bool refuse_row(const float *logits, size_t position, void *user, struct moe_error *error)
{
    (void)logits, (void)user;
    return position < 11 || moe_fail(error, "refused");
}

TEST(a_failure_ends_only_its_own_generation)
{
    struct moe_generation *both[] = {make(tokens, 10, 20), make(tokens, 10, 20)};
    moe_generation_set_on_logits(both[0], 9, refuse_row, NULL);
    assert_ok(moe_submit(both, 2, &failure), failure);
    assert_string_equal(moe_await_end(both[0])->error->message, "refused");
    assert_int_equal(count_tokens(both[0], MOE_FINISH_FAILED), 2);
    assert_int_equal(count_tokens(both[1], MOE_FINISH_LENGTH), 20);
}

static bool refuse_in_silence(const float *logits, size_t position, void *user,
                              struct moe_error *error)
{
    (void)logits, (void)position, (void)user, (void)error;
    return false;
}

TEST(a_failure_always_has_a_message)
{
    struct moe_generation *generation = make(tokens, 10, 20);
    moe_generation_set_on_logits(generation, 9, refuse_in_silence, NULL);
    assert_non_null(strstr(moe_await_end(submit(generation))->error->message, "refused"));
    moe_generation_close(generation);
}

TEST(an_interrupt_ends_all_and_leaves_the_engine_usable)
{
    struct moe_generation *both[] = {submit_held(make(tokens, 1, 100), false),
                                     submit(make(tokens, PROMPT, 100))};
    moe_set_interrupted(true);
    sem_post(&gate);
    for (int i = 0; i < 2; i++) {
        assert_string_equal(moe_await_end(both[i])->error->message, "interrupted");
        moe_generation_close(both[i]);
    }
    moe_set_interrupted(false);
    assert_int_equal(count_tokens(submit(make(tokens, PROMPT, 5)), MOE_FINISH_LENGTH), 5);
}

static void check_refusal(bool ok, const char *cause)
{
    assert_false(ok);
    assert_non_null(strstr(failure.message, cause));
}

TEST(generations_outlast_their_engine)
{
    struct moe_generation *all[12];
    for (int i = 0; i < MOE_COUNT(all); i++)
        all[i] = submit(make(tokens + i, 10, SIZE_MAX));
    struct moe_generation *late = make(tokens, 10, 1);
    moe_engine_close(engine);
    engine = NULL;
    check_refusal(moe_submit(&late, 1, &failure), "has been closed");
    moe_generation_close(late);
    assert_int_equal(moe_await_end(all[MOE_COUNT(all) - 1])->finish, MOE_FINISH_CANCELLED);
    for (int i = 0; i < MOE_COUNT(all); i++)
        moe_generation_close(all[i]);
}

TEST(bad_requests_are_refused_whole)
{
    check_refusal(moe_generation_new(engine, tokens, 0, &failure), "at least one token");
    check_refusal(moe_generation_new(engine, tokens, CONTEXT + 1, &failure), "holds 640");
    check_refusal(moe_generation_new(engine, (int32_t[]){VOCABULARY}, 1, &failure), "0 to 300");
    check_refusal(moe_engine_start(engine, &failure), "only once");

    struct moe_generation *good = make(tokens, 5, 2), *bad = make(tokens, 5, 2);
    struct moe_sampler *sampler =
        moe_sampler_open(&(struct moe_sampling){.temperature = 1}, 9999, &failure);
    moe_generation_set_sampler(bad, sampler);
    check_refusal(moe_submit((struct moe_generation *[]){good, bad}, 2, &failure), "9999");
    moe_generation_set_sampler(bad, NULL);
    moe_generation_force_reply(bad, (int32_t[]){-1}, 1);
    check_refusal(moe_submit(&bad, 1, &failure), "token -1");
    moe_generation_set_on_logits(bad, 5, refuse_row, NULL);
    check_refusal(moe_submit(&bad, 1, &failure), "from position 5");
    check_refusal(moe_submit((struct moe_generation *[]){good, good}, 2, &failure), "only once");
    assert_int_equal(count_tokens(bad, MOE_FINISH_FAILED), 0);
    assert_int_equal(count_tokens(submit(good), MOE_FINISH_LENGTH), 2);
    moe_sampler_close(sampler);
}

TEST(a_sampler_serves_one_generation_at_a_time)
{
    struct moe_generation *both[] = {make(tokens, 5, 2), make(tokens, 5, 2)};
    struct moe_sampler *sampler =
        moe_sampler_open(&(struct moe_sampling){.temperature = 1}, VOCABULARY, &failure);
    for (int i = 0; i < 2; i++)
        moe_generation_set_sampler(both[i], sampler);
    check_refusal(moe_submit(both, 2, &failure), "another generation");
    for (int i = 0; i < 2; i++)
        assert_int_equal(count_tokens(submit(both[i]), MOE_FINISH_LENGTH), 2);
    moe_sampler_close(sampler);
}

TEST(thousands_of_generations_leave_the_heap_flat)
{
    size_t heap = 0;
    for (int round = 0; round < 500; round++) {
        struct moe_generation *all[6];
        for (int i = 0; i < MOE_COUNT(all); i++)
            all[i] = submit(make(tokens + (round + 50 * i) % 500, 1 + i, 2));
        for (int i = 0; i < MOE_COUNT(all); i++)
            assert_int_equal(count_tokens(all[i], MOE_FINISH_LENGTH), 2);
        moe_engine_take_spread(engine); /* waits for the engine to drain */
        heap = round == 50 ? mallinfo2().uordblks : heap;
    }
    assert_in_range(mallinfo2().uordblks, 0, heap + (64 << 10));
}

TEST(a_cancellation_may_come_before_the_submission)
{
    struct moe_generation *generation = make(tokens, 5, 100);
    moe_generation_cancel(generation);
    assert_int_equal(count_tokens(submit(generation), MOE_FINISH_CANCELLED), 0);
}

TEST(settings_are_fixed_once_a_generation_is_submitted)
{
    struct moe_generation *generation = submit_held(make(tokens, 1, 3), false);
    moe_generation_force_reply(generation, (int32_t[]){7, 7, 7}, 3);
    bool salted = moe_generation_add_cache_salt(generation, "a", 1, &failure);
    sem_post(&gate);
    check_refusal(salted, "submitted");
    for (const struct moe_event *event;
         (event = moe_next_event(generation, INFINITY))->kind != MOE_EVENT_END;)
        assert_int_not_equal(event->token, 7);
    moe_generation_close(generation);
}

TEST(the_number_of_top_tokens_is_bounded)
{
    struct moe_generation *generation = make(tokens, 5, 2);
    moe_generation_set_logprobs(generation, MOE_MAX_LOGPROBS + 1);
    check_refusal(moe_submit(&generation, 1, &failure), "top tokens");
    moe_generation_set_logprobs(generation, -1);
    check_refusal(moe_submit(&generation, 1, &failure), "top tokens");
    moe_generation_set_logprobs(generation, MOE_MAX_LOGPROBS);
    assert_int_equal(count_tokens(submit(generation), MOE_FINISH_LENGTH), 2);
}

#define ENGINE_TEST(name) cmocka_unit_test_setup_teardown(name, open_engine, close_engine)
#define WINDOWED_TEST(name)                                                                        \
    {                                                                                              \
        "windowed " #name, name, open_engine, close_engine, FIXTURES "/architectures/gpt-oss.gguf" \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENGINE_TEST(events_come_in_order_and_the_end_stays),
        ENGINE_TEST(replies_that_each_need_the_whole_pool_are_not_cut_short),
        ENGINE_TEST(a_prompt_reuses_what_it_continues_and_the_whole_pages_that_it_shares),
        WINDOWED_TEST(a_prompt_reuses_what_it_continues_and_the_whole_pages_that_it_shares),
        ENGINE_TEST(prompts_that_arrive_together_compute_what_they_share_once),
        ENGINE_TEST(a_cancellation_ends_only_its_own_generation),
        ENGINE_TEST(a_failure_ends_only_its_own_generation),
        ENGINE_TEST(a_failure_always_has_a_message),
        ENGINE_TEST(an_interrupt_ends_all_and_leaves_the_engine_usable),
        ENGINE_TEST(generations_outlast_their_engine),
        ENGINE_TEST(bad_requests_are_refused_whole),
        ENGINE_TEST(a_sampler_serves_one_generation_at_a_time),
        ENGINE_TEST(thousands_of_generations_leave_the_heap_flat),
        ENGINE_TEST(a_cancellation_may_come_before_the_submission),
        ENGINE_TEST(settings_are_fixed_once_a_generation_is_submitted),
        ENGINE_TEST(the_number_of_top_tokens_is_bounded),
    };
    setenv("MOE_SCHED_GRAPH_PATH", "share/graphs", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
