#include "plan/network.h"

#include <string.h>

#include "base/names.h"

enum { MAX_NODES = 100000, NAME_BYTES = 512 };

struct binding {
    struct moe_network *network;
    int *latest; /* for each blueprint stage, the node that its name now means */
    char prefix[NAME_BYTES / 2];
    struct moe_error *error;
};

bool moe_node_blame(const struct moe_node *node, struct moe_error *error)
{
    const char *name = node->source->name->text;
    return node->layer < 0 ? moe_fail_in(error, "stage '%s'", name)
                           : moe_fail_in(error, "layer %d, stage '%s'", node->layer, name);
}

static void set_prefix(struct binding *work, int layer)
{
    static const char variable[] = "$layer";
    const struct moe_yaml *prefix = work->network->blueprint->graph->prefix;
    const char *text = prefix && layer >= 0 ? prefix->text : "", *at = strstr(text, variable);
    if (at)
        snprintf(work->prefix, sizeof work->prefix, "%.*s%d%s", (int)(at - text), text, layer,
                 at + strlen(variable));
    else
        snprintf(work->prefix, sizeof work->prefix, "%s", text);
}

/* Returns the tensor's index, or -1. */
static int take_tensor(struct binding *work, const char *name, const char *suffix,
                       struct moe_tensor *tensor)
{
    char whole[NAME_BYTES];
    snprintf(whole, sizeof whole, "%s%s%s", work->prefix, name, suffix);
    const struct moe_tensor *found = moe_gguf_tensor(work->network->model, whole);
    if (!found)
        return -1;
    *tensor = *found;
    int index = (int)(found - work->network->model->tensors);
    work->network->used[index] = true;
    return index;
}

static bool report_missing(const struct binding *work, const struct moe_yaml *name)
{
    static const char suffix[] = ".weight";
    const struct moe_gguf *model = work->network->model;
    struct moe_hint hint = {name->text};
    size_t skipped = strlen(work->prefix);
    for (size_t i = 0; i < model->tensor_count; i++) {
        const char *other = model->tensors[i].name, *end = strrchr(other, '.');
        if (strncmp(other, work->prefix, skipped) == 0 && end && end >= other + skipped &&
            strcmp(end, suffix) == 0) {
            char stem[NAME_BYTES];
            snprintf(stem, sizeof stem, "%.*s", (int)(end - other - skipped), other + skipped);
            moe_hint_offer(&hint, stem);
        }
    }
    (void)moe_fail_at(work->error, name, "%s has no tensor '%s%.100s%s'", model->path, work->prefix,
                      name->text, suffix);
    return moe_hint_append(&hint, work->error);
}

static bool bind_weight(struct binding *work, struct moe_node *node, int slot)
{
    const struct moe_yaml *names = node->source->weights[slot], *name;
    struct moe_weight *weight = &node->stage.weights[slot];
    int *tensors = node->tensors[slot];
    tensors[0] = tensors[1] = -1;
    for (int i = 0; (name = moe_yaml_nth(names, i)); i++) {
        tensors[0] = take_tensor(work, name->text, ".weight", &weight->matrix);
        if (tensors[0] < 0)
            continue;
        if (!node->source->op->weights[slot].no_bias)
            tensors[1] = take_tensor(work, name->text, ".bias", &weight->bias);
        return true;
    }
    return !names || report_missing(work, moe_yaml_nth(names, 0));
}

static bool add_node(struct binding *work, const struct moe_blueprint_stage *source, int layer)
{
    struct moe_network *network = work->network;
    struct moe_node *node = &network->nodes[network->count];
    *node = (struct moe_node){source, layer, .stage.out.kind = source->op->result};
    memcpy(node->stage.options, source->options, sizeof source->options);
    for (int i = 0; i < MOE_MAX_EDGES; i++) {
        node->edges[i] = source->edges[i] ? work->latest[source->edges[i]->index] : -1;
        if (i < MOE_MAX_INPUTS && source->edges[i])
            node->stage.in[i] = network->nodes[node->edges[i]].stage.out;
    }
    for (int slot = 0; slot < MOE_MAX_WEIGHTS; slot++)
        if (!bind_weight(work, node, slot))
            return false;
    work->latest[source->index] = network->count++;
    if (source->op->shape(&node->stage, work->error))
        return true;
    moe_node_blame(node, work->error);
    moe_error_append(work->error, " (in %s)", network->model->path);
    return moe_yaml_blame(work->error, source->name);
}

static bool add_section(struct binding *work, enum moe_section section, int layer)
{
    const struct moe_blueprint *blueprint = work->network->blueprint;
    set_prefix(work, layer);
    for (int i = blueprint->starts[section]; i < blueprint->starts[section + 1]; i++)
        if (!add_node(work, blueprint->order[i], layer))
            return false;
    for (int i = 0; section == MOE_LAYER && i < blueprint->starts[MOE_LAYER]; i++)
        if (blueprint->stages[i].next)
            work->latest[i] = work->latest[blueprint->stages[i].next->index];
    return true;
}

/* A stage with no ports reads the tokens, and its first weight has a row for each. */
static bool check_logits(const struct moe_network *network, struct moe_error *error)
{
    const struct moe_node *last = &network->nodes[network->count - 1];
    for (const struct moe_node *node = network->nodes; node < last; node++) {
        const struct moe_tensor *table = &node->stage.weights[0].matrix;
        if (!node->source->op->ports[0].key && table->rows != last->stage.out.width)
            return moe_fail_at(error, last->source->name,
                               "'%s' must give a logit for each of the %d rows of '%s' in %s, but "
                               "is %d wide",
                               last->source->name->text, table->rows, table->name,
                               network->model->path, last->stage.out.width);
    }
    return true;
}

int moe_node_groups(const struct moe_node *node)
{
    for (int i = 0; i < MOE_MAX_INPUTS; i++)
        if (node->stage.in[i].kind == MOE_GROUPS)
            return node->edges[i];
    return -1;
}

/* Groups cannot be read in part, so where one reader needs all their rows, the others take all too.
 */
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

/* Names every unused tensor, in as few lines as will hold them. */
static void warn_of_unused(const struct binding *work)
{
    const struct moe_gguf *model = work->network->model;
    char list[900] = "";
    for (size_t i = 0; i <= model->tensor_count; i++) {
        bool end = i == model->tensor_count;
        if (!end && work->network->used[i])
            continue;
        if (*list && (end || strlen(list) + strlen(model->tensors[i].name) + 8 > sizeof list)) {
            moe_warn("the graph leaves these tensors unused: %s", list);
            *list = '\0';
        }
        if (!end)
            moe_list_add(list, sizeof list, model->tensors[i].name);
    }
}

bool moe_network_make(struct moe_network *network, const struct moe_blueprint *blueprint,
                      const struct moe_gguf *model, struct moe_arena *arena,
                      struct moe_error *error)
{
    int stages = blueprint->starts[MOE_SECTION_COUNT];
    int in_layer = blueprint->starts[MOE_LAYER + 1] - blueprint->starts[MOE_LAYER];
    int count = stages + (blueprint->layers - 1) * in_layer;
    if (count > MAX_NODES)
        return moe_fail_at(error, blueprint->graph->repeat,
                           "%d layers make %d stages in all; the most is %d", blueprint->layers,
                           count, MAX_NODES);
    *network = (struct moe_network){blueprint, model, moe_new(arena, struct moe_node, count, error),
                                    .used = moe_new(arena, bool, model->tensor_count, error)};
    struct binding work = {network, moe_new(arena, int, stages, error), .error = error};
    if (!network->nodes || !network->used || !work.latest || !add_section(&work, MOE_INPUT, -1))
        return false;
    for (int layer = 0; layer < blueprint->layers; layer++)
        if (!add_section(&work, MOE_LAYER, layer))
            return false;
    if (!add_section(&work, MOE_OUTPUT, -1) || !check_logits(network, error))
        return false;
    mark_all_rows(network);
    warn_of_unused(&work);
    return true;
}
