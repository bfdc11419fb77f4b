/* The rounds of `bench --parallel`, on an engine. */
#pragma once

#include "cli/cli.h"

struct cli_round {
    struct moe_engine *engine;
    int sequences;
    /* Each sequence's tokens, `stride` apart: `depth`, then `prompt`, then `reply` of them. */
    const int32_t *tokens;
    size_t stride;
    int depth, prompt, reply;
};

struct cli_round_time {
    double seconds, host_seconds;
};

/* Puts the sequences' first `depth` tokens in the prefix cache. */
bool cli_prime_round(const struct cli_round *round, struct moe_error *error);

/* All sequences arrive together. Each evaluates its prompt, and is forced to give its reply. */
bool cli_time_round(const struct cli_round *round, struct cli_round_time *time,
                    struct moe_error *error);
