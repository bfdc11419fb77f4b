/* Running a task's stages on a CPU worker and its team. */
#pragma once

#include "runtime/core/internal.h"

/* One stage, or a part of one. */
void moe_cpu_run_stage(const struct moe_call *call);

/* All of a call's run, which may be a chain. */
void moe_cpu_run(const struct moe_call *call);
