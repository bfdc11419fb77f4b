/* router: each row's top_k experts and their weights, from logits = weight in. With no weight, the
 * rows are the logits. router.h has the rule.
 *
 *     in [rows][width]    weight [experts][width]    logits [rows][experts]    out [rows][top_k] */
#include <string.h>

#include "codelets/cuda_ops.h"
#include "codelets/matmul.h"
#include "codelets/router.h"

static bool check_groups(const struct moe_stage *stage, struct moe_error *error)
{
    int experts = stage->out.width, groups = (int)stage->options[GROUPS];
    int kept = (int)stage->options[KEPT_GROUPS], best = (int)stage->options[GROUP_BEST];
    if (groups <= 1)
        return true;
    if (experts % groups || experts / groups < best)
        return moe_fail(error, "%d experts are not %d equal groups of at least %d", experts, groups,
                        best);
    if (kept > groups)
        return moe_fail(error, "groups.kept is %d, but there are only %d", kept, groups);
    return (kept * (experts / groups) >= stage->out.top_k) ||
           moe_fail(error, "top_k is %d, but the %d kept groups hold only %d experts",
                    stage->out.top_k, kept, kept * (experts / groups));
}

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    const struct moe_tensor *scorer = &stage->weights[WEIGHT].matrix;
    int experts = stage->out.width = scorer->format ? scorer->rows : stage->in[0].width;
    int top_k = stage->out.top_k = (int)stage->options[TOP_K];
    if (!moe_expect_matrix(&stage->weights[WEIGHT], stage->in[0].width, experts, error) ||
        !moe_expect_vector(&stage->weights[BIAS], experts, error))
        return false;
    if (experts > MOE_MAX_EXPERTS)
        return moe_fail(error, "there are %d experts; the most is %d", experts, MOE_MAX_EXPERTS);
    if (top_k > experts)
        return moe_fail(error, "top_k is %d, but there are only %d experts", top_k, experts);
    return check_groups(stage, error);
}

struct work {
    const struct moe_job *job;
    struct moe_operand in;
    float *logits, *scores;
};

static void alloc(struct work *work, struct moe_bump *bump, const struct moe_stage *stage,
                  size_t rows)
{
    work->in = moe_alloc_quants(bump, rows, stage->weights, 1);
    work->logits = moe_bump_alloc(bump, rows, stage->out.width * sizeof(float));
    work->scores = moe_bump_alloc(bump, rows, stage->out.width * sizeof(float));
}

static size_t workspace(const struct moe_stage *stage, const struct moe_limits *limits)
{
    struct moe_bump bump = {0};
    alloc(&(struct work){0}, &bump, stage, limits->rows);
    return bump.used;
}

static void find_scores(const struct moe_stage *stage, const float *logits, float *scores)
{
    int experts = stage->out.width;
    bool softmax = stage->options[SCORE] == SOFTMAX;
    float largest = logits[moe_index_of_largest(logits, experts)];
    for (int i = 0; i < experts; i++) /* a softmax's are not yet divided by their sum */
        scores[i] = softmax ? expf(logits[i] - largest) : 1 / (1 + expf(-logits[i]));
}

static void find_merits(const struct moe_stage *stage, const float *scores, float *merits)
{
    const float *bias = stage->weights[BIAS].matrix.data;
    float total = 0;
    for (int i = 0; i < stage->out.width; i++)
        total += scores[i];
    total = stage->options[SCORE] == SOFTMAX ? total : 1;
    for (int i = 0; i < stage->out.width; i++)
        merits[i] = scores[i] / total + (bias ? bias[i] : 0);
}

static float sum_of_best(const float *values, int count, int best)
{
    float rest[MOE_MAX_EXPERTS], sum = 0;
    memcpy(rest, values, count * sizeof *rest);
    for (int rank = 0; rank < best; rank++) {
        int index = moe_index_of_largest(rest, count);
        sum += rest[index];
        rest[index] = -INFINITY;
    }
    return sum;
}

static void rule_out_groups(const struct moe_stage *stage, float *merits)
{
    int groups = (int)stage->options[GROUPS], size = stage->out.width / groups;
    float of_group[MOST_GROUPS];
    bool kept[MOST_GROUPS] = {0};
    for (int group = 0; group < groups; group++)
        of_group[group] = fmaxf(
            sum_of_best(merits + group * size, size, (int)stage->options[GROUP_BEST]), -FLT_MAX);
    for (int rank = 0; rank < stage->options[KEPT_GROUPS]; rank++) {
        int best = moe_index_of_largest(of_group, groups);
        kept[best] = true;
        of_group[best] = -INFINITY;
    }
    for (int i = 0; i < groups * size; i++)
        merits[i] = kept[i / size] ? merits[i] : -INFINITY;
}

/* Chooses one row's experts. The merits overwrite the logits. Without a bias or groups, the logits
 * are already in the order of the merits, and serve as those. */
static void choose(void *context, int row)
{
    const struct work *work = context;
    const struct moe_stage *stage = &work->job->stage;
    int experts = stage->out.width, top_k = stage->out.top_k;
    float *merits = work->logits + (size_t)row * experts;
    float *scores = work->scores + (size_t)row * experts;
    struct moe_assignment *assigned = (struct moe_assignment *)work->job->out + (size_t)row * top_k;
    /* 1. Scores and merits. A row that is not finite still gets valid experts. */
    bool finite = moe_all_finite(merits, experts);
    find_scores(stage, merits, scores);
    if (stage->weights[BIAS].matrix.format || stage->options[GROUPS] > 1)
        find_merits(stage, scores, merits);
    if (!finite || !moe_all_finite(merits, experts)) {
        moe_fault(work->job, row);
        memset(merits, 0, experts * sizeof *merits);
    }
    /* 2. The top_k of most merit, in the groups that are kept. */
    if (stage->options[GROUPS] > 1)
        rule_out_groups(stage, merits);
    float sum = 0;
    for (int rank = 0; rank < top_k; rank++) {
        int best = moe_index_of_largest(merits, experts);
        assigned[rank] = (struct moe_assignment){.index = best, .weight = scores[best]};
        sum += scores[best];
        scores[best] = 0;
        merits[best] = -INFINITY;
    }
    /* 3. weight = scale * score / sum. The sum is of the chosen scores with `normalize`. Otherwise
     * it is of all scores for a softmax, and 1 for a sigmoid. */
    bool normalizes = stage->options[NORMALIZE] != 0, softmax = stage->options[SCORE] == SOFTMAX;
    for (int expert = 0; softmax && !normalizes && expert < experts; expert++)
        sum += scores[expert];
    sum = softmax || normalizes ? fmaxf(sum, FLT_MIN) : 1;
    for (int rank = 0; rank < top_k; rank++)
        assigned[rank].weight = assigned[rank].weight / sum * (float)stage->options[SCALE];
}

static void cpu(const struct moe_job *job)
{
    struct work work = {.job = job};
    alloc(&work, &(struct moe_bump){.base = job->workspace}, &job->stage, job->rows);
    moe_operand_fill(job, &work.in, job->in[0], job->rows);
    struct moe_product scoring = {.weight = &job->stage.weights[WEIGHT],
                                  .in = work.in,
                                  .rows = job->rows,
                                  .out = {.values = work.logits}};
    if (scoring.weight->matrix.format)
        moe_multiply(job, &scoring, 1);
    else
        memcpy(work.logits, job->in[0], moe_value_bytes(job->stage.in[0], job->limits, job->rows));
    moe_each_row(job, (10.0 + job->stage.out.top_k) * job->stage.out.width, choose, &work);
}

static const struct moe_activity activity = {
    .rows = {"router and top-k"}, .colour = "#cc79a7", .order = 30};

// clang-format off
const struct moe_op moe_op_router = {
    .name = "router",
    .summary = "chooses and weights the experts of each row",
    .result = MOE_ROUTING,
    .ports = {MOE_ROWS_PORT("in", "the rows")},
    .weights = {
        [WEIGHT] = MOE_KEY("weight", "one row for each expert; without it, the rows are the logits",
            .optional = true),
        [BIAS] = MOE_OPTIONAL_FLAT_WEIGHT("bias",
            "added to each expert's score to choose, but not to weigh"),
    },
    .options = {
        [TOP_K] = MOE_INTEGER_OPTION("top_k", "experts for each row",
            1, MOE_MAX_EXPERTS, MOE_REQUIRED),
        [NORMALIZE] = MOE_BOOLEAN_OPTION("normalize", "makes the chosen weights sum to 1", "false"),
        [SCORE] = MOE_CHOICE_OPTION("score", "what is made of the logits",
            "softmax, sigmoid", "softmax"),
        [SCALE] = MOE_FACTOR_OPTION("scale", "multiplies the weights"),
        [GROUPS] = MOE_INTEGER_OPTION("groups.count", "equal groups of experts",
            0, MOST_GROUPS, "1"),
        [KEPT_GROUPS] = MOE_INTEGER_OPTION("groups.kept", "groups from which experts are chosen",
            0, MOST_GROUPS, "1"),
        [GROUP_BEST] = MOE_INTEGER_OPTION("groups.best",
            "experts whose scores add up to their group's", 1, MOE_MAX_EXPERTS, "2"),
    },
    .metadata_checks = {{.key = "expert_count", .measure = moe_result_width}},
    .activity = &activity,
    .shape = shape,
    .workspace = workspace,
    .cost = moe_first_weight_cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_router),
    .fault = "the router's logits hold a NaN or an infinity",
};
// clang-format on
