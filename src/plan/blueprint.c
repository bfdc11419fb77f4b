#include "plan/blueprint.h"

#include <string.h>

#include "base/names.h"

/* What sorting knows of a stage. */
struct mark {
    bool entered, placed, read;
    int height; /* stages on the longest path from it to its section's end */
    const struct moe_blueprint_stage *waits_for;
};

struct drafting {
    struct moe_blueprint *blueprint;
    struct mark *marks;
    int placed;
    struct moe_error *error;
};

static struct moe_blueprint_stage *find_in(const struct moe_blueprint *blueprint,
                                           enum moe_section section, const char *name)
{
    for (int i = blueprint->starts[section]; i < blueprint->starts[section + 1]; i++)
        if (strcmp(blueprint->stages[i].name->text, name) == 0)
            return &blueprint->stages[i];
    return NULL;
}

/* A name means a stage of `section`, or of `outer`. */
static struct moe_blueprint_stage *find(const struct drafting *work, enum moe_section section,
                                        enum moe_section outer, const struct moe_yaml *name)
{
    const struct moe_blueprint *blueprint = work->blueprint;
    struct moe_blueprint_stage *stage = find_in(blueprint, section, name->text);
    if (stage || (stage = find_in(blueprint, outer, name->text)))
        return stage;
    struct moe_hint hint = {name->text};
    for (int i = 0; i < blueprint->starts[MOE_SECTION_COUNT]; i++)
        if (blueprint->stages[i].section == section || blueprint->stages[i].section == outer)
            moe_hint_offer(&hint, blueprint->stages[i].name->text);
    (void)moe_fail_at(work->error, name, "no stage named '%.100s' can be read here", name->text);
    moe_hint_append(&hint, work->error);
    return NULL;
}

static bool is_left_out(const struct moe_blueprint *blueprint, enum moe_section section,
                        const char *name)
{
    return moe_yaml_get(blueprint->graph->stages[section], name) &&
           !find_in(blueprint, section, name);
}

/* A stage that is left out drops from `after`, from an optional port, and from a list of any
 * length but for its first place, which means more than the others. */
static bool drop_left_out(const struct drafting *work, struct moe_blueprint_stage *stage)
{
    const struct moe_port *port = stage->op->ports;
    const struct moe_yaml **names = stage->edge_names;
    for (int i = 0, kept = 0; i < MOE_MAX_EDGES; i++, port += port->key && !port->repeats) {
        const struct moe_yaml *name = names[i];
        bool listed = i < MOE_MAX_INPUTS && port->repeats && i > port - stage->op->ports;
        kept = listed ? kept : i;
        names[i] = NULL;
        if (!name || !(is_left_out(work->blueprint, stage->section, name->text) ||
                       is_left_out(work->blueprint, MOE_INPUT, name->text)))
            names[kept++] = name;
        else if (i < MOE_MAX_INPUTS && !listed && !port->optional)
            return moe_fail_at(work->error, name,
                               "'%s' is left out for this model, but '%s' needs it", name->text,
                               stage->name->text);
    }
    return true;
}

static bool link_stage(struct drafting *work, struct moe_blueprint_stage *stage)
{
    if (!drop_left_out(work, stage))
        return false;
    if (stage->section != MOE_INPUT && find_in(work->blueprint, MOE_INPUT, stage->name->text))
        return moe_fail_at(work->error, stage->name, "'%s' is already the name of an input",
                           stage->name->text);
    const struct moe_port *port = stage->op->ports;
    for (int i = 0; i < MOE_MAX_EDGES; i++, port += port->key && !port->repeats) {
        const struct moe_yaml *name = stage->edge_names[i];
        if (!name)
            continue;
        const struct moe_blueprint_stage *source = find(work, stage->section, MOE_INPUT, name);
        if (!source)
            return false;
        stage->edges[i] = source;
        if (i >= MOE_MAX_INPUTS)
            continue;
        work->marks[source->index].read = true;
        if (source->op->result != port->kind)
            return moe_fail_at(work->error, name, "'%s' gives %s, but op %s needs %s here",
                               name->text, moe_kind_name(source->op->result), stage->op->name,
                               moe_kind_name(port->kind));
    }
    return true;
}

static bool link_next(struct drafting *work)
{
    const struct moe_yaml *next = work->blueprint->graph->next;
    if (next && next->count == 0)
        return moe_fail_at(work->error, next, "next must pass a stage's result to the next layer");
    moe_yaml_each (item, next) {
        struct moe_blueprint_stage *input = find(work, MOE_INPUT, MOE_INPUT, item->key);
        if (!input || !(input->next = find(work, MOE_LAYER, MOE_LAYER, item->value)))
            return false;
        work->marks[input->next->index].read = true;
        if (input->next->op->result != input->op->result)
            return moe_fail_at(work->error, item->value, "'%s' gives %s, but '%s' is %s",
                               item->value->text, moe_kind_name(input->next->op->result),
                               item->key->text, moe_kind_name(input->op->result));
    }
    return true;
}

static bool report_cycle(const struct drafting *work, const struct moe_blueprint_stage *start,
                         const struct moe_yaml *at)
{
    moe_error_set(work->error, false, "a cycle: '%s'", start->name->text);
    const struct moe_blueprint_stage *stage = start;
    do {
        stage = work->marks[stage->index].waits_for;
        moe_error_append(work->error, " needs '%s'", stage->name->text);
    } while (stage != start);
    return moe_yaml_blame(work->error, at);
}

/* Depth first: a stage is placed after all that it waits for. */
static bool place(struct drafting *work, const struct moe_blueprint_stage *stage)
{
    struct mark *mark = &work->marks[stage->index];
    if (mark->placed)
        return true;
    mark->entered = true;
    for (int i = 0; i < MOE_MAX_EDGES; i++) {
        const struct moe_blueprint_stage *source = mark->waits_for = stage->edges[i];
        if (!source)
            continue;
        if (work->marks[source->index].entered && !work->marks[source->index].placed)
            return report_cycle(work, source, stage->edge_names[i]);
        if (!place(work, source))
            return false;
    }
    mark->placed = true;
    work->blueprint->order[work->placed++] = stage;
    return true;
}

/* By default the stage with the longest way still to go runs first. */
static void assign_priorities(struct drafting *work)
{
    for (int at = work->placed - 1; at >= 0; at--) {
        struct moe_blueprint_stage *stage =
            &work->blueprint->stages[work->blueprint->order[at]->index];
        int height = ++work->marks[stage->index].height;
        if (stage->priority == MOE_AUTO)
            stage->priority = height;
        for (int i = 0; i < MOE_MAX_EDGES; i++)
            if (stage->edges[i] && stage->edges[i]->section == stage->section) {
                struct mark *source = &work->marks[stage->edges[i]->index];
                source->height = moe_max(source->height, height);
            }
    }
}

/* The logits are the one output stage that nothing reads, and must be the last to be placed. */
static bool check_unread(const struct drafting *work)
{
    const struct moe_blueprint_stage *last = work->blueprint->order[work->placed - 1];
    for (int i = 0; i < work->placed; i++) {
        const struct moe_blueprint_stage *stage = &work->blueprint->stages[i];
        const struct moe_yaml *name = stage->name;
        if (work->marks[i].read || stage == last)
            continue;
        if (stage->section == MOE_OUTPUT)
            return moe_fail_at(work->error, name,
                               "nothing reads '%s' or '%s', so either could be the logits",
                               name->text, last->name->text);
        moe_warn("%s:%d:%d: nothing reads the result of '%s'", name->file, name->line, name->column,
                 name->text);
    }
    return last->op->result == MOE_ACTIVATIONS ||
           moe_fail_at(work->error, last->name, "the last stage must give logits, not %s",
                       moe_kind_name(last->op->result));
}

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
    blueprint->batch_size = blueprint->pipeline_depth = MOE_AUTO;
    return read_count(params, graph->repeat, repeat, &blueprint->layers, error) &&
           read_count(params, graph->batch_size, batch, &blueprint->batch_size, error) &&
           read_count(params, graph->pipeline_depth, depth, &blueprint->pipeline_depth, error) &&
           read_count(params, graph->prefill_routing, routing, &blueprint->prefill_routing,
                      error) &&
           read_count(params, graph->decode_routing, routing, &blueprint->decode_routing, error);
}

static bool read_stages(struct moe_blueprint *blueprint, const struct moe_params *params,
                        struct moe_error *error)
{
    int index = 0;
    for (int section = 0; section < MOE_SECTION_COUNT; section++) {
        const struct moe_yaml *stages = params->graph->stages[section];
        moe_yaml_each (item, stages) {
            struct moe_blueprint_stage *stage = &blueprint->stages[index];
            *stage = (struct moe_blueprint_stage){item->key, .section = section, .index = index};
            if (!moe_stage_read(stage, item->value, params, error))
                return false;
            index += !stage->left_out;
        }
        if (stages && index == blueprint->starts[section])
            return moe_fail_at(error, stages, "every stage here is left out for this model");
        blueprint->starts[section + 1] = index;
    }
    return true;
}

bool moe_blueprint_make(struct moe_blueprint *blueprint, const struct moe_params *params,
                        struct moe_arena *arena, struct moe_error *error)
{
    *blueprint = (struct moe_blueprint){params->graph};
    int count = 0;
    for (int section = 0; section < MOE_SECTION_COUNT; section++)
        count += params->graph->stages[section] ? params->graph->stages[section]->count : 0;
    struct drafting work = {blueprint, moe_new(arena, struct mark, count, error), .error = error};
    blueprint->stages = moe_new(arena, struct moe_blueprint_stage, count, error);
    blueprint->order = moe_arena_array(arena, count, sizeof(void *), error);
    if (!work.marks || !blueprint->stages || !blueprint->order ||
        !moe_params_check(params, error) || !read_counts(blueprint, params, error) ||
        !read_stages(blueprint, params, error))
        return false;
    count = blueprint->starts[MOE_SECTION_COUNT];
    for (int i = 0; i < count; i++)
        if (!link_stage(&work, &blueprint->stages[i]))
            return false;
    if (!link_next(&work))
        return false;
    for (int i = 0; i < count; i++)
        if (!place(&work, &blueprint->stages[i]))
            return false;
    assign_priorities(&work);
    return check_unread(&work);
}
