#include "cli/dot.h"

/* Names are only ever labels, in which only these characters are special. */
static void write_text(FILE *out, const char *text)
{
    for (; *text; text++)
        if (*text == '&')
            fputs("&amp;", out);
        else if (*text == '"' || *text == '\\')
            fprintf(out, "\\%c", *text);
        else
            fputc((unsigned char)*text < ' ' ? '?' : *text, out);
}

/* Leaves the label open. */
static void begin_stage(FILE *out, int index, const struct moe_resolved_stage *stage)
{
    fprintf(out, "  n%d [label=\"", index);
    write_text(out, stage->name->text);
    fprintf(out, "\\n%s", stage->op->name);
}

static void write_edge(FILE *out, int from, int to, int port)
{
    fprintf(out, "  n%d -> n%d%s;\n", from, to, port < MOE_MAX_INPUTS ? "" : " [style=dashed]");
}

#define HEAD "digraph {\n  node [shape=box, style=rounded, fontname=sans];\n"

/* A stage's number is `base` plus its entry. */
static void write_stages(FILE *out, const struct moe_stage_list *list, int base)
{
    for (const struct moe_resolved_stage *stage = list->stages; stage < list->stages + list->count;
         stage++) {
        begin_stage(out, base + stage->entry, stage);
        fputs(stage->section == MOE_INPUT ? "\", shape=ellipse];\n" : "\"];\n", out);
        for (int port = 0; port < MOE_MAX_EDGES; port++)
            if (stage->edges[port] >= 0)
                write_edge(out, base + stage->edges[port], base + stage->entry, port);
    }
}

static bool are_alike(const struct moe_stage_list *one, const struct moe_stage_list *other)
{
    for (int i = 0; one->count == other->count && i < one->count; i++)
        if (one->stages[i].body != other->stages[i].body)
            return false;
    return one->count == other->count;
}

/* Each kind of layer is drawn once, with its own copy of the input. */
void cli_draw_layer(const struct moe_resolved_graph *resolved, FILE *out)
{
    fputs(HEAD, out);
    if (resolved->layer_list_count == 0)
        write_stages(out, &resolved->input, 0);
    for (int i = 0, base = 0; i < resolved->layer_list_count; i++) {
        int first_alike = 0;
        while (!are_alike(&resolved->layer_lists[first_alike], &resolved->layer_lists[i]))
            first_alike++;
        if (first_alike < i)
            continue;
        write_stages(out, &resolved->input, base);
        write_stages(out, &resolved->layer_lists[i], base);
        for (int input = 0; input < resolved->starts[MOE_LAYER]; input++)
            if (resolved->next[input] >= 0)
                fprintf(out,
                        "  n%d -> n%d [style=dotted, constraint=false, label=\" next layer\"];\n",
                        base + resolved->next[input], base + input);
        base += moe_entry_count(resolved);
    }
    fputs("}\n", out);
}

static void write_node(FILE *out, const struct moe_plan *plan, const struct moe_run *run, int index)
{
    const struct moe_node *node = &plan->network->nodes[index];
    begin_stage(out, index, node->source);
    if (node->layer >= 0)
        fprintf(out, ", layer %d", node->layer);
    fprintf(out, "\\n%d x %d", moe_plan_rows(plan, index), node->stage.out.width);
    if (plan->nodes[index].device.id != MOE_HOST)
        fprintf(out, ", GPU %d", plan->nodes[index].device.id - MOE_FIRST_GPU);
    if (plan->nodes[index].device.cached)
        fputs(" and the CPU", out);
    if (run->kind == MOE_FUSED)
        fprintf(out, ", stream %d", plan->nodes[index].stream);
    fputs(run->kind == MOE_HOST_ROUTED && !plan->nodes[index].device.cached ? ", host-routed\"];\n"
                                                                            : "\"];\n",
          out);
}

void cli_draw_plan(const struct moe_plan *plan, FILE *out)
{
    fputs(HEAD, out);
    for (const struct moe_run *run = plan->runs; run < plan->runs + plan->run_count; run++) {
        bool boxed = run->kind == MOE_FUSED || run->kind == MOE_CHAIN;
        if (boxed)
            fprintf(out, "  subgraph cluster%d {\n  label=\"one %s\";\n", run->first,
                    run->kind == MOE_FUSED ? "CUDA graph" : "task");
        for (int i = run->first; i < run->end; i++)
            write_node(out, plan, run, i);
        if (boxed)
            fputs("  }\n", out);
    }
    for (int i = 0; i < plan->network->count; i++)
        for (int port = 0; port < MOE_MAX_EDGES; port++)
            if (plan->network->nodes[i].edges[port] >= 0)
                write_edge(out, plan->network->nodes[i].edges[port], i, port);
    fputs("}\n", out);
}
