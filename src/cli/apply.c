/* moe-sched apply: a graph, from a file of tensors to another. The input's rows are a prompt of the
 * tokens 0, 1, 2 and so on, and the result's rows are their logits. */
#include <errno.h>
#include <string.h>

#include "cli/setup.h"
#include "formats/half.h"
#include "loader/pages.h"
#include "loader/safetensors.h"
#include "model/model.h"

enum { RELEASED_ROWS = 4096 }; /* of the inputs, at a time */

struct application {
    const struct moe_network *network;
    struct moe_tensor result; /* with no data */
    void *row;                /* of the result, in its format */
    FILE *out;
};

/* The result is named after the last stage. It has the first input's type, and all but the last of
 * that input's extents. */
static struct moe_tensor describe_result(const struct moe_network *network)
{
    const struct moe_node *last = &network->nodes[network->count - 1];
    struct moe_tensor result = network->nodes[0].stage.weights->matrix;
    result.name = last->source->name->text;
    result.format = result.format->int8 ? &moe_formats[MOE_F32] : result.format;
    result.columns = last->stage.out.width;
    result.rank = moe_max(result.rank, 1);
    result.bytes = moe_format_bytes(result.format, result.columns) * network->tokens;
    return result;
}

/* So that resident memory does not grow with the input's length. */
static void release_inputs(const struct moe_network *network, size_t first, size_t count)
{
    for (const struct moe_node *node = network->nodes; node < network->nodes + network->count;
         node++) {
        const struct moe_tensor *input = &node->stage.weights->matrix;
        if (node->source->op->host_input && !input->scaled && !input->matrices)
            moe_pages_release(moe_tensor_row(input, first),
                              count * moe_format_bytes(input->format, input->columns));
    }
}

static bool write_row(const float *values, size_t index, void *user, struct moe_error *error)
{
    const struct application *work = user;
    const struct moe_tensor *result = &work->result;
    for (int i = 0; result->format->id == MOE_F16 && i < result->columns; i++)
        if (fabsf(values[i]) > MOE_F16_MAX)
            return moe_fail(error,
                            "row %zu of the result holds %g, which is too large for F16; give "
                            "the input as F32",
                            index, values[i]);
    if ((index + 1) % RELEASED_ROWS == 0)
        release_inputs(work->network, index + 1 - RELEASED_ROWS, RELEASED_ROWS);
    moe_format_encode(result->format, values, result->columns, work->row);
    fwrite(work->row, moe_format_bytes(result->format, result->columns), 1, work->out);
    return !ferror(work->out) || moe_fail(error, "cannot write the result: %s", strerror(errno));
}

static bool run_rows(struct moe_model *model, struct moe_engine *engine, FILE *out,
                     struct moe_error *error)
{
    struct application work = {
        .network = &model->network, .result = describe_result(&model->network), .out = out};
    int count = model->network.tokens;
    int32_t *rows = moe_new(&model->arena, int32_t, count, error);
    work.row = moe_new(&model->arena, float, work.result.columns, error);
    if (!rows || !work.row || !moe_safetensors_write_header(out, &work.result, error))
        return false;
    for (int i = 0; i < count; i++)
        rows[i] = i;
    return cli_evaluate(engine, rows, count, 0, write_row, &work, error);
}

static bool apply(struct cli_setup *setup, FILE *out, struct moe_error *error)
{
    struct moe_model *model = moe_model_open_tensors(&setup->model, error);
    if (!model)
        return false;
    setup->settings.options.all_logits = true;
    setup->settings.options.whole_layers = false; /* they are for decode, and there is none */
    struct moe_engine *engine = moe_engine_run(model, &setup->settings, error);
    bool ok = engine && run_rows(model, engine, out, error);
    moe_engine_close(engine);
    moe_model_close(model);
    return ok;
}

bool cli_apply(int argc, char **argv, struct moe_error *error)
{
    struct cli_setup setup = {0};
    struct moe_model_options *inputs = &setup.model;
    const char *path = NULL;
    struct cli_parser parser = {.usage =
                                    "apply --graph FILE --tensors FILE --output FILE [options]",
                                .summary = "Runs a graph from tensors to tensors."};
    cli_add_option(&parser, "-g, --graph FILE", "a path, or an installed graph such as qmoe",
                   .text = &inputs->graph);
    cli_add_option(&parser, "--tensors FILE", "the inputs and weights, as safetensors",
                   .text = &inputs->path);
    cli_add_option(&parser, "-o, --output FILE", "the safetensors file to write", .text = &path);
    cli_add_option(&parser, "--set NAME=VALUE", "sets a graph parameter",
                   .texts = &setup.parameters);
    setup.settings = cli_default_settings();
    cli_add_schedule_options(&parser, &setup);
    if (!cli_parse(&parser, argc, argv, error))
        return false;
    if (!inputs->graph || !inputs->path || !path)
        return moe_fail_usage(error, "apply needs --graph, --tensors and --output");
    inputs->settings = setup.parameters.values;
    inputs->setting_count = setup.parameters.count;
    struct moe_output output = {0};
    bool ok = cli_output_spares(path, inputs->path, error) &&
              cli_output_spares(path, inputs->graph, error) &&
              cli_output_open(&output, path, error) && apply(&setup, output.file, error);
    return moe_output_close(&output, ok, error);
}
