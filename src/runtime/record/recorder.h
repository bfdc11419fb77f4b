/* Records what runs, for a profile or a trace. Each worker writes its own log, with no lock; the
 * logs are gathered when a request ends. A runtime that is not profiled has no recorder. */
#ifndef MOE_RUNTIME_RECORD_RECORDER_H
#define MOE_RUNTIME_RECORD_RECORDER_H

#include "plan/plan.h"
#include "profile/figures.h"

struct moe_runtime;
struct moe_lane;

struct moe_worker_log {
    _Alignas(MOE_CACHE_LINE) MOE_LIST(struct moe_task_record) tasks;
    bool incomplete;
};

struct moe_recorder {
    struct moe_records records;
    struct moe_worker_log *logs; /* for each of this rank's workers */
    int log_count;
    struct moe_figures recent[MOE_PHASES], whole[MOE_PHASES];
    bool keeps;                         /* all records, and the routing, for a trace */
    bool incomplete;                    /* memory ran out */
    int batches;                        /* so far */
    struct moe_request_records request; /* the one in hand */
    int64_t request_start;
    bool forwards; /* its records to rank 0, which makes the figures */
    struct {
        int first_worker;
        int64_t clock_offset;
    } ranks[MOE_MAX_RANKS];
};

/* What a lane adds while it is recorded. */
struct moe_lane_record {
    struct moe_batch_record batch;
    int32_t *positions;         /* of its rows */
    struct moe_choice **routes; /* for each node: a copy of a router's result, if traces are kept */
};

/* Times a task on a CPU worker. */
struct moe_stopwatch {
    struct moe_worker_log *logs; /* NULL if nothing is recorded, and then no call reads the clock */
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

bool moe_recorder_open(struct moe_runtime *runtime, struct moe_error *error);
void moe_recorder_close(struct moe_recorder *recorder);

/* Once the records list all the workers. */
bool moe_recorder_begin_figures(struct moe_recorder *recorder, struct moe_arena *arena,
                                struct moe_error *error);

/* For the host's thread, which has no log. */
void moe_recorder_add(struct moe_recorder *recorder, struct moe_task_record task);

bool moe_recorder_open_lane(struct moe_lane *lane, struct moe_error *error);
void moe_recorder_begin_batch(struct moe_lane *lane, const struct moe_batch *batch);
void moe_recorder_end_batch(struct moe_lane *lane);

/* To be called when no task is left. */
void moe_recorder_end_request(struct moe_recorder *recorder);

/* ---- facts.c ---- */

const struct moe_stage_facts *moe_list_stage_facts(struct moe_runtime *runtime,
                                                   struct moe_error *error);

#endif
