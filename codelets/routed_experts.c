/* routed_experts: out[row] = the sum over the row's assignments, best first, of weight * expert(in)
 *
 * An assignment a is one row r for one expert e. expert.h has the matrices' shapes.
 *
 *     1. hidden[a]  = f(gate[e] in[r]) * (up[e] in[r]), times any awq_scale[e]
 *     2. results[a] = down[e] hidden[a]
 *     3. out[r]     = the sum of weight * results[a], over the row's top_k assignments
 *
 * Each step is one parallel loop for all the experts in use, so the work spreads however unevenly
 * the rows are routed. */
#include <assert.h>
#include <string.h>

#include "codelets/cuda_ops.h"
#include "codelets/expert.h"

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    int experts = stage->in[MOE_ROUTED_SORTED].width;
    int hidden = stage->weights[MOE_DOWN].matrix.columns;
    return moe_expert_shape(stage, experts, error) &&
           moe_expect_matrix(&stage->weights[MOE_SCALE], hidden, experts, error);
}

struct work {
    const struct moe_job *job;
    struct moe_sorted_tokens sorted;
    struct moe_operand in;
    struct moe_operand hidden, results; /* a row for each assignment */
    struct moe_product *ups, *downs;    /* room for one for each expert */
};

static struct work alloc(struct moe_bump *bump, const struct moe_stage *stage,
                         const struct moe_limits *limits)
{
    struct moe_shape routing = stage->in[MOE_ROUTED_SORTED];
    size_t assignments = moe_count_assignments(routing, limits, limits->rows);
    struct work work = {.results.width = stage->out.width};
    work.results.values = moe_bump_alloc(bump, assignments, stage->out.width * sizeof(float));
    work.in = moe_alloc_quants(bump, limits->rows, &stage->weights[MOE_GATE], 2);
    work.hidden = moe_alloc_operand(bump, assignments, &stage->weights[MOE_DOWN]);
    work.ups = moe_bump_alloc(bump, routing.width, sizeof(struct moe_product));
    work.downs = moe_bump_alloc(bump, routing.width, sizeof(struct moe_product));
    return work;
}

static size_t workspace(const struct moe_stage *stage, const struct moe_limits *limits)
{
    struct moe_bump bump = {0};
    alloc(&bump, stage, limits);
    return bump.used;
}

static double cost(const struct moe_stage *stage, int position)
{
    (void)position;
    return stage->in[MOE_ROUTED_SORTED].top_k * moe_expert_cost(stage);
}

/* Runs those of experts `first` to `end` that have rows, and are the CPU's. */
static void run_experts(const struct work *work, int first, int end)
{
    const struct moe_weight *weights = work->job->stage.weights;
    struct moe_product *ups = work->ups + first, *downs = work->downs + first;
    assert(work->ups && work->downs); /* allocated, not just measured */
    const struct moe_expert halves = moe_expert_of(&work->job->stage);
    struct moe_product up = moe_expert_product(&halves);
    up.in = work->in;
    up.column_scales = weights[MOE_SCALE].matrix.format ? &weights[MOE_SCALE].matrix : NULL;
    const int32_t *slots =
        work->job->part.kind == MOE_OWN_EXPERTS ? work->job->locations.slots : NULL;
    int count = 0;
    for (int expert = first; expert < end; expert++) {
        int start = work->sorted.starts[expert], rows = work->sorted.starts[expert + 1] - start;
        if (rows == 0 || (slots && slots[expert] != MOE_ON_CPU))
            continue;
        struct moe_operand hidden = up.out = moe_operand_from(work->hidden, start);
        up.rows = rows;
        up.expert = expert;
        up.row_indices = work->sorted.rows + start;
        ups[count] = up;
        downs[count++] = (struct moe_product){.weight = &weights[MOE_DOWN],
                                              .in = hidden,
                                              .rows = rows,
                                              .out = moe_operand_from(work->results, start),
                                              .expert = expert};
    }
    moe_multiply(work->job, ups, count);
    moe_begin_substage(work->job, MOE_SUBSTAGE_DOWN);
    moe_multiply(work->job, downs, count);
}

static void accumulate(void *context, int row)
{
    const struct work *work = context;
    size_t width = work->results.width, top_k = work->job->stage.in[MOE_ROUTED_SORTED].top_k;
    float *out = memset((float *)work->job->out + row * width, 0, width * sizeof(float));
    for (size_t rank = 0; rank < top_k; rank++) {
        struct moe_assignment assigned = work->sorted.by_row[row * top_k + rank];
        const float *result = work->results.values + assigned.index * width;
        for (size_t i = 0; i < width; i++)
            out[i] += assigned.weight * result[i];
    }
}

static void cpu(const struct moe_job *job)
{
    struct moe_shape routing = job->stage.in[MOE_ROUTED_SORTED];
    struct work work = alloc(&(struct moe_bump){.base = job->workspace}, &job->stage, job->limits);
    work.job = job;
    work.sorted = moe_sorted_tokens_view(job->in[MOE_ROUTED_SORTED], routing, job->limits);
    work.in.values = (float *)job->in[MOE_ROUTED_ROWS];
    if (moe_does(job, MOE_PROLOGUE))
        moe_operand_fill(job, &work.in, work.in.values, job->rows);
    if (moe_does(job, MOE_OWN_EXPERTS))
        run_experts(&work, 0, routing.width);
    if (job->part.kind == MOE_ONE_EXPERT)
        run_experts(&work, job->part.expert, job->part.expert + 1);
    if (moe_does(job, MOE_EPILOGUE)) {
        moe_begin_substage(job, MOE_SUBSTAGE_SUM);
        moe_each_row(job, 0.25 * routing.top_k * job->stage.out.width, accumulate, &work);
    }
}

static const struct moe_activity activity = {
    .rows = {"routed experts: gate/up", "routed experts: down", "routed experts: accumulation"},
    .colour = "#e69f00",
    .order = 50,
    .branch = MOE_ROUTED_BRANCH};

// clang-format off
const struct moe_op moe_op_routed_experts = {
    .name = "routed_experts",
    .summary = "runs each row through its chosen experts, and adds them by weight",
    .result = MOE_ACTIVATIONS,
    .ports = {
        [MOE_ROUTED_ROWS] = MOE_ROWS_PORT("in", "first, the rows"),
        [MOE_ROUTED_SORTED] = MOE_KEY("in", "second, their assignments", .kind = MOE_GROUPS),
    },
    .weights = {
        [MOE_GATE] = MOE_KEY("weights.gate", "the gate projections, stacked by expert",
            .per_expert = true, .share = moe_gate_share),
        [MOE_UP] = MOE_KEY("weights.up", "the up projections",
            .optional = true, .per_expert = true, .share = moe_up_share),
        [MOE_DOWN] = MOE_KEY("weights.down", "the down projections",
            .per_expert = true, .substage = MOE_SUBSTAGE_DOWN),
        [MOE_SCALE] = MOE_OPTIONAL_SMALL_WEIGHT("weights.awq_scale",
            "for each expert, factors of down's input"),
    },
    .options = MOE_EXPERT_OPTIONS,
    .activity = &activity,
    .shape = shape,
    .workspace = workspace,
    .cost = cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_routed_experts),
};
// clang-format on
