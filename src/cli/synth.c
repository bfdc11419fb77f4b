/* moe-sched synth: writes a model of real size, to measure a machine with no download. */
#include "cli/options.h"
#include "synth/recipe.h"

bool cli_synth(int argc, char **argv, struct moe_error *error)
{
    struct moe_synth_options synth = {0};
    const char *path = NULL;
    struct cli_parser parser = {
        .usage = "synth --shape NAME -o FILE [options]",
        .summary = "Writes a GGUF file with a real model's shapes and seeded weights."};
    cli_add_option(&parser, "--shape NAME",
                   "an installed shape, such as qwen1.5-moe-a2.7b, or a path",
                   .text = &synth.shape);
    cli_add_option(&parser, "--type TYPE",
                   "a format, or a mix such as q4_k_m (default: the shape's)",
                   .text = &synth.format);
    cli_add_option(&parser, "--layers N", "in place of the shape's own count",
                   .integer = &synth.layers, .least = 1);
    cli_add_option(&parser, "--seed N", "for the weights (default 0)", .seed = &synth.seed);
    cli_add_option(&parser, "-o, --output FILE", "the GGUF file to write", .text = &path);
    if (!cli_parse(&parser, argc, argv, error))
        return false;
    if (!synth.shape || !path)
        return moe_fail_usage(error, "synth needs --shape and --output");
    struct moe_output output = {0};
    bool ok = cli_output_spares(path, synth.shape, error) &&
              cli_output_open(&output, path, error) && moe_synth(&synth, output.file, error);
    return moe_output_close(&output, ok, error);
}
