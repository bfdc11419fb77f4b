/* combine: out = weight * (in[0] + s in[1] + s in[2] + ...), added in that order. s is
 * `branch_scale`, and each input and the result are [rows][width].
 *
 * A layer's branches meet here, so this is where a value that is not finite gets reported. */
#include <string.h>

#include "codelets/cuda_ops.h"

enum { WEIGHT };
enum { BRANCH_SCALE };

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    stage->out.width = stage->in[0].width;
    for (int i = 1; i < MOE_MAX_INPUTS && stage->in[i].kind; i++)
        if (stage->in[i].width != stage->out.width)
            return moe_fail(error, "input %d is %d wide, but the first is %d wide", i + 1,
                            stage->in[i].width, stage->out.width);
    return moe_expect_vector(&stage->weights[WEIGHT], 1, error);
}

static void add_row(void *context, int row)
{
    const struct moe_job *job = context;
    size_t width = job->stage.out.width, start = row * width;
    float *out =
        memcpy((float *)job->out + start, (const float *)job->in[0] + start, width * sizeof(float));
    float scale = (float)job->stage.options[BRANCH_SCALE];
    for (int input = 1; input < MOE_MAX_INPUTS && job->in[input]; input++) {
        const float *in = (const float *)job->in[input] + start;
        for (size_t i = 0; i < width; i++)
            out[i] += scale * in[i];
    }
    const float *weight = job->stage.weights[WEIGHT].matrix.data;
    for (size_t i = 0; weight && i < width; i++)
        out[i] *= *weight;
    if (!moe_all_finite(out, width))
        moe_fault(job, row);
}

static void cpu(const struct moe_job *job)
{
    moe_each_row(job, 0.5 * job->stage.out.width, add_row, (void *)job);
}

const struct moe_op moe_op_combine = {
    .name = "combine",
    .summary = "adds its inputs, in the order listed",
    .result = MOE_ACTIVATIONS,
    .ports = {MOE_KEY("in", "rows of one width", .kind = MOE_ACTIVATIONS, .repeats = true)},
    .weights = {[WEIGHT] =
                    MOE_OPTIONAL_FLAT_WEIGHT("weight", "one value, which multiplies the sum")},
    .options = {[BRANCH_SCALE] = MOE_FACTOR_OPTION("branch_scale", "multiplies all but the first")},
    .shape = shape,
    .cost = moe_elementwise_cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_combine),
    .fault = "the sum holds a NaN or an infinity",
};
