/* Gathers the workers' logs into figures and a trace, each time the runtime is drained, which ends
 * a *period*. A runtime that is not profiled has no recorder. */
#pragma once

#include "plan/plan.h"
#include "profile/trace.h"

struct moe_runtime;
struct moe_buffer_set;
struct moe_recorder;
struct moe_cluster;

bool moe_recorder_open(struct moe_runtime *runtime, struct moe_error *error);
void moe_recorder_close(struct moe_recorder *recorder);

bool moe_recorder_open_set(struct moe_buffer_set *set, struct moe_error *error);

/* For rank 0. `requests` has a number for each segment. */
void moe_recorder_begin_batch(struct moe_buffer_set *set, const int *requests);

/* From now on, time counts for the buffer set's phase. */
void moe_recorder_enter_phase(const struct moe_buffer_set *set);

void moe_recorder_end_batch(struct moe_buffer_set *set);

/* To be called when no task is left. */
void moe_recorder_end_period(struct moe_recorder *recorder);

/* Fails if memory has run out for the records. */
bool moe_recorder_check(const struct moe_recorder *recorder, struct moe_error *error);

/* See moe_engine_take_profile. */
struct moe_profile moe_recorder_take_profile(struct moe_recorder *recorder, enum moe_phase phase);

/* With its records and its profiles. */
struct moe_trace moe_recorder_trace(struct moe_recorder *recorder);

/* ---- gather.c: all ranks' records, on rank 0. Each is for all ranks together. ---- */

bool moe_gather_workers(struct moe_runtime *runtime, struct moe_cluster *cluster,
                        struct moe_error *error);
void moe_gather_records(struct moe_recorder *recorder, struct moe_cluster *cluster);
