/* group: sorts the assignments by expert, so that each expert is read once for all its rows.
 * A counting sort, which keeps an expert's rows in order. */
#include <string.h>

#include "codelets/op.h"

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    (void)error;
    stage->out.width = stage->in[0].width;
    stage->out.top_k = stage->in[0].top_k;
    return true;
}

static double cost(const struct moe_stage *stage, int position)
{
    (void)position;
    return stage->out.top_k;
}

static bool cpu(const struct moe_job *job, struct moe_error *error)
{
    (void)error;
    const struct moe_choice *routing = job->in[0];
    int experts = job->stage.out.width, top_k = job->stage.out.top_k;
    int assignments = job->rows * top_k;

    /* Each start begins as its group's end, and falls as the group is filled from the back. */
    int32_t *starts = memset(job->out, 0, (experts + 1) * sizeof(int32_t));
    for (int i = 0; i < assignments; i++)
        starts[routing[i].index]++;
    for (int expert = 0; expert < experts; expert++)
        starts[expert + 1] += starts[expert];
    struct moe_groups groups = moe_groups_view(job->out, experts);
    for (int i = assignments - 1; i >= 0; i--) {
        int32_t place = --starts[routing[i].index];
        groups.rows[place] = i / top_k;
        groups.choices[i] = (struct moe_choice){place, routing[i].weight};
    }
    return true;
}

const struct moe_op moe_op_group = {
    .name = "group",
    .summary = "sorts a router's assignments by expert",
    .result = MOE_GROUPS,
    .ports = {{"in", "a router's choices", MOE_ROUTING}},
    .shape = shape,
    .cost = cost,
    .cpu = cpu,
};
