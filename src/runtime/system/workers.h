/* Starting and stopping StarPU, with the settings that keep it quiet and safe. */
#pragma once

#include "config/config.h"

/* StarPU's version and optional parts, in words. */
void moe_workers_describe(char *text, size_t size);

/* Starting leaves the workers paused; stopping expects to find them awake. */
bool moe_workers_start(const struct moe_config *config, struct moe_error *error);
void moe_workers_stop(void);

/* Fails while an engine is open. */
bool moe_workers_are_free(struct moe_error *error);
