#include "plan/head.h"

#include <string.h>

/* The node of the output that the graph calls the hidden state. */
static const struct moe_node *find_hidden(const struct moe_network *network,
                                          const struct moe_yaml *name, struct moe_error *error)
{
    for (const struct moe_node *node = network->nodes; node < network->nodes + network->count - 1;
         node++)
        if (node->source->section == MOE_OUTPUT &&
            strcmp(node->source->name->text, name->text) == 0)
            return node;
    (void)moe_fail_at(error, name,
                      "'%.100s' must be a stage before the logits, in the model's output and in "
                      "the head's",
                      name->text);
    return NULL;
}

static bool check(const struct moe_network *head, const struct moe_network *model,
                  const struct moe_node *own_hidden, struct moe_error *error)
{
    const struct moe_yaml *at = head->blueprint->graph->hidden;
    int readers = 0;
    for (int i = 0; i < head->count; i++)
        readers += head->nodes[i].source->op->takes_hidden;
    if (readers != 1)
        return moe_fail_at(error, at, "one stage of the head must read the hidden state, not %d",
                           readers);
    if (own_hidden->stage.out.kind != MOE_ACTIVATIONS ||
        own_hidden->stage.out.width != head->hidden.width)
        return moe_fail_at(error, at, "the head's '%s' must be rows of %d, as the model's is",
                           at->text, head->hidden.width);
    if (head->state_kinds[MOE_WINDOWED] || head->state_kinds[MOE_RECURRENT])
        return moe_fail_at(error, at, "a head's layer may have no window or recurrent state");
    return head->tokens == model->tokens ||
           moe_fail_at(error, at, "the head gives %d logits, but the model gives %d", head->tokens,
                       model->tokens);
}

/* A copy with room for more nodes, and for their tensors. Its last node is left out for now. */
static bool open_up(struct moe_network *copy, const struct moe_network *network, int more,
                    struct moe_arena *arena, struct moe_error *error)
{
    size_t tensors = network->tensor_count + (size_t)more * MOE_MAX_WEIGHTS * MOE_WEIGHT_PARTS;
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

/* `places` has the index that each earlier guest has got. */
static int add_guest(struct moe_head *head, struct moe_node guest, const int *places, int hidden)
{
    struct moe_network *network = &head->with_guests;
    for (int i = 0; i < MOE_MAX_EDGES; i++)
        guest.edges[i] = guest.edges[i] >= 0 ? places[guest.edges[i]] : -1;
    if (guest.source->op->takes_hidden)
        guest.edges[0] = hidden;
    for (int slot = 0; slot < MOE_MAX_WEIGHTS; slot++)
        for (int *it = guest.tensors[slot]; it < guest.tensors[slot] + MOE_WEIGHT_PARTS; it++)
            if (*it >= 0)
                *it = moe_network_list_tensor(network, head->network.tensors[*it]);
    guest.is_guest = true;
    guest.layer = -1;
    guest.entry += moe_entry_count(network->blueprint);
    guest.state = network->count;
    return append(network, guest);
}

/* The guests are the nodes that have state, or on which some state depends. They go before the
 * logits, which stay last. */
static bool add_guests(struct moe_head *head, const struct moe_network *model, int hidden,
                       struct moe_arena *arena, struct moe_error *error)
{
    struct moe_network *own = &head->network, *network = &head->with_guests;
    int *places = moe_new(arena, int, own->count, error);
    if (!places || !open_up(network, model, own->count, arena, error))
        return false;
    for (int i = 0; i < own->count; i++) {
        struct moe_node *node = &own->nodes[i];
        node->stage.kv_types = model->nodes->stage.kv_types;
        bool writes_state = node->all_rows || node->source->op->state;
        node->state = places[i] = writes_state ? add_guest(head, *node, places, hidden) : -1;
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

static size_t count_own_bytes(const struct moe_head *head)
{
    size_t bytes = 0;
    for (size_t i = 0; i < head->network.model->tensor_count; i++)
        if (head->network.tensors[i] && !head->with_guests.tensors[i])
            bytes += head->network.tensors[i]->bytes;
    return bytes;
}

struct moe_head *moe_head_make(const struct moe_network *model, struct moe_params params,
                               struct moe_arena *arena, struct moe_error *error)
{
    const struct moe_graph *graph = params.graph;
    if (!graph->head || model->blueprint->skipped_layers == 0) {
        moe_error_set(error, false, "%s has no prediction head",
                      graph->head ? model->model->path : graph->path);
        return NULL;
    }
    params.graph = graph->head;
    const struct moe_node *hidden = find_hidden(model, graph->head->hidden, error), *own;
    struct moe_head *head = hidden ? moe_new(arena, struct moe_head, 1, error) : NULL;
    if (!head)
        return NULL;
    struct moe_network *network = &head->network;
    *network = (struct moe_network){&head->blueprint, model->model, .hidden = hidden->stage.out};
    if (!moe_blueprint_make(&head->blueprint, &params, arena, error) ||
        !moe_network_bind(network, arena, error) ||
        !(own = find_hidden(network, graph->head->hidden, error)) ||
        !check(network, model, own, error) ||
        !add_guests(head, model, (int)(hidden - model->nodes), arena, error) ||
        !keep_own_hidden(network, (int)(own - network->nodes), arena, error))
        return NULL;
    head->weight_bytes = count_own_bytes(head);
    return head;
}
