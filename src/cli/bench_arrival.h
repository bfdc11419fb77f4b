#pragma once

#include "cli/cli.h"

/* What `bench --arrival` is to measure. */
struct cli_arrival {
    struct moe_model *model;
    struct moe_session_options options; /* but for the context */
    int prompt;                         /* tokens */
    int rounds;
    bool json;
};

bool cli_measure_arrival(const struct cli_arrival *plan, struct moe_error *error);
