#include "cli/sweep.h"

#include <string.h>

static bool apply(const struct cli_axis *axis, int index, struct moe_error *error)
{
    return cli_store(&axis->option, axis->values[index], error);
}

bool cli_sweep_add(struct cli_sweep *sweep, const struct cli_option *option, const char *list,
                   struct moe_error *error)
{
    int index = 0;
    while (index < sweep->count && strcmp(sweep->axes[index].option.name, option->name) != 0)
        index++;
    if (index == CLI_MAX_AXES)
        return moe_fail_usage(error, "at most %d options can take lists", CLI_MAX_AXES);
    sweep->count += index == sweep->count;
    struct cli_axis *axis = &sweep->axes[index];
    *axis = (struct cli_axis){.option = *option};
    for (const char *at = list;; at++) {
        size_t length = strcspn(at, ",");
        if (axis->count == CLI_MAX_AXIS_VALUES || length >= CLI_AXIS_VALUE_BYTES)
            return moe_fail_usage(error, "--%s takes up to %d values, of up to %d bytes each",
                                  option->name, CLI_MAX_AXIS_VALUES, CLI_AXIS_VALUE_BYTES - 1);
        memcpy(axis->values[axis->count], at, length);
        if (!apply(axis, axis->count++, error))
            return false;
        if (!*(at += length))
            return apply(axis, 0, error);
    }
}

bool cli_sweep_varies(const struct cli_sweep *sweep)
{
    for (int i = 0; i < sweep->count; i++)
        if (sweep->axes[i].count > 1)
            return true;
    return false;
}

bool cli_sweep_apply(const struct cli_sweep *sweep, struct moe_error *error)
{
    for (int i = 0; i < sweep->count; i++)
        if (!apply(&sweep->axes[i], sweep->axes[i].current, error))
            return false;
    return true;
}

bool cli_sweep_advance(struct cli_sweep *sweep)
{
    for (int i = sweep->count - 1; i >= 0; i--) {
        struct cli_axis *axis = &sweep->axes[i];
        if (++axis->current < axis->count)
            return true;
        axis->current = 0;
    }
    return false;
}

void cli_sweep_print(const struct cli_sweep *sweep, bool names)
{
    for (const struct cli_axis *axis = sweep->axes; axis < sweep->axes + sweep->count; axis++) {
        size_t width = strlen(axis->option.name);
        for (int i = 0; i < axis->count; i++)
            width = strlen(axis->values[i]) > width ? strlen(axis->values[i]) : width;
        if (axis->count > 1)
            printf("%-*s  ", (int)width, names ? axis->option.name : axis->values[axis->current]);
    }
}
