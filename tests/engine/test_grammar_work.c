/* Slow compiles and masks hold up only their own replies. A cancellation hook holds the work still.
 */
#include <pthread.h>
#include <semaphore.h>

#include "tests/support/testing.h"
#include "text/grammar/value_grammar.h"
#include "text/grammar/xgrammar.h"

enum { TOKENS = 12 };

static const char schema[] =
    "{\"type\": \"array\", \"minItems\": 50, \"items\": {\"enum\": [1, 2]}}";
static const int32_t prompt[] = {5, 6, 7};

static struct moe_model *model;
static struct moe_engine *engine;
static struct moe_grammar *grammar; /* NULL in a build without XGrammar */
static struct moe_error failure;

static struct moe_grammar *compile(struct moe_cancellation cancellation, struct moe_error *error)
{
    const struct moe_constraint constraint = {
        .schema = schema, .schema_length = sizeof schema - 1, .cancellation = cancellation};
    return moe_grammar_new(model, NULL, NULL, &constraint, error);
}

static int open_engine(void **state)
{
    (void)state;
    struct moe_session_options options = moe_session_defaults();
    options.context = 256;
    model = moe_model_open(&(struct moe_model_options){.path = TINY_MODEL}, &failure);
    engine = model ? moe_engine_new(model, &options, &failure) : NULL;
    if (engine)
        moe_engine_set_parallel(engine, 2);
    if (!engine || !moe_engine_start(engine, &failure))
        return 1;
    grammar = compile((struct moe_cancellation){0}, &failure);
    return !grammar && !strstr(failure.message, "need XGrammar");
}

static int close_engine(void **state)
{
    (void)state;
    moe_grammar_close(grammar);
    moe_engine_close(engine);
    moe_model_close(model);
    return 0;
}

/* Work on another thread, which stands still in its hook until it is cancelled. */
struct held_work {
    pthread_t thread;
    sem_t is_held, may_end;
    struct moe_error error;
    bool succeeded;
};

static bool hold_and_cancel(void *argument)
{
    struct held_work *work = argument;
    sem_post(&work->is_held);
    sem_wait(&work->may_end);
    return true;
}

static void *compile_held(void *argument)
{
    struct held_work *work = argument;
    work->succeeded = compile(
        (struct moe_cancellation){.is_cancelled = hold_and_cancel, .user = work}, &work->error);
    return NULL;
}

/* A grammar's matchers take turns, so this holds every mask of the grammar. */
static void *mask_held(void *argument)
{
    struct held_work *work = argument;
    struct moe_budget budget = {.work = "",
                                .seconds = INFINITY,
                                .cancellation = {.is_cancelled = hold_and_cancel, .user = work}};
    struct moe_matcher *matcher =
        moe_matcher_new(grammar, moe_model_info(model)->vocabulary, &work->error);
    while (moe_matcher_advance(matcher, -1, &budget, &work->error))
        continue;
    moe_matcher_close(matcher);
    return NULL;
}

static void hold(struct held_work *work, void *(*run)(void *))
{
    if (!grammar)
        skip();
    *work = (struct held_work){0};
    sem_init(&work->is_held, 0, 0);
    sem_init(&work->may_end, 0, 0);
    assert_int_equal(pthread_create(&work->thread, NULL, run, work), 0);
    sem_wait(&work->is_held);
}

static void cancel(struct held_work *work)
{
    sem_post(&work->may_end);
    pthread_join(work->thread, NULL);
    assert_false(work->succeeded);
    assert_string_equal(work->error.message, "interrupted");
}

struct reply {
    struct moe_sampler *sampler;
    struct moe_generation *generation;
};

static struct reply start_reply(const struct moe_grammar *own)
{
    const struct moe_sampling sampling = moe_sampling_defaults();
    struct reply reply = {
        .sampler = moe_sampler_open(&sampling, moe_model_info(model)->vocabulary, &failure),
        .generation = moe_generation_new(engine, prompt, MOE_COUNT(prompt), &failure)};
    assert_ok(reply.sampler && reply.generation, failure);
    assert_ok(moe_sampler_set_grammar(reply.sampler, own, &failure), failure);
    moe_generation_set_sampler(reply.generation, reply.sampler);
    moe_generation_set_max_tokens(reply.generation, TOKENS);
    assert_ok(moe_submit(&reply.generation, 1, &failure), failure);
    return reply;
}

/* Counts the tokens that come within `seconds` of each other. */
static int count_tokens(struct reply reply, double seconds)
{
    int count = 0;
    for (const struct moe_event *event;
         (event = moe_next_event(reply.generation, seconds)) && event->kind != MOE_EVENT_END;)
        count += event->kind == MOE_EVENT_TOKEN;
    return count;
}

static void close_reply(struct reply reply)
{
    moe_generation_close(reply.generation);
    moe_sampler_close(reply.sampler);
}

static void assert_another_schema_is_served(void)
{
    struct moe_grammar *own = compile((struct moe_cancellation){0}, &failure);
    assert_ok(own, failure);
    struct reply reply = start_reply(own);
    moe_grammar_close(own);
    assert_int_equal(count_tokens(reply, INFINITY), TOKENS);
    close_reply(reply);
}

TEST(a_slow_compile_holds_up_no_one_and_can_be_cancelled)
{
    struct held_work work;
    hold(&work, compile_held);
    assert_another_schema_is_served();
    cancel(&work);
}

TEST(a_slow_mask_holds_up_only_its_reply)
{
    struct held_work work;
    hold(&work, mask_held);
    struct reply waiting = start_reply(grammar);
    assert_another_schema_is_served();
    assert_int_equal(count_tokens(waiting, 0), 0);
    cancel(&work);
    assert_int_equal(count_tokens(waiting, INFINITY), TOKENS);
    close_reply(waiting);
}

TEST(a_reply_can_be_closed_while_it_awaits_a_mask)
{
    struct held_work work;
    hold(&work, mask_held);
    struct reply waiting = start_reply(grammar);
    assert_another_schema_is_served();
    moe_generation_cancel(waiting.generation);
    assert_int_equal(moe_await_end(waiting.generation)->finish, MOE_FINISH_CANCELLED);
    close_reply(waiting);
    cancel(&work);
}

TEST(endless_work_runs_out_of_its_budget)
{
    if (!grammar)
        skip();
    struct moe_budget budget = {.work = "for one token", .seconds = 0.001};
    struct moe_matcher *matcher =
        moe_matcher_new(grammar, moe_model_info(model)->vocabulary, &failure);
    while (moe_matcher_advance(matcher, -1, &budget, &failure))
        continue;
    moe_matcher_close(matcher);
    assert_true(failure.usage);
    assert_non_null(strstr(failure.message, "over 0.001 s of processor time for one token"));
}

/* The pattern takes nearly a million steps at each place in the text. */
TEST(a_search_for_a_pattern_counts_towards_the_compile)
{
    static char text[60000];
    memset(text, 'a', sizeof text - 1);
    json_t *slow = json_pack("{s[s] ss}", "enum", text, "pattern", "a{0,900}?a{0,900}?[bc]");
    struct moe_budget budget = {.work = "to compile", .seconds = 0.01};
    assert_null(moe_value_grammar(slow, &(struct moe_value_style){0}, &budget, &failure));
    assert_non_null(strstr(failure.message, "over 0.01 s of processor time"));
    json_decref(slow);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slow_compile_holds_up_no_one_and_can_be_cancelled),
        cmocka_unit_test(a_slow_mask_holds_up_only_its_reply),
        cmocka_unit_test(a_reply_can_be_closed_while_it_awaits_a_mask),
        cmocka_unit_test(endless_work_runs_out_of_its_budget),
        cmocka_unit_test(a_search_for_a_pattern_counts_towards_the_compile),
    };
    return cmocka_run_group_tests(tests, open_engine, close_engine);
}
