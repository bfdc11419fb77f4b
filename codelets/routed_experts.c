/* routed_experts: out[row] = the sum over the row's choices, best first, of weight * expert(in)
 *
 * All experts in use make one step, so the work spreads however unevenly the rows are routed. */
#include <string.h>

#include "codelets/expert.h"

enum { ROWS, GROUPS };

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    return moe_expert_shape(stage, stage->in[GROUPS].width, error);
}

struct work {
    const struct moe_job *job;
    struct moe_groups groups;
    struct moe_operand in;
    struct moe_operand hidden, results; /* a row for each assignment, in the groups' order */
    struct moe_product *ups, *downs;    /* one for each expert in use */
};

static struct work carve(struct moe_carver *carver, const struct moe_stage *stage, size_t rows)
{
    size_t assignments = rows * stage->in[GROUPS].top_k, experts = stage->in[GROUPS].width;
    struct work work = {.results.width = stage->out.width};
    work.in = moe_carve_quants(carver, rows, &stage->weights[MOE_GATE], 2);
    work.hidden = moe_carve_operand(carver, assignments, &stage->weights[MOE_DOWN]);
    work.results.values = moe_carve(carver, assignments, stage->out.width * sizeof(float));
    work.ups = moe_carve(carver, experts, sizeof(struct moe_product));
    work.downs = moe_carve(carver, experts, sizeof(struct moe_product));
    return work;
}

static size_t workspace(const struct moe_stage *stage, const struct moe_limits *limits)
{
    struct moe_carver carver = {0};
    carve(&carver, stage, limits->rows);
    return carver.used;
}

static double cost(const struct moe_stage *stage, int position)
{
    (void)position;
    return stage->in[GROUPS].top_k * moe_expert_cost(stage);
}

/* Lists the products of the experts in use, and returns how many there are. */
static int list_products(struct work *work)
{
    const struct moe_job *job = work->job;
    const struct moe_weight *weights = job->stage.weights;
    int count = 0;
    for (int expert = 0; expert < job->stage.in[GROUPS].width; expert++) {
        int start = work->groups.starts[expert], rows = work->groups.starts[expert + 1] - start;
        const int32_t *pick = work->groups.rows + start;
        while (rows > 0 && pick[rows - 1] >= job->rows) /* another reader may need more rows */
            rows--;
        if (rows == 0)
            continue;
        struct moe_operand hidden = moe_operand_from(work->hidden, start);
        work->ups[count] = (struct moe_product){
            &weights[MOE_UP], work->in, rows, hidden, expert, pick, &weights[MOE_GATE]};
        work->downs[count++] = (struct moe_product){&weights[MOE_DOWN], hidden, rows,
                                                    moe_operand_from(work->results, start), expert};
    }
    return count;
}

static void accumulate(void *context, int row)
{
    const struct work *work = context;
    size_t width = work->results.width, top_k = work->job->stage.in[GROUPS].top_k;
    float *out = memset((float *)work->job->out + row * width, 0, width * sizeof(float));
    for (size_t rank = 0; rank < top_k; rank++) {
        struct moe_choice choice = work->groups.choices[row * top_k + rank];
        const float *result = work->results.values + choice.index * width;
        for (size_t i = 0; i < width; i++)
            out[i] += choice.weight * result[i];
    }
}

static bool cpu(const struct moe_job *job, struct moe_error *error)
{
    (void)error;
    struct moe_shape groups = job->stage.in[GROUPS];
    struct work work = carve(&(struct moe_carver){job->workspace}, &job->stage, job->limits->rows);
    work.job = job;
    work.groups = moe_groups_view(job->in[GROUPS], groups.width);
    moe_operand_fill(job, &work.in, job->in[ROWS], job->rows);
    int count = list_products(&work);
    moe_multiply(job, work.ups, count);
    moe_multiply(job, work.downs, count);
    moe_each_row(job, 0.25 * groups.top_k * job->stage.out.width, accumulate, &work);
    return true;
}

const struct moe_op moe_op_routed_experts = {
    .name = "routed_experts",
    .summary = "runs each row through its chosen SwiGLU experts, and adds them by weight",
    .result = MOE_ACTIVATIONS,
    .ports =
        {
            [ROWS] = {"in", "first, the rows", MOE_ACTIVATIONS},
            [GROUPS] = {"in", "second, their assignments", MOE_GROUPS},
        },
    .weights =
        {
            [MOE_GATE] = {"weights.gate", "the gate projections, stacked by expert"},
            [MOE_UP] = {"weights.up", "the up projections"},
            [MOE_DOWN] = {"weights.down", "the down projections"},
        },
    .shape = shape,
    .workspace = workspace,
    .cost = cost,
    .cpu = cpu,
};
