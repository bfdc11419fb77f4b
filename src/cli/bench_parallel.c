#include "cli/bench_parallel.h"

#include <stdlib.h>

#include "cli/setup.h"

static bool make_all(const struct cli_round *round, struct moe_generation **generations,
                     struct moe_error *error)
{
    size_t length = (size_t)round->depth + round->prompt;
    for (int i = 0; i < round->sequences; i++) {
        const int32_t *own = round->tokens + i * round->stride;
        if (!(generations[i] = moe_generation_new(round->engine, own, length, error)))
            return false;
        moe_generation_force_reply(generations[i], own + length, round->reply);
    }
    return true;
}

/* A round that did other work than its name says would give a wrong figure. */
static bool await_all(const struct cli_round *round, struct moe_generation **generations,
                      struct moe_error *error)
{
    for (int i = 0; i < round->sequences; i++) {
        const struct moe_event *end = moe_await_end(generations[i]);
        if (!cli_check_end(end, error))
            return false;
        if (round->prompt > 0 && end->cached_tokens < (size_t)round->depth)
            return moe_fail(error,
                            "the depth's tokens did not stay in the pool; give a larger --context");
    }
    return true;
}

bool cli_time_round(const struct cli_round *round, struct cli_round_time *time,
                    struct moe_error *error)
{
    struct moe_generation **generations =
        (struct moe_generation **)calloc(round->sequences, sizeof(struct moe_generation *));
    if (!generations)
        return moe_fail(error, "out of memory");
    bool ok = make_all(round, generations, error);
    int64_t host = moe_engine_count(round->engine, MOE_HOST_NANOSECONDS);
    double start = moe_seconds();
    ok = ok && moe_submit(generations, round->sequences, error) &&
         await_all(round, generations, error);
    time->seconds = moe_seconds() - start;
    time->host_seconds =
        1e-9 * (double)(moe_engine_count(round->engine, MOE_HOST_NANOSECONDS) - host);
    for (int i = 0; i < round->sequences; i++)
        moe_generation_close(generations[i]);
    free((void *)generations);
    return ok;
}

bool cli_prime_round(const struct cli_round *round, struct moe_error *error)
{
    struct cli_round priming = *round;
    priming.prompt = priming.reply = 0;
    return round->depth == 0 || cli_time_round(&priming, &(struct cli_round_time){0}, error);
}
