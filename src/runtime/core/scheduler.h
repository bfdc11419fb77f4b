/* The workers as queues: the CPU's, and for each GPU its computing streams and its stream for
 * uploads. A task is bound to a queue, which every StarPU policy respects.
 *
 * `offload` is the project's own policy, which serves each queue by priority, and keeps the
 * predicted time of the work that each has been given, from which hybrid stages decide where
 * experts run. */
#pragma once

#include <starpu.h>

#include "config/config.h"

enum moe_duty { MOE_COMPUTING, MOE_UPLOADING, MOE_DUTIES };

enum { MOE_QUEUES = MOE_DEVICES * MOE_DUTIES };

/* Stages have priorities from 0 up. Helpers rank below them all, or one stage's would starve the
 * others. */
enum { MOE_HELPER_PRIORITY = -1, MOE_PREFETCH_PRIORITY = -2 };

static inline int moe_queue_of(int device, enum moe_duty duty)
{
    return device * MOE_DUTIES + (int)duty;
}

static inline int moe_queue_device(int queue)
{
    return queue / MOE_DUTIES;
}

struct starpu_sched_policy *moe_scheduler_policy(void);

/* To be called each time StarPU has started, under any policy. */
void moe_scheduler_open(bool with_uploads);

int moe_scheduler_queue(int worker);

/* A queue's worker number `index`, or its last; -1 if it has none. */
int moe_scheduler_worker(int queue, int index);

/* The task may be NULL. One that is never bound is the CPU's. */
void moe_scheduler_bind(struct starpu_task *task, int queue);

/* The seconds that are predicted for a queue's unfinished tasks; 0 under any other policy. */
double moe_scheduler_backlog(int queue);
