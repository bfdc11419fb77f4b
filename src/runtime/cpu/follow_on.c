#include "runtime/cpu/follow_on.h"

#include "runtime/core/scheduler.h"
#include "runtime/cpu/parking.h"
#include "runtime/cpu/team.h"

/* One for each node: its task, until that ends. The host sets it once the task is submitted. The
 * task clears it as it ends, and other tasks read it as they end. */
struct moe_follow_on {
    _Atomic(struct starpu_task *) unended;
};

bool moe_follow_on_open_set(struct moe_buffer_set *set, struct moe_error *error)
{
    const struct moe_plan *plan = set->plan;
    struct moe_runtime *runtime = set->runtime;
    bool has_short_stages = plan->schedule.small && plan->limits.routing != MOE_ROUTING_HOST;
    bool follows_on = has_short_stages && moe_has(runtime->config, MOE_FOLLOW_ON);
    set->lingers = has_short_stages && moe_has(runtime->config, MOE_LINGERING);
    return !follows_on || (set->follow_on = moe_new(&runtime->arena, struct moe_follow_on,
                                                    plan->network->count, error));
}

void moe_follow_on_list(struct moe_buffer_set *set, const struct moe_run *run,
                        struct starpu_task *task)
{
    for (int node = run->first; set->follow_on && node < run->end; node++)
        set->follow_on[node].unended = task;
}

void moe_follow_on_clear(struct moe_buffer_set *set)
{
    moe_follow_on_list(set, &(struct moe_run){.end = set->plan->network->count}, NULL);
}

/* Whether a stage of its layer with a higher priority has yet to end. */
static bool is_outranked(const struct moe_buffer_set *set, int node)
{
    const struct moe_network *network = set->plan->network;
    const struct moe_node *own = &network->nodes[node];
    for (int way = -1; way <= 1; way += 2)
        for (int i = node + way;
             i >= 0 && i < network->count && network->nodes[i].layer == own->layer; i += way)
            if (network->nodes[i].source->priority > own->source->priority &&
                set->follow_on[i].unended)
                return true;
    return false;
}

/* Whether `next` has waited for `node`, which is ending, and waits for nothing else. */
static bool releases(const struct moe_buffer_set *set, int node, int next)
{
    const int *edges = set->plan->network->nodes[next].edges;
    bool waits_for_us = false, waits_for_others = false;
    for (int i = 0; i < MOE_MAX_EDGES; i++) {
        waits_for_us |= edges[i] == node;
        waits_for_others |= edges[i] >= 0 && set->follow_on[edges[i]].unended;
    }
    return waits_for_us && !waits_for_others;
}

/* Where the graph forks, each further branch needs a worker. */
static void free_workers(const struct moe_buffer_set *set, int node)
{
    const struct moe_network *network = set->plan->network;
    int branches = 0;
    for (int i = node + 1;
         i < network->count && network->nodes[i].layer == network->nodes[node + 1].layer; i++)
        branches += releases(set, node, i);
    if (branches > 1 && set->plan->schedule.overlap)
        moe_teams_dismiss(set->runtime->teams, branches - 1);
}

/* The host may list a task that has already ended. Only its predecessor would use that pointer, and
 * that has ended too; to any other node it is merely a reason to leave the choice to the policy. */
void moe_follow_on(struct moe_buffer_set *set, const struct moe_run *run)
{
    int node = run->end - 1;
    const struct moe_network *network = set->plan->network;
    if (!set->follow_on)
        return;
    if (node + 1 == network->count) {
        moe_teams_dismiss(set->runtime->teams, STARPU_NMAXWORKERS);
        return;
    }
    moe_follow_on_list(set, run, NULL);
    free_workers(set, node);
    /* StarPU reads these when the task becomes ready, which it cannot before this one ends. */
    struct starpu_task *task =
        releases(set, node, node + 1) ? set->follow_on[node + 1].unended : NULL;
    int worker = starpu_worker_get_id();
    if (task && !is_outranked(set, node + 1) && !moe_is_parked(set->runtime, worker)) {
        task->workerid = worker;
        task->execute_on_a_specific_worker = 1;
    }
}
