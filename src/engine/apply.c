/* Running a graph from tensors to tensors. Its input's rows are the tokens 0, 1, 2 and so on, and
 * its result's rows are their logits. */
#include <errno.h>
#include <string.h>

#include "formats/half.h"
#include "loader/pages.h"
#include "loader/safetensors.h"
#include "model/model.h"

enum { BATCHES_A_REQUEST = 8 };

struct application {
    struct moe_model *model;
    struct moe_session *session;
    struct moe_tensor result; /* with no data */
    void *row;                /* of the result, in its format */
    size_t first_row;         /* of the request in hand */
    FILE *out;
};

/* It is named after the last stage, and has the first input's type and all but its last extent. */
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

static bool write_row(const float *values, size_t index, void *user, struct moe_error *error)
{
    const struct application *work = user;
    const struct moe_tensor *result = &work->result;
    for (int i = 0; result->format->id == MOE_F16 && i < result->columns; i++)
        if (fabsf(values[i]) > MOE_F16_MAX)
            return moe_fail(error,
                            "row %zu of the result holds %g, which is too large for F16; give "
                            "the input as F32",
                            work->first_row + index, values[i]);
    moe_format_encode(result->format, values, result->columns, work->row);
    fwrite(work->row, moe_format_bytes(result->format, result->columns), 1, work->out);
    return !ferror(work->out) || moe_fail(error, "cannot write the result: %s", strerror(errno));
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

static bool run_rows(struct application *work, struct moe_error *error)
{
    struct moe_model *model = work->model;
    int total = model->network.tokens;
    int most = BATCHES_A_REQUEST * moe_session_info(work->session)->options.batch_size;
    int32_t *rows = moe_new(&model->arena, int32_t, most, error);
    work->row = moe_new(&model->arena, float, work->result.columns, error);
    if (!rows || !work->row || !moe_safetensors_write_header(work->out, &work->result, error))
        return false;
    for (int first = 0; first < total; first += most) {
        work->first_row = first;
        int count = moe_min(most, total - first);
        for (int i = 0; i < count; i++)
            rows[i] = first + i;
        if (!moe_evaluate(work->session,
                          &(struct moe_request){.tokens = rows,
                                                .count = count,
                                                .logit_count = count,
                                                .on_logits = write_row,
                                                .user = work},
                          error))
            return false;
        release_inputs(&model->network, first, count);
    }
    return true;
}

bool moe_apply(const struct moe_model_options *inputs, const struct moe_session_options *options,
               FILE *out, struct moe_error *error)
{
    if (!inputs->path || !inputs->graph)
        return moe_fail_usage(error, "applying a graph needs the graph and a file of tensors");
    struct application work = {.model = moe_model_open_tensors(inputs, error), .out = out};
    if (!work.model)
        return false;
    struct moe_session_options own = *options;
    own.context = MOE_AUTO;
    own.all_logits = true;
    work.result = describe_result(&work.model->network);
    moe_model_allow_whole_layers(work.model, false); /* they are for decode, and there is none */
    work.session = moe_session_open(work.model, &own, error);
    bool ok = work.session && run_rows(&work, error);
    moe_session_close(work.session);
    moe_model_close(work.model);
    return ok;
}
