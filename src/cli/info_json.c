/* info --json. doc/cli.md describes the fields. */
#include "cli/info.h"

#define BYTES(count) ((json_int_t)fmin((double)(count), 0x1p62))

// clang-format off
static json_t *describe_machine(const struct moe_machine *machine)
{
    json_t *gpus = json_array();
    for (int i = 0; i < machine->gpus.count; i++)
        json_array_append_new(gpus, json_pack("{so? sI}",
                                              "name", json_string(machine->gpus.items[i].name),
                                              "free_bytes", BYTES(machine->gpus.items[i].free_bytes)));
    return json_pack("{so? ss si si si sI sI so}",
                     "processor", json_string(machine->processor),
                     "kernels", machine->kernels.name,
                     "cores", machine->cores,
                     "cpu_quota", machine->cpu_quota,
                     "numa_nodes", machine->numa_nodes,
                     "l2_bytes", BYTES(machine->l2_bytes),
                     "available_bytes", BYTES(machine->available_bytes),
                     "gpus", gpus);
}

static json_t *describe_model(const struct moe_model *model)
{
    const struct moe_model_info *info = &model->info;
    return json_pack("{so? si si si sI sI sI ss sb sb}",
                     "architecture", json_string(info->architecture),
                     "layers", info->layers,
                     "vocabulary", info->vocabulary,
                     "trained_context", info->context,
                     "parameters", (json_int_t)info->parameters,
                     "tensors", (json_int_t)info->tensors,
                     "file_bytes", BYTES(info->file_bytes),
                     "formats", info->formats,
                     "chat_template", info->chat,
                     "mtp_head", moe_has_mtp_head(&model->network));
}

static json_t *describe_memory(const struct moe_memory *memory)
{
    return json_pack("{sI sI sI sI sI sb si si sI}",
                     "host_weight_bytes", BYTES(memory->host_weights),
                     "gpu_weight_bytes", BYTES(memory->gpu_weights),
                     "resident_weight_bytes", BYTES(memory->resident_weights),
                     "kv_cache_bytes", BYTES(memory->kv_cache),
                     "buffer_bytes", BYTES(memory->buffers),
                     "paged", memory->is_paged,
                     "paged_experts", memory->paged_experts,
                     "slots", memory->slots,
                     "expert_cache_bytes", BYTES(memory->slots * memory->slot_bytes));
}

static json_t *describe_gpu(const struct moe_gpu_use *use)
{
    return json_pack("{si si si si si sI sI sI sI sI}",
                     "first_layer", use->first_layer,
                     "layers", use->layers,
                     "resident_experts", use->resident_experts,
                     "cached_experts", use->cached_experts,
                     "slots", use->slots,
                     "budget_bytes", BYTES(use->budget),
                     "weight_bytes", BYTES(use->weight_bytes),
                     "kv_cache_bytes", BYTES(use->kv_bytes),
                     "buffer_bytes", BYTES(use->buffer_bytes),
                     "expert_cache_bytes", BYTES(use->expert_cache_bytes));
}

json_t *cli_info_json(const struct cli_info *info)
{
    const struct moe_config *config = info->config;
    json_t *ranks = json_array(), *gpus = json_array(), *reasons = json_object();
    for (int rank = 0; rank < config->ranks; rank++)
        json_array_append_new(ranks, describe_memory(&info->memories[rank]));
    for (int gpu = 0; gpu < config->placement.gpu_count; gpu++)
        json_array_append_new(gpus, describe_gpu(&config->placement.gpus[gpu]));
    for (int feature = 0; feature < MOE_FEATURES; feature++)
        if (!moe_has(config, feature))
            json_object_set_new(reasons, moe_feature_name(feature), json_string(config->why_off[feature]));
    return json_pack("{ss ss so so so so si so so so ss?}",
                     "command", info->command,
                     "starpu", info->starpu,
                     "machine", describe_machine(&info->machine),
                     "model", describe_model(config->model),
                     "setup", moe_setup_json(config->model, config),
                     "why_off", reasons,
                     "longest_sequence", config->longest,
                     "memory", describe_memory(&config->memory),
                     "gpus", gpus,
                     "ranks", ranks,
                     "refusal", info->fits ? NULL : info->refusal.message);
}
// clang-format on
