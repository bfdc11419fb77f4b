#include "yaml/resolved.h"

#include <string.h>

#include "yaml/stage_list.h"

enum { MAX_STAGES = 100000 };

/* Leaves `count` alone if the node is absent, auto, or known only to a model. */
static bool read_count(const struct moe_params *params, const struct moe_yaml *node,
                       struct moe_option option, int *count, struct moe_error *error)
{
    double value = NAN;
    if (node && !moe_params_value(params, node, &option, &value, error))
        return false;
    if (!isnan(value))
        *count = (int)value;
    return true;
}

static bool read_counts(struct moe_resolved_graph *resolved, const struct moe_params *params,
                        struct moe_error *error)
{
    const struct moe_graph *graph = params->graph;
    const struct moe_option repeat = {.key = "repeat", .least = 1, .most = MOE_MAX_LAYERS};
    const struct moe_option batch = {
        .key = "batch_size", .least = 1, .most = MOE_MAX_BATCH, .fallback = "auto"};
    const struct moe_option depth = {
        .key = "pipeline_depth", .most = MOE_MAX_DEPTH, .fallback = "auto"};
    const struct moe_option routing = {
        .key = "routing", .type = MOE_CHOICE, .choices = "auto, device, host, dense"};
    const struct moe_option skip = {.key = "skip_last", .most = MOE_MAX_LAYERS};
    resolved->batch_size = resolved->pipeline_depth = MOE_AUTO;
    return read_count(params, graph->repeat, repeat, &resolved->layers, error) &&
           read_count(params, graph->skip_last, skip, &resolved->skipped_layers, error) &&
           read_count(params, graph->batch_size, batch, &resolved->batch_size, error) &&
           read_count(params, graph->pipeline_depth, depth, &resolved->pipeline_depth, error) &&
           read_count(params, graph->prefill_routing, routing, &resolved->prefill_routing, error) &&
           read_count(params, graph->decode_routing, routing, &resolved->decode_routing, error);
}

static bool outline_entry(struct moe_stage_lister *work, enum moe_section section,
                          const struct moe_yaml_item *item, int index)
{
    struct moe_entry *entry = &work->entries[index];
    entry->count = item->value->type == MOE_YAML_LIST ? item->value->count : 1;
    entry->alternatives =
        moe_new(work->arena, struct moe_resolved_stage, entry->count, work->error);
    moe_table_add(&work->names[section], item->key->text, strlen(item->key->text), index);
    for (int i = 0; entry->alternatives && i < entry->count; i++) {
        entry->alternatives[i] = (struct moe_resolved_stage){.name = item->key,
                                                             .body = moe_yaml_nth(item->value, i),
                                                             .section = section,
                                                             .entry = index};
        if (!moe_stage_outline(&entry->alternatives[i], work->error))
            return false;
        const struct moe_yaml *body = entry->alternatives[i].body;
        if (i + 1 < entry->count && !moe_yaml_get(body, "if") && !moe_yaml_get(body, "unless"))
            moe_warn_at(body,
                        "this has no 'if' or 'unless', so the alternatives after it never run");
    }
    return entry->alternatives != NULL;
}

static bool outline(struct moe_stage_lister *work)
{
    struct moe_resolved_graph *resolved = work->resolved;
    const struct moe_yaml *const *sections = resolved->graph->stages;
    for (int i = 0; i < MOE_SECTION_COUNT; i++)
        resolved->starts[i + 1] = resolved->starts[i] + (sections[i] ? sections[i]->count : 0);
    int inputs = resolved->starts[MOE_LAYER], entries = moe_entry_count(resolved), entry = 0;
    if (!(work->entries = moe_new(work->arena, struct moe_entry, entries, work->error)) ||
        !(resolved->next = moe_new(work->arena, int, inputs, work->error)))
        return false;
    memset(resolved->next, -1, inputs * sizeof *resolved->next);
    for (int section = 0; section < MOE_SECTION_COUNT; section++) {
        if (!moe_table_init(&work->names[section], entries, work->arena, work->error))
            return false;
        moe_yaml_each (item, sections[section])
            if (!outline_entry(work, section, item, entry++))
                return false;
    }
    return true;
}

static int most_alternatives(const struct moe_stage_lister *work)
{
    int most = 0;
    for (int i = work->resolved->starts[MOE_LAYER]; i < work->resolved->starts[MOE_OUTPUT]; i++)
        most = moe_max(most, work->entries[i].count);
    return most;
}

static bool count_layers(struct moe_stage_lister *work)
{
    struct moe_resolved_graph *resolved = work->resolved;
    if (resolved->layers > 0 && resolved->skipped_layers >= resolved->layers)
        return moe_fail_at(work->error, resolved->graph->skip_last, "this would skip all %d layers",
                           resolved->layers);
    resolved->layers = moe_max(resolved->layers - resolved->skipped_layers, 0);
    resolved->layer_list_count = work->params.model ? resolved->layers : most_alternatives(work);
    if (moe_is_mtp_head(resolved->graph) && work->params.model) {
        resolved->first_layer = resolved->layers;
        resolved->layer_list_count = 1;
    }
    return true;
}

static bool list_layers(struct moe_stage_lister *work)
{
    struct moe_resolved_graph *resolved = work->resolved;
    const struct moe_params outside = work->params;
    resolved->layer_lists =
        moe_new(work->arena, struct moe_stage_list, resolved->layer_list_count, work->error);
    work->params.skipped_layers = resolved->skipped_layers;
    work->params.layers = outside.model ? resolved->layers : 0;
    for (int i = 0; resolved->layer_lists && i < resolved->layer_list_count; i++) {
        int layer = resolved->first_layer + i;
        work->params.layer = outside.model ? layer : 0;
        work->variant = outside.model ? 0 : layer;
        if (!moe_list_stages(work, MOE_LAYER, &resolved->layer_lists[i])) {
            if (outside.model && layer > 0 && !work->error->usage)
                moe_error_append(work->error, " (in layer %d)", layer);
            return false;
        }
        if (resolved->stage_count > MAX_STAGES)
            break;
    }
    work->params = outside;
    work->variant = 0;
    return resolved->layer_lists != NULL;
}

static void mark_read(struct moe_stage_lister *work, enum moe_section section,
                      const struct moe_yaml *name)
{
    int entry = name ? moe_entry_named(work, section, name->text) : -1;
    if (entry >= 0)
        work->entries[entry].use.read = true;
}

/* A stage counts as read if it is an input of any alternative, even one that is left out. */
static void warn_of_unread(struct moe_stage_lister *work)
{
    const struct moe_resolved_graph *resolved = work->resolved;
    const struct moe_entry *entries = work->entries, *end = entries + moe_entry_count(resolved);
    for (const struct moe_entry *entry = entries; entry < end; entry++)
        for (int i = 0; i < entry->count; i++)
            for (int port = 0; port < MOE_MAX_INPUTS; port++)
                mark_read(work, entry->alternatives->section,
                          entry->alternatives[i].edge_names[port]);
    moe_yaml_each (item, resolved->graph->next)
        mark_read(work, MOE_LAYER, item->value);
    for (const struct moe_entry *entry = entries; entry < entries + resolved->starts[MOE_OUTPUT];
         entry++) {
        const struct moe_yaml *name = entry->alternatives->name;
        if (!entry->use.read)
            moe_warn_at(name, "nothing reads the result of '%s'%s", name->text,
                        entry->alternatives->section == MOE_LAYER ? ", so it does not run" : "");
    }
}

bool moe_resolve_graph(struct moe_resolved_graph *resolved, const struct moe_params *params,
                       struct moe_arena *arena, struct moe_error *error)
{
    *resolved = (struct moe_resolved_graph){.graph = params->graph};
    struct moe_stage_lister work = {
        .resolved = resolved, .params = *params, .arena = arena, .error = error};
    if (!moe_params_check(params, error) || !read_counts(resolved, params, error) ||
        !outline(&work) || !moe_list_stages(&work, MOE_INPUT, &resolved->input) ||
        !count_layers(&work) || !list_layers(&work) ||
        !moe_list_stages(&work, MOE_OUTPUT, &resolved->output))
        return false;
    if (resolved->layer_list_count > 0 && resolved->stage_count > MAX_STAGES)
        return moe_fail_at(error, params->graph->repeat,
                           "%d layers make too many stages in all; the most is %d",
                           resolved->layers, MAX_STAGES);
    warn_of_unread(&work);
    return true;
}

/* ---- An MTP head ---- */

const struct moe_resolved_stage *moe_hidden_stage(const struct moe_stage_list *output,
                                                  const struct moe_graph *head)
{
    for (const struct moe_resolved_stage *it = output->stages;
         it < output->stages + output->count - 1; it++)
        if (strcmp(it->name->text, head->hidden->text) == 0 && it->op->result == MOE_ACTIVATIONS)
            return it;
    return NULL;
}

static bool check_stages(const struct moe_stage_list *list, int *readers, struct moe_error *error)
{
    for (const struct moe_resolved_stage *it = list->stages; it < list->stages + list->count;
         it++) {
        *readers += it->op->takes_hidden;
        if (it->device == MOE_DEVICE_CUDA)
            return moe_fail_at(error, it->name,
                               "stage '%s' asks for CUDA, but a head runs on the CPU",
                               it->name->text);
    }
    return true;
}

bool moe_resolve_mtp_graph(struct moe_resolved_graph *head, const struct moe_resolved_graph *model,
                           struct moe_params params, struct moe_arena *arena,
                           struct moe_error *error)
{
    params.graph = model->graph->head;
    const struct moe_yaml *name = params.graph->hidden;
    int readers = 0;
    if (!moe_resolve_graph(head, &params, arena, error)) {
        moe_error_append(error, " (in the MTP head)");
        return false;
    }
    if (!check_stages(&head->input, &readers, error) ||
        !check_stages(&head->output, &readers, error))
        return false;
    if (readers != 1)
        return moe_fail_at(error, name, "a head needs one stage with op hidden_state, not %d",
                           readers);
    return (moe_hidden_stage(&model->output, params.graph) &&
            moe_hidden_stage(&head->output, params.graph)) ||
           moe_fail_at(error, name,
                       "'%.100s' must be a stage before the logits that gives activations, in the "
                       "model's output and in the head's",
                       name->text);
}
