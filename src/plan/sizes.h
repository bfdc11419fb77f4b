/* The sizes in which an engine has plans. A batch takes the smallest that holds it, so that a few
 * rows neither lose their chains on the CPU, nor run a full chunk's grids on a GPU. Decode's sizes
 * go 1, 8, 64 and so on, and the last has a row for every sequence and draft. Prefill has the batch
 * size, and smaller ones for short prompts. */
#pragma once

#include "plan/plan.h"
#include "state/store.h"

enum { MOE_MAX_PLANS = 9 };

/* The rows that drafts may add to one step: enough for two replies with the longest. */
enum { MOE_MOST_DRAFT_ROWS = 2 * MOE_LONGEST_DRAFT };

struct moe_plan_sizes {
    struct moe_state_layout layout;
    struct moe_plan_size {
        struct moe_limits limits;
        int buffer_sets;
        bool small;         /* see moe_schedule */
    } items[MOE_MAX_PLANS]; /* prefill and then decode, each smallest first */
    int count;
};

struct moe_load {
    /* The context, batch size and routing must be resolved. */
    const struct moe_session_options *options;
    int depth; /* chunks in flight */
    int parallel, ranks;
    int longest; /* the most tokens in a sequence */
    bool prefix_cache, drafts;
    bool on_gpu; /* where a plan's size fixes its kernels and their grids */
};

struct moe_plan_sizes moe_plan_sizes_for(const struct moe_network *network, struct moe_load load);

/* Makes a plan of each size. `schedule` holds what they have in common. */
bool moe_plans_make(struct moe_plan *plans, const struct moe_network *network,
                    const struct moe_plan_sizes *sizes, struct moe_schedule schedule,
                    struct moe_arena *arena, struct moe_error *error);
