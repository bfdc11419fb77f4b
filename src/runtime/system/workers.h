/* Starting and stopping StarPU, with the settings that keep it quiet and safe. */
#pragma once

#include "plan/placement.h"

/* StarPU's version and optional parts, in words. */
void moe_workers_describe(char *text, size_t size);

/* Resolves `workers` and `policy` from the other options, the environment, the machine and the
 * placement. */
bool moe_workers_choose(struct moe_session_options *options, const struct moe_system_info *machine,
                        const struct moe_placement *placement, struct moe_error *error);

/* Starting leaves the workers paused; stopping expects to find them awake. */
bool moe_workers_start(const struct moe_session_options *options,
                       const struct moe_system_info *machine, const struct moe_placement *placement,
                       struct moe_error *error);
void moe_workers_stop(void);

/* Fails while an engine is open. */
bool moe_workers_are_free(struct moe_error *error);
