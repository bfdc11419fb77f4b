/* moe-sched bench --schedules: one prompt and its greedy reply under each schedule.
 *
 * The defaults are the experiment that was published for GPULlama3.java: 18 prompt and 46 generated
 * tokens, at batch sizes 1 and 16. */
#include <string.h>

#include "cli/bench.h"

static const struct {
    const char *name;
    int depth;
    bool overlap;
} schedules[] = {
    {.name = "wait after every layer", .depth = 0, .overlap = false},
    {.name = "no wait", .depth = 1, .overlap = false},
    {.name = "overlap", .depth = 1, .overlap = true},
    {.name = "overlap and pipelining", .depth = 2, .overlap = true},
};

enum { PREFILL_RATE, DECODE_RATE, OVERALL_RATE, PREFILL_GAP, DECODE_GAP };
enum { BATCH_SIZES = 2, CASES = BATCH_SIZES * MOE_COUNT(schedules) };

struct comparison {
    struct cli_bench *bench;
    int prompt, generated; /* tokens, all of which are evaluated */
    int batch_sizes[BATCH_SIZES];
    int32_t *tokens; /* the prompt, and then the reply in hand */
    int32_t *first_reply;
    bool differs[CASES];
    bool may_differ; /* by rounding, since a GPU and the CPU share the experts */
};

static bool start_engine(struct comparison *work, int index, struct moe_error *error)
{
    struct moe_settings settings = work->bench->setup.settings;
    settings.options.context = work->prompt + work->generated + 1;
    settings.options.batch_size = work->batch_sizes[index % BATCH_SIZES];
    settings.options.pipeline_depth = schedules[index / BATCH_SIZES].depth;
    settings.options.overlap = schedules[index / BATCH_SIZES].overlap;
    settings.profile = true;
    if (!cli_bench_start(work->bench, &settings, error))
        return false;
    const struct moe_placement *placement = &work->bench->engine->config->placement;
    for (int gpu = 0; gpu < placement->gpu_count; gpu++)
        work->may_differ |= placement->gpus[gpu].cached_experts > 0;
    return true;
}

static bool measure(void *user, int index, int repetition, double *figures, struct moe_error *error)
{
    struct comparison *work = user;
    struct cli_bench *bench = work->bench;
    struct cli_round warm_up = {.sequences = 1, .tokens = work->tokens, .prompt = 2};
    struct cli_round round = {.sequences = 1,
                              .tokens = work->tokens,
                              .prompt = work->prompt,
                              .reply = work->generated + 1,
                              .greedy = true};
    struct moe_profile prefill, decode;
    if (!start_engine(work, index, error) || !cli_bench_time(bench, &warm_up, error) ||
        !moe_engine_take_profile(bench->engine, MOE_PREFILL, &prefill, error) ||
        !cli_bench_time(bench, &round, error) ||
        !moe_engine_take_profile(bench->engine, MOE_PREFILL, &prefill, error) ||
        !moe_engine_take_profile(bench->engine, MOE_DECODE, &decode, error))
        return false;
    figures[PREFILL_RATE] = work->prompt / round.prompt_seconds;
    figures[DECODE_RATE] = work->generated / (round.seconds - round.prompt_seconds);
    figures[OVERALL_RATE] = (work->prompt + work->generated) / round.seconds;
    figures[PREFILL_GAP] = prefill.median_gap_seconds;
    figures[DECODE_GAP] = decode.median_gap_seconds;
    const int32_t *reply = work->tokens + work->prompt;
    size_t bytes = work->generated * sizeof *reply;
    if (index == 0 && repetition == 0)
        memcpy(work->first_reply, reply, bytes);
    work->differs[index] |= memcmp(work->first_reply, reply, bytes) != 0;
    return true;
}

static json_t *phase_json(struct cli_range rate, struct cli_range gap)
{
    return json_pack("{sf sf}", "tokens_per_second", rate.median, "median_gap_seconds", gap.median);
}

static json_t *report(void *user, int index, const struct cli_range *figures)
{
    const struct comparison *work = user;
    const char *name = schedules[index / BATCH_SIZES].name;
    int batch_size = work->batch_sizes[index % BATCH_SIZES];
    moe_put(&work->bench->table, "%-24s %6d %9.2f %9.2f %9.2f %10.1f %10.1f  %s\n", name,
            batch_size, figures[PREFILL_RATE].median, figures[DECODE_RATE].median,
            figures[OVERALL_RATE].median, 1e6 * figures[PREFILL_GAP].median,
            1e6 * figures[DECODE_GAP].median, work->differs[index] ? "DIFFERS" : "identical");
    return json_pack("{ss si sf so so sb}", "schedule", name, "batch_size", batch_size,
                     "tokens_per_second", figures[OVERALL_RATE].median, "prefill",
                     phase_json(figures[PREFILL_RATE], figures[PREFILL_GAP]), "decode",
                     phase_json(figures[DECODE_RATE], figures[DECODE_GAP]), "identical",
                     !work->differs[index]);
}

bool cli_bench_schedules(struct cli_bench *bench, struct moe_error *error)
{
    const struct moe_session_options *options = &bench->setup.settings.options;
    int prompt = bench->prompts.ids[0], generated = bench->replies.ids[0];
    if (bench->prompts.count > 1 || bench->replies.count > 1 || prompt < 2 || generated < 1 ||
        prompt >= CLI_MAX_COUNT - generated)
        return moe_fail_usage(error,
                              "--schedules takes one -p of at least 2, and one -n of at least 1");
    if (bench->depth || bench->setup.settings.trace || bench->setup.settings.profile ||
        !options->overlap || options->context != MOE_AUTO || options->pipeline_depth != MOE_AUTO)
        return moe_fail_usage(error, "--schedules does not go with --context, --depth, --overlap, "
                                     "--pipeline-depth, --profile or --trace");
    if (!(bench->model = cli_open_model(&bench->setup, error)))
        return false;
    int batch_size = options->batch_size == MOE_AUTO ? 16 : options->batch_size;
    if (batch_size == 1)
        return moe_fail_usage(error, "--schedules sets -b beside 1, so it must be at least 2");
    struct comparison work = {
        .bench = bench, .prompt = prompt, .generated = generated, .batch_sizes = {1, batch_size}};
    if (!(work.tokens = moe_new(&bench->arena, int32_t, prompt + generated + 1, error)) ||
        !(work.first_reply = moe_new(&bench->arena, int32_t, generated, error)))
        return false;
    cli_bench_randomize(bench, work.tokens, prompt);
    cli_note("%d prompt and %d generated tokens; medians of %d round%s", prompt, generated,
             bench->repetitions, cli_plural(bench->repetitions));
    moe_put(&bench->table, "%-31s %29s %21s\n", "", "tokens/s", "layer gap, us");
    moe_put(&bench->table, "%-24s %6s %9s %9s %9s %10s %10s  %s\n", "schedule", "batch", "prefill",
            "decode", "overall", "prefill", "decode", "output");
    const struct cli_comparison comparison = {
        .name = "schedules", .cases = CASES, .measure = measure, .report = report, .user = &work};
    return cli_bench_compare(bench, comparison, error) &&
           (work.may_differ || !memchr(work.differs, true, CASES) ||
            moe_fail(error, "a schedule changed the output"));
}
