#include "cli/options.h"

void cli_add_model_options(struct cli_parser *parser, struct cli_setup *setup)
{
    const struct cli_option options[] = {
        {"model", 'm', "FILE", "a GGUF file (default: the demo model)", .text = &setup->model.path},
        {"graph", 'g', "FILE", "a path or an installed graph (default: the model's own)",
         .text = &setup->model.graph},
        {"set", 0, "NAME=VALUE", "overrides a graph parameter", .texts = &setup->settings},
    };
    cli_add(parser, options, CLI_COUNT(options));
}

void cli_add_session_options(struct cli_parser *parser, struct cli_setup *setup)
{
    struct moe_session_options *session = &setup->session;
    *session = moe_session_defaults();
    const struct cli_option options[] = {
        {"batch-size", 'b', "N", "tokens in a prefill chunk (default 512)",
         .integer = &session->batch_size, .least = 1, .most = CLI_MAX_COUNT},
        {"context", 'c', "N", "positions in the KV cache", .integer = &session->context, .least = 1,
         .most = CLI_MAX_COUNT},
        {"workers", 't', "N", "CPU workers (default: one a core)", .integer = &session->workers,
         .least = 1, .most = CLI_MAX_COUNT},
        {"sched", 0, "NAME", "StarPU's scheduling policy (default lws)", .text = &session->policy},
        {"pipeline-depth", 0, "N", "prefill chunks in flight; 0 waits after every layer",
         .integer = &session->pipeline_depth, .most = CLI_MAX_COUNT},
        {"overlap", 0, "on|off", "lets independent stages run together (default on)",
         .toggle = &session->overlap},
    };
    cli_add(parser, options, CLI_COUNT(options));
}

struct moe_model *cli_open_model(struct cli_setup *setup, struct moe_error *error)
{
    setup->model.settings = setup->settings.values;
    setup->model.setting_count = setup->settings.count;
    struct moe_model *model = moe_model_open(&setup->model, error);
    if (model && !setup->model.path)
        cli_note("moe-sched: no --model given; using the demo model");
    return model;
}
