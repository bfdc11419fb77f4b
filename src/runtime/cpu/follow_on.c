/* In decode, a task that makes the next one ready keeps it on its worker. An idle one would
 * otherwise steal it, with cold caches. Only the default policy is overruled like this. */
#include "runtime/core/internal.h"

/* By another stage of its layer that has not ended. */
static bool is_outranked(const struct moe_lane *lane, int node)
{
    const struct moe_network *network = lane->plan->network;
    const struct moe_node *own = &network->nodes[node];
    for (int way = -1; way <= 1; way += 2)
        for (int i = node + way;
             i >= 0 && i < network->count && network->nodes[i].layer == own->layer; i += way)
            if (network->nodes[i].source->priority > own->source->priority && lane->unended[i])
                return true;
    return false;
}

/* Whether `next` has waited for `node`, which is ending, and waits for nothing else. */
static bool releases(const struct moe_lane *lane, int node, int next)
{
    const int *edges = lane->plan->network->nodes[next].edges;
    bool waits_for_us = false, waits_for_others = false;
    for (int i = 0; i < MOE_MAX_EDGES; i++) {
        waits_for_us |= edges[i] == node;
        waits_for_others |= edges[i] >= 0 && lane->unended[edges[i]];
    }
    return waits_for_us && !waits_for_others;
}

/* Where the graph forks, each further branch needs a worker. */
static void free_workers(const struct moe_lane *lane, int node)
{
    const struct moe_network *network = lane->plan->network;
    int branches = 0;
    for (int i = node + 1;
         i < network->count && network->nodes[i].layer == network->nodes[node + 1].layer; i++)
        branches += releases(lane, node, i);
    if (branches > 1 && lane->plan->schedule.overlap)
        moe_teams_dismiss(lane->runtime->teams, branches - 1);
}

/* The host may list a task that has already ended. Only its predecessor would use that pointer, and
 * that has ended too; to any other node it is merely a reason to leave the choice to the policy. */
void moe_lane_follow_on(struct moe_lane *lane, const struct moe_run *run)
{
    int node = run->end - 1;
    const struct moe_network *network = lane->plan->network;
    if (!lane->unended)
        return;
    if (node + 1 == network->count) {
        moe_teams_dismiss(lane->runtime->teams, lane->runtime->teams->count);
        return;
    }
    for (int i = run->first; i <= node; i++)
        lane->unended[i] = NULL;
    free_workers(lane, node);
    /* StarPU reads these when the task becomes ready, which it cannot before this one ends. */
    struct starpu_task *task = releases(lane, node, node + 1) ? lane->unended[node + 1] : NULL;
    if (task && !is_outranked(lane, node + 1)) {
        task->workerid = starpu_worker_get_id();
        task->execute_on_a_specific_worker = 1;
    }
}
