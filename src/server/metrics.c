#include "server/metrics.h"

#include <inttypes.h>
#include <math.h>

#include "engine/engine.h"

#define PREFIX "moe_sched_"

static const double bounds[SERVER_BUCKETS] = {0.05, 0.1, 0.25, 0.5, 1,   2.5,
                                              5,    10,  30,   60,  300, INFINITY};

void server_count_first_token(struct server_metrics *metrics, double seconds)
{
    int bucket = 0;
    while (seconds > bounds[bucket])
        bucket++;
    metrics->first_tokens[bucket]++;
    metrics->first_token_microseconds += (int64_t)(1e6 * seconds);
}

static void describe(struct moe_bytes *out, const char *name, const char *type, const char *help)
{
    moe_put(out, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, help, name, type);
}

static void write_first_tokens(struct server_metrics *metrics, struct moe_bytes *out)
{
    static const char name[] = "time_to_first_token_seconds";
    describe(out, name, "histogram", "From a choice's submission to its first token.");
    int64_t count = 0;
    for (int i = 0; i < SERVER_BUCKETS; i++) {
        char bound[16] = "+Inf";
        if (isfinite(bounds[i]))
            snprintf(bound, sizeof bound, "%g", bounds[i]);
        count += metrics->first_tokens[i];
        moe_put(out, PREFIX "%s_bucket{le=\"%s\"} %" PRId64 "\n", name, bound, count);
    }
    moe_put(out, PREFIX "%s_sum %f\n" PREFIX "%s_count %" PRId64 "\n", name,
            1e-6 * (double)metrics->first_token_microseconds, name, count);
}

void server_write_metrics(struct server_metrics *metrics, struct moe_engine *engine,
                          struct moe_bytes *out)
{
    int64_t pool = engine->config->settings.options.context;
    const struct {
        const char *name, *type, *help;
        int64_t value;
    } rows[] = {
        {"choices", "gauge", "Replies that are running or waiting.", metrics->choices},
        {"pages", "gauge", "Pages of 64 positions in the pool.",
         (pool + MOE_PAGE_SIZE - 1) / MOE_PAGE_SIZE},
        {"pages_in_use", "gauge", "Pages of running replies.",
         moe_engine_count(engine, MOE_PAGES_IN_USE)},
        {"pages_cached", "gauge", "Pages that only the prefix cache holds.",
         moe_engine_count(engine, MOE_PAGES_CACHED)},
        {"set_aside_total", "counter", "Times that a reply has been preempted.",
         moe_engine_count(engine, MOE_PREEMPTIONS)},
        {"prompt_tokens_total", "counter", "Tokens of prompts.", metrics->prompt_tokens},
        {"cached_tokens_total", "counter", "Tokens of prompts that came from the prefix cache.",
         metrics->cached_tokens},
        {"generated_tokens_total", "counter", "Tokens of replies.", metrics->generated_tokens},
        {"drafted_tokens_total", "counter", "Tokens that speculation has guessed.",
         moe_engine_count(engine, MOE_TOKENS_DRAFTED)},
        {"accepted_tokens_total", "counter", "Guessed tokens that were right.",
         moe_engine_count(engine, MOE_TOKENS_ACCEPTED)},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        describe(out, rows[i].name, rows[i].type, rows[i].help);
        moe_put(out, PREFIX "%s %" PRId64 "\n", rows[i].name, rows[i].value);
    }
    describe(out, "requests_total", "counter", "Requests that have ended; 499 is a hang-up.");
    for (int status = 0; status < SERVER_STATUSES; status++)
        if (metrics->responses[status])
            moe_put(out, PREFIX "requests_total{status=\"%d\"} %" PRId64 "\n", status,
                    (int64_t)metrics->responses[status]);
    write_first_tokens(metrics, out);
}
