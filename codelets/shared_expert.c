/* shared_expert: out = sigmoid(scale . in) * expert(in), for every row. With no `scale`, the result
 * is just expert(in), which expert.h defines. */
#include "codelets/cuda_ops.h"
#include "codelets/expert.h"

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    return moe_expert_shape(stage, 1, error) &&
           moe_expect_vector(&stage->weights[MOE_SCALE], stage->in[0].width, error);
}

struct work {
    struct moe_operand in, hidden;
    float *scales;
};

static struct work alloc(struct moe_bump *bump, const struct moe_stage *stage, size_t rows)
{
    const struct moe_weight *weights = stage->weights;
    const struct moe_weight readers[] = {weights[MOE_GATE], weights[MOE_UP], weights[MOE_SCALE]};
    struct work work;
    work.in = moe_alloc_quants(bump, rows, readers, MOE_COUNT(readers));
    work.hidden = moe_alloc_operand(bump, rows, &weights[MOE_DOWN]);
    work.scales = moe_bump_alloc(bump, rows, sizeof(float));
    return work;
}

static size_t workspace(const struct moe_stage *stage, const struct moe_limits *limits)
{
    struct moe_bump bump = {0};
    alloc(&bump, stage, limits->rows);
    return bump.used;
}

static double cost(const struct moe_stage *stage, int position)
{
    (void)position;
    return moe_expert_cost(stage);
}

static void cpu(const struct moe_job *job)
{
    const struct moe_weight *weights = job->stage.weights;
    bool scaled = weights[MOE_SCALE].matrix.format;
    struct work work = alloc(&(struct moe_bump){.base = job->workspace}, &job->stage, job->rows);
    moe_operand_fill(job, &work.in, job->in[0], job->rows);

    const struct moe_expert halves = moe_expert_of(&job->stage);
    struct moe_product first[] = {
        moe_expert_product(&halves),
        {.weight = &weights[MOE_SCALE],
         .in = work.in,
         .rows = job->rows,
         .out = {.values = work.scales}},
    };
    first->in = work.in;
    first->rows = job->rows;
    first->out = work.hidden;
    moe_multiply(job, first, scaled ? 2 : 1);
    for (int row = 0; scaled && row < job->rows; row++)
        work.scales[row] = 1 / (1 + expf(-work.scales[row]));

    struct moe_product down = {.weight = &weights[MOE_DOWN],
                               .in = work.hidden,
                               .rows = job->rows,
                               .out = {.values = job->out},
                               .row_scales = scaled ? work.scales : NULL};
    moe_multiply(job, &down, 1);
}

static const struct moe_activity activity = {
    .rows = {"shared expert"}, .colour = "#009e73", .order = 60, .branch = MOE_SHARED_BRANCH};

// clang-format off
const struct moe_op moe_op_shared_expert = {
    .name = "shared_expert",
    .summary = "runs one expert on every row",
    .result = MOE_ACTIVATIONS,
    .ports = {MOE_ROWS_PORT("in", "the rows")},
    .weights = {
        [MOE_GATE] = MOE_KEY("weights.gate", "the gate projection", .share = moe_gate_share),
        [MOE_UP] = MOE_KEY("weights.up", "the up projection",
            .optional = true, .share = moe_up_share),
        [MOE_DOWN] = {.key = "weights.down", .summary = "the down projection"},
        [MOE_SCALE] = MOE_KEY("weights.scale", "a vector s: the result is times sigmoid(s . in)",
            .optional = true),
    },
    .options = MOE_EXPERT_OPTIONS,
    .activity = &activity,
    .shape = shape,
    .workspace = workspace,
    .cost = cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_shared_expert),
};
// clang-format on
