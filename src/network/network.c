#include "network/network.h"

#include <string.h>

#include "network/weights.h"

struct binding {
    struct moe_network *network;
    int *latest; /* for each entry, the node that its name now means */
    struct moe_finder finder;
    struct moe_error *error;
};

bool moe_node_blame(const struct moe_node *node, struct moe_error *error)
{
    const char *name = node->source->name->text;
    return node->layer < 0 ? moe_fail_in(error, "stage '%s'", name)
                           : moe_fail_in(error, "layer %d, stage '%s'", node->layer, name);
}

int moe_network_list_tensor(struct moe_network *network, const struct moe_tensor *tensor)
{
    const struct moe_file *model = network->model;
    bool own = moe_file_tensor(model, tensor->name) == tensor;
    int index = own ? (int)(tensor - model->tensors) : network->tensor_count++;
    network->tensors[index] = tensor;
    return index;
}

static bool bind_weight(struct binding *work, struct moe_node *node, int slot)
{
    const struct moe_op *op = node->source->op;
    const struct moe_tensor *found[MOE_WEIGHT_TENSORS];
    if (!moe_find_weight(&work->finder, &node->source->weights[slot], &op->weights[slot], found))
        return false;
    node->stage.weights[slot].per_expert = op->weights[slot].per_expert;
    for (int i = 0; i < MOE_WEIGHT_TENSORS; i++) {
        if (found[i])
            node->stage.weights[slot].tensors[i] = *found[i];
        node->tensors[slot][i] =
            found[i] && !op->host_input ? moe_network_list_tensor(work->network, found[i]) : -1;
    }
    return true;
}

static void note_state(struct moe_network *network, const struct moe_node *node)
{
    if (!node->source->op->state)
        return;
    struct moe_state state = node->source->op->state(&node->stage);
    network->state_kinds[state.kind] = true;
    network->window = moe_max(network->window, state.window);
}

static bool add_node(struct binding *work, const struct moe_resolved_stage *source, int layer)
{
    struct moe_network *network = work->network;
    struct moe_node *node = &network->nodes[network->count];
    *node = (struct moe_node){.source = source,
                              .layer = layer,
                              .stage = {.layer = layer, .out.kind = source->op->result},
                              .all_rows = source->op->all_rows,
                              .entry = source->entry,
                              .state = network->count};
    memcpy(node->stage.options, source->options, sizeof source->options);
    for (int i = 0; i < MOE_MAX_EDGES; i++) {
        node->edges[i] = source->edges[i] >= 0 ? work->latest[source->edges[i]] : -1;
        if (i < MOE_MAX_INPUTS && source->edges[i] >= 0)
            node->stage.in[i] = network->nodes[node->edges[i]].stage.out;
    }
    if (source->op->takes_hidden)
        node->stage.in[0] = network->hidden;
    work->finder.stage = &node->stage;
    for (int slot = 0; slot < MOE_MAX_WEIGHTS; slot++)
        if (!bind_weight(work, node, slot)) {
            moe_error_append(work->error, " (for stage '%s')", source->name->text);
            return false;
        }
    work->latest[source->entry] = network->count++;
    if (source->op->shape(&node->stage, work->error)) {
        note_state(network, node);
        return true;
    }
    moe_node_blame(node, work->error);
    moe_error_append(work->error, " (in %s)", network->model->path);
    return moe_yaml_blame(work->error, source->name);
}

static bool add_stages(struct binding *work, const struct moe_stage_list *list, int layer)
{
    const struct moe_resolved_graph *resolved = work->network->resolved;
    bool in_head = moe_is_mtp_head(resolved->graph); /* all of whose tensors are its layer's */
    work->finder.prefix =
        moe_layer_prefix(resolved->graph, in_head ? resolved->first_layer : layer);
    for (int i = 0; i < list->count; i++)
        if (!add_node(work, &list->stages[i], layer))
            return false;
    for (int i = 0; layer >= 0 && i < resolved->starts[MOE_LAYER]; i++)
        if (resolved->next[i] >= 0)
            work->latest[i] = work->latest[resolved->next[i]];
    return true;
}

/* The tables in which stages look up tokens must all have a row for each token. A language model
 * gives a logit for each too. */
static bool count_tokens(struct moe_network *network, struct moe_error *error)
{
    const struct moe_node *last = &network->nodes[network->count - 1];
    bool is_language_model = moe_is_language_model(network->resolved->graph);
    const char *first = NULL;
    network->tokens = is_language_model ? last->stage.out.width : 0;
    for (const struct moe_node *node = network->nodes; node <= last; node++) {
        const struct moe_tensor *table = &node->stage.weights[0].matrix;
        if (!node->source->op->looks_up_tokens)
            continue;
        size_t rows = (size_t)table->rows * table->count;
        if (!network->tokens && rows <= MOE_MAX_DIMENSION)
            network->tokens = (int)rows;
        first = first ? first : table->name;
        if (rows == (size_t)network->tokens)
            continue;
        if (is_language_model)
            return moe_fail_at(error, last->source->name,
                               "'%s' must give a logit for each of the %zu rows of '%s' in %s, but "
                               "is %d wide",
                               last->source->name->text, rows, table->name, network->model->path,
                               network->tokens);
        if (!network->tokens)
            return moe_fail(error, "%s: '%s' has %zu rows; the most is %d", network->model->path,
                            table->name, rows, MOE_MAX_DIMENSION);
        return moe_fail(error, "%s: '%s' has %zu rows, but '%s' has %d", network->model->path,
                        table->name, rows, first, network->tokens);
    }
    return true;
}

int moe_node_groups(const struct moe_node *node)
{
    int port = moe_groups_port(&node->stage);
    return port < 0 ? -1 : node->edges[port];
}

/* A node computes all rows if some state depends on it. Tokens sorted by expert cannot be read in
 * part, so if one reader needs all their rows, the other readers take all too. That may reach
 * further nodes. */
static void mark_all_rows(struct moe_network *network)
{
    for (bool again = true; again;) {
        again = false;
        for (int at = network->count - 1; at >= 0; at--) {
            const struct moe_node *node = &network->nodes[at];
            for (int i = 0; i < MOE_MAX_INPUTS; i++)
                if (node->edges[i] >= 0 && (node->all_rows || node->source->op->state))
                    network->nodes[node->edges[i]].all_rows = true;
        }
        for (struct moe_node *node = network->nodes; node < network->nodes + network->count; node++)
            if (!node->all_rows && moe_node_groups(node) >= 0 &&
                network->nodes[moe_node_groups(node)].all_rows)
                again = node->all_rows = true;
    }
}

bool moe_node_reads_all_rows(const struct moe_node *node, int input)
{
    const struct moe_op *op = node->source->op;
    return node->all_rows || (op->state && !op->ports[input].per_result);
}

/* The host reads the last node's output rows. */
static void mark_copies(struct moe_network *network)
{
    struct moe_node *nodes = network->nodes, *last = nodes + network->count - 1;
    for (const struct moe_node *node = nodes; node <= last; node++)
        for (int i = 0; i < MOE_MAX_INPUTS; i++)
            if (node->edges[i] >= 0 && !moe_node_reads_all_rows(node, i))
                nodes[node->edges[i]].copies_outputs = nodes[node->edges[i]].all_rows;
    last->copies_outputs = last->all_rows;
}

void moe_network_mark_rows(struct moe_network *network)
{
    mark_all_rows(network);
    mark_copies(network);
}

bool moe_network_bind(struct moe_network *network, struct moe_arena *arena, struct moe_error *error)
{
    const struct moe_resolved_graph *resolved = network->resolved;
    const struct moe_file *model = network->model;
    int count = resolved->stage_count;
    size_t most_tensors =
        model->tensor_count + (size_t)count * MOE_MAX_WEIGHTS * MOE_WEIGHT_TENSORS;
    network->nodes = moe_new(arena, struct moe_node, count, error);
    network->entries = moe_entry_count(resolved);
    network->tensors = moe_arena_array(arena, most_tensors, sizeof(void *), error);
    network->tensor_count = (int)model->tensor_count;
    struct binding work = {.network = network,
                           .latest = moe_new(arena, int, network->entries, error),
                           .finder = {.model = model,
                                      .used = moe_new(arena, bool, model->tensor_count, error),
                                      .prefix = {.text = ""},
                                      .arena = arena,
                                      .error = error},
                           .error = error};
    if (!network->nodes || !network->tensors || !work.finder.used || !work.latest ||
        !add_stages(&work, &resolved->input, -1))
        return false;
    for (int i = 0; i < resolved->layer_list_count; i++)
        if (!add_stages(&work, &resolved->layer_lists[i], resolved->first_layer + i))
            return false;
    if (!add_stages(&work, &resolved->output, -1) || !count_tokens(network, error))
        return false;
    moe_network_mark_rows(network);
    network->reads = work.finder.used;
    return true;
}

bool moe_network_make(struct moe_network *network, const struct moe_resolved_graph *resolved,
                      const struct moe_file *model, struct moe_arena *arena,
                      struct moe_error *error)
{
    *network = (struct moe_network){.resolved = resolved, .model = model};
    return moe_network_bind(network, arena, error);
}

static uint64_t hash_weight(uint64_t hash, const struct moe_weight *weight)
{
    for (const struct moe_tensor *it = weight->tensors; it < weight->tensors + MOE_WEIGHT_TENSORS;
         it++)
        if (it->format && it->name)
            hash = moe_hash(hash, it->name, strlen(it->name) + 1);
    return moe_hash(hash, &weight->selected, sizeof weight->selected);
}

uint64_t moe_network_hash(const struct moe_network *network)
{
    uint64_t hash = MOE_HASH_START;
    for (const struct moe_node *node = network->nodes; node < network->nodes + network->count;
         node++) {
        hash = moe_hash(hash, node->source->op->name, strlen(node->source->op->name));
        hash = moe_hash(hash, &node->layer, sizeof node->layer);
        hash = moe_hash(hash, node->edges, sizeof node->edges);
        hash = moe_hash(hash, node->tensors, sizeof node->tensors);
        hash = moe_hash(hash, node->stage.options, sizeof node->stage.options);
        for (int i = 0; i < MOE_MAX_WEIGHTS; i++)
            hash = hash_weight(hash, &node->stage.weights[i]);
    }
    return hash;
}
