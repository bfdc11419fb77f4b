/* concat: each row of the result is that row of each input, end to end */
#include <string.h>

#include "codelets/op.h"

enum { MOST_COLUMNS = 1 << 24 };

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    int64_t width = 0;
    for (int i = 0; i < MOE_MAX_INPUTS; i++)
        width += stage->in[i].width;
    stage->out.width = (int)width;
    return width <= MOST_COLUMNS || moe_fail(error, "the rows would be over %d wide", MOST_COLUMNS);
}

static void join_row(void *context, int row)
{
    const struct moe_job *job = context;
    float *out = (float *)job->out + (size_t)row * job->stage.out.width;
    for (int i = 0; i < MOE_MAX_INPUTS && job->in[i]; i++) {
        size_t width = job->stage.in[i].width;
        out = mempcpy(out, (const float *)job->in[i] + row * width, width * sizeof *out);
    }
}

static void cpu(const struct moe_job *job)
{
    moe_each_row(job, 0.3 * job->stage.out.width, join_row, (void *)job);
}

const struct moe_op moe_op_concat = {
    .name = "concat",
    .summary = "joins its inputs' rows end to end, in the order listed",
    .result = MOE_ACTIVATIONS,
    .ports = {MOE_KEY("in", "the rows", .kind = MOE_ACTIVATIONS, .repeats = true)},
    .shape = shape,
    .cost = moe_elementwise_cost,
    .cpu = cpu,
};
