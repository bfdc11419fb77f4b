/* Starting and stopping StarPU, with the settings that keep it quiet and safe. */
#ifndef MOE_RUNTIME_WORKERS_H
#define MOE_RUNTIME_WORKERS_H

#include "base/error.h"

/* StarPU's version and optional parts, in words. */
void moe_workers_describe(char *text, size_t size);

/* Settles `workers` and `policy` from the options, the environment and the machine. */
bool moe_workers_choose(struct moe_session_options *options, const struct moe_system_info *machine,
                        struct moe_error *error);

/* Leaves the workers paused, and expects to find them so. */
bool moe_workers_start(const struct moe_session_options *options,
                       const struct moe_system_info *machine, struct moe_error *error);
void moe_workers_stop(void);

#endif
