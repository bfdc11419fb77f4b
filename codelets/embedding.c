/* embedding: out[row] = scale * table[token of row], where the table is [vocabulary][width] */
#include "codelets/cuda_ops.h"

enum { TABLE };
enum { SCALE };

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    const struct moe_tensor *table = &stage->weights[TABLE].matrix;
    stage->out.width = table->columns;
    return moe_expect_matrix(&stage->weights[TABLE], table->columns, table->rows, error);
}

static void look_up(void *context, int row)
{
    const struct moe_job *job = context;
    const struct moe_tensor *table = &job->stage.weights[TABLE].matrix;
    float *out = (float *)job->out + (size_t)row * table->columns;
    moe_tensor_read(table, moe_job_row(job, row).token, 0, table->columns, out);
    float scale = (float)job->stage.options[SCALE] * moe_factor_of(&job->stage.weights[TABLE], 0);
    for (int i = 0; i < table->columns; i++)
        out[i] *= scale;
}

static void cpu(const struct moe_job *job)
{
    moe_each_row(job, 2.0 * job->stage.out.width, look_up, (void *)job);
}

const struct moe_op moe_op_embedding = {
    .name = "embedding",
    .summary = "looks up each row's token in a table",
    .result = MOE_ACTIVATIONS,
    .weights = {[TABLE] = MOE_KEY("table", "one row for each token", .no_bias = true)},
    .options = {[SCALE] = MOE_FACTOR_OPTION("scale", "multiplies the rows")},
    .metadata_checks = {{.key = "embedding_length", .measure = moe_result_width}},
    .shape = shape,
    .cost = moe_copying_cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_embedding),
    .looks_up_tokens = true,
};
