/* StarPU's own trace. */
#pragma once

#include "base/error.h"

/* Call it before StarPU starts. StarPU writes the trace to `folder` as it stops. */
void moe_fxt_begin(const char *folder, int rank);
void moe_fxt_end(void);

/* Removes a trace that was cut short. Call it after StarPU has stopped, and before moe_fxt_end. */
void moe_fxt_check(void);

/* starpu_task_submit, which while a trace is on labels the task with its batch and any layer. */
struct starpu_task;
int moe_fxt_submit(struct starpu_task *task, int batch, int layer);

/* Fails if the last engine's trace did not fit on the disk, and so was removed. */
bool moe_trace_was_saved(struct moe_error *error);
