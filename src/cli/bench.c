/* moe-sched bench: llama-bench's tests. ppN prefills N random tokens; tgN decodes N, one by one.
 * They run in a session; with --parallel, on an engine. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/bench_arrival.h"
#include "cli/bench_parallel.h"
#include "cli/schedules.h"
#include "cli/setup.h"
#include "cli/sweep.h"

struct test {
    bool decodes;
    int tokens, sequences;
    char name[64];
};

/* The rounds so far, by Welford's method. The deviation is sqrt(squares / (rounds - 1)). */
struct rates {
    int rounds;
    double mean, squares;        /* mean(rate) and sum((rate - mean)^2), in tokens/s */
    double host_seconds_a_token; /* the mean */
};

struct bench {
    struct cli_setup setup;
    struct moe_tokens lengths[2]; /* of the prefill tests, and of the decode tests */
    struct moe_tokens parallel;   /* the sequences in each decode test; empty without --parallel */
    struct cli_sweep sweep;
    int repetitions, depth;
    bool json, schedules, arrival;

    struct moe_model *model;
    struct moe_session *session; /* NULL with --parallel */
    struct moe_engine *engine;
    int32_t *tokens; /* `stride` for each sequence: the depth's, and then a round's */
    size_t stride;
    unsigned short random_state[3];
    json_t *results;
};

static bool parse(struct bench *bench, int argc, char **argv, struct moe_error *error)
{
    const char *prompts = NULL, *generations = NULL, *parallel = NULL;
    bench->repetitions = 5;
    const struct cli_option options[] = {
        {.name = "prompt-tokens",
         .letter = 'p',
         .value_name = "N,N",
         .help = "prefill tests; 0 for none (default 512)",
         .text = &prompts},
        {.name = "gen-tokens",
         .letter = 'n',
         .value_name = "N,N",
         .help = "decode tests; 0 for none (default 128)",
         .text = &generations},
        {.name = "repetitions",
         .letter = 'r',
         .value_name = "N",
         .help = "of each test (default 5)",
         .integer = &bench->repetitions,
         .least = 1,
         .most = 100000},
        {.name = "depth",
         .letter = 'd',
         .value_name = "N",
         .help = "tokens already in the context (default 0)",
         .integer = &bench->depth,
         .most = CLI_MAX_COUNT},
        {.name = "parallel",
         .value_name = "N,N",
         .help = "sequences in each decode test (default 1)",
         .text = &parallel},
        {.name = "arrival",
         .help = "time a running reply while a prompt arrives, by default of -p 2048",
         .flag = &bench->arrival},
        {.name = "schedules",
         .help = "compare schedules, by default on -p 18 -n 46 -b 16",
         .flag = &bench->schedules},
        {.name = "json", .help = "print a JSON list in place of the table", .flag = &bench->json},
    };
    struct cli_parser parser = {.usage = "bench [options]",
                                .summary = "Measures prefill and decode speed on random tokens. An "
                                           "option of the schedule may be a "
                                           "list, as in --sched lws,eager -t 1,2.",
                                .sweep = &bench->sweep};
    cli_add_model_options(&parser, &bench->setup);
    cli_add(&parser, options, MOE_COUNT(options));
    cli_add_session_options(&parser, &bench->setup);
    cli_add_profile_options(&parser, &bench->setup);
    if (!cli_parse(&parser, argc, argv, error))
        return false;
    if (bench->schedules + bench->arrival + (parallel != NULL) > 1)
        return moe_fail_usage(error, "give only one of --parallel, --arrival and --schedules");
    if (cli_sweep_varies(&bench->sweep) &&
        (bench->schedules || bench->arrival || bench->setup.session.trace))
        return moe_fail_usage(error,
                              "an option cannot be a list with --arrival, --schedules or --trace");
    if (bench->arrival && generations)
        return moe_fail_usage(
            error, "--arrival takes no -n, since its reply lasts as long as the prompt does");
    if (!prompts && !bench->arrival)
        prompts = bench->schedules ? "18" : "512";
    if (!generations)
        generations = bench->schedules ? "46" : "128";
    return (!prompts || cli_parse_list("-p", prompts, &bench->lengths[0], error)) &&
           (!parallel || cli_parse_list("--parallel", parallel, &bench->parallel, error)) &&
           cli_parse_list("-n", generations, &bench->lengths[1], error) &&
           (cli_has_clock() ||
            moe_fail(error, "this build emulates its GPU, so it measures no speed"));
}

static bool compare_schedules(struct bench *bench, struct moe_error *error)
{
    const struct moe_session_options *options = &bench->setup.session;
    int prompt = bench->lengths[0].ids[0], generated = bench->lengths[1].ids[0];
    if (bench->lengths[0].count > 1 || bench->lengths[1].count > 1 || prompt < 2 || generated < 1 ||
        prompt > CLI_MAX_COUNT - generated)
        return moe_fail_usage(error,
                              "--schedules takes one -p of at least 2, and one -n of at least 1");
    if (bench->depth || options->trace || options->profile || !options->overlap ||
        options->context != MOE_AUTO || options->pipeline_depth != MOE_AUTO)
        return moe_fail_usage(error, "--schedules does not go with --context, --depth, --overlap, "
                                     "--pipeline-depth, --profile or --trace");
    if (!(bench->model = cli_open_model(&bench->setup, error)))
        return false;
    int batch_size = options->batch_size == MOE_AUTO ? 16 : options->batch_size;
    if (batch_size == 1)
        return moe_fail_usage(error, "--schedules sets -b beside 1, so it must be at least 2");
    return cli_compare_schedules(&(struct cli_schedules){.model = bench->model,
                                                         .options = *options,
                                                         .prompt = prompt,
                                                         .generated = generated,
                                                         .batch_size = batch_size,
                                                         .rounds = bench->repetitions,
                                                         .json = bench->json},
                                 error);
}

static bool measure_arrival(struct bench *bench, struct moe_error *error)
{
    enum { USUAL_PROMPT = 2048 };
    const struct moe_session_options *options = &bench->setup.session;
    const struct moe_tokens *prompts = &bench->lengths[0];
    if (prompts->count > 1 || (prompts->count == 1 && prompts->ids[0] < 2))
        return moe_fail_usage(error, "--arrival takes one -p of at least 2");
    if (bench->depth || options->profile || options->context != MOE_AUTO)
        return moe_fail_usage(error, "--arrival does not go with --context, --depth or --profile");
    if (!(bench->model = cli_open_model(&bench->setup, error)))
        return false;
    int prompt = prompts->count ? prompts->ids[0]
                                : (int)fmin(USUAL_PROMPT, moe_model_info(bench->model)->context);
    return cli_measure_arrival(&(struct cli_arrival){.model = bench->model,
                                                     .options = *options,
                                                     .prompt = prompt,
                                                     .rounds = bench->repetitions,
                                                     .json = bench->json},
                               error);
}

static long largest(const struct moe_tokens *numbers)
{
    long most = 0;
    for (size_t i = 0; i < numbers->count; i++)
        most = numbers->ids[i] > most ? numbers->ids[i] : most;
    return most;
}

/* Sets the context, unless the user has. A sequence on an engine ends with a token that is chosen
 * but not evaluated, and takes whole pages. */
static bool make_room(struct bench *bench, struct moe_error *error)
{
    long prompt = largest(&bench->lengths[0]), reply = largest(&bench->lengths[1]);
    if (prompt == 0 && reply == 0)
        return moe_fail_usage(error, "-p and -n are both 0, so there is nothing to measure");
    for (size_t i = 0; i < bench->parallel.count; i++)
        if (bench->parallel.ids[i] == 0)
            return moe_fail_usage(error, "each number of --parallel must be at least 1");
    if (bench->parallel.count > 0 && reply == 0)
        return moe_fail_usage(error, "--parallel is for decode tests, but -n is 0");
    long sequences = largest(&bench->parallel), own = reply + (sequences > 0);
    long needed = bench->depth + (prompt > own ? prompt : own);
    bench->stride = needed;
    if (sequences > 1 && needed <= CLI_MAX_COUNT)
        needed = lround(
            fmax((double)needed, (double)sequences * cli_whole_pages((int)(bench->depth + own))));
    struct moe_session_options *options = &bench->setup.session;
    int context = options->context == MOE_AUTO ? CLI_MAX_COUNT : options->context;
    if (needed > context)
        return moe_fail_usage(error, "the tests need %ld positions, but the context holds %d",
                              needed, context);
    if (options->context == MOE_AUTO)
        options->context = (int)needed;
    return true;
}

/* Evaluates `count` tokens in the session, `step` at a time. */
static bool evaluate(struct bench *bench, const int32_t *tokens, int count, int step,
                     struct moe_error *error)
{
    for (int at = 0; at < count; at += step) {
        int32_t best;
        if (!moe_evaluate(
                bench->session,
                &(struct moe_request){
                    .tokens = tokens + at, .count = step, .logit_count = 1, .best = &best},
                error))
            return false;
    }
    return true;
}

static bool prepare(struct bench *bench, struct moe_error *error)
{
    const struct moe_session_options *options = &bench->setup.session;
    int parallel = (int)largest(&bench->parallel);
    int longest = moe_model_info(bench->model)->context;
    if (parallel > 1 && bench->stride > (size_t)longest)
        return moe_fail_usage(error,
                              "a test needs %zu positions, but with --parallel none can pass the "
                              "model's context of %d",
                              bench->stride, longest);
    if (parallel)
        bench->engine = cli_start_engine(
            bench->model, options,
            (struct cli_engine_options){.parallel = parallel, .prefix_cache = bench->depth > 0},
            error);
    else if ((bench->session = moe_session_open(bench->model, options, error)))
        bench->engine = moe_session_engine(bench->session);
    if (!bench->engine)
        return false;
    size_t sequences = parallel ? parallel : 1;
    if (moe_engine_info(bench->engine)->ranks > 1 && cli_sweep_varies(&bench->sweep))
        return moe_fail_usage(error, "an option cannot be a list on several ranks");
    memcpy(bench->random_state, (unsigned short[]){1, 2, 3}, sizeof bench->random_state);
    if (!(bench->tokens = calloc(sequences, bench->stride * sizeof *bench->tokens)))
        return moe_fail(error, "out of memory");
    for (size_t i = 0; i < sequences; i++)
        cli_random_tokens(bench->model, bench->random_state, bench->tokens + i * bench->stride,
                          bench->depth);
    return parallel || evaluate(bench, bench->tokens, bench->depth, bench->depth, error);
}

static bool record(struct bench *bench, const struct test *test, struct rates rates,
                   struct moe_error *error)
{
    struct moe_spread spread = moe_engine_take_spread(bench->engine);
    double deviation = sqrt(rates.squares / fmax(rates.rounds - 1, 1));
    if (bench->json) {
        json_t *result =
            json_pack("{ss sf sf s{si si sf sf} so}", "test", test->name, "tokens_per_second",
                      rates.mean, "deviation", deviation, "spread", "experts", spread.experts,
                      "fewest_used", spread.fewest_used, "per_batch", spread.per_batch, "busiest",
                      spread.busiest, "setup", cli_json_setup(bench->model, bench->engine));
        if (json_array_append_new(bench->results, result) != 0 ||
            (!bench->session &&
             json_object_update_new(result, json_pack("{si sf}", "sequences", test->sequences,
                                                      "host_seconds_per_token",
                                                      rates.host_seconds_a_token)) != 0))
            return moe_fail(error, "out of memory");
        return cli_report_profile(bench->engine, result, error);
    }
    cli_sweep_print(&bench->sweep, false);
    printf("%-20s %10.2f %9.2f %10.1f of %-4d %14.2f\n", test->name, rates.mean, deviation,
           spread.per_batch, spread.experts, spread.busiest);
    return cli_flush(error) && cli_report_profile(bench->engine, NULL, error);
}

static void forget_figures(struct moe_engine *engine)
{
    struct moe_profile profile;
    struct moe_error none_kept;
    moe_engine_take_spread(engine);
    for (int phase = 0; phase < MOE_PHASES; phase++) {
        moe_engine_take_profile(engine, phase, &profile, &none_kept);
        moe_engine_take_cache_counts(engine, phase);
    }
}

static bool time_in_session(struct bench *bench, struct test test, struct cli_round_time *time,
                            struct moe_error *error)
{
    moe_rewind(bench->session, bench->depth);
    if (!moe_evaluate(bench->session, &(struct moe_request){0}, error)) /* see moe_rewind */
        return false;
    double start = moe_seconds();
    bool ok = evaluate(bench, bench->tokens + bench->depth, test.tokens,
                       test.decodes ? 1 : test.tokens, error);
    time->seconds = moe_seconds() - start;
    return ok;
}

/* Each round must put the depth's tokens back in the cache, which would count in the figures. So
 * with a depth, those are of the last round alone. */
static bool time_on_engine(struct bench *bench, struct test test, struct cli_round_time *time,
                           struct moe_error *error)
{
    const struct cli_round round = {.engine = bench->engine,
                                    .sequences = test.sequences,
                                    .tokens = bench->tokens,
                                    .stride = bench->stride,
                                    .depth = bench->depth,
                                    .prompt = test.decodes ? 1 : test.tokens,
                                    .reply = test.decodes ? test.tokens : 0};
    if (!cli_prime_round(&round, error))
        return false;
    if (bench->depth)
        forget_figures(bench->engine);
    return cli_time_round(&round, time, error);
}

static bool run_round(struct bench *bench, struct test test, struct rates *rates,
                      struct moe_error *error)
{
    for (int i = 0; i < test.sequences; i++)
        cli_random_tokens(bench->model, bench->random_state,
                          bench->tokens + i * bench->stride + bench->depth,
                          test.tokens + (test.decodes && !bench->session));
    struct cli_round_time time = {0};
    if (!(bench->session ? time_in_session : time_on_engine)(bench, test, &time, error))
        return false;
    double tokens = (double)test.tokens * test.sequences, rate = tokens / time.seconds,
           change = rate - rates->mean;
    rates->mean += change / ++rates->rounds;
    rates->squares += change * (rate - rates->mean);
    rates->host_seconds_a_token +=
        (time.host_seconds / tokens - rates->host_seconds_a_token) / rates->rounds;
    return true;
}

/* A first round warms the buffers, and is not counted. */
static bool measure(struct bench *bench, struct test test, struct moe_error *error)
{
    int length =
        snprintf(test.name, sizeof test.name, "%s%d", test.decodes ? "tg" : "pp", test.tokens);
    if (test.sequences > 1)
        length += snprintf(test.name + length, sizeof test.name - length, " x%d", test.sequences);
    if (bench->depth)
        snprintf(test.name + length, sizeof test.name - length, " @ d%d", bench->depth);
    struct test warm_up = test;
    warm_up.tokens = test.decodes ? 1 : test.tokens;
    struct rates rates = {0};
    bool ok = true;
    for (int round = 0; ok && round <= bench->repetitions; round++) {
        cli_progress_part(test.name, round, bench->repetitions + 1);
        cli_progress(test.name, 0);
        ok = run_round(bench, round ? test : warm_up, round ? &rates : &(struct rates){0}, error);
        if (round == 0)
            forget_figures(bench->engine);
    }
    cli_progress_part(NULL, 0, 0);
    cli_progress(test.name, 1);
    return ok && record(bench, &test, rates, error);
}

static bool measure_lengths(struct bench *bench, bool decodes, int sequences,
                            struct moe_error *error)
{
    const struct moe_tokens *lengths = &bench->lengths[decodes];
    for (size_t i = 0; i < lengths->count; i++)
        if (lengths->ids[i] > 0 &&
            !measure(bench,
                     (struct test){
                         .decodes = decodes, .tokens = lengths->ids[i], .sequences = sequences},
                     error))
            return false;
    return true;
}

static void print_heading(const struct bench *bench)
{
    const struct moe_session_info *info = moe_engine_info(bench->engine);
    const struct moe_session_options *options = &info->options;
    if (!cli_sweep_varies(&bench->sweep))
        cli_note("%s kernels%s, %d worker%s, %s; routing: prefill %s, decode %s", info->kernels,
                 options->fuse ? ", fused" : "", options->workers, cli_plural(options->workers),
                 options->policy, moe_routing_name(options->prefill_routing),
                 moe_routing_name(options->decode_routing));
    if (bench->json)
        return;
    cli_sweep_print(&bench->sweep, true);
    printf("%-20s %10s %9s %18s %14s\n", "test", "tokens/s", "deviation", "experts a batch",
           "busiest/even");
}

/* Runs all the tests with the options as they stand. */
static bool measure_combination(struct bench *bench, bool is_first, struct moe_error *error)
{
    bool ok = prepare(bench, error);
    if (ok && is_first)
        print_heading(bench);
    ok = ok && measure_lengths(bench, false, 1, error) &&
         (!bench->session || measure_lengths(bench, true, 1, error));
    for (size_t i = 0; ok && i < bench->parallel.count; i++)
        ok = measure_lengths(bench, true, bench->parallel.ids[i], error);
    ok = cli_finish_trace(bench->engine, ok, error);
    if (bench->session)
        moe_session_close(bench->session);
    else
        moe_engine_close(bench->engine);
    free(bench->tokens);
    bench->session = NULL;
    bench->engine = NULL;
    bench->tokens = NULL;
    return ok;
}

/* `given` is the options as they were parsed. */
static bool choose_combination(struct bench *bench, const struct moe_session_options *given,
                               struct moe_error *error)
{
    bench->setup.session = *given;
    if (!cli_sweep_apply(&bench->sweep, error))
        return false;
    cli_resolve_session(&bench->setup, bench->model);
    return make_room(bench, error);
}

/* A combination that cannot run is found before any time is spent on the others. */
static bool measure_sweep(struct bench *bench, struct moe_error *error)
{
    const struct moe_session_options given = bench->setup.session;
    if (!(bench->model = cli_open_model(&bench->setup, error)))
        return false;
    for (bool more = cli_sweep_varies(&bench->sweep); more; more = cli_sweep_advance(&bench->sweep))
        if (!choose_combination(bench, &given, error) ||
            !moe_session_preview(bench->model, &bench->setup.session, &(struct moe_session_info){0},
                                 error))
            return false;
    bench->results = json_array();
    for (bool is_first = true; is_first || cli_sweep_advance(&bench->sweep); is_first = false)
        if (!choose_combination(bench, &given, error) ||
            !measure_combination(bench, is_first, error))
            return false;
    return !bench->json || cli_print_json(json_incref(bench->results), error);
}

static bool run(struct bench *bench, struct moe_error *error)
{
    if (bench->schedules)
        return compare_schedules(bench, error);
    if (bench->arrival)
        return measure_arrival(bench, error);
    return measure_sweep(bench, error);
}

bool cli_bench(int argc, char **argv, struct moe_error *error)
{
    struct bench bench = {0};
    bool ok = parse(&bench, argc, argv, error) && run(&bench, error);
    json_decref(bench.results);
    free(bench.lengths[0].ids);
    free(bench.lengths[1].ids);
    free(bench.parallel.ids);
    moe_model_close(bench.model);
    return ok;
}
