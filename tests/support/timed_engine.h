/* An engine on made-up clocks, for the tests of what the runtime does as time passes. */
#pragma once

#include "engine/engine.h"
#include "tests/support/hooks.h"
#include "tests/support/testing.h"

enum { MILLISECOND = 1000000, LONGEST_PROMPT = 512 };

static struct moe_model *model;
static struct moe_engine *engine;

static inline struct moe_session_options cpu_options(int workers)
{
    struct moe_session_options options = moe_session_defaults();
    options.device = MOE_DEVICE_CPU;
    options.workers = workers;
    options.context = 4096;
    return options;
}

static inline void start_with_settings(struct moe_settings settings,
                                       void (*hook)(const struct moe_call *call))
{
    struct moe_error error;
    before_task = hook;
    made_up_time = MILLISECOND;
    model = moe_model_open(&(struct moe_model_options){.path = TINY_MODEL, .graph = GRAPH}, &error);
    assert_ok(model, error);
    settings.speculation = MOE_SPECULATE_OFF;
    assert_ok(engine = moe_engine_run(model, &settings, &error), error);
}

static inline void start_engine(struct moe_session_options options, int parallel,
                                void (*hook)(const struct moe_call *call))
{
    struct moe_settings settings = moe_settings_defaults();
    settings.options = options;
    settings.parallel = parallel;
    start_with_settings(settings, hook);
}

static inline void close_engine(void)
{
    moe_engine_close(engine);
    moe_model_close(model);
}

/* Prompts of different `text` share nothing. The host calls `on_logits` between two steps. */
static inline struct moe_generation *make(int text, int length, int max_tokens,
                                          moe_logits_fn *on_logits)
{
    struct moe_error error;
    int32_t prompt[LONGEST_PROMPT];
    for (int i = 0; i < length; i++)
        prompt[i] = (text + 37 * i) % 300;
    struct moe_generation *generation = moe_generation_new(engine, prompt, length, &error);
    assert_ok(generation, error);
    moe_generation_set_max_tokens(generation, max_tokens);
    moe_generation_set_ignore_eos(generation, true);
    moe_generation_set_on_logits(generation, length - 1, on_logits, NULL);
    return generation;
}

/* Any thread may call this. */
static inline struct moe_generation *submit(struct moe_generation *generation)
{
    struct moe_error error;
    assert_ok(moe_submit(&generation, 1, &error), error);
    return generation;
}

/* Waits for a reply to reach its length, and closes it. Returns a hash of its tokens. */
static inline uint64_t finish(struct moe_generation *generation)
{
    uint64_t hash = 0;
    const struct moe_event *event;
    while ((event = moe_next_event(generation, INFINITY))->kind != MOE_EVENT_END)
        if (event->kind == MOE_EVENT_TOKEN)
            hash = 1000003 * hash + event->token;
    assert_int_equal(event->finish, MOE_FINISH_LENGTH);
    moe_generation_close(generation);
    return hash;
}
