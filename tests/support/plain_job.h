/* A job on plain memory, with a team of one that runs tiles backwards. */
#pragma once

#include "codelets/op.h"
#include "tests/support/testing.h"

static inline void run_backwards(struct moe_team *team, const struct moe_loop *loop)
{
    (void)team;
    for (int tile = loop->tiles - 1; tile >= 0; tile--)
        loop->run(loop->context, tile);
}

static inline struct moe_job new_job(int rows)
{
    static struct moe_kernels kernels;
    static struct moe_team team = {
        .parallel_for = run_backwards, .workers = 3, .cache_bytes = 1 << 18};
    static const struct moe_limits limits = {
        .rows = 8, .outputs = 8, .context = 256, .sequences = 2};
    struct moe_error error;
    assert_ok(moe_kernels_select(&kernels, NULL, &error), error);
    static int32_t blank_batch[64];
    static uint8_t fault;
    fault = 0;
    return (struct moe_job){.limits = &limits,
                            .batch = (const struct moe_batch *)blank_batch,
                            .rows = rows,
                            .faults = &fault,
                            .kernels = &kernels,
                            .team = &team};
}
