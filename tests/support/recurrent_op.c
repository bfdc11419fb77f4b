/* An op with recurrent state, for a program that links this file in place of codelets/ops.c.
 *
 * running_mean: state = 0.9 state + 0.1 in; out = in + state */
#include <string.h>

#include "codelets/op.h"

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    (void)error;
    stage->out.width = stage->in[0].width;
    return true;
}

static struct moe_state state(const struct moe_stage *stage)
{
    return (struct moe_state){MOE_RECURRENT, .page_bytes = stage->out.width * sizeof(float)};
}

static double cost(const struct moe_stage *stage, int position)
{
    (void)position;
    return stage->out.width;
}

static float *page_of(const struct moe_job *job, int segment, int position)
{
    size_t page = moe_block_table(job->batch, segment, MOE_RECURRENT)[position / MOE_PAGE_SIZE];
    return (float *)job->state + page * job->stage.out.width;
}

static void cpu(const struct moe_job *job)
{
    const struct moe_batch *batch = job->batch;
    size_t width = job->stage.out.width;
    for (int index = 0, result = 0; index < batch->segments; index++) {
        struct moe_segment segment = moe_batch_segments(batch)[index];
        int start = batch->rows[segment.first_row].position;
        float *mean = page_of(job, index, start + segment.rows - 1);
        if (start == 0)
            memset(mean, 0, width * sizeof *mean);
        else
            memmove(mean, page_of(job, index, start - 1), width * sizeof *mean);
        for (int row = segment.first_row; row < segment.first_row + segment.rows; row++) {
            const float *in = (const float *)job->in[0] + row * width;
            for (size_t i = 0; i < width; i++)
                mean[i] = 0.9f * mean[i] + 0.1f * in[i];
            if (result == job->rows || moe_batch_row(batch, job->picks, result) != row)
                continue;
            float *out = (float *)job->out + result++ * width;
            for (size_t i = 0; i < width; i++)
                out[i] = in[i] + mean[i];
        }
    }
}

static const struct moe_op running_mean = {
    .name = "running_mean",
    .summary = "adds a running mean of the rows so far",
    .result = MOE_ACTIVATIONS,
    .ports = {{"in", "the rows", MOE_ACTIVATIONS}},
    .shape = shape,
    .state = state,
    .cost = cost,
    .cpu = cpu,
};

extern const struct moe_op moe_op_attention, moe_op_combine, moe_op_embedding, moe_op_group,
    moe_op_linear, moe_op_rmsnorm, moe_op_routed_experts, moe_op_router, moe_op_shared_expert;

const struct moe_op *const moe_ops[] = {
    &moe_op_attention,
    &moe_op_combine,
    &moe_op_embedding,
    &moe_op_group,
    &moe_op_linear,
    &moe_op_rmsnorm,
    &moe_op_routed_experts,
    &moe_op_router,
    &moe_op_shared_expert,
    &running_mean,
    NULL,
};
