/* gate: out = f(by) * in, value by value */
#include <string.h>

#include "codelets/cuda_ops.h"

enum { IN, BY };
enum { ACTIVATION };

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    stage->out.width = stage->in[IN].width;
    return stage->in[BY].width == stage->out.width ||
           moe_fail(error, "the gates are %d wide, but the rows are %d wide", stage->in[BY].width,
                    stage->out.width);
}

static void gate_row(void *context, int row)
{
    const struct moe_job *job = context;
    const struct moe_activation activation = moe_plain_activation(job->stage.options[ACTIVATION]);
    size_t width = job->stage.out.width, start = row * width;
    float *out = (float *)job->out + start;
    memcpy(out, (const float *)job->in[IN] + start, width * sizeof *out);
    job->kernels->activate(&activation, (const float *)job->in[BY] + start, out, (int)width);
}

static void cpu(const struct moe_job *job)
{
    moe_each_row(job, 0.7 * job->stage.out.width, gate_row, (void *)job);
}

const struct moe_op moe_op_gate = {
    .name = "gate",
    .summary = "multiplies each value by the activation of another",
    .result = MOE_ACTIVATIONS,
    .ports = {[IN] = MOE_ROWS_PORT("in", "the rows"),
              [BY] = MOE_ROWS_PORT("by", "the gates, before their activation")},
    .options = {[ACTIVATION] = MOE_ACTIVATION_OPTION("of the gates", "identity")},
    .shape = shape,
    .cost = moe_elementwise_cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_gate),
};
