/* What an op declares of its rows in a profile. */
#pragma once

/* The parts of a stage that are timed apart. Most ops have only the first. */
enum moe_substage { MOE_SUBSTAGE_MAIN, MOE_SUBSTAGE_DOWN, MOE_SUBSTAGE_SUM, MOE_SUBSTAGES };

/* A profile says for how long a layer's two branches of experts ran at once. */
enum moe_branch { MOE_NO_BRANCH, MOE_ROUTED_BRANCH, MOE_SHARED_BRANCH };

/* A kind of work. Ops that point to the same activity count in the same rows. */
struct moe_activity {
    const char *rows[MOE_SUBSTAGES]; /* a name for each substage that the ops have */
    const char *colour;              /* in traces, as "#rrggbb" */
    int order;                       /* in the profile, lowest first */
    enum moe_branch branch;
};
