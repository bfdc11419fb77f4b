#include "network/mtp_head.h"

#include <string.h>

bool moe_has_mtp_head(const struct moe_network *model)
{
    const struct moe_resolved_graph *resolved = model->resolved;
    if (!resolved->graph->head || resolved->skipped_layers == 0)
        return false;
    for (size_t i = 0; i < model->model->tensor_count; i++)
        if (moe_has_layer_prefix(resolved->graph, resolved->layers, model->model->tensors[i].name))
            return true;
    return false;
}

/* ---- Checks ---- */

static int hidden_node(const struct moe_network *network, const struct moe_graph *head)
{
    const struct moe_resolved_stage *stage = moe_hidden_stage(&network->resolved->output, head);
    int index = 0;
    while (network->nodes[index].source != stage)
        index++;
    return index;
}

static bool check_network(const struct moe_network *head, const struct moe_network *model,
                          struct moe_error *error)
{
    const struct moe_graph *graph = head->resolved->graph;
    const struct moe_yaml *at = graph->hidden;
    if (head->nodes[hidden_node(head, graph)].stage.out.width != head->hidden.width)
        return moe_fail_at(error, at, "the head's '%s' must be %d wide, as the model's is",
                           at->text, head->hidden.width);
    if (head->state_kinds[MOE_WINDOWED] || head->state_kinds[MOE_RECURRENT])
        return moe_fail_at(error, at, "a head's layer must not have a window or recurrent state");
    return head->tokens == model->tokens ||
           moe_fail_at(error, at, "the head gives %d logits, but the model gives %d", head->tokens,
                       model->tokens);
}

/* ---- The two networks ---- */

/* A copy with room for more nodes, and for their tensors. The copy lacks the last node, for the
 * caller to append. */
static bool open_up(struct moe_network *copy, const struct moe_network *network, int more,
                    struct moe_arena *arena, struct moe_error *error)
{
    size_t tensors = network->tensor_count + (size_t)more * MOE_MAX_WEIGHTS * MOE_WEIGHT_TENSORS;
    struct moe_network wider = *network;
    if (!(wider.nodes = moe_new(arena, struct moe_node, network->count + more, error)) ||
        !(wider.tensors = moe_arena_array(arena, tensors, sizeof(void *), error)))
        return false;
    memcpy(wider.nodes, network->nodes, --wider.count * sizeof *wider.nodes);
    memcpy((void *)wider.tensors, (const void *)network->tensors,
           network->tensor_count * sizeof(void *));
    *copy = wider;
    return true;
}

static int append(struct moe_network *network, struct moe_node node)
{
    network->nodes[network->count] = node;
    return network->count++;
}

/* `indices` has the model's index of each earlier cache writer. */
static int add_cache_writer(struct moe_mtp_head *head, struct moe_node writer, const int *indices,
                            int hidden)
{
    struct moe_network *network = &head->with_mtp_cache;
    for (int i = 0; i < MOE_MAX_EDGES; i++)
        writer.edges[i] = writer.edges[i] >= 0 ? indices[writer.edges[i]] : -1;
    if (writer.source->op->takes_hidden)
        writer.edges[0] = hidden;
    for (int slot = 0; slot < MOE_MAX_WEIGHTS; slot++)
        for (int *it = writer.tensors[slot]; it < writer.tensors[slot] + MOE_WEIGHT_TENSORS; it++)
            if (*it >= 0)
                *it = moe_network_list_tensor(network, head->network.tensors[*it]);
    writer.writes_mtp_cache = true;
    writer.layer = -1;
    writer.entry += moe_entry_count(network->resolved);
    writer.state = network->count;
    return append(network, writer);
}

/* The cache writers are the nodes that have state, or on which some state depends. They go before
 * the logits, which stay last. */
static bool add_cache_writers(struct moe_mtp_head *head, const struct moe_network *model,
                              int hidden, struct moe_arena *arena, struct moe_error *error)
{
    struct moe_network *own = &head->network, *network = &head->with_mtp_cache;
    int *indices = moe_new(arena, int, own->count, error);
    if (!indices || !open_up(network, model, own->count, arena, error))
        return false;
    for (int i = 0; i < own->count; i++) {
        struct moe_node *node = &own->nodes[i];
        node->stage.kv_types = model->nodes->stage.kv_types;
        bool writes_state = node->all_rows || node->source->op->state;
        node->state = indices[i] =
            writes_state ? add_cache_writer(head, *node, indices, hidden) : -1;
    }
    int logits = append(network, model->nodes[model->count - 1]);
    network->nodes[logits].state = logits;
    network->entries += own->entries;
    network->state_kinds[MOE_PAGED] = true;
    moe_network_mark_rows(network);
    return true;
}

/* A draft's next token needs a hidden state that the model has not computed, and the head's own
 * stands in for it. So the stage that reads hidden states runs again, to keep that one. */
static bool keep_own_hidden(struct moe_network *head, int hidden, struct moe_arena *arena,
                            struct moe_error *error)
{
    const struct moe_node *reader = head->nodes, *logits = head->nodes + head->count - 1;
    while (!reader->source->op->takes_hidden)
        reader++;
    if (!open_up(head, head, 1, arena, error))
        return false;
    head->nodes[append(head, *reader)].edges[0] = hidden;
    append(head, *logits);
    return true;
}

static size_t count_own_bytes(const struct moe_mtp_head *head)
{
    size_t bytes = 0;
    for (size_t i = 0; i < head->network.model->tensor_count; i++)
        if (head->network.tensors[i] && !head->with_mtp_cache.tensors[i])
            bytes += head->network.tensors[i]->bytes;
    return bytes;
}

struct moe_mtp_head *moe_mtp_head_make(const struct moe_network *model, struct moe_params params,
                                       struct moe_arena *arena, struct moe_error *error)
{
    const struct moe_graph *graph = params.graph->head;
    if (!moe_has_mtp_head(model)) {
        moe_error_set(error, false, "%s has no MTP head",
                      graph ? model->model->path : params.graph->path);
        return NULL;
    }
    struct moe_mtp_head *head = moe_new(arena, struct moe_mtp_head, 1, error);
    if (!head || !moe_resolve_mtp_graph(&head->resolved, model->resolved, params, arena, error))
        return NULL;
    int hidden = hidden_node(model, graph);
    struct moe_network *network = &head->network;
    *network = (struct moe_network){.resolved = &head->resolved,
                                    .model = model->model,
                                    .hidden = model->nodes[hidden].stage.out};
    if (!moe_network_bind(network, arena, error) || !check_network(network, model, error) ||
        !add_cache_writers(head, model, hidden, arena, error) ||
        !keep_own_hidden(network, hidden_node(network, graph), arena, error))
        return NULL;
    head->weight_bytes = count_own_bytes(head);
    return head;
}
