#include "yaml/stage_list.h"

#include <string.h>

#include "base/names.h"

static int find_in(const struct moe_stage_lister *work, enum moe_section section, const char *name)
{
    return moe_table_find(&work->names[section], name, strlen(name));
}

int moe_entry_named(const struct moe_stage_lister *work, enum moe_section section, const char *name)
{
    int entry = find_in(work, section, name);
    return entry >= 0 ? entry : find_in(work, MOE_INPUT, name);
}

static const struct moe_resolved_stage *chosen_in(const struct moe_stage_lister *work,
                                                  enum moe_section section, const char *name)
{
    int entry = find_in(work, section, name);
    return entry < 0 ? NULL : work->entries[entry].use.chosen;
}

/* A name means a stage that runs, in `section` or in `outer`. */
static const struct moe_resolved_stage *find(const struct moe_stage_lister *work,
                                             enum moe_section section, enum moe_section outer,
                                             const struct moe_yaml *name)
{
    const struct moe_resolved_stage *stage = chosen_in(work, section, name->text);
    if (stage || (stage = chosen_in(work, outer, name->text)))
        return stage;
    struct moe_hint hint = {.typed = name->text};
    for (int entry = 0; entry < moe_entry_count(work->resolved); entry++) {
        const struct moe_resolved_stage *other = work->entries[entry].alternatives;
        if ((other->section == section || other->section == outer) &&
            strcmp(other->name->text, name->text) != 0)
            moe_hint_offer(&hint, other->name->text);
    }
    (void)moe_fail_at(work->error, name, "no stage named '%.100s' can be read here", name->text);
    moe_hint_append(&hint, work->error);
    return NULL;
}

/* ---- Choosing ---- */

/* Takes an entry's first alternative that stays, and then does the same for all that it reads. */
static bool choose(struct moe_stage_lister *work, int index)
{
    struct moe_entry *entry = &work->entries[index];
    if (entry->use.reached)
        return true;
    entry->use.reached = true;
    for (int i = moe_min(work->variant, entry->count - 1); !entry->use.chosen && i < entry->count;
         i++) {
        bool stays;
        if (!moe_stage_stays(&entry->alternatives[i], &work->params, &stays, work->error))
            return false;
        entry->use.chosen = stays ? &entry->alternatives[i] : NULL;
    }
    const struct moe_resolved_stage *stage = entry->use.chosen;
    for (int i = 0; stage && i < MOE_MAX_INPUTS; i++) {
        const struct moe_yaml *name = stage->edge_names[i];
        int source = name ? find_in(work, stage->section, name->text) : -1;
        if (source >= 0 && !choose(work, source))
            return false;
    }
    return true;
}

/* A model's layer has only what `next` needs. Without a model, all is there to be checked. */
static bool choose_all(struct moe_stage_lister *work, enum moe_section section)
{
    const struct moe_resolved_graph *resolved = work->resolved;
    bool only_needed = section == MOE_LAYER && work->params.model;
    moe_yaml_each (item, only_needed ? resolved->graph->next : NULL) {
        int entry = find_in(work, section, item->value->text);
        if (entry >= 0 && !choose(work, entry))
            return false;
    }
    for (int entry = resolved->starts[section]; entry < resolved->starts[section + 1]; entry++)
        if (!only_needed && !choose(work, entry))
            return false;
    return true;
}

/* ---- Linking ---- */

static bool is_left_out(const struct moe_stage_lister *work, enum moe_section section,
                        const char *name)
{
    return moe_entry_named(work, section, name) >= 0 && !chosen_in(work, section, name) &&
           !chosen_in(work, MOE_INPUT, name);
}

/* A stage may name another that is left out for this model. That name is dropped if it is in
 * `after`, at an optional port, or past the first item of a list of any length; the list then
 * closes up. With no shared expert, `in: [attention, routed, shared]` adds the first two. Anywhere
 * else it is an error. */
static bool drop_left_out(const struct moe_stage_lister *work, struct moe_resolved_stage *stage)
{
    const struct moe_port *port = stage->op->ports;
    const struct moe_yaml **names = stage->edge_names;
    for (int i = 0, kept = 0; i < MOE_MAX_EDGES; i++, port += port->key && !port->repeats) {
        const struct moe_yaml *name = names[i];
        bool in_list = i < MOE_MAX_INPUTS && port->repeats && i > port - stage->op->ports;
        kept = in_list ? kept : i;
        names[i] = NULL;
        if (!name || !is_left_out(work, stage->section, name->text))
            names[kept++] = name;
        else if (i < MOE_MAX_INPUTS && !in_list && !port->optional)
            return moe_fail_at(work->error, name,
                               "'%s' is left out for this model, but '%s' needs it", name->text,
                               stage->name->text);
    }
    return true;
}

static bool link_stage(struct moe_stage_lister *work, struct moe_resolved_stage *stage)
{
    if (!drop_left_out(work, stage))
        return false;
    if (stage->op->takes_hidden && !moe_is_mtp_head(work->resolved->graph))
        return moe_fail_at(work->error, stage->name, "only an MTP head has a hidden state to read");
    if (stage->section != MOE_INPUT && chosen_in(work, MOE_INPUT, stage->name->text))
        return moe_fail_at(work->error, stage->name, "'%s' is already the name of an input",
                           stage->name->text);
    const struct moe_port *port = stage->op->ports;
    for (int i = 0; i < MOE_MAX_EDGES; i++, port += port->key && !port->repeats) {
        const struct moe_yaml *name = stage->edge_names[i];
        const struct moe_resolved_stage *source =
            name ? find(work, stage->section, MOE_INPUT, name) : NULL;
        if (name && !source)
            return false;
        stage->edges[i] = source ? source->entry : -1;
        if (!source || i >= MOE_MAX_INPUTS)
            continue;
        work->entries[source->entry].use.read = true;
        if (source->op->result != port->kind)
            return moe_fail_at(work->error, name, "'%s' gives %s, but op %s needs %s here",
                               name->text, moe_kind_name(source->op->result), stage->op->name,
                               moe_kind_name(port->kind));
    }
    return true;
}

static bool link_next(struct moe_stage_lister *work)
{
    const struct moe_yaml *next = work->resolved->graph->next;
    if (next->count == 0)
        return moe_fail_at(work->error, next, "next must pass a stage's result to the next layer");
    moe_yaml_each (item, next) {
        const struct moe_resolved_stage *input = find(work, MOE_INPUT, MOE_INPUT, item->key);
        const struct moe_resolved_stage *result =
            input ? find(work, MOE_LAYER, MOE_LAYER, item->value) : NULL;
        if (!result)
            return false;
        work->resolved->next[input->entry] = result->entry;
        if (result->op->result != input->op->result)
            return moe_fail_at(work->error, item->value, "'%s' gives %s, but '%s' is %s",
                               item->value->text, moe_kind_name(result->op->result),
                               item->key->text, moe_kind_name(input->op->result));
    }
    return true;
}

/* ---- Ordering ---- */

static bool report_cycle(const struct moe_stage_lister *work, int start, const struct moe_yaml *at)
{
    moe_error_set(work->error, false, "a cycle: '%s'", work->entries[start].use.chosen->name->text);
    int entry = start;
    do {
        entry = work->entries[entry].use.waits_for;
        moe_error_append(work->error, " needs '%s'", work->entries[entry].use.chosen->name->text);
    } while (entry != start);
    return moe_yaml_blame(work->error, at);
}

/* Depth first: a stage is listed after all that it waits for. */
static bool put_in_order(struct moe_stage_lister *work, int entry, struct moe_stage_list *list)
{
    struct moe_entry_use *use = &work->entries[entry].use;
    if (use->listed || !use->chosen)
        return true;
    use->entered = true;
    struct moe_resolved_stage stage = *use->chosen;
    if (!moe_stage_resolve(&stage, &work->params, work->error) || !link_stage(work, &stage))
        return false;
    for (int i = 0; i < MOE_MAX_EDGES; i++) {
        int source = use->waits_for = stage.edges[i];
        if (source < 0)
            continue;
        if (work->entries[source].use.entered && !work->entries[source].use.listed)
            return report_cycle(work, source, stage.edge_names[i]);
        if (!put_in_order(work, source, list))
            return false;
    }
    use->listed = &list->stages[list->count++];
    *use->listed = stage;
    return true;
}

/* By default the stage with the longest way still to go runs first. */
static void assign_priorities(struct moe_stage_lister *work, struct moe_stage_list *list)
{
    for (int at = list->count - 1; at >= 0; at--) {
        struct moe_resolved_stage *stage = &list->stages[at];
        int height = ++work->entries[stage->entry].use.height;
        if (stage->priority == MOE_AUTO)
            stage->priority = height;
        for (int i = 0; i < MOE_MAX_EDGES; i++)
            if (stage->edges[i] >= 0) {
                struct moe_entry_use *source = &work->entries[stage->edges[i]].use;
                source->height = moe_max(source->height, height);
            }
    }
}

/* The logits are the one output stage that nothing reads, and must be the last in the list. */
static bool check_logits(const struct moe_stage_lister *work, const struct moe_stage_list *output)
{
    const struct moe_resolved_stage *last = &output->stages[output->count - 1];
    for (const struct moe_resolved_stage *stage = output->stages; stage < last; stage++)
        if (!work->entries[stage->entry].use.read)
            return moe_fail_at(work->error, stage->name,
                               "nothing reads '%s' or '%s', so either could be the logits",
                               stage->name->text, last->name->text);
    return last->op->result == MOE_ACTIVATIONS ||
           moe_fail_at(work->error, last->name, "the last stage must give logits, not %s",
                       moe_kind_name(last->op->result));
}

bool moe_list_stages(struct moe_stage_lister *work, enum moe_section section,
                     struct moe_stage_list *list)
{
    int first = work->resolved->starts[section], end = work->resolved->starts[section + 1];
    for (int entry = first; entry < end; entry++)
        work->entries[entry].use = (struct moe_entry_use){0};
    if (!choose_all(work, section) || (section == MOE_LAYER && !link_next(work)))
        return false;
    int count = 0;
    for (int entry = first; entry < end; entry++)
        count += work->entries[entry].use.chosen != NULL;
    if (count == 0)
        return moe_fail_at(work->error, work->resolved->graph->stages[section],
                           "every stage here is left out for this model");
    if (!(list->stages = moe_new(work->arena, struct moe_resolved_stage, count, work->error)))
        return false;
    for (int entry = first; entry < end; entry++)
        if (!put_in_order(work, entry, list))
            return false;
    work->resolved->stage_count += count;
    assign_priorities(work, list);
    return section != MOE_OUTPUT || check_logits(work, list);
}
