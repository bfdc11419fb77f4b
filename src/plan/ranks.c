/* Which layers each rank takes, and which values pass between ranks. */
#include "plan/plan.h"

/* A tensor that two stages read, as an embedding table that is the output's matrix too, counts
 * once. */
static bool is_read_earlier(const struct moe_network *network, const struct moe_node *node,
                            int tensor)
{
    for (const struct moe_node *earlier = network->nodes; earlier < node; earlier++)
        for (int i = 0; earlier->layer < 0 && i < MOE_MAX_WEIGHTS; i++)
            if (earlier->tensors[i][MOE_MATRIX] == tensor)
                return true;
    return false;
}

double moe_outer_layers(const struct moe_network *network)
{
    double inner = 0, outer = 0;
    for (const struct moe_node *node = network->nodes; node < network->nodes + network->count;
         node++)
        for (int i = 0; i < MOE_MAX_WEIGHTS; i++) {
            double bytes = (double)node->stage.weights[i].matrix.bytes;
            if (node->layer >= 0)
                inner += bytes;
            else if (bytes > 0 && !is_read_earlier(network, node, node->tensors[i][MOE_MATRIX]))
                outer += bytes;
        }
    return inner > 0 ? outer / inner * network->resolved->layers : 0;
}

/* Rank r's layers end at round((layers + outer) * share - outer), where `share` is the part of all
 * weights that ranks 0 to r have. */
void moe_deal_layers(int layers, double outer, const double *weights, int ranks, int *counts)
{
    double total = 0, reached = 0;
    for (int rank = 0; rank < ranks; rank++)
        total += weights[rank];
    for (int rank = 0, first = 0; rank < ranks; first += counts[rank++]) {
        reached += weights[rank];
        int end = (int)lround(
            (layers + outer) * (total > 0 ? reached / total : (rank + 1.0) / ranks) - outer);
        counts[rank] = moe_min(moe_max(end, first + 1), layers - (ranks - 1 - rank)) - first;
    }
}

/* The results that are made before `border` and read from there on, in the order of their nodes.
 * Both sides of a border find the same list. */
static void add_crossing(struct moe_plan *plan, struct moe_run *run, int border, bool *crosses)
{
    const struct moe_network *network = plan->network;
    for (int node = 0; node < network->count; node++) {
        crosses[node] = false;
        for (int i = 0; node >= border && i < MOE_MAX_EDGES; i++)
            if (network->nodes[node].edges[i] >= 0)
                crosses[network->nodes[node].edges[i]] = true;
    }
    for (int node = 0; node < border; node++) {
        if (!crosses[node])
            continue;
        struct moe_buffer *buffer = &plan->buffers[plan->nodes[node].result];
        size_t bytes =
            moe_round_up(moe_plan_result_bytes(plan, node, plan->limits.rows, plan->limits.outputs),
                         MOE_CACHE_LINE);
        buffer->bytes = bytes > buffer->bytes ? bytes : buffer->bytes;
        buffer->holders |= 1U << MOE_HOST;
        run->uses[run->use_count++] = (struct moe_use){.buffer = plan->nodes[node].result,
                                                       .reads = border == run->first,
                                                       .writes = border == run->end,
                                                       .node = node};
    }
}

bool moe_plan_crossings(struct moe_plan *plan, struct moe_run *run, struct moe_arena *arena,
                        struct moe_error *error)
{
    int stages = moe_entry_count(plan->network->resolved);
    bool *crosses = moe_new(arena, bool, plan->network->count, error);
    if (!crosses || !(run->uses = moe_new(arena, struct moe_use, 2 * (size_t)stages, error)))
        return false;
    add_crossing(plan, run, run->first, crosses);
    add_crossing(plan, run, run->end, crosses);
    return true;
}
