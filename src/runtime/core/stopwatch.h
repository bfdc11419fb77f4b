/* Timing tasks, for a profile or a trace. Each worker writes its own log, with no lock. */
#pragma once

#include "base/arith.h"
#include "profile/records.h"

/* The host empties a log only when it has waited for all tasks. */
struct moe_task_log {
    _Alignas(MOE_CACHE_LINE) MOE_LIST(struct moe_task_record) tasks;
    bool incomplete; /* memory ran out */
};

void moe_task_log_add(struct moe_task_log *log, struct moe_task_record task);

/* Times a task on a worker. */
struct moe_stopwatch {
    struct moe_task_log *logs; /* of all workers; if NULL, no call reads the clock */
    struct moe_task_record task;
    enum moe_substage substage;
    int64_t since;
};

/* Begins the record that `watch->task` names. */
void moe_stopwatch_start(struct moe_stopwatch *watch);

/* Counts the time since the last lap as work on the substage in hand, or as none. */
void moe_stopwatch_lap(struct moe_stopwatch *watch, bool worked);

/* Logs the task as ending at its last lap. */
void moe_stopwatch_log(const struct moe_stopwatch *watch);

/* A last lap of work, and the log. */
void moe_stopwatch_end(struct moe_stopwatch *watch);
