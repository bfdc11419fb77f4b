/* From settings, a model and a machine to a configuration, one step after another. */
#include <stdlib.h>
#include <string.h>

#include "config/private.h"

enum { USUAL_BATCH = 512, BATCH_ON_RANKS = 128, MOST_PAGED_BATCH = 4096, USUAL_DEPTH = 2 };

/* What one attempt at a configuration takes for automatic values. */
struct candidate {
    const char *against_drafts; /* see moe_resolve_drafts */
    int paged_batch_size;       /* if not 0, chunks are of this size, and go one at a time */
};

/* An option comes first, then the graph's `schedule`, then the usual value. */
static void resolve_sizes(struct moe_config *config, struct candidate candidate)
{
    struct moe_session_options *options = &config->settings.options;
    const struct moe_resolved_graph *graph = &config->model->resolved;
    int trained = config->model->info.context, ranks = config->ranks;
    if (options->prefill_routing == MOE_ROUTING_AUTO)
        options->prefill_routing = graph->prefill_routing;
    if (options->decode_routing == MOE_ROUTING_AUTO)
        options->decode_routing = graph->decode_routing;

    options->context = moe_stated_or(options->context, trained);
    config->longest =
        config->settings.parallel > 1 ? moe_min(options->context, trained) : options->context;
    if (config->longest > trained && config->machine.ranks.own == 0)
        moe_add_warning(config,
                        "the context of %d is longer than the %d that the model was trained for",
                        options->context, trained);

    int batch_size = moe_stated_or(options->batch_size, graph->batch_size);
    config->batch_is_auto = batch_size == MOE_AUTO;
    if (candidate.paged_batch_size)
        batch_size = moe_stated_or(batch_size, candidate.paged_batch_size);
    batch_size = moe_stated_or(batch_size, ranks > 1 ? BATCH_ON_RANKS : USUAL_BATCH);
    options->batch_size = moe_min(batch_size, options->context);

    options->pipeline_depth = moe_stated_or(options->pipeline_depth, graph->pipeline_depth);
    if (candidate.paged_batch_size)
        options->pipeline_depth = moe_stated_or(options->pipeline_depth, 1);
    if (ranks > 1 && options->pipeline_depth == MOE_AUTO) /* one chunk more waits for each rank */
        options->pipeline_depth = moe_min(ranks + 1, MOE_MAX_DEPTH);
}

static bool deal_layers(struct moe_config *config, struct moe_error *error)
{
    const struct moe_settings *settings = &config->settings;
    bool is_split = settings->split_count > 0;
    const struct moe_model *model = config->model;
    int ranks = config->ranks, layers = model->info.layers;
    if (ranks > moe_max(layers, 1))
        return moe_fail(error, "there are %d ranks, but %s has only %d layers to share out", ranks,
                        model->info.path, layers);
    if (ranks > 1 && settings->on_result)
        return moe_fail_usage(error, "stages' results cannot be dumped on several ranks");
    if (is_split && settings->split_count != ranks)
        return moe_fail_usage(error, "the split has %d shares, but the number of ranks is %d",
                              settings->split_count, ranks);
    double shares[MOE_MAX_RANKS];
    for (int rank = 0; rank < ranks; rank++) {
        shares[rank] = is_split ? settings->split[rank] : config->machine.ranks.memories[rank];
        if (is_split && shares[rank] < 1)
            return moe_fail_usage(error, "each share of the split must be at least 1");
    }
    double outer = is_split ? 0 : moe_outer_layers(&model->network);
    moe_deal_layers(layers, outer, shares, ranks, config->rank_layers);
    return true;
}

/* Ranks on one host share its CPU quota equally, and its memory as they do the layers. */
static void share_machine(struct moe_config *config)
{
    struct moe_machine *machine = &config->machine;
    const struct moe_ranks *ranks = &machine->ranks;
    int on_host = 0;
    for (int rank = 0; rank < config->ranks; rank++)
        if (ranks->hosts[rank] == ranks->hosts[ranks->own])
            on_host += config->rank_layers[rank];
    if (ranks->neighbours > 1) {
        double share = (double)config->rank_layers[ranks->own] / on_host;
        machine->available_bytes = (size_t)(share * (double)machine->available_bytes);
        if (machine->cpu_quota)
            machine->cpu_quota = moe_max(machine->cpu_quota / ranks->neighbours, 1);
    }
    size_t most = config->settings.options.host_memory;
    if (most && most < machine->available_bytes)
        machine->available_bytes = most;
}

/* The types of the KV cache are a property of each stage, so the nodes are copied. */
static bool bind_kv_types(struct moe_config *config, struct moe_error *error)
{
    const struct moe_network *bare = &config->model->network;
    struct moe_network *network = moe_new(&config->arena, struct moe_network, 1, error);
    struct moe_node *nodes = moe_new(&config->arena, struct moe_node, bare->count, error);
    if (!network || !nodes)
        return false;
    *network = *bare;
    network->nodes = memcpy(nodes, bare->nodes, bare->count * sizeof *nodes);
    for (int i = 0; i < network->count; i++)
        nodes[i].stage.kv_types = config->settings.kv_types;
    config->network = network;
    return true;
}

bool moe_choose_workers(const struct moe_config *config, const struct moe_placement *placement,
                        int *workers, struct moe_error *error)
{
    const struct moe_session_options *options = &config->settings.options;
    const struct moe_machine *machine = &config->machine;
    bool needs_one = placement->gpu_count == 0 || placement->cpu_stages || placement->caches ||
                     options->prefill_routing == MOE_ROUTING_HOST ||
                     options->decode_routing == MOE_ROUTING_HOST;
    int least = needs_one, most = machine->starpu.most_workers;
    if (options->workers != MOE_AUTO) {
        *workers = options->workers;
        return (*workers >= least && *workers <= most) ||
               moe_fail_usage(error, "the number of workers must be from %d to %d, not %d", least,
                              most, *workers);
    }
    if (machine->starpu.workers) {
        char *end;
        long count = strtol(machine->starpu.workers, &end, 10);
        *workers = (int)count;
        return (!*end && count >= least && count <= most) ||
               moe_fail_usage(error, "STARPU_NCPU must be from %d to %d, not '%.20s'", least, most,
                              machine->starpu.workers);
    }
    int spare = moe_machine_usable_cores(machine) - placement->gpu_count; /* a core drives each */
    bool gpus_do_all = placement->gpu_count > 0 && !placement->needs_cpu;
    *workers = gpus_do_all ? least : moe_min(moe_max(spare, 1), most);
    return true;
}

static bool resolve_workers(struct moe_config *config, struct moe_error *error)
{
    struct moe_session_options *options = &config->settings.options;
    const struct moe_machine *machine = &config->machine;
    const struct moe_placement *placement = &config->placement;
    if (!moe_choose_workers(config, placement, &options->workers, error))
        return false;
    if (!options->policy)
        options->policy = machine->starpu.policy;
    if (!options->policy)
        options->policy =
            placement->gpu_count + placement->needs_cpu > 1 ? MOE_OFFLOAD_POLICY : "lws";
    options->pipeline_depth =
        moe_stated_or(options->pipeline_depth, moe_min(options->workers, USUAL_DEPTH));
    /* Only a worker on every core is bound to its core, and so stays near its weights. */
    bool is_bound = placement->gpu_count == 0 && options->workers == machine->cores;
    config->numa_nodes = is_bound && machine->has_equal_nodes ? machine->numa_nodes : 1;
    return true;
}

static bool take_steps(struct moe_config *config, struct candidate candidate,
                       struct moe_error *error)
{
    resolve_sizes(config, candidate);
    if (!deal_layers(config, error))
        return false;
    share_machine(config);
    if (!bind_kv_types(config, error) || !moe_resolve_devices(config, error) ||
        !moe_resolve_drafts(config, candidate.against_drafts, error) ||
        !resolve_workers(config, error) || !moe_resolve_memory(config, error))
        return false;
    moe_resolve_features(config);
    return moe_resolve_plans(config, error);
}

static struct moe_config *resolve(const struct moe_settings *settings,
                                  const struct moe_model *model, const struct moe_machine *machine,
                                  struct candidate candidate, struct moe_error *error)
{
    struct moe_config *config = moe_calloc(1, sizeof *config, error);
    if (!config)
        return NULL;
    config->model = model;
    config->machine = *machine;
    config->settings = *settings;
    config->settings.options.prefix_cache |= settings->options.cache_dir != NULL;
    config->ranks = moe_max(machine->ranks.count, 1);
    if (take_steps(config, candidate, error))
        return config;
    moe_config_free(config);
    return NULL;
}

/* Frees the one that is not taken. `other` may be NULL. */
static struct moe_config *choose(struct moe_config *usual, struct moe_config *other,
                                 bool takes_other)
{
    moe_config_free(takes_other ? usual : other);
    return takes_other ? other : usual;
}

static double bytes_needed(const struct moe_config *config)
{
    return (double)config->memory.host_weights + (double)config->memory.host_working;
}

/* Whether drafts take more memory than a model that is paged can spare. */
static bool drafts_crowd_out(const struct moe_config *with, const struct moe_config *without)
{
    double extra = bytes_needed(with) - bytes_needed(without);
    return !without->memory.is_paged || extra > (double)with->machine.available_bytes / 32;
}

/* The buffers may take an eighth of what the KV cache and the dense weights leave. */
static bool has_room_for_chunks(const struct moe_config *larger, const struct moe_config *smaller)
{
    const struct moe_memory *memory = &larger->memory;
    size_t dense = smaller->memory.resident_weights;
    return memory->resident_weights == dense &&
           memory->kv_cache + dense + 8 * memory->buffers <= larger->machine.available_bytes;
}

/* A chunk reads nearly every missing expert, whatever its size, so chunks grow. Two at once would
 * be in different layers, and evict each other's experts. */
static struct moe_config *with_paged_chunks(struct moe_config *config,
                                            const struct moe_settings *settings,
                                            const struct moe_machine *machine,
                                            struct candidate candidate)
{
    struct moe_error ignored;
    for (int size = USUAL_BATCH; config->memory.is_paged && size <= MOST_PAGED_BATCH; size *= 2) {
        candidate.paged_batch_size = size;
        struct moe_config *other = resolve(settings, config->model, machine, candidate, &ignored);
        bool fits = other && (size == USUAL_BATCH || has_room_for_chunks(other, config));
        config = choose(config, other, fits);
    }
    return config;
}

struct moe_config *moe_resolve(const struct moe_settings *settings, const struct moe_model *model,
                               const struct moe_machine *machine, struct moe_error *error)
{
    if (!moe_settings_check(settings, error))
        return NULL;
    struct moe_config *config = resolve(settings, model, machine, (struct candidate){0}, error);
    if (!config || !config->memory.is_paged)
        return config;
    struct candidate candidate = {0};
    if (moe_has_drafts(config) && settings->speculation == MOE_SPECULATE_AUTO) {
        const struct candidate without_drafts = {.against_drafts = "memory is short"};
        struct moe_error ignored;
        struct moe_config *plain = resolve(settings, model, machine, without_drafts, &ignored);
        bool takes_plain = plain && drafts_crowd_out(config, plain);
        config = choose(config, plain, takes_plain);
        if (takes_plain)
            candidate = without_drafts;
    }
    bool reads_chunks =
        config->memory.slots && config->placement.gpu_count == 0 && config->ranks == 1;
    return reads_chunks ? with_paged_chunks(config, settings, machine, candidate) : config;
}

void moe_config_free(struct moe_config *config)
{
    if (!config)
        return;
    moe_arena_free(&config->arena);
    free(config);
}

void moe_config_warn(const struct moe_config *config)
{
    for (int i = 0; i < config->warning_count; i++)
        moe_warn("%s", config->warnings[i].message);
}
