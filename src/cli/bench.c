/* moe-sched bench: llama-bench's tests. ppN prefills N random tokens; tgN decodes N, one by one. */
#include <math.h>
#include <stdlib.h>

#include "cli/options.h"
#include "cli/schedules.h"

struct test {
    bool decodes;
    int tokens;
    char name[48];
};

struct bench {
    struct cli_setup setup;
    struct moe_tokens lengths[2]; /* of the prefill tests, and of the decode tests */
    int repetitions, depth;
    bool json, schedules;

    struct moe_model *model;
    struct moe_session *session;
    int32_t *tokens;
    unsigned short random_state[3];
    json_t *results;
};

static bool parse(struct bench *bench, int argc, char **argv, struct moe_error *error)
{
    const char *prompts = NULL, *generations = NULL;
    bench->repetitions = 5;
    const struct cli_option options[] = {
        {"prompt-tokens", 'p', "N,N", "prefill tests; 0 for none (default 512)", .text = &prompts},
        {"gen-tokens", 'n', "N,N", "decode tests; 0 for none (default 128)", .text = &generations},
        {"repetitions", 'r', "N", "of each test (default 5)", .integer = &bench->repetitions,
         .least = 1, .most = 100000},
        {"depth", 'd', "N", "tokens already in the context (default 0)", .integer = &bench->depth,
         .most = CLI_MAX_COUNT},
        {"schedules", 0, NULL, "compare schedules, by default on -p 18 -n 46 -b 16",
         .flag = &bench->schedules},
        {"json", 0, NULL, "print a JSON list in place of the table", .flag = &bench->json},
    };
    struct cli_parser parser = {"bench [options]",
                                "Measures prefill and decode speed on random tokens."};
    cli_add_model_options(&parser, &bench->setup);
    cli_add(&parser, options, CLI_COUNT(options));
    cli_add_session_options(&parser, &bench->setup);
    cli_add_profile_options(&parser, &bench->setup);
    if (!cli_parse(&parser, argc, argv, error))
        return false;
    if (!prompts)
        prompts = bench->schedules ? "18" : "512";
    if (!generations)
        generations = bench->schedules ? "46" : "128";
    return cli_parse_list("-p", prompts, &bench->lengths[0], error) &&
           cli_parse_list("-n", generations, &bench->lengths[1], error) &&
           (cli_has_clock() ||
            cli_fail(error, "this build emulates its GPU, so it measures no speed"));
}

static bool compare_schedules(struct bench *bench, struct moe_error *error)
{
    const struct moe_session_options *options = &bench->setup.session;
    int prompt = bench->lengths[0].ids[0], generated = bench->lengths[1].ids[0];
    if (bench->lengths[0].count > 1 || bench->lengths[1].count > 1 || prompt < 2 || generated < 1 ||
        prompt > CLI_MAX_COUNT - generated)
        return cli_fail_usage(error,
                              "--schedules takes one -p of at least 2, and one -n of at least 1");
    if (bench->depth || options->trace || options->profile || !options->overlap ||
        options->context != MOE_AUTO || options->pipeline_depth != MOE_AUTO)
        return cli_fail_usage(error, "--schedules does not go with --context, --depth, --overlap, "
                                     "--pipeline-depth, --profile or --trace");
    int batch_size = options->batch_size == MOE_AUTO ? 16 : options->batch_size;
    if (batch_size == 1)
        return cli_fail_usage(error, "--schedules sets -b beside 1, so it must be at least 2");
    return (bench->model = cli_open_model(&bench->setup, error)) &&
           cli_compare_schedules(&(struct cli_schedules){bench->model, *options, prompt, generated,
                                                         batch_size, bench->repetitions,
                                                         bench->json},
                                 error);
}

/* Evaluates `count` fresh random tokens, in requests of `step`. */
static bool feed(struct bench *bench, int count, int step, struct moe_error *error)
{
    for (int i = 0; i < count; i++)
        bench->tokens[i] =
            (int32_t)(nrand48(bench->random_state) % moe_model_info(bench->model)->vocabulary);
    for (int at = 0; at < count; at += step) {
        int32_t best;
        struct moe_request request = {bench->tokens + at, step, 1, .best = &best};
        if (!moe_evaluate(bench->session, &request, error))
            return false;
    }
    return true;
}

static bool prepare(struct bench *bench, struct moe_error *error)
{
    long longest = 0;
    for (int kind = 0; kind < 2; kind++)
        for (size_t i = 0; i < bench->lengths[kind].count; i++)
            if (bench->lengths[kind].ids[i] > longest)
                longest = bench->lengths[kind].ids[i];
    if (longest == 0)
        return cli_fail_usage(error, "-p and -n are both 0, so there is nothing to measure");
    struct moe_session_options *options = &bench->setup.session;
    long needed = longest + bench->depth;
    int context = options->context == MOE_AUTO ? CLI_MAX_COUNT : options->context;
    if (needed > context)
        return cli_fail_usage(error, "the tests need %ld positions, but the context holds %d",
                              needed, context);
    if (options->context == MOE_AUTO)
        options->context = (int)needed;
    if (!(bench->model = cli_open_model(&bench->setup, error)) ||
        !(bench->session = moe_session_open(bench->model, options, error)))
        return false;
    bench->tokens = calloc(needed, sizeof *bench->tokens);
    bench->results = json_array();
    return (bench->tokens || cli_fail(error, "out of memory")) &&
           feed(bench, bench->depth, bench->depth, error);
}

static bool record(struct bench *bench, const struct test *test, double mean, double deviation,
                   struct moe_error *error)
{
    struct moe_spread spread = moe_take_spread(bench->session);
    if (bench->json) {
        json_t *result =
            json_pack("{ss sf sf s{si si sf sf}}", "test", test->name, "tokens_per_second", mean,
                      "deviation", deviation, "spread", "experts", spread.experts, "fewest_used",
                      spread.fewest_used, "per_batch", spread.per_batch, "busiest", spread.busiest);
        if (json_array_append_new(bench->results, result) != 0)
            return cli_fail(error, "out of memory");
        return cli_report_profile(moe_session_engine(bench->session), result, error);
    }
    printf("%-16s %10.2f %9.2f %10.1f of %-4d %14.2f\n", test->name, mean, deviation,
           spread.per_batch, spread.experts, spread.busiest);
    return cli_flush(error) && cli_report_profile(moe_session_engine(bench->session), NULL, error);
}

static void forget_figures(struct moe_session *session)
{
    struct moe_profile profile;
    struct moe_error none_kept;
    moe_take_spread(session);
    for (int phase = 0; phase < MOE_PHASES; phase++) {
        moe_take_profile(session, phase, &profile, &none_kept);
        moe_take_cache_counts(session, phase);
    }
}

/* Round 0 warms the buffers, and is not counted. */
static bool measure(struct bench *bench, struct test test, struct moe_error *error)
{
    int length =
        snprintf(test.name, sizeof test.name, "%s%d", test.decodes ? "tg" : "pp", test.tokens);
    if (bench->depth)
        snprintf(test.name + length, sizeof test.name - length, " @ d%d", bench->depth);
    double mean = 0, squares = 0;
    for (int round = 0; round <= bench->repetitions; round++) {
        int step = test.decodes ? 1 : test.tokens;
        cli_progress_part(test.name, round, bench->repetitions + 1);
        moe_rewind(bench->session, bench->depth);
        bool ok =
            moe_evaluate(bench->session, &(struct moe_request){0}, error); /* see moe_rewind */
        double start = cli_seconds();
        ok = ok && feed(bench, round ? test.tokens : step, step, error);
        double rate = test.tokens / (cli_seconds() - start), change = rate - mean;
        cli_progress_part(NULL, 0, 0);
        if (!ok)
            return false;
        if (round == 0) {
            forget_figures(bench->session);
            continue;
        }
        mean += change / round;
        squares += change * (rate - mean);
    }
    return record(bench, &test, mean, sqrt(squares / fmax(bench->repetitions - 1, 1)), error);
}

static bool measure_all(struct bench *bench, struct moe_error *error)
{
    const struct moe_session_info *info = moe_session_info(bench->session);
    const struct moe_session_options *options = &info->options;
    cli_note("%s kernels%s, %d workers, %s; routing: prefill %s, decode %s", info->kernels,
             options->fuse ? ", fused" : "", options->workers, options->policy,
             moe_routing_name(options->prefill_routing), moe_routing_name(options->decode_routing));
    if (!bench->json)
        printf("%-16s %10s %9s %18s %14s\n", "test", "tokens/s", "deviation", "experts a batch",
               "busiest/even");
    for (int kind = 0; kind < 2; kind++)
        for (size_t i = 0; i < bench->lengths[kind].count; i++) {
            struct test test = {kind == 1, bench->lengths[kind].ids[i]};
            if (test.tokens > 0 && !measure(bench, test, error))
                return false;
        }
    return !bench->json || cli_print_json(json_incref(bench->results), error);
}

bool cli_bench(int argc, char **argv, struct moe_error *error)
{
    struct bench bench = {.random_state = {1, 2, 3}};
    bool ok = parse(&bench, argc, argv, error) &&
              (bench.schedules ? compare_schedules(&bench, error)
                               : prepare(&bench, error) && measure_all(&bench, error));
    json_decref(bench.results);
    free(bench.tokens);
    free(bench.lengths[0].ids);
    free(bench.lengths[1].ids);
    ok = cli_finish_trace(bench.session ? moe_session_engine(bench.session) : NULL, ok, error);
    moe_session_close(bench.session);
    moe_model_close(bench.model);
    return ok;
}
