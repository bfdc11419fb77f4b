/* moe-sched bench --arrival: a reply is running when a long prompt arrives. Under each way of
 * prefilling, how long does the reply wait between its tokens, and how much longer does the prompt
 * take than alone? */
#include "cli/bench_arrival.h"

#include <math.h>
#include <stdlib.h>

#include "cli/setup.h"

enum {
    WARM_STEPS = 4,
    LONE_STEPS = 16,      /* that are timed before the prompt arrives */
    LONGEST_REPLY = 8192, /* it is cancelled once the prompt is done */
};

static const struct {
    const char *name;
    bool blocking;
    int batch_size; /* 0 for the usual one */
} ways[] = {
    {.name = "layered", .blocking = false},
    {.name = "blocking", .blocking = true},
    {.name = "small chunks", .blocking = true, .batch_size = 16},
};

/* A gap is the time between two of the reply's tokens, divided by that of a step with no prompt
 * beside it. The reply spends 90% of its time in gaps no longer than the usual one. */
enum { USUAL_GAP, LONGEST_GAP, PROMPT_RATIO, STEP_SECONDS, PROMPT_SECONDS, FIGURES };
enum { WAYS = MOE_COUNT(ways) };

struct experiment {
    const struct cli_arrival *plan;
    int reply;       /* tokens */
    int32_t *tokens; /* the prompt, and then the reply */
    double *gaps;    /* room for each of the reply's */
    double *samples; /* [way][figure][round] */
    int batch_sizes[WAYS];
    json_t *setups[WAYS];
};

/* The reply, as it is being read. */
struct stream {
    struct moe_generation *generation;
    double start, last; /* when it was submitted, and when its last token came */
};

static double *samples_of(const struct experiment *work, int way, int figure)
{
    return work->samples + ((size_t)way * FIGURES + figure) * work->plan->rounds;
}

static bool time_prompt(const struct experiment *work, struct moe_engine *engine, double *seconds,
                        struct moe_error *error)
{
    struct moe_generation *prompt =
        moe_generation_new(engine, work->tokens, work->plan->prompt, error);
    if (!prompt)
        return false;
    moe_generation_set_max_tokens(prompt, 0);
    bool ok = moe_submit(&prompt, 1, error) && cli_check_end(moe_await_end(prompt), error);
    *seconds = moe_await_end(prompt)->seconds;
    moe_generation_close(prompt);
    return ok;
}

static bool next_gap(struct stream *stream, double *gap, struct moe_error *error)
{
    const struct moe_event *event = cli_next_event(stream->generation);
    if (event->kind == MOE_EVENT_END)
        return cli_check_end(event, error) &&
               moe_fail(error, "the reply reached the end of the context before the prompt was "
                               "done; try a shorter -p");
    *gap = stream->start + event->seconds - stream->last;
    stream->last += *gap;
    return true;
}

/* Sorts the gaps. */
static double usual_gap(double *gaps, int count)
{
    double total = 0, within = 0;
    cli_sort(gaps, count);
    for (int i = 0; i < count; i++)
        total += gaps[i];
    int last = 0;
    while ((within += gaps[last]) < 0.9 * total)
        last++;
    return gaps[last];
}

static bool watch(const struct experiment *work, struct moe_engine *engine, struct stream *stream,
                  double *figures, struct moe_error *error)
{
    double *gaps = work->gaps;
    for (int i = 0; i < WARM_STEPS + LONE_STEPS; i++)
        if (!next_gap(stream, &gaps[i], error))
            return false;
    figures[STEP_SECONDS] = cli_median(gaps + WARM_STEPS, LONE_STEPS);
    double arrival = moe_seconds();
    if (!time_prompt(work, engine, &figures[PROMPT_SECONDS], error))
        return false;
    int count = 0; /* of the gaps that meet the prompt's time */
    while (stream->last < arrival + figures[PROMPT_SECONDS]) {
        if (!next_gap(stream, &gaps[count], error))
            return false;
        count += stream->last > arrival;
    }
    figures[USUAL_GAP] = usual_gap(gaps, count) / figures[STEP_SECONDS];
    figures[LONGEST_GAP] = gaps[count - 1] / figures[STEP_SECONDS];
    return true;
}

/* Any trace is of layered prefill, in the last round. */
static bool measure_way(struct experiment *work, int way, bool is_last, double *figures,
                        struct moe_error *error)
{
    const struct cli_arrival *plan = work->plan;
    struct moe_session_options options = plan->options;
    options.context = cli_whole_pages(plan->prompt) + cli_whole_pages(work->reply);
    if (ways[way].blocking || !is_last)
        options.trace = NULL;
    if (ways[way].batch_size)
        options.batch_size = ways[way].batch_size;
    struct moe_engine *engine = cli_start_engine(
        plan->model, &options,
        (struct cli_engine_options){.parallel = 2, .blocking = ways[way].blocking}, error);
    const int32_t *reply = work->tokens + plan->prompt;
    struct stream stream = {.generation =
                                engine ? moe_generation_new(engine, reply, 1, error) : NULL};
    bool ok = stream.generation != NULL;
    if (ok) {
        work->batch_sizes[way] = moe_engine_info(engine)->options.batch_size;
        json_decref(work->setups[way]);
        work->setups[way] = cli_json_setup(plan->model, engine);
        moe_generation_force_reply(stream.generation, reply + 1, work->reply - 1);
        stream.start = stream.last = moe_seconds();
        ok = moe_submit(&stream.generation, 1, error) &&
             watch(work, engine, &stream, figures, error);
    }
    moe_generation_close(stream.generation);
    ok = cli_finish_trace(engine, ok, error);
    moe_engine_close(engine);
    return ok;
}

static bool measure_round(struct experiment *work, int round, struct moe_error *error)
{
    const struct cli_arrival *plan = work->plan;
    struct moe_session_options options = plan->options;
    options.context = plan->prompt;
    options.trace = NULL;
    struct moe_engine *engine =
        cli_start_engine(plan->model, &options, (struct cli_engine_options){.parallel = 1}, error);
    double alone;
    bool ok = engine && time_prompt(work, engine, &alone, error);
    moe_engine_close(engine);
    for (int way = 0; ok && way < WAYS; way++) {
        double figures[FIGURES] = {0};
        cli_progress_part("arrival", (size_t)round * WAYS + way, (size_t)plan->rounds * WAYS);
        ok = measure_way(work, way, round == plan->rounds - 1, figures, error);
        figures[PROMPT_RATIO] = figures[PROMPT_SECONDS] / alone;
        for (int figure = 0; figure < FIGURES; figure++)
            samples_of(work, way, figure)[round] = figures[figure];
    }
    return ok;
}

static double median(const struct experiment *work, int way, int figure)
{
    return cli_median(samples_of(work, way, figure), work->plan->rounds);
}

static json_t *with_range(const struct experiment *work, int way, int figure)
{
    double middle = median(work, way, figure); /* which sorts them */
    const double *samples = samples_of(work, way, figure);
    return json_pack("{sf sf sf}", "median", middle, "least", samples[0], "most",
                     samples[work->plan->rounds - 1]);
}

static bool print_json(const struct experiment *work, struct moe_error *error)
{
    json_t *list = json_array();
    for (int way = 0; way < WAYS; way++)
        json_array_append_new(
            list, json_pack("{ss si so so so so so sO}", "prefill", ways[way].name, "batch_size",
                            work->batch_sizes[way], "gap_90", with_range(work, way, USUAL_GAP),
                            "longest_gap", with_range(work, way, LONGEST_GAP), "prompt_ratio",
                            with_range(work, way, PROMPT_RATIO), "step_seconds",
                            with_range(work, way, STEP_SECONDS), "prompt_seconds",
                            with_range(work, way, PROMPT_SECONDS), "setup", work->setups[way]));
    return cli_print_json(list, error);
}

static void print_table(const struct experiment *work)
{
    printf("%-14s %6s %13s %25s %21s\n", "", "", "", "gap, in lone steps", "the prompt");
    printf("%-14s %6s %13s %16s %8s %9s %11s\n", "prefill", "batch", "lone step, ms",
           "90% of the time", "longest", "seconds", "over alone");
    for (int way = 0; way < WAYS; way++)
        printf("%-14s %6d %13.2f %16.2f %8.2f %9.2f %11.2f\n", ways[way].name,
               work->batch_sizes[way], 1e3 * median(work, way, STEP_SECONDS),
               median(work, way, USUAL_GAP), median(work, way, LONGEST_GAP),
               median(work, way, PROMPT_SECONDS), median(work, way, PROMPT_RATIO));
}

static bool measure(struct experiment *work, struct moe_error *error)
{
    const struct cli_arrival *plan = work->plan;
    cli_random_tokens(plan->model, (unsigned short[]){1, 2, 3}, work->tokens,
                      (size_t)plan->prompt + work->reply);
    for (int round = 0; round < plan->rounds; round++)
        if (!measure_round(work, round, error))
            return false;
    cli_note("a prompt of %d tokens; medians of %d round%s", plan->prompt, plan->rounds,
             cli_plural(plan->rounds));
    if (plan->json)
        return print_json(work, error);
    print_table(work);
    return true;
}

bool cli_measure_arrival(const struct cli_arrival *plan, struct moe_error *error)
{
    int context = moe_model_info(plan->model)->context, reply = (int)fmin(context, LONGEST_REPLY);
    if (plan->prompt > context)
        return moe_fail_usage(error, "the prompt has %d tokens, but the model's context holds %d",
                              plan->prompt, context);
    struct experiment work = {.plan = plan,
                              .reply = reply,
                              .tokens = calloc((size_t)plan->prompt + reply, sizeof(int32_t)),
                              .gaps = calloc(reply + WARM_STEPS + LONE_STEPS, sizeof(double)),
                              .samples =
                                  calloc((size_t)WAYS * FIGURES * plan->rounds, sizeof(double))};
    bool ok = work.tokens && work.gaps && work.samples ? measure(&work, error)
                                                       : moe_fail(error, "out of memory");
    for (int way = 0; way < WAYS; way++)
        json_decref(work.setups[way]);
    free(work.tokens);
    free(work.gaps);
    free(work.samples);
    return ok;
}
