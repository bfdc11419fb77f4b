/* moe-sched bench --arrival: a reply is running when a long prompt arrives. Under each way of
 * prefilling, how long does the reply wait between its tokens, and how much longer does the prompt
 * take than alone? */
#include "cli/bench.h"

enum {
    USUAL_PROMPT = 2048,
    WARM_STEPS = 4,
    LONE_STEPS = 16,      /* that are timed before the prompt arrives */
    LONGEST_REPLY = 8192, /* the reply is cancelled once the prompt is done */
};

static const struct {
    const char *name;
    bool blocking;
    int batch_size; /* 0 for the usual one */
} ways[] = {
    {.name = "layered"},
    {.name = "blocking", .blocking = true},
    {.name = "small chunks", .blocking = true, .batch_size = 16},
};

/* A gap is the time between two of the reply's tokens, divided by that of a step with no prompt
 * beside it. The reply spends 90% of its time in gaps no longer than the usual one. */
enum { USUAL_GAP, LONGEST_GAP, PROMPT_RATIO, STEP_SECONDS, PROMPT_SECONDS };

struct arrival {
    struct cli_bench *bench;
    int prompt, reply; /* in tokens */
    int32_t *tokens;   /* the prompt, and then the reply */
    double *gaps;      /* room for each of the reply's */
    double alone;      /* the prompt's seconds with no reply, in this repetition */
};

/* The reply, as it is being read. */
struct stream {
    struct moe_generation *generation;
    double start, last; /* the times of the submission, and of the last token */
};

static bool time_prompt(const struct arrival *work, double *seconds, struct moe_error *error)
{
    struct cli_round round = {.sequences = 1, .tokens = work->tokens, .prompt = work->prompt};
    bool ok = cli_bench_time(work->bench, &round, error);
    *seconds = round.seconds;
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

static double usual_gap(const double *sorted, int count)
{
    double total = 0, within = 0;
    for (int i = 0; i < count; i++)
        total += sorted[i];
    int last = 0;
    while ((within += sorted[last]) < 0.9 * total)
        last++;
    return sorted[last];
}

static bool watch(const struct arrival *work, struct stream *stream, double *figures,
                  struct moe_error *error)
{
    double *gaps = work->gaps;
    for (int i = 0; i < WARM_STEPS + LONE_STEPS; i++)
        if (!next_gap(stream, &gaps[i], error))
            return false;
    figures[STEP_SECONDS] = cli_range_of(gaps + WARM_STEPS, LONE_STEPS).median;
    double arrival = moe_seconds();
    if (!time_prompt(work, &figures[PROMPT_SECONDS], error))
        return false;
    int count = 0; /* of the gaps that meet the prompt's time */
    while (stream->last < arrival + figures[PROMPT_SECONDS]) {
        if (!next_gap(stream, &gaps[count], error))
            return false;
        count += stream->last > arrival;
    }
    figures[LONGEST_GAP] = cli_range_of(gaps, count).most / figures[STEP_SECONDS];
    figures[USUAL_GAP] = usual_gap(gaps, count) / figures[STEP_SECONDS];
    figures[PROMPT_RATIO] = figures[PROMPT_SECONDS] / work->alone;
    return true;
}

static bool time_alone(struct arrival *work, struct moe_error *error)
{
    struct moe_settings settings = work->bench->setup.settings;
    settings.options.context = work->prompt;
    settings.trace = NULL;
    bool ok =
        cli_bench_start(work->bench, &settings, error) && time_prompt(work, &work->alone, error);
    return cli_bench_stop(work->bench, ok, error);
}

/* Any trace is of layered prefill, in the last repetition. */
static bool measure(void *user, int way, int repetition, double *figures, struct moe_error *error)
{
    struct arrival *work = user;
    struct cli_bench *bench = work->bench;
    struct moe_settings settings = bench->setup.settings;
    settings.options.context =
        (int)(moe_round_up(work->prompt, MOE_PAGE_SIZE) + moe_round_up(work->reply, MOE_PAGE_SIZE));
    if (ways[way].blocking || repetition + 1 < bench->repetitions)
        settings.trace = NULL;
    if (ways[way].batch_size)
        settings.options.batch_size = ways[way].batch_size;
    settings.parallel = 2;
    settings.options.layered_prefill = !ways[way].blocking;
    if ((way == 0 && !time_alone(work, error)) || !cli_bench_start(bench, &settings, error))
        return false;
    const int32_t *reply = work->tokens + work->prompt;
    struct stream stream = {.generation = moe_generation_new(bench->engine, reply, 1, error)};
    if (!stream.generation)
        return false;
    moe_generation_force_reply(stream.generation, reply + 1, work->reply - 1);
    stream.start = stream.last = moe_seconds();
    bool ok = moe_submit(&stream.generation, 1, error) && watch(work, &stream, figures, error);
    moe_generation_close(stream.generation);
    return ok;
}

static json_t *range_json(struct cli_range range)
{
    return json_pack("{sf sf sf}", "median", range.median, "least", range.least, "most",
                     range.most);
}

static json_t *report(void *user, int way, const struct cli_range *figures)
{
    struct cli_bench *bench = ((struct arrival *)user)->bench;
    int batch_size = bench->engine->config->settings.options.batch_size;
    moe_put(&bench->table, "%-14s %6d %13.2f %16.2f %8.2f %9.2f %11.2f\n", ways[way].name,
            batch_size, 1e3 * figures[STEP_SECONDS].median, figures[USUAL_GAP].median,
            figures[LONGEST_GAP].median, figures[PROMPT_SECONDS].median,
            figures[PROMPT_RATIO].median);
    return json_pack(
        "{ss si so so so so so}", "prefill", ways[way].name, "batch_size", batch_size, "gap_90",
        range_json(figures[USUAL_GAP]), "longest_gap", range_json(figures[LONGEST_GAP]),
        "prompt_ratio", range_json(figures[PROMPT_RATIO]), "step_seconds",
        range_json(figures[STEP_SECONDS]), "prompt_seconds", range_json(figures[PROMPT_SECONDS]));
}

bool cli_bench_arrival(struct cli_bench *bench, struct moe_error *error)
{
    const struct moe_session_options *options = &bench->setup.settings.options;
    const struct moe_tokens *prompts = &bench->prompts;
    if (prompts->count > 1 || (prompts->count == 1 && prompts->ids[0] < 2))
        return moe_fail_usage(error, "--arrival takes one -p of at least 2");
    if (bench->depth || bench->setup.settings.profile || options->context != MOE_AUTO)
        return moe_fail_usage(error, "--arrival does not go with --context, --depth or --profile");
    if (!(bench->model = cli_open_model(&bench->setup, error)))
        return false;
    int context = moe_model_info(bench->model)->context;
    struct arrival work = {.bench = bench,
                           .prompt =
                               prompts->count ? prompts->ids[0] : moe_min(USUAL_PROMPT, context),
                           .reply = moe_min(context, LONGEST_REPLY)};
    if (work.prompt > context)
        return moe_fail_usage(error, "the prompt has %d tokens, but the model's context holds %d",
                              work.prompt, context);
    if (!(work.tokens = moe_new(&bench->arena, int32_t, work.prompt + work.reply, error)) ||
        !(work.gaps = moe_new(&bench->arena, double, work.reply + WARM_STEPS + LONE_STEPS, error)))
        return false;
    cli_bench_randomize(bench, work.tokens, work.prompt + work.reply);
    cli_note("a prompt of %d tokens; medians of %d round%s", work.prompt, bench->repetitions,
             cli_plural(bench->repetitions));
    moe_put(&bench->table, "%-35s %25s %21s\n", "", "gap, in lone steps", "the prompt");
    moe_put(&bench->table, "%-14s %6s %13s %16s %8s %9s %11s\n", "prefill", "batch",
            "lone step, ms", "90% of the time", "longest", "seconds", "over alone");
    const struct cli_comparison comparison = {.name = "arrival",
                                              .cases = MOE_COUNT(ways),
                                              .measure = measure,
                                              .report = report,
                                              .user = &work};
    return cli_bench_compare(bench, comparison, error);
}
