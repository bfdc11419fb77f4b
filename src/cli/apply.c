/* moe-sched apply: a graph, from a file of tensors to another. */
#include "cli/setup.h"

bool cli_apply(int argc, char **argv, struct moe_error *error)
{
    struct cli_setup setup = {0};
    struct moe_model_options *inputs = &setup.model;
    const char *path = NULL;
    const struct cli_option options[] = {
        {.name = "graph",
         .letter = 'g',
         .value_name = "FILE",
         .help = "a path, or an installed graph such as qmoe",
         .text = &inputs->graph},
        {.name = "tensors",
         .value_name = "FILE",
         .help = "the inputs and weights, as safetensors",
         .text = &inputs->path},
        {.name = "output",
         .letter = 'o',
         .value_name = "FILE",
         .help = "the safetensors file to write",
         .text = &path},
        {.name = "set",
         .value_name = "NAME=VALUE",
         .help = "sets a graph parameter",
         .texts = &setup.settings},
    };
    struct cli_parser parser = {.usage =
                                    "apply --graph FILE --tensors FILE --output FILE [options]",
                                .summary = "Runs a graph from tensors to tensors."};
    cli_add(&parser, options, MOE_COUNT(options));
    cli_add_schedule_options(&parser, &setup);
    if (!cli_parse(&parser, argc, argv, error))
        return false;
    if (!inputs->graph || !inputs->path || !path)
        return moe_fail_usage(error, "apply needs --graph, --tensors and --output");
    inputs->settings = setup.settings.values;
    inputs->setting_count = setup.settings.count;
    struct cli_output output = {0};
    bool ok = cli_output_spares(path, inputs->path, error) &&
              cli_output_spares(path, inputs->graph, error) &&
              cli_output_open(&output, path, error) &&
              moe_apply(inputs, &setup.session, output.file, error);
    return cli_output_close(&output, ok, error);
}
