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
        {.name = "choices",
         .type = "gauge",
         .help = "Replies that are running or waiting.",
         .value = metrics->choices},
        {.name = "pages",
         .type = "gauge",
         .help = "Pages of 64 positions in the pool.",
         .value = (pool + MOE_PAGE_SIZE - 1) / MOE_PAGE_SIZE},
        {.name = "pages_in_use",
         .type = "gauge",
         .help = "Pages of running replies.",
         .value = moe_engine_count(engine, MOE_PAGES_IN_USE)},
        {.name = "pages_cached",
         .type = "gauge",
         .help = "Pages that only the prefix cache holds.",
         .value = moe_engine_count(engine, MOE_PAGES_CACHED)},
        {.name = "set_aside_total",
         .type = "counter",
         .help = "Times that a reply has been preempted.",
         .value = moe_engine_count(engine, MOE_PREEMPTIONS)},
        {.name = "prompt_tokens_total",
         .type = "counter",
         .help = "Tokens of prompts.",
         .value = metrics->prompt_tokens},
        {.name = "cached_tokens_total",
         .type = "counter",
         .help = "Tokens of prompts that came from the prefix cache.",
         .value = metrics->cached_tokens},
        {.name = "generated_tokens_total",
         .type = "counter",
         .help = "Tokens of replies.",
         .value = metrics->generated_tokens},
        {.name = "drafted_tokens_total",
         .type = "counter",
         .help = "Tokens that speculation has guessed.",
         .value = moe_engine_count(engine, MOE_TOKENS_DRAFTED)},
        {.name = "accepted_tokens_total",
         .type = "counter",
         .help = "Guessed tokens that were right.",
         .value = moe_engine_count(engine, MOE_TOKENS_ACCEPTED)},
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
