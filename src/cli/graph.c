/* moe-sched graph check, dot and ops. */
#include <string.h>

#include "cli/dot.h"
#include "cli/setup.h"
#include "model/find_graph.h"

/* The graph may be an operand, or be given with --graph. */
static bool parse(struct cli_parser *parser, struct cli_setup *setup, int argc, char **argv,
                  struct moe_error *error)
{
    const char *file = NULL;
    parser->operand = &file;
    bool ok = cli_parse(parser, argc, argv, error);
    parser->operand = NULL;
    if (ok && file && setup->model.graph)
        return moe_fail_usage(error, "name one graph, not '%s' and '%s'", file, setup->model.graph);
    if (file)
        setup->model.graph = file;
    return ok;
}

static bool draw_graph_alone(const char *graph, struct moe_error *error)
{
    struct moe_arena arena = {0};
    struct moe_resolved_graph resolved;
    bool ok = moe_resolve_graph_alone(&resolved, graph, &arena, error);
    if (ok)
        cli_draw_layer(&resolved, stdout);
    moe_arena_free(&arena);
    return ok;
}

static bool draw_plan(const struct moe_model *model, const struct moe_settings *settings,
                      enum moe_phase phase, struct moe_error *error)
{
    struct moe_config *config = moe_preview(model, settings, NULL, error);
    if (!config)
        return false;
    moe_config_warn(config);
    cli_draw_plan(moe_largest_plan(config, phase), stdout);
    moe_config_free(config);
    return true;
}

static bool draw(int argc, char **argv, struct moe_error *error)
{
    struct cli_setup setup = {0};
    bool plan = false, decode = false;
    struct cli_parser parser = {.usage = "graph dot [FILE] [options]",
                                .summary = "Writes a graph for Graphviz."};
    cli_add_option(&parser, "--plan", "draw a model's whole prefill plan in place of one layer",
                   .flag = &plan);
    cli_add_option(&parser, "--decode", "draw a model's decode plan", .flag = &decode);
    cli_add_model_options(&parser, &setup);
    cli_add_session_options(&parser, &setup);
    if (!parse(&parser, &setup, argc, argv, error))
        return false;
    if (!plan && !decode && !cli_names_model(&setup) && !setup.parameters.count &&
        setup.model.graph)
        return draw_graph_alone(setup.model.graph, error);
    struct moe_model *model = cli_open_model(&setup, error);
    bool ok = model != NULL;
    if (ok && (plan || decode))
        ok = draw_plan(model, &setup.settings, decode ? MOE_DECODE : MOE_PREFILL, error);
    else if (ok)
        cli_draw_layer(&model->resolved, stdout);
    moe_model_close(model);
    return ok;
}

static bool check(int argc, char **argv, struct moe_error *error)
{
    struct cli_setup setup = {0};
    struct cli_parser parser = {.usage = "graph check [FILE] [options]",
                                .summary = "Checks a graph. With --model, it also checks the "
                                           "tensors and shapes against that model."};
    cli_add_model_options(&parser, &setup);
    if (!parse(&parser, &setup, argc, argv, error))
        return false;
    if (!cli_names_model(&setup)) {
        if (!setup.model.graph || setup.parameters.count)
            return moe_fail_usage(error, setup.model.graph ? "--set needs --model here"
                                                           : "name the graph to check");
        if (!moe_graph_check(setup.model.graph, error))
            return false;
        printf("%s: ok; add --model to check its tensors and shapes too\n", setup.model.graph);
        return true;
    }
    struct moe_model *model = cli_open_model(&setup, error);
    if (!model)
        return false;
    printf("%s: ok for %s\n", moe_model_info(model)->graph, setup.model.path);
    struct moe_error cause; /* the model runs without its head, so this is no failure */
    if (!moe_model_check_head(model, &cause))
        printf("but its MTP head cannot be used: %s\n", cause.message);
    moe_model_close(model);
    return true;
}

static void print_op(const struct moe_op_info *op)
{
    printf("%s -> %s: %s\n", op->name, op->result, op->summary);
    for (const struct moe_key_info *key = op->keys; key < op->keys + op->key_count; key++) {
        printf("  %-17s %-12s %s", key->key, key->type, key->summary);
        if (key->choices)
            printf(": %s", key->choices);
        if (key->fallback)
            printf(" (default %s)", key->fallback);
        else if (key->repeats || !key->required)
            printf(" (%s)", key->repeats ? "one or more" : "optional");
        putchar('\n');
    }
}

static json_t *op_json(const struct moe_op_info *op)
{
    json_t *keys = json_array();
    for (const struct moe_key_info *key = op->keys; key < op->keys + op->key_count; key++)
        json_array_append_new(keys, json_pack("{ss ss ss sb sb ss* ss*}", "key", key->key, "type",
                                              key->type, "summary", key->summary, "required",
                                              key->required, "repeats", key->repeats, "choices",
                                              key->choices, "default", key->fallback));
    return json_pack("{ss ss ss so}", "name", op->name, "summary", op->summary, "result",
                     op->result, "keys", keys);
}

static bool list_ops(int argc, char **argv, struct moe_error *error)
{
    bool json = false;
    struct cli_parser parser = {.usage = "graph ops [--json]",
                                .summary = "Lists the ops, with their keys."};
    cli_add_option(&parser, "--json", "print a JSON list", .flag = &json);
    if (!cli_parse(&parser, argc, argv, error))
        return false;
    json_t *list = json ? json_array() : NULL;
    struct moe_op_info op;
    for (int i = 0; moe_op_info(i, &op); i++)
        if (json)
            json_array_append_new(list, op_json(&op));
        else
            print_op(&op);
    return !json || cli_print_json(list, error);
}

bool cli_graph(int argc, char **argv, struct moe_error *error)
{
    if (argc > 1 && strcmp(argv[1], "check") == 0)
        return check(argc - 1, argv + 1, error);
    if (argc > 1 && strcmp(argv[1], "dot") == 0)
        return draw(argc - 1, argv + 1, error);
    if (argc > 1 && strcmp(argv[1], "ops") == 0)
        return list_ops(argc - 1, argv + 1, error);
    struct cli_parser parser = {.usage = "graph check|dot|ops [options]",
                                .summary = "Checks or draws a graph, or lists the ops."};
    return cli_parse(&parser, argc, argv, error) &&
           moe_fail_usage(error, "graph takes check, dot or ops");
}
