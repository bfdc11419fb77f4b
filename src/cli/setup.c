#include <string.h>

#include "cli/options.h"

void cli_add_model_options(struct cli_parser *parser, struct cli_setup *setup)
{
    const struct cli_option options[] = {
        {"model", 'm', "FILE", "a GGUF file (default: the demo model)", .text = &setup->model.path},
        {"graph", 'g', "FILE",
         "a path, or a graph that is installed or in MOE_SCHED_GRAPH_PATH (default: the model's)",
         .text = &setup->model.graph},
        {"set", 0, "NAME=VALUE", "overrides a graph parameter", .texts = &setup->settings},
    };
    cli_add(parser, options, CLI_COUNT(options));
}

/* The value whose name is the first `length` bytes of `text`, or -1. */
static int value_named(const char *(*name_of)(int), const char *text, size_t length)
{
    for (int value = 0; name_of(value); value++)
        if (strlen(name_of(value)) == length && strncmp(name_of(value), text, length) == 0)
            return value;
    return -1;
}

static bool parse_device(const char *text, void *target, struct moe_error *error)
{
    int device = value_named(moe_device_name, text, strlen(text));
    if (device < 0)
        return cli_fail_usage(error, "--device takes auto, cpu or cuda, not '%s'", text);
    ((struct moe_session_options *)target)->device = device;
    return true;
}

static bool skip(const char **text, const char *prefix)
{
    bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
    *text += found ? strlen(prefix) : 0;
    return found;
}

static bool parse_routing(const char *text, void *target, struct moe_error *error)
{
    struct moe_session_options *session = target;
    const char *at = text;
    do {
        bool prefill = skip(&at, "prefill="), decode = !prefill && skip(&at, "decode=");
        size_t length = strcspn(at, ",");
        int mode = value_named(moe_routing_name, at, length);
        if (mode < 0 || (!prefill && !decode && length < strlen(text)))
            return cli_fail_usage(error,
                                  "--routing takes auto, device, host or dense, or one for each "
                                  "phase as in prefill=host,decode=device, not '%s'",
                                  text);
        if (!decode)
            session->prefill_routing = mode;
        if (!prefill)
            session->decode_routing = mode;
        at += length;
    } while (skip(&at, ","));
    return true;
}

void cli_add_schedule_options(struct cli_parser *parser, struct cli_setup *setup)
{
    struct moe_session_options *session = &setup->session;
    *session = moe_session_defaults();
    const struct cli_option options[] = {
        {"batch-size", 'b', "N", "tokens in a prefill chunk (default 512)",
         .integer = &session->batch_size, .least = 1, .most = CLI_MAX_COUNT},
        {"workers", 't', "N", "CPU workers (default: one a core)", .integer = &session->workers,
         .least = 1, .most = CLI_MAX_COUNT},
        {"sched", 0, "NAME", "StarPU's scheduling policy (default lws)", .text = &session->policy},
        {"pipeline-depth", 0, "N", "prefill chunks in flight; 0 waits after every layer",
         .integer = &session->pipeline_depth, .most = CLI_MAX_COUNT},
        {"overlap", 0, "on|off", "lets independent stages run together (default on)",
         .toggle = &session->overlap},
        {"device", 0, "NAME", "cpu, cuda, or auto for a GPU that has room (default)",
         .parse = parse_device, .target = session},
        {"routing", 0, "MODE", "auto, device, host or dense; or prefill=MODE,decode=MODE",
         .parse = parse_routing, .target = session},
        {"fuse", 0, "on|off", "makes one task of several stages, where that is faster (default on)",
         .toggle = &session->fuse},
    };
    cli_add(parser, options, CLI_COUNT(options));
}

void cli_add_session_options(struct cli_parser *parser, struct cli_setup *setup)
{
    cli_add_schedule_options(parser, setup);
    cli_add(parser,
            &(struct cli_option){"context", 'c', "N", "positions in the KV cache",
                                 .integer = &setup->session.context, .least = 1,
                                 .most = CLI_MAX_COUNT},
            1);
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
