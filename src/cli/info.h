/* What `info` has found, for info.c to print or info_json.c to describe. */
#pragma once

#include "config/config.h"

struct cli_info {
    const char *command; /* whose configuration this is: "run" or "serve" */
    char starpu[64];
    struct moe_machine machine; /* all of it, where the configuration has only this rank's share */
    const struct moe_config *config;
    struct moe_memory memories[MOE_MAX_RANKS];
    bool fits;
    struct moe_error refusal; /* unless it fits */
};

json_t *cli_info_json(const struct cli_info *info);
