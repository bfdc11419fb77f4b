/* StarPU's own trace, and the command that draws it. */
#pragma once

#include "base/arena.h"

bool moe_fxt_is_built(void);

/* To be called before StarPU starts. It writes the trace to the folder when it stops. */
void moe_fxt_begin(const char *folder);
void moe_fxt_end(void);

/* For once StarPU has stopped, before that end. It removes a trace that was cut short. */
void moe_fxt_check(void);

/* starpu_task_submit, which while a trace is on labels the task with its batch and any layer. */
struct starpu_task;
int moe_fxt_submit(struct starpu_task *task, int batch, int layer);

/* A line for the shell. */
const char *moe_fxt_command(const char *folder, struct moe_arena *arena, struct moe_error *error);
