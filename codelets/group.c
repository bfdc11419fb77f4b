/* group: sorts the assignments by expert, so that each expert is read once for all its rows.
 * value.h has the result's layout. For example, with 3 experts and a top_k of 2:
 *
 *     routing    row 0 chooses experts 2 and 0; row 1 chooses 1 and 2
 *
 *     assignment 0  1  2  3
 *     experts    0  1  2  2        starts     0 1 2 4
 *     rows       0  1  0  1        by_row     row 0 has assignments 2 and 0; row 1 has 1 and 3 */
#include <string.h>

#include "codelets/cuda_ops.h"

static double cost(const struct moe_stage *stage, int position)
{
    (void)position;
    return stage->out.top_k;
}

/* A counting sort, which keeps an expert's rows in order. Each start begins at the end of its
 * expert's assignments, and falls as those are filled from the back. */
static void sort(const struct moe_job *job, struct moe_sorted_tokens sorted)
{
    const struct moe_assignment *routing = job->in[0];
    int experts = job->stage.out.width, top_k = job->stage.out.top_k;
    memset(sorted.starts, 0, (experts + 1) * sizeof(int32_t));
    for (int i = 0; i < job->rows * top_k; i++)
        sorted.starts[routing[i].index]++;
    for (int expert = 0; expert < experts; expert++)
        sorted.starts[expert + 1] += sorted.starts[expert];
    for (int i = job->rows * top_k - 1; i >= 0; i--) {
        int32_t assignment = --sorted.starts[routing[i].index];
        sorted.rows[assignment] = i / top_k;
        sorted.experts[assignment] = routing[i].index;
        sorted.by_row[i] =
            (struct moe_assignment){.index = assignment, .weight = routing[i].weight};
    }
}

/* For dense routing: every row is assigned to every expert. */
static void assign_all(const struct moe_job *job, struct moe_sorted_tokens sorted)
{
    const struct moe_assignment *routing = job->in[0];
    int experts = job->stage.out.width, top_k = job->stage.out.top_k, rows = job->rows;
    for (int expert = 0; expert <= experts; expert++)
        sorted.starts[expert] = expert * rows;
    for (int assignment = 0; assignment < experts * rows; assignment++) {
        sorted.rows[assignment] = assignment % rows;
        sorted.experts[assignment] = assignment / rows;
    }
    for (int i = 0; i < rows * top_k; i++)
        sorted.by_row[i] = (struct moe_assignment){.index = routing[i].index * rows + i / top_k,
                                                   .weight = routing[i].weight};
}

static void cpu(const struct moe_job *job)
{
    struct moe_sorted_tokens sorted = moe_sorted_tokens_view(job->out, job->stage.out, job->limits);
    if (job->limits->routing == MOE_ROUTING_DENSE)
        assign_all(job, sorted);
    else
        sort(job, sorted);
}

static const struct moe_activity activity = {
    .rows = {"grouping"}, .colour = "#7b3294", .order = 40};

const struct moe_op moe_op_group = {
    .name = "group",
    .summary = "sorts a router's assignments by expert",
    .result = MOE_GROUPS,
    .ports = {MOE_KEY("in", "a router's choices", .kind = MOE_ROUTING)},
    .activity = &activity,
    .shape = moe_shape_of_input,
    .cost = cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_group),
};
