/* A network's nodes as a profile sees them: their names, their edges, and the work in each. */
#include <ctype.h>

#include "runtime/record/private.h"

/* StarPU's converters and StarVZ pass names through several formats without quoting them. */
static const char *make_label(const char *name, struct moe_arena *arena, struct moe_error *error)
{
    char *label =
        moe_arena_format(arena, error, "%s%s", isalpha((unsigned char)*name) ? "" : "s", name);
    for (char *at = label; at && *at; at++)
        if (!isascii(*at) || !isalnum(*at))
            *at = '_';
    return label;
}

/* A row reads only some of a stack of experts. */
static void count_experts(struct moe_stage_facts *facts, const struct moe_node *node,
                          const struct moe_session_options *options)
{
    const struct moe_stage *stage = &node->stage;
    struct moe_shape groups = moe_groups_shape(stage);
    facts->expert_share =
        options->decode_routing == MOE_ROUTING_DENSE ? 1 : (double)groups.top_k / groups.width;
    const enum moe_routing modes[MOE_PHASES] = {options->prefill_routing, options->decode_routing};
    for (int phase = 0; phase < MOE_PHASES; phase++) {
        int experts = modes[phase] == MOE_ROUTING_DENSE ? groups.width : groups.top_k;
        for (int i = 0; i < MOE_MAX_WEIGHTS; i++) {
            if (!stage->weights[i].per_expert)
                continue;
            enum moe_substage substage = node->source->op->weights[i].substage;
            facts->multiply_adds[phase][substage] +=
                experts * moe_weight_values(&stage->weights[i]);
            if (phase == MOE_DECODE)
                facts->bytes[substage] +=
                    (double)stage->weights[i].matrix.bytes * experts / groups.width;
        }
        facts->multiply_adds[phase][MOE_SUBSTAGE_SUM] = (double)groups.top_k * stage->out.width;
    }
}

static void count_work(struct moe_stage_facts *facts, const struct moe_plan *plan, int index)
{
    const struct moe_node *node = &plan->network->nodes[index];
    const struct moe_op *op = node->source->op;
    double cost = op->cost(&node->stage, 0);
    facts->multiply_adds[MOE_PREFILL][MOE_SUBSTAGE_MAIN] = cost;
    facts->multiply_adds[MOE_DECODE][MOE_SUBSTAGE_MAIN] = cost;
    facts->multiply_adds_a_position = op->cost(&node->stage, 1) - cost;
    for (int i = 0; i < MOE_MAX_WEIGHTS; i++) {
        const struct moe_tensor *matrix = &node->stage.weights[i].matrix;
        if (matrix->format)
            facts->bytes[MOE_SUBSTAGE_MAIN] +=
                (double)matrix->bytes / (op->looks_up_tokens ? matrix->rows : 1);
    }
    if (!op->state)
        return;
    struct moe_state state = op->state(&node->stage);
    if (state.kind == MOE_RECURRENT)
        facts->bytes[MOE_SUBSTAGE_MAIN] += (double)state.page_bytes;
    else
        facts->bytes_a_position = (double)state.page_bytes / MOE_PAGE_SIZE;
}

const struct moe_stage_facts *moe_list_stage_facts(struct moe_runtime *runtime,
                                                   struct moe_error *error)
{
    const struct moe_network *network = runtime->config->network;
    struct moe_stage_facts *all =
        moe_new(&runtime->arena, struct moe_stage_facts, network->count, error);
    for (int i = 0; all && i < network->count; i++) {
        const struct moe_node *node = &network->nodes[i];
        const char *name = node->source->name->text;
        all[i] = (struct moe_stage_facts){
            .name = name,
            .op = node->source->op->name,
            .activity = node->source->op->activity,
            .label = make_label(name, &runtime->arena, error),
            .layer = node->layer,
            .edges = node->edges,
            .edge_count = MOE_MAX_EDGES,
            .experts = node->stage.out.kind == MOE_ROUTING ? node->stage.out.width : 0,
            .all_rows = node->all_rows,
        };
        if (!all[i].label || (moe_has(runtime->config, MOE_LAYERED_PREFILL) &&
                              !(all[i].step_label = moe_arena_format(&runtime->arena, error,
                                                                     "%s_step", all[i].label))))
            return NULL;
        if (moe_node_groups(node) >= 0)
            count_experts(&all[i], node, &runtime->config->settings.options);
        else
            count_work(&all[i], runtime->config->plans, i);
    }
    return all;
}
