#include "config/settings.h"

#include "model/model.h"

static const char *name_at(int index, const char *const *names, int count)
{
    return index >= 0 && index < count ? names[index] : NULL;
}

const char *moe_device_name(int device)
{
    static const char *const names[] = {"auto", "cpu", "cuda"};
    return name_at(device, names, MOE_COUNT(names));
}

const char *moe_routing_name(int routing)
{
    static const char *const names[] = {"auto", "device", "host", "dense"};
    return name_at(routing, names, MOE_COUNT(names));
}

const char *moe_speculation_name(int speculation)
{
    static const char *const names[] = {"auto", "off", "ngram", "mtp"};
    return name_at(speculation, names, MOE_COUNT(names));
}

const char *moe_kv_type_name(int type)
{
    static const char *const names[] = {"f16", "q8_0"};
    return name_at(type, names, MOE_COUNT(names));
}

struct moe_session_options moe_session_defaults(void)
{
    return (struct moe_session_options){.context = MOE_AUTO,
                                        .batch_size = MOE_AUTO,
                                        .pipeline_depth = MOE_AUTO,
                                        .workers = MOE_AUTO,
                                        .overlap = true,
                                        .fuse = true,
                                        .prefix_cache = true,
                                        .cache_size = (size_t)16 << 30,
                                        .layered_prefill = true,
                                        .gpu_layers = MOE_AUTO,
                                        .expert_cache = true,
                                        .whole_layers = true};
}

struct moe_settings moe_settings_defaults(void)
{
    return (struct moe_settings){
        .options = moe_session_defaults(), .parallel = 1, .draft_length = MOE_AUTO, .fxt = true};
}

void moe_settings_keep_local(struct moe_settings *shared, const struct moe_settings *own)
{
    struct moe_session_options *to = &shared->options;
    const struct moe_session_options *from = &own->options;
    to->device = from->device;
    to->workers = from->workers;
    to->policy = from->policy;
    to->host_memory = from->host_memory;
    to->gpu_memory = from->gpu_memory;
    to->gpu_layers = from->gpu_layers;
    to->cpu_expert_layers = from->cpu_expert_layers;
    to->expert_cache = from->expert_cache;
    to->whole_layers = from->whole_layers;
    to->speeds = from->speeds;
    to->cache_dir = to->cache_dir ? from->cache_dir : NULL;
    to->cache_size = from->cache_size;
    shared->trace = shared->trace ? own->trace : NULL;
}

static bool check_range(const char *what, int value, int least, int most, struct moe_error *error)
{
    return (value >= least && value <= most) ||
           moe_fail_usage(error, "%s must be from %d to %d, not %d", what, least, most, value);
}

static bool check_unless_auto(const char *what, int value, int least, int most,
                              struct moe_error *error)
{
    return value == MOE_AUTO || check_range(what, value, least, most, error);
}

bool moe_settings_check(const struct moe_settings *settings, struct moe_error *error)
{
    const struct moe_session_options *options = &settings->options;
    if (!moe_device_name(options->device) || !moe_routing_name(options->prefill_routing) ||
        !moe_routing_name(options->decode_routing))
        return moe_fail_usage(error, "the device or a routing mode is none of its enum's values");
    if (!moe_speculation_name(settings->speculation))
        return moe_fail_usage(error, "the kind of speculation is none of its enum's values");
    if (!moe_kv_type_name(settings->kv_types.keys) || !moe_kv_type_name(settings->kv_types.values))
        return moe_fail_usage(error, "a type of the KV cache is none of its enum's values");
    return check_unless_auto("the context", options->context, 1, MOE_MAX_CONTEXT, error) &&
           check_range("the number of parallel sequences", settings->parallel, 1, MOE_MAX_PARALLEL,
                       error) &&
           check_unless_auto("the batch size", options->batch_size, 1, MOE_MAX_BATCH, error) &&
           check_unless_auto("the pipeline depth", options->pipeline_depth, 0, MOE_MAX_DEPTH,
                             error) &&
           check_unless_auto("the number of GPU layers", options->gpu_layers, 0, INT32_MAX,
                             error) &&
           check_unless_auto("a draft's length", settings->draft_length, 1, MOE_LONGEST_DRAFT,
                             error);
}
