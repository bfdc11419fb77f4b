/* StarPU's own trace. */
#pragma once

#include "base/error.h"

/* To be called before StarPU starts. It writes the trace to the folder when it stops. */
void moe_fxt_begin(const char *folder, int rank);
void moe_fxt_end(void);

/* For once StarPU has stopped, before that end. It removes a trace that was cut short. */
void moe_fxt_check(void);

/* starpu_task_submit, which while a trace is on labels the task with its batch and any layer. */
struct starpu_task;
int moe_fxt_submit(struct starpu_task *task, int batch, int layer);
