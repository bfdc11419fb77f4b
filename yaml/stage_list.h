/* Choosing, linking and ordering the stages of the input, the output or one layer. */
#pragma once

#include "yaml/resolved.h"

struct moe_entry {
    struct moe_resolved_stage *alternatives; /* as outlines */
    int count;
    /* In the list that is being made: */
    struct moe_entry_use {
        const struct moe_resolved_stage *chosen; /* NULL if the entry is left out, or unread */
        struct moe_resolved_stage *listed;
        bool reached, entered, read;
        int waits_for; /* an entry */
        int height;    /* stages on the longest path from here to the section's end */
    } use;
};

struct moe_stage_lister {
    struct moe_resolved_graph *resolved;
    struct moe_params params;
    struct moe_entry *entries;
    struct moe_table names[MOE_SECTION_COUNT]; /* to entries */
    int variant;                               /* without a model, the alternative to take */
    struct moe_arena *arena;
    struct moe_error *error;
};

/* The entry that a name means in a section: one of its own, or an input. Otherwise -1. */
int moe_entry_named(const struct moe_stage_lister *work, enum moe_section section,
                    const char *name);

/* The input must come first. Listing a layer also fills in the resolved graph's `next`. */
bool moe_list_stages(struct moe_stage_lister *work, enum moe_section section,
                     struct moe_stage_list *list);
