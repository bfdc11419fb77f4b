#include "plan/plan.h"

#include <string.h>

#include "codelets/cuda/cuda.h"

/* Each stage of the graph has its own buffers on a device, and reuses them in every layer. Stages
 * never share: that would be an edge that the graph does not have, and could stop them from
 * overlapping. */
enum { RESULT, ODD_RESULT, WORKSPACE, BUFFERS_A_STAGE };

/* A result that goes to the next layer is still being read when that layer makes its own. So odd
 * layers write it to a second buffer, ODD_RESULT. */
static bool is_carried(const struct moe_resolved_graph *resolved, const struct moe_node *node)
{
    for (int i = 0; i < resolved->starts[MOE_LAYER]; i++)
        if (resolved->next[i] == node->entry)
            return true;
    return false;
}

static int buffer_of(const struct moe_plan *plan, int node, int kind)
{
    int stage =
        plan->nodes[node].device.id * plan->network->entries + plan->network->nodes[node].entry;
    return BUFFERS_A_STAGE * stage + kind;
}

static int reserve(struct moe_plan *plan, int node, int kind, size_t bytes)
{
    int device = plan->nodes[node].device.id;
    struct moe_buffer *buffer = &plan->buffers[buffer_of(plan, node, kind)];
    if (bytes > buffer->bytes)
        buffer->bytes = moe_round_up(bytes, MOE_CACHE_LINE);
    buffer->writer = device;
    buffer->holders |= 1U << device;
    return bytes ? (int)(buffer - plan->buffers) : -1;
}

static size_t measure(const struct moe_plan *plan, int node, moe_size_fn *size)
{
    return size ? size(&plan->network->nodes[node].stage, &plan->limits) : 0;
}

static void add_node(struct moe_plan *plan, int index)
{
    const struct moe_node *node = &plan->network->nodes[index];
    const struct moe_op *op = node->source->op;
    struct moe_node_plan *own = &plan->nodes[index];
    bool odd = node->layer % 2 == 1 && is_carried(plan->network->resolved, node);
    size_t result = moe_plan_result_bytes(plan, index, plan->limits.rows, plan->limits.outputs);
    if (own->device.elsewhere) { /* the result gets room only if it is sent here */
        own->result = buffer_of(plan, index, odd ? ODD_RESULT : RESULT);
        own->workspace = -1;
        return;
    }
    /* An MTP head's cache writer may compute no row, but its task still names a result. */
    own->result = reserve(plan, index, odd ? ODD_RESULT : RESULT, result ? result : 1);
    own->workspace =
        reserve(plan, index, WORKSPACE,
                measure(plan, index, own->device.id ? op->cuda->workspace : op->workspace));
    size_t on_cpu = own->device.cached ? measure(plan, index, op->workspace) : 0;
    plan->hybrid_bytes = on_cpu > plan->hybrid_bytes ? on_cpu : plan->hybrid_bytes;
    for (const int *edge = node->edges; edge < node->edges + MOE_MAX_EDGES; edge++) {
        if (*edge < 0)
            continue;
        bool routes = plan->limits.routing == MOE_ROUTING_HOST && *edge == moe_node_groups(node);
        plan->buffers[plan->nodes[*edge].result].holders |=
            1U << own->device.id | (routes || own->device.cached) << MOE_HOST;
    }
}

bool moe_plan_make(struct moe_plan *plan, const struct moe_network *network,
                   struct moe_limits limits, struct moe_schedule schedule, struct moe_arena *arena,
                   struct moe_error *error)
{
    *plan = (struct moe_plan){.network = network, .limits = limits, .schedule = schedule};
    plan->buffer_count = BUFFERS_A_STAGE * network->entries * (schedule.devices ? MOE_DEVICES : 1);
    plan->nodes = moe_new(arena, struct moe_node_plan, network->count, error);
    plan->buffers = moe_new(arena, struct moe_buffer, plan->buffer_count, error);
    if (!plan->nodes || !plan->buffers)
        return false;
    for (int i = 0; i < network->count; i++) {
        if (schedule.devices)
            plan->nodes[i].device = schedule.devices[i];
        add_node(plan, i);
    }
    plan->buffers[plan->nodes[network->count - 1].result].holders |= 1U << MOE_HOST;
    return moe_plan_runs(plan, arena, error);
}

int moe_plan_rows(const struct moe_plan *plan, int node)
{
    return plan->network->nodes[node].all_rows ? plan->limits.rows : plan->limits.outputs;
}

bool moe_plan_has_only_outputs(const struct moe_plan *plan, int node)
{
    return !plan->network->nodes[node].all_rows && !plan->limits.decode;
}

size_t moe_plan_output_offset(const struct moe_plan *plan, int node)
{
    const struct moe_node *own = &plan->network->nodes[node];
    if (!own->copies_outputs || plan->limits.decode)
        return 0;
    return moe_round_up(moe_value_bytes(own->stage.out, &plan->limits, plan->limits.rows),
                        MOE_CACHE_LINE);
}

void moe_plan_copy_outputs(const struct moe_plan *plan, int node, const struct moe_batch *batch,
                           void *result)
{
    size_t offset = moe_plan_output_offset(plan, node);
    size_t row_bytes = moe_value_bytes(plan->network->nodes[node].stage.out, &plan->limits, 1);
    char *rows = result;
    for (int i = 0; offset && i < batch->output_count; i++)
        memcpy(rows + offset + i * row_bytes, rows + moe_batch_outputs(batch)[i] * row_bytes,
               row_bytes);
}

size_t moe_plan_result_bytes(const struct moe_plan *plan, int node, int count, int output_count)
{
    const struct moe_node *own = &plan->network->nodes[node];
    size_t offset = output_count > 0 ? moe_plan_output_offset(plan, node) : 0;
    int rows = offset ? output_count : moe_node_rows(own, count, output_count);
    return offset + moe_value_bytes(own->stage.out, &plan->limits, rows);
}

int moe_plan_quantized_input(const struct moe_plan *plan, int node)
{
    const struct moe_node *nodes = plan->network->nodes;
    int maker = nodes[node].edges[0];
    if (maker < 0 || plan->nodes[maker].device.id != plan->nodes[node].device.id ||
        plan->nodes[maker].workspace < 0 || nodes[maker].layer != nodes[node].layer ||
        is_carried(plan->network->resolved, &nodes[maker]))
        return -1;
    bool reads_copy =
        !moe_node_reads_all_rows(&nodes[node], 0) && moe_plan_output_offset(plan, maker);
    return nodes[maker].source->op->cuda->quantizes_output && !reads_copy ? maker : -1;
}

size_t moe_plan_state_bytes(const struct moe_plan *plan, int node)
{
    const struct moe_node *own = &plan->network->nodes[node];
    const struct moe_op *op = own->source->op;
    if (plan->nodes[node].device.elsewhere || !op->state ||
        moe_is_mtp_head(plan->network->resolved->graph))
        return 0;
    struct moe_state state = op->state(&own->stage);
    size_t page_bytes =
        plan->nodes[node].device.id ? op->cuda->page_bytes(&own->stage) : state.page_bytes;
    return moe_size_mul(page_bytes, plan->limits.pages[state.kind]);
}
