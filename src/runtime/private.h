/* What this folder's files share: how far each batch has got, and whose turn it is.
 *
 * A batch's runs on this rank are a *stretch*. Rank 0 of several has two, its layers and the
 * output. All of this belongs to the host's thread, but for the fields that say otherwise. */
#pragma once

#include <sys/queue.h>

#include "runtime/core/data.h"
#include "runtime/record/recorder.h"
#include "runtime/runtime.h"

struct moe_buffer_set_progress {
    struct moe_buffer_set *set;
    enum { MOE_SET_FREE, MOE_SET_IN_LINE, MOE_SET_AWAY, MOE_SET_DONE } state;
    const struct moe_run *next_run;            /* the first that has not been submitted */
    const struct moe_run *stretch_end;         /* a run elsewhere, or the end of the plan */
    TAILQ_ENTRY(moe_buffer_set_progress) link; /* while it is in line */
    int position;                              /* the mean of the batch's rows' */
    double seconds_a_multiply_add;             /* in its recent slices */
    bool kept_pace; /* its last slice took under twice what that foretold */
    bool in_slice;

    int submitted; /* tasks */
    /* Each task's callback adds to this. Once the host reads that it has reached `submitted`, it
     * may read all that the tasks wrote. */
    atomic_int ended;
    atomic_int awaited; /* the task that brings `ended` to this wakes the host */
};

/* ---- host.c ---- */

/* StarPU's idle workers spin, so they are paused while no batch is in line. */
void moe_runtime_pause_if_idle(struct moe_runtime *runtime);

/* For a rank other than the first: moves its batches on, or naps. Returns whether it is drained. */
bool moe_runtime_follow(struct moe_runtime *runtime);

/* ---- ranks.c, which exists only in a build with MPI ---- */

#define moe_has_pipeline(runtime) (MOE_WITH_MPI && (runtime)->pipeline)
#define moe_leads(runtime) (moe_has_pipeline(runtime) && (runtime)->leads)

/* Ends a batch's stretch on this rank, and sends the batch to the next. */
void moe_send_batch(struct moe_buffer_set *set);

/* Puts a batch that has come from the rank before in line. Returns whether there was one. */
bool moe_receive_batch(struct moe_runtime *runtime);

/* For rank 0, while no batch is in flight: fetch the other ranks' records, or add their counts. */
void moe_fetch_records(struct moe_runtime *runtime);
void moe_gather_counts(struct moe_runtime *runtime, enum moe_phase phase,
                       struct moe_cache_counts *total);

/* ---- buffer_set.c ---- */

/* Puts a batch in line that has its number and its faults already. */
void moe_buffer_set_begin(struct moe_buffer_set *set, const struct moe_batch *batch);

/* Notes the faults of a batch whose tasks here have ended, and fails if the batch has. */
bool moe_buffer_set_end_stretch(struct moe_buffer_set *set, struct moe_error *error);

/* For rank 0, when a batch has been round the other ranks. */
void moe_buffer_set_come_back(struct moe_buffer_set *set);

/* Keeps the first report that the model's file has changed, from this rank or another. */
void moe_runtime_note_change(struct moe_runtime *runtime, const struct moe_error *change);

/* Submits the batch's runs up to `end`. */
void moe_buffer_set_advance(struct moe_buffer_set *set, const struct moe_run *end);

static inline bool moe_buffer_set_is_running(const struct moe_buffer_set *set)
{
    return set->progress->ended < set->progress->submitted;
}

/* ---- disk.c. All but the last do nothing without MOE_PREFIXES_ON_DISK. ---- */

bool moe_disk_open(struct moe_runtime *runtime, struct moe_error *error);
void moe_disk_close(struct moe_runtime *runtime);

/* For all ranks together. */
void moe_disk_connect(struct moe_runtime *runtime);

/* For a rank other than the first, on MOE_COMMAND_PAGE. Batches may be in flight. */
void moe_disk_obey(struct moe_runtime *runtime, int order);

/* ---- turns.c ---- */

bool moe_turns_open(struct moe_runtime *runtime, struct moe_error *error);

/* Puts a buffer set in line for the rest of its stretch. */
void moe_turns_add(struct moe_buffer_set *set);

/* Takes a buffer set whose stretch has ended out of the line. NULL if there is none. */
struct moe_buffer_set *moe_turns_take_finished(struct moe_turns *turns);

/* Submits the next turn's tasks, unless a turn is under way. Returns whether it began one. */
bool moe_turns_begin(struct moe_turns *turns);

bool moe_turns_are_over(const struct moe_turns *turns);
