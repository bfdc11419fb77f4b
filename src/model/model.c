#include "model/model.h"

#include <stdlib.h>
#include <string.h>

#include "base/data.h"
#include "base/names.h"
#include "loader/safetensors.h"
#include "model/find_graph.h"
#include "network/metadata_checks.h"
#include "network/mtp_head.h"
#include "text/grammar/xgrammar.h"
#include "text/tokenizer/vocab.h"

enum { UNSTATED_CONTEXT = 4096 };

struct moe_file *moe_model_file(const char *path, enum moe_gguf_part part, struct moe_error *error)
{
    struct moe_arena arena = {0};
    if (!path)
        path = moe_data_path("demo/demo.gguf", &arena, error);
    struct moe_file *file = path ? moe_gguf_open(path, part, error) : NULL;
    moe_arena_free(&arena);
    return file;
}

static bool list_files(struct moe_model *model, struct moe_error *error)
{
    size_t count = 1;
    for (const struct moe_file *file = model->file; file; file = file->next_shard)
        count++;
    const char **paths = moe_arena_array(&model->arena, count, sizeof(char *), error);
    model->info.files = paths;
    for (const struct moe_file *file = model->file; paths && file; file = file->next_shard)
        *paths++ = file->path;
    return paths != NULL;
}

static bool describe(struct moe_model *model, const struct moe_params *params,
                     struct moe_error *error)
{
    const struct moe_file *file = model->file;
    const struct moe_gguf_value *stated = moe_params_metadata(params, "context_length");
    double context = stated ? moe_gguf_number(stated, 0) : UNSTATED_CONTEXT;
    if (!moe_is_language_model(&model->graph))
        context = model->network.tokens;
    if (!(context >= 1))
        return moe_fail(error, "%s: context_length is %g; it must be at least 1", file->path,
                        context);
    struct moe_model_info *info = &model->info;
    *info = (struct moe_model_info){
        .path = file->path,
        .graph = model->graph.path,
        .architecture = model->graph.architecture ? model->graph.architecture->text : "",
        .layers = model->resolved.layers,
        .vocabulary = model->network.nodes[model->network.count - 1].stage.out.width,
        .context = (int)fmin(context, MOE_MAX_CONTEXT),
        .tensors = file->tensor_count,
        .file_bytes = moe_file_bytes(file),
    };
    bool listed[MOE_FORMAT_COUNT + 1] = {0};
    for (size_t i = 0; i < file->tensor_count; i++) {
        const struct moe_tensor *tensor = &file->tensors[i];
        info->parameters += (size_t)tensor->columns * tensor->rows * tensor->count;
        if (!listed[tensor->format->id])
            moe_list_add(info->formats, sizeof info->formats, tensor->format->name);
        listed[tensor->format->id] = true;
    }
    return list_files(model, error);
}

static bool keep_settings(struct moe_model *model, const struct moe_model_options *options,
                          struct moe_error *error)
{
    model->setting_count = options->setting_count;
    model->settings = moe_arena_array(&model->arena, model->setting_count, sizeof(char *), error);
    for (size_t i = 0; model->settings && i < model->setting_count; i++)
        if (!(model->settings[i] =
                  moe_arena_format(&model->arena, error, "%s", options->settings[i])))
            return false;
    return model->settings != NULL;
}

/* Resolves the loaded graph against the open file, and makes the network. */
static bool bind(struct moe_model *model, const struct moe_model_options *options,
                 struct moe_error *error)
{
    const struct moe_params params = {
        .graph = &model->graph,
        .model = model->file,
        .settings = options->settings,
        .setting_count = options->setting_count,
        .consulted = moe_new(&model->arena, bool, model->graph.param_count, error)};
    return params.consulted && keep_settings(model, options, error) &&
           moe_resolve_graph(&model->resolved, &params, &model->arena, error) &&
           moe_network_make(&model->network, &model->resolved, model->file, &model->arena, error) &&
           moe_check_metadata(&params, &model->network, error) && describe(model, &params, error);
}

/* The index of the tensor that lies last in one shard, or -1. */
static int last_tensor(const struct moe_file *model, const struct moe_mapping *shard)
{
    int last = -1;
    uintptr_t furthest = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        uintptr_t offset = (uintptr_t)model->tensors[i].data - (uintptr_t)shard->data;
        if (offset < shard->size && offset >= furthest) {
            last = (int)i;
            furthest = offset;
        }
    }
    return last;
}

/* Whether more of a tensor's end is zeros than the rows that pad a vocabulary can explain. */
static bool is_blank_past_padding(const struct moe_tensor *tensor)
{
    enum { PADDED_SHARE = 16 };
    const uint8_t *end = (const uint8_t *)tensor->data + tensor->bytes;
    for (const uint8_t *at = end - tensor->bytes / PADDED_SHARE; at < end; at++)
        if (*at)
            return false;
    return true;
}

static bool check_finished(const struct moe_model *model, struct moe_error *error)
{
    for (const struct moe_file *file = model->file; file; file = file->next_shard) {
        if (!moe_mapping_ends_blank(&file->mapping))
            continue;
        int last = last_tensor(model->file, &file->mapping);
        if (last >= 0 && model->network.reads[last] &&
            is_blank_past_padding(&model->file->tensors[last]))
            return moe_fail(error,
                            "%s ends in zeros where weights should be, as an unfinished download "
                            "does; download it again",
                            file->path);
        moe_warn("%s ends in zeros, as an unfinished download does", file->path);
    }
    return true;
}

struct moe_model *moe_model_open(const struct moe_model_options *options, struct moe_error *error)
{
    struct moe_model *model = moe_calloc(1, sizeof *model, error);
    if (model && (model->file = moe_model_file(options->path, MOE_GGUF_WHOLE, error)) &&
        moe_model_graph(&model->graph, options->graph, model->file, &model->arena, error) &&
        bind(model, options, error) && check_finished(model, error) &&
        moe_model_find_template(model, error))
        return model;
    moe_model_close(model);
    return NULL;
}

struct moe_model *moe_model_open_tensors(const struct moe_model_options *options,
                                         struct moe_error *error)
{
    struct moe_model *model = moe_calloc(1, sizeof *model, error);
    if (model && moe_operator_graph(&model->graph, options->graph, &model->arena, error) &&
        (model->file = moe_file_open(options->path, moe_safetensors_read, error)) &&
        bind(model, options, error))
        return model;
    moe_model_close(model);
    return NULL;
}

void moe_model_close(struct moe_model *model)
{
    if (!model)
        return;
    if (model->template)
        moe_template_stop(model->template);
    moe_grammar_compiler_close(model->compiler);
    moe_vocab_close(model->vocab);
    moe_file_close(model->file);
    moe_arena_free(&model->arena);
    free(model);
}

const struct moe_model_info *moe_model_info(const struct moe_model *model)
{
    return &model->info;
}

void moe_model_set_kv_types(struct moe_model *model, enum moe_kv_type keys, enum moe_kv_type values)
{
    model->kv_types = (struct moe_kv_types){.keys = keys, .values = values};
}

bool moe_model_check_head(const struct moe_model *model, struct moe_error *error)
{
    struct moe_arena arena = {0};
    bool ok = !moe_has_mtp_head(&model->network) ||
              moe_mtp_head_make(&model->network, moe_model_params(model), &arena, error);
    moe_arena_free(&arena);
    return ok;
}
