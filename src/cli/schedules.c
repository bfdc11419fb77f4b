/* moe-sched bench --schedules: one prompt and its greedy reply under each schedule, in turns.
 *
 * The defaults are the experiment that was published for GPULlama3.java: 18 prompt and 46 generated
 * tokens, at batch sizes 1 and 16. */
#include <stdlib.h>
#include <string.h>

#include "cli/schedules.h"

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

enum { PREFILL_RATE, DECODE_RATE, OVERALL_RATE, PREFILL_GAP, DECODE_GAP, FIGURES };
enum { BATCH_SIZES = 2, CASES = BATCH_SIZES * MOE_COUNT(schedules) };

struct comparison {
    const struct cli_schedules *plan;
    int32_t *tokens, *first_reply; /* the first holds the prompt, then the reply in hand */
    double *samples;               /* [case][figure][round] */
    json_t *setups[CASES];
    bool differs[CASES];
    bool may_differ; /* by rounding, since a GPU and the CPU share the experts */
};

static double *samples_of(const struct comparison *work, int index, int figure)
{
    return work->samples + ((size_t)index * FIGURES + figure) * work->plan->rounds;
}

static int batch_size_of(const struct comparison *work, int index)
{
    return index % BATCH_SIZES ? work->plan->batch_size : 1;
}

/* Every generated token is evaluated. */
static bool generate(const struct comparison *work, struct moe_session *session, double *seconds,
                     struct moe_error *error)
{
    int end = work->plan->prompt + work->plan->generated;
    for (int at = 0, count = work->plan->prompt; at < end; at += count, count = 1) {
        struct moe_request request = {.tokens = work->tokens + at,
                                      .count = count,
                                      .logit_count = 1,
                                      .best = work->tokens + at + count};
        double start = moe_seconds();
        if (!moe_evaluate(session, &request, error))
            return false;
        seconds[at ? MOE_DECODE : MOE_PREFILL] += moe_seconds() - start;
    }
    return true;
}

/* The first request only warms the buffers. */
static bool measure(struct comparison *work, struct moe_session *session, int index, int round,
                    struct moe_error *error)
{
    const struct cli_schedules *plan = work->plan;
    struct moe_profile profiles[MOE_PHASES];
    double seconds[MOE_PHASES] = {0};
    if (!moe_evaluate(session,
                      &(struct moe_request){.tokens = work->tokens, .count = 2, .logit_count = 1},
                      error) ||
        !moe_take_profile(session, MOE_PREFILL, profiles, error))
        return false;
    moe_rewind(session, 0);
    if (!generate(work, session, seconds, error) ||
        !moe_take_profile(session, MOE_PREFILL, &profiles[MOE_PREFILL], error) ||
        !moe_take_profile(session, MOE_DECODE, &profiles[MOE_DECODE], error))
        return false;
    const double figures[FIGURES] = {
        plan->prompt / seconds[MOE_PREFILL],
        plan->generated / seconds[MOE_DECODE],
        (plan->prompt + plan->generated) / (seconds[MOE_PREFILL] + seconds[MOE_DECODE]),
        profiles[MOE_PREFILL].median_gap_seconds,
        profiles[MOE_DECODE].median_gap_seconds,
    };
    for (int figure = 0; figure < FIGURES; figure++)
        samples_of(work, index, figure)[round] = figures[figure];
    size_t reply_bytes = plan->generated * sizeof(int32_t);
    if (index == 0 && round == 0)
        memcpy(work->first_reply, work->tokens + plan->prompt, reply_bytes);
    work->differs[index] |=
        memcmp(work->first_reply, work->tokens + plan->prompt, reply_bytes) != 0;
    return true;
}

static bool run_case(struct comparison *work, int index, int round, struct moe_error *error)
{
    struct moe_session_options options = work->plan->options;
    options.context = work->plan->prompt + work->plan->generated;
    options.batch_size = batch_size_of(work, index);
    options.pipeline_depth = schedules[index / BATCH_SIZES].depth;
    options.overlap = schedules[index / BATCH_SIZES].overlap;
    options.profile = true;
    cli_progress_part("schedules", (size_t)round * CASES + index,
                      (size_t)work->plan->rounds * CASES);
    struct moe_session *session = moe_session_open(work->plan->model, &options, error);
    bool ok = session && measure(work, session, index, round, error);
    for (int gpu = 0; session && gpu < moe_session_info(session)->gpu_count; gpu++)
        work->may_differ |= moe_session_info(session)->gpus[gpu].cached_experts > 0;
    if (ok && round == 0)
        work->setups[index] = cli_json_setup(work->plan->model, moe_session_engine(session));
    moe_session_close(session);
    return ok;
}

static double median(const struct comparison *work, int index, int figure)
{
    return cli_median(samples_of(work, index, figure), work->plan->rounds);
}

static void print_table(const struct comparison *work)
{
    printf("%-24s %6s %29s %21s\n", "", "", "tokens/s", "layer gap, us");
    printf("%-24s %6s %9s %9s %9s %10s %10s  %s\n", "schedule", "batch", "prefill", "decode",
           "overall", "prefill", "decode", "output");
    for (int i = 0; i < CASES; i++)
        printf("%-24s %6d %9.2f %9.2f %9.2f %10.1f %10.1f  %s\n", schedules[i / BATCH_SIZES].name,
               batch_size_of(work, i), median(work, i, PREFILL_RATE), median(work, i, DECODE_RATE),
               median(work, i, OVERALL_RATE), 1e6 * median(work, i, PREFILL_GAP),
               1e6 * median(work, i, DECODE_GAP), work->differs[i] ? "DIFFERS" : "identical");
}

static bool print_json(const struct comparison *work, struct moe_error *error)
{
    json_t *list = json_array();
    for (int i = 0; i < CASES; i++)
        json_array_append_new(
            list, json_pack("{ss si sf s{sf sf} s{sf sf} sb sO}", "schedule",
                            schedules[i / BATCH_SIZES].name, "batch_size", batch_size_of(work, i),
                            "tokens_per_second", median(work, i, OVERALL_RATE), "prefill",
                            "tokens_per_second", median(work, i, PREFILL_RATE),
                            "median_gap_seconds", median(work, i, PREFILL_GAP), "decode",
                            "tokens_per_second", median(work, i, DECODE_RATE), "median_gap_seconds",
                            median(work, i, DECODE_GAP), "identical", !work->differs[i], "setup",
                            work->setups[i]));
    return cli_print_json(list, error);
}

static bool compare(struct comparison *work, struct moe_error *error)
{
    cli_random_tokens(work->plan->model, (unsigned short[]){1, 2, 3}, work->tokens,
                      work->plan->prompt);
    for (int round = 0; round < work->plan->rounds; round++)
        for (int i = 0; i < CASES; i++)
            if (!run_case(work, i, round, error))
                return false;
    cli_note("%d prompt and %d generated tokens; medians of %d round%s", work->plan->prompt,
             work->plan->generated, work->plan->rounds, cli_plural(work->plan->rounds));
    if (!work->plan->json)
        print_table(work);
    else if (!print_json(work, error))
        return false;
    return work->may_differ || !memchr(work->differs, true, CASES) ||
           moe_fail(error, "a schedule changed the output");
}

bool cli_compare_schedules(const struct cli_schedules *plan, struct moe_error *error)
{
    struct comparison work = {.plan = plan,
                              .tokens = calloc(plan->prompt + plan->generated + 1, sizeof(int32_t)),
                              .first_reply = calloc(plan->generated, sizeof(int32_t)),
                              .samples =
                                  calloc((size_t)CASES * FIGURES * plan->rounds, sizeof(double))};
    bool ok = work.tokens && work.first_reply && work.samples ? compare(&work, error)
                                                              : moe_fail(error, "out of memory");
    for (int i = 0; i < CASES; i++)
        json_decref(work.setups[i]);
    free(work.tokens);
    free(work.first_reply);
    free(work.samples);
    return ok;
}
