/* run --dump: each stage's result for every row, as a .npy file of floats. The files are written
 * in place, batch by batch, so they show how far a run that fails has come. */
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/setup.h"

/* A routing becomes a weight for every expert, which is 0 unless the expert was chosen. */
static void spread_weights(struct moe_result result, float *weights)
{
    struct moe_shape shape = result.node->stage.out;
    struct moe_sorted_tokens sorted = {.by_row = (struct moe_assignment *)result.value};
    if (shape.kind == MOE_GROUPS)
        sorted = moe_sorted_tokens_view(result.value, shape, result.limits);
    for (int i = 0; i < result.rows * shape.top_k; i++) {
        struct moe_assignment chosen = sorted.by_row[i];
        int expert = sorted.experts ? sorted.experts[chosen.index] : chosen.index;
        weights[(size_t)(i / shape.top_k) * shape.width + expert] = chosen.weight;
    }
}

static bool write_rows(const char *path, struct moe_result result, const float *values,
                       struct moe_error *error)
{
    size_t width = result.node->stage.out.width;
    FILE *file = fopen(path, result.first_row == 0 ? "wb" : "r+b");
    bool ok = file && cli_npy_write_header(file, result.first_row + result.rows, width) &&
              fseeko(file, (off_t)(result.first_row * width * sizeof *values), SEEK_CUR) == 0 &&
              fwrite(values, width * sizeof *values, result.rows, file) == (size_t)result.rows;
    if (file && fclose(file) != 0)
        ok = false;
    return ok || moe_fail(error, "cannot write %s: %s", path, strerror(errno));
}

struct file_name {
    char text[PATH_MAX];
};

static struct file_name file_of(const struct moe_node *node)
{
    struct file_name name;
    int length = node->layer >= 0 ? snprintf(name.text, sizeof name.text, "%d.", node->layer) : 0;
    snprintf(name.text + length, sizeof name.text - length, "%s.npy", node->source->name->text);
    return name;
}

static bool dump_result(struct moe_result result, void *folder, struct moe_error *error)
{
    const struct moe_node *node = result.node;
    const char *name = node->source->name->text;
    if (strchr(name, '/'))
        return moe_fail(error, "--dump cannot name a file after the stage '%s'", name);
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", (const char *)folder, file_of(node).text);
    if (node->stage.out.kind == MOE_ACTIVATIONS)
        return write_rows(path, result, result.value, error);
    float *weights = moe_calloc(result.rows, node->stage.out.width * sizeof *weights, error);
    if (weights)
        spread_weights(result, weights);
    bool ok = weights && write_rows(path, result, weights, error);
    free(weights);
    return ok;
}

/* A file of another graph's stage would look like a part of this dump. */
static void warn_of_other_files(const char *folder, const struct moe_network *network)
{
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        bool is_other = moe_span_ends(moe_span_of(entry->d_name), moe_span_of(".npy"));
        for (int i = 0; is_other && i < network->count; i++)
            is_other = strcmp(entry->d_name, file_of(&network->nodes[i]).text) != 0;
        if (is_other) {
            moe_warn("%s has files that are not of this graph's stages, such as %s", folder,
                     entry->d_name);
            break;
        }
    }
    if (listing)
        closedir(listing);
}

bool cli_dump_to(const char *folder, const struct moe_model *model, struct moe_settings *settings,
                 struct moe_error *error)
{
    settings->on_result = dump_result;
    settings->user = (void *)folder;
    warn_of_other_files(folder, &model->network);
    return moe_make_folder(folder, 0777, error);
}
