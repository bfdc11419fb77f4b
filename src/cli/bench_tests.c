/* llama-bench's tests. ppN prefills N random tokens; tgN decodes N, one by one. */
#include "cli/bench.h"

struct test {
    bool decodes;
    int tokens, sequences;
    char name[64];
};

/* The rounds so far, by Welford's method. The deviation is sqrt(squares / (rounds - 1)). */
struct rates {
    int rounds;
    double mean, squares; /* mean(rate) and sum((rate - mean)^2), in tokens/s */
    double host_seconds;  /* of all rounds together */
};

/* 0 for an empty list. */
static size_t largest(const struct moe_tokens *numbers)
{
    int most = 0;
    for (size_t i = 0; i < numbers->count; i++)
        most = moe_max(most, numbers->ids[i]);
    return most;
}

/* The tokens of the longest sequence. A reply ends with one that is chosen but not evaluated. */
static size_t longest(const struct cli_bench *bench)
{
    size_t prompt = largest(&bench->prompts), reply = largest(&bench->replies) + 1;
    return bench->depth + (prompt > reply ? prompt : reply);
}

static bool check_lengths(const struct cli_bench *bench, struct moe_error *error)
{
    bool decodes = largest(&bench->replies) > 0;
    if (!decodes && largest(&bench->prompts) == 0)
        return moe_fail_usage(error, "-p and -n are both 0, so there is nothing to measure");
    for (size_t i = 0; i < bench->parallel.count; i++)
        if (bench->parallel.ids[i] == 0)
            return moe_fail_usage(error, "each number of --parallel must be at least 1");
    if (bench->parallel.count > 0 && !decodes)
        return moe_fail_usage(error, "--parallel is for decode tests, but -n is 0");
    int trained = moe_model_info(bench->model)->context;
    return largest(&bench->parallel) <= 1 || longest(bench) <= (size_t)trained ||
           moe_fail_usage(error,
                          "a test needs %zu positions, but with --parallel none can pass the "
                          "model's context of %d",
                          longest(bench), trained);
}

/* Several sequences each take whole pages. A lone one's last token is never evaluated, so the
 * user's context need not count it. */
static bool set_context(struct cli_bench *bench, struct moe_error *error)
{
    size_t sequences = largest(&bench->parallel), needed = longest(bench);
    size_t decoded = bench->depth + largest(&bench->replies) + 1;
    size_t pool = sequences > 1 ? sequences * moe_round_up(decoded, MOE_PAGE_SIZE) : 0;
    needed = pool > needed ? pool : needed;
    size_t evaluated =
        needed - (sequences <= 1 && needed > bench->depth + largest(&bench->prompts));
    int *context = &bench->setup.settings.options.context;
    int most = *context == MOE_AUTO ? CLI_MAX_COUNT : *context;
    if (evaluated > (size_t)most)
        return moe_fail_usage(error, "the tests need %zu positions, but the context holds %d",
                              evaluated, most);
    *context = moe_max(*context, (int)needed);
    return true;
}

static bool record(struct cli_bench *bench, const struct test *test, struct rates rates,
                   struct moe_error *error)
{
    struct moe_spread spread = moe_engine_take_spread(bench->engine);
    double deviation = sqrt(rates.squares / fmax(rates.rounds - 1, 1));
    if (!bench->json) {
        cli_sweep_print(&bench->sweep, false);
        printf("%-20s %10.2f %9.2f %10.1f of %-4d %14.2f\n", test->name, rates.mean, deviation,
               spread.per_batch, spread.experts, spread.busiest);
        return cli_flush(error) && cli_report_profile(bench->engine, NULL, error);
    }
    json_t *result =
        json_pack("{ss sf sf s{si si sf sf}}", "test", test->name, "tokens_per_second", rates.mean,
                  "deviation", deviation, "spread", "experts", spread.experts, "fewest_used",
                  spread.fewest_used, "per_batch", spread.per_batch, "busiest", spread.busiest);
    if (!cli_bench_add_result(bench, result, error))
        return false;
    double tokens = (double)rates.rounds * test->tokens * test->sequences;
    if (bench->parallel.count > 0 &&
        json_object_update_new(result, json_pack("{si sf}", "sequences", test->sequences,
                                                 "host_seconds_per_token",
                                                 rates.host_seconds / tokens)) != 0)
        return moe_fail(error, "out of memory");
    return cli_report_profile(bench->engine, result, error);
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

/* A round writes over the depth's last page, so the next one must first evaluate that page again.
 * The rest comes from the prefix cache. So with a depth, the figures are of the last round. */
static bool run_round(struct cli_bench *bench, struct test test, int32_t *tokens,
                      struct rates *rates, struct moe_error *error)
{
    struct cli_round fill = {.sequences = test.sequences,
                             .tokens = tokens,
                             .stride = longest(bench),
                             .depth = bench->depth};
    struct cli_round round = fill;
    round.prompt = test.decodes ? 1 : test.tokens;
    round.reply = test.decodes ? test.tokens : 0;
    for (int i = 0; i < test.sequences; i++)
        cli_bench_randomize(bench, tokens + i * round.stride + bench->depth, test.tokens);
    if (bench->depth && !cli_bench_time(bench, &fill, error))
        return false;
    if (bench->depth || rates->rounds == 0)
        forget_figures(bench->engine);
    if (!cli_bench_time(bench, &round, error))
        return false;
    double rate = (double)test.tokens * test.sequences / round.seconds, change = rate - rates->mean;
    rates->mean += change / ++rates->rounds;
    rates->squares += change * (rate - rates->mean);
    rates->host_seconds += round.host_seconds;
    return true;
}

/* A first round warms the buffers, and is not counted. */
static bool measure(struct cli_bench *bench, struct test test, int32_t *tokens,
                    struct moe_error *error)
{
    if (test.tokens == 0)
        return true;
    int length =
        snprintf(test.name, sizeof test.name, "%s%d", test.decodes ? "tg" : "pp", test.tokens);
    if (test.sequences > 1)
        length += snprintf(test.name + length, sizeof test.name - length, " x%d", test.sequences);
    if (bench->depth)
        snprintf(test.name + length, sizeof test.name - length, " @ d%d", bench->depth);
    struct test warm_up = test;
    warm_up.tokens = test.decodes ? 1 : test.tokens;
    struct rates rates = {0};
    cli_progress_part(test.name, 0, bench->repetitions + 1);
    bool ok = run_round(bench, warm_up, tokens, &(struct rates){0}, error);
    for (int round = 1; ok && round <= bench->repetitions; round++) {
        cli_progress_part(test.name, round, bench->repetitions + 1);
        ok = run_round(bench, test, tokens, &rates, error);
    }
    cli_progress_part(NULL, 0, 0);
    cli_progress(test.name, 1);
    return ok && record(bench, &test, rates, error);
}

static void print_heading(const struct cli_bench *bench)
{
    const struct moe_config *config = bench->engine->config;
    const struct moe_session_options *options = &config->settings.options;
    if (!cli_sweep_varies(&bench->sweep))
        cli_note("%s kernels%s, %d worker%s, %s; routing: prefill %s, decode %s",
                 moe_kernels_name(config), moe_has(config, MOE_CUDA_GRAPHS) ? ", fused" : "",
                 options->workers, cli_plural(options->workers), options->policy,
                 moe_routing_name(options->prefill_routing),
                 moe_routing_name(options->decode_routing));
    if (bench->json)
        return;
    cli_sweep_print(&bench->sweep, true);
    printf("%-20s %10s %9s %18s %14s\n", "test", "tokens/s", "deviation", "experts a batch",
           "busiest/even");
}

/* Runs all the tests with the options as they stand. Only a depth needs the prefix cache. */
static bool measure_combination(struct cli_bench *bench, bool is_first, struct moe_error *error)
{
    int parallel = moe_max((int)largest(&bench->parallel), 1);
    struct moe_settings settings = bench->setup.settings;
    settings.parallel = parallel;
    settings.options.prefix_cache = bench->depth > 0;
    if (!cli_bench_start(bench, &settings, error))
        return false;
    if (bench->engine->config->ranks > 1 && cli_sweep_varies(&bench->sweep))
        return moe_fail_usage(error, "an option cannot be a list on several ranks");
    int32_t *tokens = moe_new(&bench->arena, int32_t, parallel * longest(bench), error);
    if (!tokens)
        return false;
    cli_bench_reseed(bench);
    for (int i = 0; i < parallel; i++)
        cli_bench_randomize(bench, tokens + i * longest(bench), bench->depth);
    if (is_first)
        print_heading(bench);
    bool ok = true;
    for (size_t i = 0; ok && i < bench->prompts.count; i++)
        ok = measure(bench, (struct test){.tokens = bench->prompts.ids[i], .sequences = 1}, tokens,
                     error);
    for (int i = 0; i < moe_max((int)bench->parallel.count, 1); i++)
        for (size_t j = 0; ok && j < bench->replies.count; j++) {
            struct test test = {.decodes = true,
                                .tokens = bench->replies.ids[j],
                                .sequences = bench->parallel.count ? bench->parallel.ids[i] : 1};
            ok = measure(bench, test, tokens, error);
        }
    return ok;
}

/* `given` is the options as they were parsed. */
static bool can_run(const struct cli_bench *bench, struct moe_error *error)
{
    struct moe_config *config = moe_preview(bench->model, &bench->setup.settings, NULL, error);
    moe_config_free(config);
    return config != NULL;
}

static bool choose_combination(struct cli_bench *bench, const struct moe_session_options *given,
                               struct moe_error *error)
{
    bench->setup.settings.options = *given;
    if (!cli_sweep_apply(&bench->sweep, error))
        return false;
    cli_resolve_session(&bench->setup, bench->model);
    return set_context(bench, error);
}

/* A combination that cannot run is found before any time is spent on the others. */
bool cli_bench_tests(struct cli_bench *bench, struct moe_error *error)
{
    const struct moe_session_options given = bench->setup.settings.options;
    if (!(bench->model = cli_open_model(&bench->setup, error)) || !check_lengths(bench, error))
        return false;
    for (bool more = cli_sweep_varies(&bench->sweep); more; more = cli_sweep_advance(&bench->sweep))
        if (!choose_combination(bench, &given, error) || !can_run(bench, error))
            return false;
    for (bool is_first = true; is_first || cli_sweep_advance(&bench->sweep); is_first = false) {
        bool ok =
            choose_combination(bench, &given, error) && measure_combination(bench, is_first, error);
        if (!cli_bench_stop(bench, ok, error))
            return false;
    }
    return !bench->json || cli_print_json(json_incref(bench->results), error);
}
