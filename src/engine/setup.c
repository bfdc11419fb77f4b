/* What a result was made with, as JSON. */
#include "engine/setup.h"

/* Null for a path or a name that is not UTF-8. */
static json_t *text(const char *value)
{
    json_t *string = json_string(value);
    return string ? string : json_null();
}

static json_t *list_options(const struct moe_engine *engine)
{
    const struct moe_session_options *options = &engine->info.options;
    bool fuses = engine->plans->schedule.fuse; /* the options now speak only of CUDA graphs */
    struct moe_gpu_limits limits = engine->model->gpu_limits;
    struct moe_kv_types kv = engine->model->network.nodes->stage.kv_types;
    size_t gpu_memory = options->gpu_memory == SIZE_MAX ? 0 : options->gpu_memory;
    // clang-format off
    return json_pack("{ss ss si si si si sb sb ss ss ss sI si sb sb sI sb sb ss}",
                     "key_type", moe_kv_type_name(kv.keys),
                     "value_type", moe_kv_type_name(kv.values),
                     "context", options->context,
                     "batch_size", options->batch_size,
                     "pipeline_depth", options->pipeline_depth,
                     "workers", options->workers,
                     "overlap", options->overlap,
                     "fuse", fuses,
                     "device", moe_device_name(options->device),
                     "prefill_routing", moe_routing_name(options->prefill_routing),
                     "decode_routing", moe_routing_name(options->decode_routing),
                     "gpu_memory", (json_int_t)gpu_memory,
                     "n_cpu_moe", moe_min(limits.expert_layers, engine->model->info.layers),
                     "expert_cache", options->expert_cache,
                     "whole_layers", !engine->model->caches_every_layer,
                     "host_memory", (json_int_t)options->host_memory,
                     "profile", options->profile,
                     "trace", options->trace != NULL,
                     "speculate", moe_speculation_name(engine->speculation));
    // clang-format on
}

static json_t *describe_run(const struct moe_engine *engine)
{
    const struct moe_session_info *info = &engine->info;
    json_t *rank_layers = json_array(), *gpu_layers = json_array();
    for (int rank = 0; rank < info->ranks; rank++)
        json_array_append_new(rank_layers, json_integer(info->rank_layers[rank]));
    for (int gpu = 0; gpu < info->gpu_count; gpu++)
        json_array_append_new(gpu_layers, json_integer(info->gpus[gpu].layers));
    return json_pack("{so ss so so so}", "policy", text(info->options.policy), "kernels",
                     info->kernels, "options", list_options(engine), "rank_layers", rank_layers,
                     "gpu_layers", gpu_layers);
}

json_t *moe_describe_setup(const struct moe_model *model, const struct moe_engine *engine)
{
    json_t *settings = json_array();
    for (size_t i = 0; i < model->setting_count; i++)
        json_array_append_new(settings, text(model->settings[i]));
    json_t *setup =
        json_pack("{ss so so so}", "version", PACKAGE_VERSION, "model", text(model->info.path),
                  "graph", text(model->info.graph), "settings", settings);
    if (!engine || json_object_update_new(setup, describe_run(engine)) == 0)
        return setup;
    json_decref(setup);
    return NULL;
}

char *moe_setup_json(const struct moe_model *model, const struct moe_engine *engine)
{
    json_t *setup = moe_describe_setup(model, engine);
    char *json = json_dumps(setup, 0);
    json_decref(setup);
    return json;
}
