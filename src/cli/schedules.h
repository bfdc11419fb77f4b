#pragma once

#include "cli/cli.h"

/* What `bench --schedules` is to compare. */
struct cli_schedules {
    const struct moe_model *model;
    struct moe_session_options options; /* those that no schedule sets */
    int prompt, generated;              /* tokens: at least 2, and at least 1 */
    int batch_size;                     /* to set beside 1 */
    int rounds;
    bool json;
};

bool cli_compare_schedules(const struct cli_schedules *plan, struct moe_error *error);
