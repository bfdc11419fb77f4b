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

static bool read_counts(struct moe_blueprint *blueprint, const struct moe_params *params,
                        struct moe_error *error)
{
    const struct moe_graph *graph = params->graph;
    const struct moe_option repeat = {"repeat", .least = 1, .most = MOE_MAX_LAYERS};
    const struct moe_option batch = {"batch_size", .least = 1, .most = MOE_MAX_BATCH,
                                     .fallback = "auto"};
    const struct moe_option depth = {"pipeline_depth", .most = MOE_MAX_DEPTH, .fallback = "auto"};
    const struct moe_option routing = {"routing", .type = MOE_CHOICE,
                                       .choices = "auto, device, host, dense"};
    const struct moe_option skip = {"skip_last", .most = MOE_MAX_LAYERS};
    blueprint->batch_size = blueprint->pipeline_depth = MOE_AUTO;
    return read_count(params, graph->repeat, repeat, &blueprint->layers, error) &&
           read_count(params, graph->skip_last, skip, &blueprint->skipped_layers, error) &&
           read_count(params, graph->batch_size, batch, &blueprint->batch_size, error) &&
           read_count(params, graph->pipeline_depth, depth, &blueprint->pipeline_depth, error) &&
           read_count(params, graph->prefill_routing, routing, &blueprint->prefill_routing,
                      error) &&
           read_count(params, graph->decode_routing, routing, &blueprint->decode_routing, error);
}

static bool outline_entry(struct moe_stage_lister *work, enum moe_section section,
                          const struct moe_yaml_item *item, int index)
{
    struct moe_entry *entry = &work->entries[index];
    entry->count = item->value->type == MOE_YAML_LIST ? item->value->count : 1;
    entry->alternatives =
        moe_new(work->arena, struct moe_blueprint_stage, entry->count, work->error);
    moe_table_add(&work->names[section], item->key->text, strlen(item->key->text), index);
    for (int i = 0; entry->alternatives && i < entry->count; i++) {
        entry->alternatives[i] = (struct moe_blueprint_stage){
            item->key, moe_yaml_nth(item->value, i), .section = section, .entry = index};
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
    struct moe_blueprint *blueprint = work->blueprint;
    const struct moe_yaml *const *sections = blueprint->graph->stages;
    for (int i = 0; i < MOE_SECTION_COUNT; i++)
        blueprint->starts[i + 1] = blueprint->starts[i] + (sections[i] ? sections[i]->count : 0);
    int inputs = blueprint->starts[MOE_LAYER], entries = moe_entry_count(blueprint), entry = 0;
    if (!(work->entries = moe_new(work->arena, struct moe_entry, entries, work->error)) ||
        !(blueprint->next = moe_new(work->arena, int, inputs, work->error)))
        return false;
    memset(blueprint->next, -1, inputs * sizeof *blueprint->next);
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
    for (int i = work->blueprint->starts[MOE_LAYER]; i < work->blueprint->starts[MOE_OUTPUT]; i++)
        most = moe_max(most, work->entries[i].count);
    return most;
}

static bool count_layers(struct moe_stage_lister *work)
{
    struct moe_blueprint *blueprint = work->blueprint;
    if (blueprint->layers > 0 && blueprint->skipped_layers >= blueprint->layers)
        return moe_fail_at(work->error, blueprint->graph->skip_last,
                           "this would skip all %d layers", blueprint->layers);
    blueprint->layers = moe_max(blueprint->layers - blueprint->skipped_layers, 0);
    blueprint->layer_list_count = work->params.model ? blueprint->layers : most_alternatives(work);
    if (moe_is_head(blueprint->graph) && work->params.model) {
        blueprint->first_layer = blueprint->layers;
        blueprint->layer_list_count = 1;
    }
    return true;
}

static bool list_layers(struct moe_stage_lister *work)
{
    struct moe_blueprint *blueprint = work->blueprint;
    const struct moe_params outside = work->params;
    blueprint->layer_lists =
        moe_new(work->arena, struct moe_stage_list, blueprint->layer_list_count, work->error);
    work->params.skipped_layers = blueprint->skipped_layers;
    work->params.layers = outside.model ? blueprint->layers : 0;
    for (int i = 0; blueprint->layer_lists && i < blueprint->layer_list_count; i++) {
        int layer = blueprint->first_layer + i;
        *(outside.model ? &work->params.layer : &work->variant) = layer;
        if (!moe_list_stages(work, MOE_LAYER, &blueprint->layer_lists[i])) {
            if (outside.model && layer > 0 && !work->error->usage)
                moe_error_append(work->error, " (in layer %d)", layer);
            return false;
        }
        if (blueprint->stage_count > MAX_STAGES)
            break;
    }
    work->params = outside;
    work->variant = 0;
    return blueprint->layer_lists != NULL;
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
    const struct moe_blueprint *blueprint = work->blueprint;
    const struct moe_entry *entries = work->entries, *end = entries + moe_entry_count(blueprint);
    for (const struct moe_entry *entry = entries; entry < end; entry++)
        for (int i = 0; i < entry->count; i++)
            for (int port = 0; port < MOE_MAX_INPUTS; port++)
                mark_read(work, entry->alternatives->section,
                          entry->alternatives[i].edge_names[port]);
    moe_yaml_each (item, blueprint->graph->next)
        mark_read(work, MOE_LAYER, item->value);
    for (const struct moe_entry *entry = entries; entry < entries + blueprint->starts[MOE_OUTPUT];
         entry++) {
        const struct moe_yaml *name = entry->alternatives->name;
        if (!entry->use.read)
            moe_warn_at(name, "nothing reads the result of '%s'%s", name->text,
                        entry->alternatives->section == MOE_LAYER ? ", so it does not run" : "");
    }
}

bool moe_blueprint_make(struct moe_blueprint *blueprint, const struct moe_params *params,
                        struct moe_arena *arena, struct moe_error *error)
{
    *blueprint = (struct moe_blueprint){params->graph};
    struct moe_stage_lister work = {blueprint, *params, .arena = arena, .error = error};
    if (!moe_params_check(params, error) || !read_counts(blueprint, params, error) ||
        !outline(&work) || !moe_list_stages(&work, MOE_INPUT, &blueprint->input) ||
        !count_layers(&work) || !list_layers(&work) ||
        !moe_list_stages(&work, MOE_OUTPUT, &blueprint->output))
        return false;
    if (blueprint->layer_list_count > 0 && blueprint->stage_count > MAX_STAGES)
        return moe_fail_at(error, params->graph->repeat,
                           "%d layers make too many stages in all; the most is %d",
                           blueprint->layers, MAX_STAGES);
    warn_of_unread(&work);
    return true;
}
