/* embedding: out[row] = table[token of row] */
#include "codelets/cuda/cuda.h"

enum { TABLE };

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    const struct moe_tensor *table = &stage->weights[TABLE].matrix;
    stage->out.width = table->columns;
    return moe_expect_weight(&stage->weights[TABLE],
                             (struct moe_extent){table->columns, table->rows, 1}, error);
}

static double cost(const struct moe_stage *stage, int position)
{
    (void)position;
    return stage->out.width;
}

static void look_up(void *context, int row)
{
    const struct moe_job *job = context;
    const struct moe_tensor *table = &job->stage.weights[TABLE].matrix;
    table->format->decode(moe_tensor_row(table, job->batch->rows[row].token),
                          (float *)job->out + (size_t)row * table->columns, table->columns);
}

static bool cpu(const struct moe_job *job, struct moe_error *error)
{
    (void)error;
    moe_each_row(job, 0.5 * job->stage.out.width, look_up, (void *)job);
    return true;
}

const struct moe_op moe_op_embedding = {
    .name = "embedding",
    .summary = "looks up each row's token in a table",
    .result = MOE_ACTIVATIONS,
    .weights = {[TABLE] = {"table", "one row for each token", .no_bias = true}},
    .shape = shape,
    .cost = cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_embedding),
};
