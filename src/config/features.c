/* Whether each feature is on, and if not, why not. No other code decides that. */
#include <string.h>

#include "config/private.h"

static const char for_profile[] = "for the profile", by_option[] = "by an option",
                  for_dump[] = "for the dump", without_gpu[] = "there is no GPU in use";

const char *moe_feature_name(enum moe_feature feature)
{
    static const char *const names[MOE_FEATURES] = {
        [MOE_CHAINS] = "chains",
        [MOE_CUDA_GRAPHS] = "cuda_graphs",
        [MOE_JOINED_KERNELS] = "joined_kernels",
        [MOE_FOLLOW_ON] = "follow_on",
        [MOE_LINGERING] = "lingering",
        [MOE_PARKING] = "parking",
        [MOE_PAGING] = "paging",
        [MOE_PREFIX_CACHE] = "prefix_cache",
        [MOE_PREFIXES_ON_DISK] = "prefixes_on_disk",
        [MOE_LAYERED_PREFILL] = "layered_prefill",
        [MOE_FITTED_CHUNKS] = "fitted_chunks",
        [MOE_NGRAM_DRAFTS] = "ngram_drafts",
        [MOE_MTP_DRAFTS] = "mtp_drafts",
    };
    return names[feature];
}

bool moe_is_off_for_profile(const struct moe_config *config, enum moe_feature feature)
{
    return config->why_off[feature] == for_profile;
}

/* A feature is on unless one of its rules applies, and the first that does gives the reason. A
 * profile's rule comes last, so that the profile is blamed only for what it alone has changed. */
static void off_if(struct moe_config *config, enum moe_feature feature, bool applies,
                   const char *reason)
{
    if (applies && moe_has(config, feature))
        config->why_off[feature] = reason;
}

/* ---- Drafts ---- */

/* What keeps drafts that were asked for by name from running on a GPU, or NULL. */
static const char *bar_on_gpu(const struct moe_config *config)
{
    if (config->settings.speculation == MOE_SPECULATE_MTP)
        return "an MTP head";
    if (config->network->state_kinds[MOE_RECURRENT])
        return "recurrent state";
    if (config->placement.caches) /* a draft would move experts between devices, and change bits */
        return "an expert cache";
    return config->ranks > 1 ? "several ranks" : NULL;
}

static bool add_mtp_head(struct moe_config *config, struct moe_error *error)
{
    const struct moe_params params = moe_model_params(config->model);
    if (config->ranks > 1)
        return moe_fail_usage(error, "an MTP head cannot run on several ranks");
    if (!(config->mtp_head = moe_mtp_head_make(config->network, params, &config->arena, error)))
        return false;
    config->network = &config->mtp_head->with_mtp_cache;
    return true;
}

static void choose_automatic_drafts(struct moe_config *config, const char *objection)
{
    off_if(config, MOE_MTP_DRAFTS, !moe_has_mtp_head(config->network), "the model has no MTP head");
    off_if(config, MOE_MTP_DRAFTS, config->ranks > 1, "there are several ranks");
    for (int kind = MOE_NGRAM_DRAFTS; kind <= MOE_MTP_DRAFTS; kind++) {
        /* What a draft costs on a GPU has not been measured. */
        off_if(config, kind, config->placement.gpu_count > 0, "a GPU is in use");
        off_if(config, kind, objection != NULL, objection);
        off_if(config, kind, config->settings.on_result != NULL, for_dump);
        off_if(config, kind, moe_is_recorded(config), for_profile);
    }
    struct moe_error cause;
    if (moe_has(config, MOE_MTP_DRAFTS) && !add_mtp_head(config, &cause)) {
        moe_add_warning(config, "the MTP head is not used: %s", cause.message);
        config->why_off[MOE_MTP_DRAFTS] = "the MTP head does not fit its graph";
    }
}

static bool take_named_drafts(struct moe_config *config, struct moe_error *error)
{
    enum moe_speculation kind = config->settings.speculation;
    const char *reason = config->ranks > 1 ? "by an option, or for another rank" : by_option;
    off_if(config, MOE_NGRAM_DRAFTS, kind != MOE_SPECULATE_NGRAM, reason);
    off_if(config, MOE_MTP_DRAFTS, kind != MOE_SPECULATE_MTP, reason);
    if (kind == MOE_SPECULATE_OFF)
        return true;
    if (config->settings.on_result)
        return moe_fail_usage(error, "stages' results cannot be dumped with speculation");
    if (config->placement.gpu_count > 0 && bar_on_gpu(config))
        return moe_fail_usage(
            error, "on a GPU, speculation does not work with %s; turn it off, or use the CPU",
            bar_on_gpu(config));
    return kind != MOE_SPECULATE_MTP || add_mtp_head(config, error);
}

bool moe_resolve_drafts(struct moe_config *config, const char *objection, struct moe_error *error)
{
    struct moe_settings *settings = &config->settings;
    if (settings->speculation == MOE_SPECULATE_AUTO)
        choose_automatic_drafts(config, objection);
    else if (!take_named_drafts(config, error))
        return false;
    if (!moe_has_drafts(config))
        settings->speculation = MOE_SPECULATE_OFF;
    if (!moe_has_drafts(config) && settings->draft_length != MOE_AUTO &&
        config->machine.ranks.own == 0)
        moe_add_warning(config, "the length of a draft is ignored, since speculation is off");
    /* The head's cache writers are further nodes, and run on the CPU as all then do. */
    return !config->mtp_head || moe_place_all_on_cpu(config, error);
}

/* ---- Tasks and workers ---- */

static void resolve_fxt(struct moe_config *config)
{
    struct moe_settings *settings = &config->settings;
    bool wanted = settings->fxt && settings->trace;
    settings->fxt = wanted && config->machine.starpu.has_fxt;
    if (wanted && !settings->fxt)
        moe_add_warning(config, "this StarPU has no FxT, so the trace has nothing for StarVZ");
    if (settings->fxt && strpbrk(settings->trace, " \t\n"))
        moe_add_warning(config, "StarVZ cannot open a folder whose path has spaces; move the trace "
                                "before you draw it");
}

static void choose_fusion(struct moe_config *config)
{
    const struct moe_session_options *options = &config->settings.options;
    off_if(config, MOE_CHAINS, !moe_uses_cpu(config), "the GPU runs every layer");
    off_if(config, MOE_CUDA_GRAPHS, config->placement.gpu_count == 0, without_gpu);
    off_if(config, MOE_JOINED_KERNELS, config->placement.gpu_count == 0, without_gpu);
    for (int feature = MOE_CHAINS; feature <= MOE_JOINED_KERNELS; feature++) {
        off_if(config, feature, !options->fuse, by_option);
        off_if(config, feature, config->settings.on_result != NULL, for_dump);
    }
    /* StarPU's own trace would show a chain as one stage, and any profile times each kernel. */
    off_if(config, MOE_CHAINS, config->settings.fxt, for_profile);
    off_if(config, MOE_JOINED_KERNELS, moe_is_recorded(config), for_profile);
}

/* Following on and parking rest on what lws does: the other workers steal what is queued for one.
 * Parking also needs workers that never sleep for a GPU, the disk or another rank, or they would
 * seem to have lost their cores. */
static void choose_short_cuts(struct moe_config *config)
{
    const struct moe_session_options *options = &config->settings.options;
    bool is_lws = strcmp(options->policy, "lws") == 0;
    bool is_offload = strcmp(options->policy, MOE_OFFLOAD_POLICY) == 0;
    for (int feature = MOE_FOLLOW_ON; feature <= MOE_PARKING; feature++) {
        bool suits_offload = feature == MOE_LINGERING && is_offload;
        off_if(config, feature, config->placement.gpu_count > 0 && !suits_offload,
               "a GPU is in use");
        off_if(config, feature, !is_lws && !suits_offload, "the policy is not lws");
        off_if(config, feature, config->memory.is_paged, "the weights are paged");
        off_if(config, feature, config->settings.on_result != NULL, for_dump);
    }
    bool host_routes =
        options->prefill_routing == MOE_ROUTING_HOST && options->decode_routing == MOE_ROUTING_HOST;
    off_if(config, MOE_FOLLOW_ON, host_routes, "the host routes the experts");
    off_if(config, MOE_LINGERING, host_routes, "the host routes the experts");
    off_if(config, MOE_PARKING, options->workers < 2, "there is one worker");
    off_if(config, MOE_PARKING, config->ranks > 1, "there are several ranks");
    /* StarPU's own trace would show all that a lingering helper did under one name. */
    off_if(config, MOE_LINGERING, config->settings.fxt, for_profile);
    off_if(config, MOE_PARKING, moe_is_recorded(config), for_profile);
}

void moe_resolve_features(struct moe_config *config)
{
    const struct moe_session_options *options = &config->settings.options;
    resolve_fxt(config);
    choose_fusion(config);
    choose_short_cuts(config);
    off_if(config, MOE_PAGING, !config->memory.is_paged, "the weights fit");
    off_if(config, MOE_PREFIX_CACHE, !options->prefix_cache, "it was not asked for");
    off_if(config, MOE_PREFIXES_ON_DISK, !options->cache_dir, "no folder is named");
    off_if(config, MOE_PREFIXES_ON_DISK, config->settings.on_result != NULL, for_dump);
    if (!options->cache_dir && options->cache_size != moe_session_defaults().cache_size)
        moe_add_warning(config, "the cache's size is ignored, since no folder is named for it");
    for (int feature = MOE_LAYERED_PREFILL; feature <= MOE_FITTED_CHUNKS; feature++) {
        off_if(config, feature, config->settings.parallel == 1, "there is one sequence");
        off_if(config, feature, !options->layered_prefill, by_option);
    }
    off_if(config, MOE_FITTED_CHUNKS, !config->batch_is_auto, "the batch size is given");
}
