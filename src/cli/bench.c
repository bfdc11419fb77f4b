/* moe-sched bench: its options, and what its modes share. */
#include "cli/bench.h"

#include <stdlib.h>
#include <string.h>

/* Weak, so that tests/emu/no_clock.c can replace it. */
__attribute__((weak)) bool cli_has_clock(void)
{
    return true;
}

bool cli_bench_start(struct cli_bench *bench, const struct moe_settings *settings,
                     struct moe_error *error)
{
    return (bench->engine = moe_engine_run(bench->model, settings, error)) != NULL;
}

bool cli_bench_stop(struct cli_bench *bench, bool ok, struct moe_error *error)
{
    ok = cli_finish_trace(bench->engine, ok, error);
    moe_engine_close(bench->engine);
    bench->engine = NULL;
    return ok;
}

void cli_bench_reseed(struct cli_bench *bench)
{
    memcpy(bench->random_state, (unsigned short[]){1, 2, 3}, sizeof bench->random_state);
}

void cli_bench_randomize(struct cli_bench *bench, int32_t *tokens, size_t count)
{
    int vocabulary = moe_model_info(bench->model)->vocabulary;
    for (size_t i = 0; i < count; i++)
        tokens[i] = (int32_t)(nrand48(bench->random_state) % vocabulary);
}

static struct moe_generation *make_generation(struct moe_engine *engine,
                                              const struct cli_round *round, int sequence,
                                              struct moe_error *error)
{
    const int32_t *tokens = round->tokens + sequence * round->stride;
    size_t length = (size_t)round->depth + round->prompt;
    struct moe_generation *generation = moe_generation_new(engine, tokens, length, error);
    if (!generation)
        return NULL;
    moe_generation_set_max_tokens(generation, round->reply);
    moe_generation_set_ignore_eos(generation, true);
    if (!round->greedy)
        moe_generation_force_reply(generation, tokens + length, round->reply);
    return generation;
}

static bool await_generation(struct moe_generation *generation, struct cli_round *round,
                             int sequence, struct moe_error *error)
{
    bool timed = round->prompt > 0;
    if (timed) /* so that this thread takes no worker's core meanwhile */
        moe_await_end(generation);
    int32_t *reply = round->tokens + sequence * round->stride + round->depth + round->prompt;
    const struct moe_event *event;
    while ((event = cli_next_event(generation))->kind == MOE_EVENT_TOKEN)
        *reply++ = event->token;
    round->seconds = fmax(round->seconds, event->seconds);
    round->prompt_seconds = fmax(round->prompt_seconds, event->prompt_seconds);
    return cli_check_end(event, error) &&
           (!timed || event->cached_tokens >= (size_t)round->depth ||
            moe_fail(error,
                     "the depth's tokens did not stay in the pool; give a larger --context"));
}

bool cli_bench_time(struct cli_bench *bench, struct cli_round *round, struct moe_error *error)
{
    struct moe_generation **generations = (struct moe_generation **)moe_calloc(
        round->sequences, sizeof(struct moe_generation *), error);
    if (!generations)
        return false;
    bool ok = true;
    for (int i = 0; ok && i < round->sequences; i++)
        ok = (generations[i] = make_generation(bench->engine, round, i, error)) != NULL;
    int64_t host = moe_engine_count(bench->engine, MOE_HOST_NANOSECONDS);
    ok = ok && moe_submit(generations, round->sequences, error);
    for (int i = 0; ok && i < round->sequences; i++)
        ok = await_generation(generations[i], round, i, error);
    host = moe_engine_count(bench->engine, MOE_HOST_NANOSECONDS) - host;
    round->host_seconds = 1e-9 * (double)host;
    for (int i = 0; i < round->sequences; i++)
        moe_generation_close(generations[i]);
    free((void *)generations);
    return ok;
}

static int rising(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

struct cli_range cli_range_of(double *samples, int count)
{
    qsort(samples, count, sizeof *samples, rising);
    return (struct cli_range){.median = (samples[(count - 1) / 2] + samples[count / 2]) / 2,
                              .least = samples[0],
                              .most = samples[count - 1]};
}

bool cli_bench_add_result(struct cli_bench *bench, json_t *result, struct moe_error *error)
{
    return (json_array_append_new(bench->results, result) == 0 &&
            json_object_set_new(result, "setup",
                                moe_setup_json(bench->model, bench->engine->config)) == 0) ||
           moe_fail(error, "out of memory");
}

/* `samples` is the case's own, as [figure][repetition]. */
static bool measure_case(struct cli_bench *bench, struct cli_comparison comparison, int index,
                         int repetition, double *samples, struct moe_error *error)
{
    double figures[CLI_FIGURES] = {0};
    if (!comparison.measure(comparison.user, index, repetition, figures, error))
        return false;
    for (int i = 0; i < CLI_FIGURES; i++)
        samples[i * bench->repetitions + repetition] = figures[i];
    if (repetition + 1 < bench->repetitions)
        return true;
    struct cli_range ranges[CLI_FIGURES];
    for (int i = 0; i < CLI_FIGURES; i++)
        ranges[i] = cli_range_of(samples + i * bench->repetitions, bench->repetitions);
    return cli_bench_add_result(bench, comparison.report(comparison.user, index, ranges), error);
}

bool cli_bench_compare(struct cli_bench *bench, struct cli_comparison comparison,
                       struct moe_error *error)
{
    size_t each = (size_t)CLI_FIGURES * bench->repetitions;
    int count = comparison.cases * bench->repetitions;
    double *samples = moe_new(&bench->arena, double, comparison.cases *each, error);
    bool ok = samples != NULL;
    for (int i = 0; ok && i < count; i++) {
        int index = i % comparison.cases, repetition = i / comparison.cases;
        cli_progress_part(comparison.name, i, count);
        ok = measure_case(bench, comparison, index, repetition, samples + index * each, error);
        ok = cli_bench_stop(bench, ok, error);
    }
    return ok && cli_print_table(&bench->table, bench->json ? bench->results : NULL, error);
}

static bool parse(struct cli_bench *bench, int argc, char **argv, struct moe_error *error)
{
    const char *prompts = NULL, *replies = NULL, *parallel = NULL;
    struct cli_parser parser = {.usage = "bench [options]",
                                .summary = "Measures prefill and decode speed on random tokens. An "
                                           "option of the schedule may be a list, as in "
                                           "--sched lws,eager -t 1,2.",
                                .sweep = &bench->sweep};
    cli_add_model_options(&parser, &bench->setup);
    cli_add_option(&parser, "-p, --prompt-tokens N,N", "prefill tests; 0 for none (default 512)",
                   .text = &prompts);
    cli_add_option(&parser, "-n, --gen-tokens N,N", "decode tests; 0 for none (default 128)",
                   .text = &replies);
    cli_add_option(&parser, "-r, --repetitions N", "of each test (default 5)",
                   .integer = &bench->repetitions, .least = 1, .most = 100000);
    cli_add_option(&parser, "-d, --depth N", "tokens already in the context (default 0)",
                   .integer = &bench->depth);
    cli_add_option(&parser, "--parallel N,N", "sequences in each decode test (default 1)",
                   .text = &parallel);
    cli_add_option(&parser, "--arrival",
                   "time a running reply while a prompt arrives, by default of -p 2048",
                   .flag = &bench->arrival);
    cli_add_option(&parser, "--schedules", "compare schedules, by default on -p 18 -n 46 -b 16",
                   .flag = &bench->schedules);
    cli_add_option(&parser, "--json", "print a JSON list in place of the table",
                   .flag = &bench->json);
    cli_add_session_options(&parser, &bench->setup);
    cli_add_profile_options(&parser, &bench->setup);
    if (!cli_parse(&parser, argc, argv, error))
        return false;
    if (bench->schedules + bench->arrival + (parallel != NULL) > 1)
        return moe_fail_usage(error, "give only one of --parallel, --arrival and --schedules");
    if (cli_sweep_varies(&bench->sweep) &&
        (bench->schedules || bench->arrival || bench->setup.settings.trace))
        return moe_fail_usage(error,
                              "an option cannot be a list with --arrival, --schedules or --trace");
    if (bench->arrival && replies)
        return moe_fail_usage(
            error, "--arrival takes no -n, since its reply lasts as long as the prompt does");
    if (!prompts && !bench->arrival)
        prompts = bench->schedules ? "18" : "512";
    if (!replies)
        replies = bench->schedules ? "46" : "128";
    return (!prompts || cli_parse_list("-p", prompts, &bench->prompts, error)) &&
           (!parallel || cli_parse_list("--parallel", parallel, &bench->parallel, error)) &&
           cli_parse_list("-n", replies, &bench->replies, error) &&
           (cli_has_clock() ||
            moe_fail(error, "this build emulates its GPU, so it measures no speed"));
}

bool cli_bench(int argc, char **argv, struct moe_error *error)
{
    struct cli_bench bench = {.repetitions = 5, .results = json_array()};
    cli_bench_reseed(&bench);
    bool ok = parse(&bench, argc, argv, error);
    if (ok && bench.schedules)
        ok = cli_bench_schedules(&bench, error);
    else if (ok && bench.arrival)
        ok = cli_bench_arrival(&bench, error);
    else if (ok)
        ok = cli_bench_tests(&bench, error);
    json_decref(bench.results);
    free(bench.table.data);
    free(bench.prompts.ids);
    free(bench.replies.ids);
    free(bench.parallel.ids);
    moe_arena_free(&bench.arena);
    moe_model_close(bench.model);
    return ok;
}
