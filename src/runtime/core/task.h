/* A run of the plan as a StarPU task: its codelet, its data, and the job that it runs. */
#pragma once

#include "runtime/core/data.h"

/* Makes the codelets. To be called each time StarPU starts. */
void moe_codelets_init(const char *kernels);

/* A task that owns a copy of `size` bytes that begin with a call, and has the call's priority and
 * room for `handles`; or NULL. */
struct starpu_task *moe_task_of_call(const struct moe_call *call, size_t size,
                                     struct starpu_codelet *codelet, int handles);

/* Does nothing for a NULL task or data. */
void moe_task_attach(struct starpu_task *task, const struct moe_data *data,
                     enum starpu_data_access_mode mode);

/* Submits a task, which may be NULL, that `parent` will not end before. The task's callback must
 * call starpu_task_end_dep_release. */
bool moe_task_submit_within(struct moe_buffer_set *set, struct starpu_task *parent,
                            struct starpu_task *task);

/* The task of a stage, of a part of one, or of a fused run. NULL if memory has run out. */
struct starpu_task *moe_task_create(struct moe_call call);

/* Submits `task`, which may be NULL, and destroys it if StarPU refuses it. */
bool moe_task_try_submit(struct starpu_task *task);

/* Fails the batch if the task is NULL or is refused. */
bool moe_task_submit(struct moe_buffer_set *set, struct starpu_task *task);

/* What StarPU calls a stage's tasks. */
const char *moe_task_name(const struct moe_call *call);

/* Started, for a call's task on a CPU worker. */
struct moe_stopwatch moe_task_stopwatch(const struct moe_call *call);

struct moe_job moe_task_job(const struct moe_call *call);
