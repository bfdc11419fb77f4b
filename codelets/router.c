/* router: each row's top_k experts, weighted by softmax(weight in). Ties go to the lowest index.
 * With no weight, the rows are the logits. */
#include <string.h>

#include "codelets/cuda/cuda.h"
#include "codelets/matmul.h"
#include "codelets/router.h"

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    const struct moe_tensor *scorer = &stage->weights[WEIGHT].matrix;
    int experts = stage->out.width = scorer->format ? scorer->rows : stage->in[0].width;
    int top_k = stage->out.top_k = (int)stage->options[TOP_K];
    if (!moe_expect_weight(&stage->weights[WEIGHT],
                           (struct moe_extent){stage->in[0].width, experts, 1}, error))
        return false;
    if (experts > MOE_MAX_EXPERTS)
        return moe_fail(error, "there are %d experts; the most is %d", experts, MOE_MAX_EXPERTS);
    return top_k <= experts ||
           moe_fail(error, "top_k is %d, but there are only %d experts", top_k, experts);
}

struct work {
    const struct moe_job *job;
    struct moe_operand in;
    float *logits;
};

static void alloc(struct work *work, struct moe_bump *bump, const struct moe_stage *stage,
                  size_t rows)
{
    work->in = moe_alloc_quants(bump, rows, stage->weights, 1);
    work->logits = moe_bump_alloc(bump, rows, stage->out.width * sizeof(float));
}

static size_t workspace(const struct moe_stage *stage, const struct moe_limits *limits)
{
    struct moe_bump bump = {0};
    alloc(&(struct work){0}, &bump, stage, limits->rows);
    return bump.used;
}

static double cost(const struct moe_stage *stage, int position)
{
    (void)position;
    return moe_weight_values(&stage->weights[WEIGHT]);
}

static void choose(void *context, int row)
{
    const struct work *work = context;
    const struct moe_stage *stage = &work->job->stage;
    int experts = stage->out.width, top_k = stage->out.top_k;
    float *logits = work->logits + (size_t)row * experts;
    struct moe_choice *choices = (struct moe_choice *)work->job->out + (size_t)row * top_k;
    if (!moe_all_finite(logits, experts)) {
        moe_fault(work->job, row);
        memset(logits, 0, experts * sizeof *logits);
    }
    float largest = 0, sum = 0;
    for (int rank = 0; rank < top_k; rank++) {
        int best = moe_index_of_largest(logits, experts);
        if (rank == 0)
            largest = logits[best];
        choices[rank] = (struct moe_choice){best, expf(logits[best] - largest)};
        sum += choices[rank].weight;
        logits[best] = -INFINITY;
    }
    if (stage->options[NORMALIZE] == 0)
        for (int expert = 0; expert < experts; expert++)
            sum += expf(logits[expert] - largest);
    for (int rank = 0; rank < top_k; rank++)
        choices[rank].weight /= sum;
}

static void cpu(const struct moe_job *job)
{
    struct work work = {job};
    alloc(&work, &(struct moe_bump){job->workspace}, &job->stage, job->rows);
    moe_operand_fill(job, &work.in, job->in[0], job->rows);
    struct moe_product scoring = {&job->stage.weights[WEIGHT], work.in, job->rows, {work.logits}};
    if (scoring.weight->matrix.format)
        moe_multiply(job, &scoring, 1);
    else
        memcpy(work.logits, job->in[0], moe_value_bytes(job->stage.in[0], job->limits, job->rows));
    moe_each_row(job, (5.0 + job->stage.out.top_k) * job->stage.out.width, choose, &work);
}

const struct moe_op moe_op_router = {
    .name = "router",
    .summary = "chooses and weights the experts of each row",
    .result = MOE_ROUTING,
    .ports = {{"in", "the rows", MOE_ACTIVATIONS}},
    .weights = {[WEIGHT] = {"weight",
                            "one row for each expert; without it, the rows are the logits",
                            .optional = true}},
    .options =
        {
            [TOP_K] = {"top_k", "experts for each row", MOE_INTEGER, 1, MOE_MAX_EXPERTS},
            [NORMALIZE] = {"normalize", "makes the chosen weights sum to 1", MOE_BOOLEAN,
                           .fallback = "false"},
        },
    .claims = {{"expert_count", moe_result_width}},
    .activity = MOE_ACTIVITY_ROUTER,
    .shape = shape,
    .workspace = workspace,
    .cost = cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_router),
    .fault = "the router's logits hold a NaN or an infinity",
};
