#include "runtime/core/stopwatch.h"

#include <starpu.h>
#include <string.h>

#include "base/timing.h"

void moe_task_log_add(struct moe_task_log *log, struct moe_task_record task)
{
    log->incomplete |= !moe_append(&log->tasks, task);
}

void moe_stopwatch_start(struct moe_stopwatch *watch)
{
    if (!watch->logs)
        return;
    memset(watch->task.worked, 0, sizeof watch->task.worked);
    watch->task.worker = starpu_worker_get_id();
    watch->task.start = watch->since = moe_nanoseconds();
}

void moe_stopwatch_lap(struct moe_stopwatch *watch, bool worked)
{
    if (!watch->logs)
        return;
    int64_t now = moe_nanoseconds();
    watch->task.worked[watch->substage] += worked ? now - watch->since : 0;
    watch->task.end = watch->since = now;
}

void moe_stopwatch_log(const struct moe_stopwatch *watch)
{
    if (watch->logs)
        moe_task_log_add(&watch->logs[watch->task.worker], watch->task);
}

void moe_stopwatch_end(struct moe_stopwatch *watch)
{
    moe_stopwatch_lap(watch, true);
    moe_stopwatch_log(watch);
}
