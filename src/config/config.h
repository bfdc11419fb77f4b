/* A configuration: all that is decided about an engine before it starts.
 *
 *     settings ─┐
 *     model ────┼─► moe_resolve ─► configuration ─► the runtime, the generation loop, `info`
 *     machine ──┘
 *
 * moe_resolve reads nothing else, and changes none of the three. */
#pragma once

#include <jansson.h>

#include "config/machine.h"
#include "config/settings.h"
#include "model/model.h"
#include "network/mtp_head.h"
#include "plan/placement.h"

/* The project's own StarPU policy: see runtime/core/scheduler.h. */
#define MOE_OFFLOAD_POLICY "offload"

/* What an engine may do or not. features.c has the rule for each. */
enum moe_feature {
    MOE_CHAINS,         /* in a small batch, CPU stages that follow one another make one task */
    MOE_CUDA_GRAPHS,    /* a GPU's stages make one task */
    MOE_JOINED_KERNELS, /* within a CUDA graph, small stages share a kernel */
    MOE_FOLLOW_ON,      /* see runtime/cpu/follow_on.h */
    MOE_LINGERING,      /* see runtime/cpu/team.h */
    MOE_PARKING,        /* see runtime/cpu/parking.h */
    MOE_PAGING,         /* experts are read from the disk as they are chosen */
    MOE_PREFIX_CACHE,
    MOE_PREFIXES_ON_DISK,
    MOE_LAYERED_PREFILL, /* steps pass between the stages of a prompt's chunk */
    MOE_FITTED_CHUNKS,   /* chunks shrink if a stage would hold up the steps */
    MOE_NGRAM_DRAFTS,
    MOE_MTP_DRAFTS,
    MOE_FEATURES
};

enum { MOE_MAX_WARNINGS = 16 }; /* more than there are kinds */

/* In bytes, on one rank. */
struct moe_memory {
    size_t host_weights, gpu_weights;
    size_t resident_weights;  /* with paging, the dense weights that stay in RAM */
    size_t kv_cache, buffers; /* on all devices */
    size_t host_working;      /* the part of those two that is in RAM */
    bool is_paged;            /* the host's weights exceed the RAM that is left */
    /* With paging, the expert cache in RAM. All are 0 if there is none. */
    int paged_experts, slots;
    size_t slot_bytes;
};

struct moe_config {
    struct moe_arena arena;
    const struct moe_model *model;
    struct moe_machine machine; /* narrowed to this rank's share */

    struct moe_settings settings; /* with every auto resolved, but for the speculation's */
    bool batch_is_auto;
    bool outgrows_first_gpu; /* so the placement would look at any others */
    int longest;             /* the most tokens in one sequence */
    int numa_nodes;          /* over which the weights and their tiles are cut */
    int ranks, rank_layers[MOE_MAX_RANKS];
    const char *why_off[MOE_FEATURES]; /* NULL for a feature that is on */

    const struct moe_network *network;   /* with the KV types, and an MTP head's cache writers */
    const struct moe_mtp_head *mtp_head; /* NULL without MOE_MTP_DRAFTS */
    struct moe_placement placement;
    struct moe_plan_sizes sizes;
    struct moe_plan plans[MOE_MAX_PLANS], mtp_plan;
    struct moe_memory memory;
    struct moe_error warnings[MOE_MAX_WARNINGS];
    int warning_count;
};

/* The model, and what the settings point to, must outlast the configuration. */
struct moe_config *moe_resolve(const struct moe_settings *settings, const struct moe_model *model,
                               const struct moe_machine *machine, struct moe_error *error);
void moe_config_free(struct moe_config *config);

/* Reports what the user should know of the choices that were made. */
void moe_config_warn(const struct moe_config *config);

/* Fails if the KV cache and the buffers do not fit the RAM. */
bool moe_config_check_memory(const struct moe_config *config, struct moe_error *error);

const struct moe_plan *moe_largest_plan(const struct moe_config *config, enum moe_phase phase);

static inline bool moe_has(const struct moe_config *config, enum moe_feature feature)
{
    return !config->why_off[feature];
}

static inline bool moe_has_drafts(const struct moe_config *config)
{
    return moe_has(config, MOE_NGRAM_DRAFTS) || moe_has(config, MOE_MTP_DRAFTS);
}

/* Whether the CPU does more than look up the input. */
static inline bool moe_uses_cpu(const struct moe_config *config)
{
    return config->placement.gpu_count == 0 || config->placement.needs_cpu;
}

static inline bool moe_is_recorded(const struct moe_config *config)
{
    return config->settings.profile || config->settings.trace;
}

static inline const char *moe_kernels_name(const struct moe_config *config)
{
    return config->placement.gpu_count ? "CUDA" : config->machine.kernels.name;
}

/* A hash of all that can change a bit of this rank's state. It reads samples of the model. */
bool moe_config_identify(const struct moe_config *config, uint64_t *identity,
                         struct moe_error *error);

/* As JSON spells it, such as "cuda_graphs". */
const char *moe_feature_name(enum moe_feature feature);

/* Whether a feature would be on, but for the profile or the trace. */
bool moe_is_off_for_profile(const struct moe_config *config, enum moe_feature feature);

/* The `setup` of a result or a trace. `config` is NULL for a command that runs no model. */
json_t *moe_setup_json(const struct moe_model *model, const struct moe_config *config);
