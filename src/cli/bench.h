/* What the modes of `bench` share. Each one times generations on an engine, as `run` makes them. */
#pragma once

#include "base/arena.h"
#include "cli/setup.h"
#include "cli/sweep.h"

struct cli_bench {
    struct cli_setup setup;
    struct cli_sweep sweep;
    struct moe_tokens prompts, replies; /* the numbers of -p, and of -n */
    struct moe_tokens parallel;         /* empty without --parallel */
    int repetitions, depth;
    bool json, schedules, arrival;

    struct moe_arena arena;
    struct moe_model *model;
    struct moe_engine *engine; /* of the case in hand */
    unsigned short random_state[3];
    json_t *results;        /* for --json */
    struct moe_bytes table; /* of a comparison */
};

/* The modes: bench_tests.c, bench_arrival.c and bench_schedules.c. */
bool cli_bench_tests(struct cli_bench *bench, struct moe_error *error);
bool cli_bench_arrival(struct cli_bench *bench, struct moe_error *error);
bool cli_bench_schedules(struct cli_bench *bench, struct moe_error *error);

/* Starts `bench->engine`, with no speculation. */
bool cli_bench_start(struct cli_bench *bench, const struct moe_settings *settings,
                     struct moe_error *error);

/* Writes any trace, even if the work was not `ok`, and closes any engine. */
bool cli_bench_stop(struct cli_bench *bench, bool ok, struct moe_error *error);

/* Restarts the stream of random tokens, so that every run measures the same ones. */
void cli_bench_reseed(struct cli_bench *bench);
void cli_bench_randomize(struct cli_bench *bench, int32_t *tokens, size_t count);

/* Sequences that arrive together. Their tokens lie `stride` apart: `depth` that must come from the
 * prefix cache, then `prompt` to evaluate, then the `reply`. A round with no `prompt` evaluates the
 * depth's tokens instead, as far as the cache lacks them. */
struct cli_round {
    int sequences;
    int32_t *tokens;
    size_t stride;
    int depth, prompt, reply;
    bool greedy; /* the model chooses the reply, which is written to `tokens`; else it is forced */

    double seconds, prompt_seconds, host_seconds; /* that the round took */
};

bool cli_bench_time(struct cli_bench *bench, struct cli_round *round, struct moe_error *error);

enum { CLI_FIGURES = 5 };

/* A figure over all repetitions. */
struct cli_range {
    double median, least, most;
};

/* Sorts the samples. */
struct cli_range cli_range_of(double *samples, int count);

/* Cases that take turns, so that a drift in the machine's speed affects them alike. */
struct cli_comparison {
    const char *name;
    int cases;
    /* Starts an engine for case `index`, measures it once, and leaves the engine running. */
    bool (*measure)(void *user, int index, int repetition, double figures[CLI_FIGURES],
                    struct moe_error *error);
    /* Follows a case's last `measure`. Adds its line to the table, and returns it as JSON. */
    json_t *(*report)(void *user, int index, const struct cli_range figures[CLI_FIGURES]);
    void *user;
};

/* Measures the cases, and prints the table or the JSON. */
bool cli_bench_compare(struct cli_bench *bench, struct cli_comparison comparison,
                       struct moe_error *error);

/* Takes over `result`, and adds it to the results with the engine's `setup`. */
bool cli_bench_add_result(struct cli_bench *bench, json_t *result, struct moe_error *error);
