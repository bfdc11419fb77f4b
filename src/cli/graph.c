/* moe-sched graph check, and moe-sched graph ops. */
#include <string.h>

#include "cli/options.h"

static bool check(int argc, char **argv, struct moe_error *error)
{
    struct cli_setup setup = {0};
    const char *file = NULL;
    struct cli_parser parser = {
        "graph check [FILE] [options]",
        "Checks a graph. With --model, it also checks the tensors and shapes against that model.",
        &file};
    cli_add_model_options(&parser, &setup);
    if (!cli_parse(&parser, argc, argv, error))
        return false;
    if (file && setup.model.graph)
        return cli_fail_usage(error, "name one graph, not '%s' and '%s'", file, setup.model.graph);
    if (file)
        setup.model.graph = file;
    if (!setup.model.path) {
        if (!setup.model.graph || setup.settings.count)
            return cli_fail_usage(error, setup.model.graph ? "--set needs --model here"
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
    moe_model_close(model);
    return true;
}

static void print_op(const struct moe_op_info *op)
{
    printf("%s -> %s: %s\n", op->name, op->result, op->summary);
    for (const struct moe_key_info *key = op->keys; key < op->keys + op->key_count; key++) {
        printf("  %-14s %-12s %s", key->key, key->type, key->summary);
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
    struct cli_parser parser = {"graph ops [--json]", "Lists the ops, with their keys."};
    cli_add(&parser, &(struct cli_option){"json", 0, NULL, "print a JSON list", .flag = &json}, 1);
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
    if (argc > 1 && strcmp(argv[1], "ops") == 0)
        return list_ops(argc - 1, argv + 1, error);
    const struct cli_parser parser = {"graph check|ops [options]",
                                      "Checks a graph, or lists the ops."};
    return cli_parse(&parser, argc, argv, error) &&
           cli_fail_usage(error, "graph takes check or ops");
}
