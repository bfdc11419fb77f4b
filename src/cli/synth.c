/* moe-sched synth: writes a model of real size, to measure a machine with no download. */
#include "cli/options.h"

bool cli_synth(int argc, char **argv, struct moe_error *error)
{
    struct moe_synth_options synth = {0};
    const char *path = NULL;
    const struct cli_option options[] = {
        {.name = "shape",
         .value_name = "NAME",
         .help = "an installed shape, such as qwen1.5-moe-a2.7b, or a path",
         .text = &synth.shape},
        {.name = "type",
         .value_name = "TYPE",
         .help = "a format, or a mix such as q4_k_m (default: the shape's)",
         .text = &synth.format},
        {.name = "layers",
         .value_name = "N",
         .help = "in place of the shape's own count",
         .integer = &synth.layers,
         .least = 1,
         .most = CLI_MAX_COUNT},
        {.name = "seed",
         .value_name = "N",
         .help = "for the weights (default 0)",
         .seed = &synth.seed},
        {.name = "output",
         .letter = 'o',
         .value_name = "FILE",
         .help = "the GGUF file to write",
         .text = &path},
    };
    struct cli_parser parser = {
        .usage = "synth --shape NAME -o FILE [options]",
        .summary = "Writes a GGUF file with a real model's shapes and seeded weights."};
    cli_add(&parser, options, MOE_COUNT(options));
    if (!cli_parse(&parser, argc, argv, error))
        return false;
    if (!synth.shape || !path)
        return moe_fail_usage(error, "synth needs --shape and --output");
    struct cli_output output = {0};
    bool ok = cli_output_spares(path, synth.shape, error) &&
              cli_output_open(&output, path, error) && moe_synth(&synth, output.file, error);
    return cli_output_close(&output, ok, error);
}
