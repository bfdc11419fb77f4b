/* linear: out = (weight in + bias) / divisor
 *
 *     in [rows][width]        weight [outputs][width]        out [rows][outputs] */
#include "codelets/cuda_ops.h"
#include "codelets/matmul.h"

enum { WEIGHT };
enum { DIVISOR };

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    stage->out.width = stage->weights[WEIGHT].matrix.rows;
    return moe_expect_matrix(&stage->weights[WEIGHT], stage->in[0].width, stage->out.width, error);
}

static size_t workspace(const struct moe_stage *stage, const struct moe_limits *limits)
{
    struct moe_bump bump = {0};
    moe_alloc_quants(&bump, limits->rows, stage->weights, 1);
    return bump.used;
}

static void cpu(const struct moe_job *job)
{
    const struct moe_weight *weight = &job->stage.weights[WEIGHT];
    struct moe_bump bump = {.base = job->workspace};
    struct moe_operand in = moe_alloc_quants(&bump, job->rows, weight, 1);
    moe_operand_fill(job, &in, job->in[0], job->rows);
    float scale = (float)(1 / job->stage.options[DIVISOR]);
    moe_multiply(job,
                 &(struct moe_product){.weight = weight,
                                       .in = in,
                                       .rows = job->rows,
                                       .out = {.values = job->out},
                                       .scale = &scale},
                 1);
}

const struct moe_op moe_op_linear = {
    .name = "linear",
    .summary = "multiplies each row by a matrix",
    .result = MOE_ACTIVATIONS,
    .ports = {MOE_ROWS_PORT("in", "the rows")},
    .weights = {[WEIGHT] = {.key = "weight", .summary = "the matrix"}},
    .options = {[DIVISOR] = MOE_NUMBER_OPTION("divisor", "of the result", 1e-15, 1e15, "1")},
    .shape = shape,
    .workspace = workspace,
    .cost = moe_first_weight_cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_linear),
};
