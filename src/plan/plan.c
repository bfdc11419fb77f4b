#include "plan/plan.h"

#include "codelets/cuda/cuda.h"

/* Each stage of the graph has its own buffers, and reuses them in every layer. Stages never share:
 * that would be an edge that the graph does not have, and could stop them from overlapping. */
enum { RESULT, ODD_RESULT, WORKSPACE, BUFFERS_A_STAGE };

/* A result that goes to the next layer is still being read when that layer makes its own. */
static bool is_carried(const struct moe_blueprint *blueprint, const struct moe_node *node)
{
    for (int i = 0; i < blueprint->starts[MOE_LAYER]; i++)
        if (blueprint->stages[i].next == node->source)
            return true;
    return false;
}

static int reserve(struct moe_plan *plan, int buffer, size_t bytes)
{
    if (bytes > plan->buffer_bytes[buffer])
        plan->buffer_bytes[buffer] = moe_round_up(bytes, MOE_CACHE_LINE);
    return bytes ? buffer : -1;
}

static size_t workspace_bytes(const struct moe_plan *plan, const struct moe_node *node)
{
    const struct moe_op *op = node->source->op;
    moe_size_fn *measure = plan->schedule.gpu && !op->fed ? op->cuda->workspace : op->workspace;
    return measure ? measure(&node->stage, &plan->limits) : 0;
}

bool moe_plan_make(struct moe_plan *plan, const struct moe_network *network,
                   struct moe_limits limits, struct moe_schedule schedule, struct moe_arena *arena,
                   struct moe_error *error)
{
    *plan = (struct moe_plan){network, limits, schedule};
    plan->buffer_count = BUFFERS_A_STAGE * network->blueprint->starts[MOE_SECTION_COUNT];
    plan->nodes = moe_new(arena, struct moe_node_plan, network->count, error);
    plan->buffer_bytes = moe_new(arena, size_t, plan->buffer_count, error);
    if (!plan->nodes || !plan->buffer_bytes)
        return false;
    for (int i = 0; i < network->count; i++) {
        const struct moe_node *node = &network->nodes[i];
        int first = BUFFERS_A_STAGE * node->source->index;
        bool odd = node->layer % 2 == 1 && is_carried(network->blueprint, node);
        size_t result = moe_value_bytes(node->stage.out, &limits, moe_plan_rows(plan, i));
        plan->nodes[i].result = reserve(plan, first + (odd ? ODD_RESULT : RESULT), result);
        plan->nodes[i].workspace = reserve(plan, first + WORKSPACE, workspace_bytes(plan, node));
    }
    for (int i = 0; i < plan->buffer_count; i++)
        plan->total_bytes = moe_size_add(plan->total_bytes, plan->buffer_bytes[i]);
    return moe_plan_runs(plan, arena, error);
}

int moe_plan_rows(const struct moe_plan *plan, int node)
{
    return plan->network->nodes[node].all_rows ? plan->limits.rows : plan->limits.outputs;
}

size_t moe_plan_state_bytes(const struct moe_plan *plan, int node)
{
    const struct moe_node *of = &plan->network->nodes[node];
    const struct moe_op *op = of->source->op;
    moe_size_fn *measure = plan->schedule.gpu && !op->fed ? op->cuda->state : op->state;
    return measure ? measure(&of->stage, &plan->limits) : 0;
}

size_t moe_plan_total_state_bytes(const struct moe_plan *plan)
{
    size_t total = 0;
    for (int i = 0; i < plan->network->count; i++)
        total = moe_size_add(total, moe_plan_state_bytes(plan, i));
    return total;
}
