/* What a result was made with, as JSON. doc/profiling.md describes the fields. */
#include "config/config.h"

/* Null for a path or a name that is not UTF-8. */
static json_t *text(const char *value)
{
    json_t *string = json_string(value);
    return string ? string : json_null();
}

static json_t *list_options(const struct moe_config *config)
{
    const struct moe_settings *settings = &config->settings;
    const struct moe_session_options *options = &settings->options;
    // clang-format off
    return json_pack("{ss ss si si si si si sb sb ss ss ss sI si sb sb sI sb sb ss}",
                     "key_type", moe_kv_type_name(settings->kv_types.keys),
                     "value_type", moe_kv_type_name(settings->kv_types.values),
                     "context", options->context,
                     "parallel", settings->parallel,
                     "batch_size", options->batch_size,
                     "pipeline_depth", options->pipeline_depth,
                     "workers", options->workers,
                     "overlap", options->overlap,
                     "fuse", options->fuse,
                     "device", moe_device_name(options->device),
                     "prefill_routing", moe_routing_name(options->prefill_routing),
                     "decode_routing", moe_routing_name(options->decode_routing),
                     "gpu_memory", (json_int_t)options->gpu_memory,
                     "n_cpu_moe", moe_min(options->cpu_expert_layers, config->model->info.layers),
                     "expert_cache", options->expert_cache,
                     "whole_layers", options->whole_layers,
                     "host_memory", (json_int_t)options->host_memory,
                     "profile", settings->profile,
                     "trace", settings->trace != NULL,
                     "speculate", moe_speculation_name(settings->speculation));
    // clang-format on
}

static json_t *describe_run(const struct moe_config *config)
{
    json_t *rank_layers = json_array(), *gpu_layers = json_array();
    json_t *features = json_object(), *changed = json_array();
    for (int rank = 0; rank < config->ranks; rank++)
        json_array_append_new(rank_layers, json_integer(config->rank_layers[rank]));
    for (int gpu = 0; gpu < config->placement.gpu_count; gpu++)
        json_array_append_new(gpu_layers, json_integer(config->placement.gpus[gpu].layers));
    for (int feature = 0; feature < MOE_FEATURES; feature++) {
        const char *name = moe_feature_name(feature);
        json_object_set_new(features, name, json_boolean(moe_has(config, feature)));
        if (moe_is_off_for_profile(config, feature))
            json_array_append_new(changed, json_string(name));
    }
    return json_pack("{so ss so so so so so}", "policy", text(config->settings.options.policy),
                     "kernels", moe_kernels_name(config), "options", list_options(config),
                     "features", features, "off_for_profile", changed, "rank_layers", rank_layers,
                     "gpu_layers", gpu_layers);
}

json_t *moe_setup_json(const struct moe_model *model, const struct moe_config *config)
{
    json_t *settings = json_array();
    for (size_t i = 0; i < model->setting_count; i++)
        json_array_append_new(settings, text(model->settings[i]));
    json_t *setup =
        json_pack("{ss so so so}", "version", PACKAGE_VERSION, "model", text(model->info.path),
                  "graph", text(model->info.graph), "settings", settings);
    if (!config || json_object_update_new(setup, describe_run(config)) == 0)
        return setup;
    json_decref(setup);
    return NULL;
}
