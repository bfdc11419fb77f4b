/* Options with lists of values, as in --sched lws,eager -t 1,2, and their combinations in turn. */
#pragma once

#include "cli/options.h"

enum { CLI_MAX_AXES = 8, CLI_MAX_AXIS_VALUES = 32, CLI_AXIS_VALUE_BYTES = 64 };

struct cli_axis {
    struct cli_option option;
    char values[CLI_MAX_AXIS_VALUES][CLI_AXIS_VALUE_BYTES];
    int count, current;
};

/* Starts as zeros, which is one combination that sets nothing. */
struct cli_sweep {
    struct cli_axis axes[CLI_MAX_AXES];
    int count;
};

/* Replaces the option's list. Checks each value, and leaves the option with the first. */
bool cli_sweep_add(struct cli_sweep *sweep, const struct cli_option *option, const char *list,
                   struct moe_error *error);

bool cli_sweep_varies(const struct cli_sweep *sweep);

/* Gives each option its value in the current combination. */
bool cli_sweep_apply(const struct cli_sweep *sweep, struct moe_error *error);

/* The last option changes fastest. After the last combination, it goes back to the first and
 * returns false. */
bool cli_sweep_advance(struct cli_sweep *sweep);

/* Prints a table's cell for each option that varies: its name, or its current value. */
void cli_sweep_print(const struct cli_sweep *sweep, bool names);
