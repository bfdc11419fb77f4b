/* In a small batch, a task that makes the next one ready keeps it on its worker. An idle one would
 * otherwise steal it, with cold caches. Only the default policy is overruled like this. The
 * functions do nothing for a buffer set where that does not apply. */
#pragma once

#include "runtime/core/internal.h"

/* Also decides whether the buffer set's helpers linger. */
bool moe_follow_on_open_set(struct moe_buffer_set *set, struct moe_error *error);

/* For the host: while the buffer set has no tasks, and after it has submitted a run's task. */
void moe_follow_on_clear(struct moe_buffer_set *set);
void moe_follow_on_list(struct moe_buffer_set *set, const struct moe_run *run,
                        struct starpu_task *task);

/* For a run's task, as it ends on the CPU. */
void moe_follow_on(struct moe_buffer_set *set, const struct moe_run *run);
