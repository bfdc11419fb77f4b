/* Records what runs, for a profile or a trace. Each worker writes its own log, with no lock; the
 * logs are gathered when the runtime rests, which ends a *period*. A runtime that is not profiled
 * has no recorder. */
#pragma once

#include "plan/plan.h"
#include "profile/trace.h"

struct moe_runtime;
struct moe_buffer_set;
struct moe_recorder;

/* Times a task on a CPU worker. */
struct moe_stopwatch {
    struct moe_recorder *recorder; /* if it is NULL, no call reads the clock */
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

/* See moe_engine_limit_trace. */
void moe_recorder_limit(struct moe_recorder *recorder, double seconds);

/* For the host's thread, which has no log. */
void moe_recorder_add(struct moe_recorder *recorder, struct moe_task_record task);

bool moe_recorder_open_set(struct moe_buffer_set *set, struct moe_error *error);

/* For rank 0. `requests` has a number for each segment. */
void moe_recorder_begin_batch(struct moe_buffer_set *set, const int *requests);

/* From now on, time counts for the buffer set's phase. */
void moe_recorder_enter_phase(const struct moe_buffer_set *set);

void moe_recorder_end_batch(struct moe_buffer_set *set);

/* To be called when no task is left. */
void moe_recorder_end_period(struct moe_recorder *recorder);

/* What StarPU is to call a node's tasks. */
const char *moe_recorder_label(const struct moe_buffer_set *set, int node);

/* Where a router's result is to be copied, or NULL. The buffer set need not be recorded. */
void *moe_recorder_routes(const struct moe_buffer_set *set, int node);

/* Fails if memory has run out for the records. */
bool moe_recorder_check(const struct moe_recorder *recorder, struct moe_error *error);

/* See moe_take_profile. */
struct moe_profile moe_recorder_take_profile(struct moe_recorder *recorder, enum moe_phase phase);

/* With its records and its profiles. */
struct moe_trace moe_recorder_trace(struct moe_recorder *recorder);

/* ---- gather.c: all ranks' records, on rank 0. Each is for all ranks together. ---- */

bool moe_gather_workers(struct moe_runtime *runtime, struct moe_error *error);
void moe_gather_records(struct moe_recorder *recorder);
