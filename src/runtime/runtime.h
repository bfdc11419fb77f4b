/* Runs plans on StarPU. One stage or fused run of one batch is one task.
 *
 * A buffer set is one set of a plan's buffers, and so carries one batch at a time. Buffer sets
 * share the weights and the pages of state. StarPU derives every edge from the tasks' data: a
 * prompt's chunk waits for the one before only at each layer's state, so chunks in several buffer
 * sets run as a wavefront.
 *
 * One thread at a time, *the host*, calls all of this, unless its comment says otherwise. */
#pragma once

#include "base/candidates.h"
#include "config/config.h"

struct moe_runtime;
struct moe_buffer_set;

/* Loads the weights and starts the workers. The configuration must outlast the runtime. */
struct moe_runtime *moe_runtime_open(const struct moe_config *config, struct moe_error *error);
void moe_runtime_close(struct moe_runtime *runtime);

/* The buffer set lasts as long as the runtime. */
struct moe_buffer_set *moe_buffer_set_open(struct moe_runtime *runtime, const struct moe_plan *plan,
                                           struct moe_error *error);

/* Call it after the buffer sets are open. A cache that cannot have its memory takes less. */
bool moe_runtime_open_caches(struct moe_runtime *runtime, struct moe_error *error);

/* For all ranks together, after the rest is open or has failed, which leaves `runtime` NULL. */
bool moe_runtime_connect(struct moe_runtime *runtime, struct moe_cluster *cluster,
                         struct moe_error *error);

/* For a rank other than the first: runs batches until rank 0 closes its engine. */
void moe_runtime_serve(struct moe_runtime *runtime);

/* The prefix cache's tier on disk, or NULL. See state/disk.h. */
struct moe_disk *moe_runtime_disk(struct moe_runtime *runtime);

/* ---- Batches ---- */

struct moe_batch_label {
    /* One of its sequences has an earlier batch in flight, which it must not overtake. Only a
     * prefill batch may follow another. Batches that do not may run in any order. */
    bool follows;
    const int *requests; /* the number of each segment's, for a trace */
};

/* Puts a copy of a batch in a free buffer set, and the buffer set in line. */
void moe_buffer_set_submit(struct moe_buffer_set *set, const struct moe_batch *batch,
                           struct moe_batch_label label);

/* How many prompts are under way, in a batch or not. Their share of the time grows with that. */
void moe_runtime_set_prompt_count(struct moe_runtime *runtime, int count);

/* For a buffer set of prefill: the most rows, at about `position`, whose every stage would fit in
 * one slice between two steps of a reply. The figure follows the latest timings; without any, it is
 * the plan's rows. */
int moe_buffer_set_rows_for_a_slice(const struct moe_buffer_set *set, int position);

/* Keeps all batches moving, until one is done or it is notified, or for a tenth of a second. */
void moe_runtime_wait(struct moe_runtime *runtime);

/* For any thread. */
void moe_runtime_notify(struct moe_runtime *runtime);

/* For any thread. Fails if the model's file has changed here, or if a batch has found that so on
 * any rank. Every batch that ends after such a change fails. */
bool moe_runtime_check_model(const struct moe_runtime *runtime, struct moe_error *error);

/* Makes its batch fail, and so end soon. */
void moe_buffer_set_abandon(struct moe_buffer_set *set);

bool moe_buffer_set_is_done(const struct moe_buffer_set *set);

/* Roughly the share of its batch that is done, below 1. */
double moe_buffer_set_progress(const struct moe_buffer_set *set);

/* Frees a buffer set whose batch is done. Fails if the whole batch has. */
bool moe_buffer_set_collect(struct moe_buffer_set *set, struct moe_error *error);

/* ---- A collected batch's results, which last until the buffer set's next batch ---- */

/* Fails if a stage met a value that is not finite in a segment's rows. The other segments are
 * unharmed.
 */
bool moe_buffer_set_check_segment(const struct moe_buffer_set *set, int segment,
                                  struct moe_error *error);

/* The logits of output row number `output`, and its likeliest token. The token is -1 if any logit
 * is not finite. */
const float *moe_buffer_set_logits(struct moe_buffer_set *set, int output);
int32_t moe_buffer_set_best(struct moe_buffer_set *set, int output);

/* NULL unless the logits are on a GPU. */
const struct moe_candidates *moe_buffer_set_candidates(const struct moe_buffer_set *set,
                                                       int output);

/* Resumes the workers, as submitting a batch does. */
void moe_runtime_wake(struct moe_runtime *runtime);

/* While no batch is in flight: lets the workers sleep, and sums up any records. */
void moe_runtime_drain(struct moe_runtime *runtime);

/* ---- Figures, for a runtime that is drained ---- */

struct moe_spread moe_runtime_take_spread(struct moe_runtime *runtime);

struct moe_cache_counts moe_runtime_take_cache_counts(struct moe_runtime *runtime,
                                                      enum moe_phase phase);

/* NULL without a profile or a trace. */
struct moe_recorder *moe_runtime_recorder(struct moe_runtime *runtime);
