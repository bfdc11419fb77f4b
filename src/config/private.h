/* The steps of moe_resolve, in their order. Each reads what the steps before it have put in the
 * configuration, and adds its own part. None takes anything back. */
#pragma once

#include "config/config.h"

/* devices.c: the placement. With GPUs, it also settles the batch size and the pipeline's depth. */
bool moe_resolve_devices(struct moe_config *config, struct moe_error *error);

/* features.c: the kinds of drafts, and any MTP head. `objection` is a reason against automatic
 * drafts, or NULL. */
bool moe_resolve_drafts(struct moe_config *config, const char *objection, struct moe_error *error);

/* plans.c: the memory that the plans will take, and so whether the weights are paged. */
bool moe_resolve_memory(struct moe_config *config, struct moe_error *error);

/* features.c: all other features. */
void moe_resolve_features(struct moe_config *config);

/* plans.c */
bool moe_resolve_plans(struct moe_config *config, struct moe_error *error);

/* ---- What the steps share ---- */

/* The CPU workers that a placement would get. */
bool moe_choose_workers(const struct moe_config *config, const struct moe_placement *placement,
                        int *workers, struct moe_error *error);

struct moe_plan_sizes moe_sizes_for(const struct moe_config *config, int batch_size, int depth,
                                    bool drafts);

/* Places the configuration's network, as it now is. */
bool moe_place_all_on_cpu(struct moe_config *config, struct moe_error *error);

#define moe_add_warning(config, ...)                                                               \
    moe_error_set(&(config)->warnings[(config)->warning_count++], false, __VA_ARGS__)

static inline int moe_stated_or(int value, int fallback)
{
    return value != MOE_AUTO ? value : fallback;
}
