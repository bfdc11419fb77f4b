/* The runtime's GPUs. This folder exists only in a build with CUDA; guard calls with moe_on_gpu. */
#pragma once

#include "runtime/core/dispatch.h"

/* ---- Before StarPU starts ---- */

/* See moe_probe_gpus. */
void moe_gpu_describe(struct moe_machine *machine, int most);

/* Gives each visible GPU a number that is the same in every process, whatever its index there. */
void moe_gpu_identify(uint64_t identities[MOE_MAX_GPUS]);

/* Whether each of the first GPUs has room for StarPU to measure the bus; it would abort if not. */
bool moe_gpu_can_be_measured(int gpus, struct moe_error *error);

/* ---- A device ---- */

/* Uploads the weights that it keeps. */
bool moe_gpu_open(struct moe_runtime *runtime, int device, struct moe_error *error);
void moe_gpu_close(struct moe_gpu *gpu);

/* The memory lasts until the GPU is closed, and is ready on return. */
void *moe_gpu_allocate(struct moe_gpu *gpu, size_t bytes, bool zeroed, struct moe_error *error);

/* Host memory that every GPU can use at the same address, until the GPUs are closed. */
void *moe_gpu_pin(struct moe_runtime *runtime, size_t bytes, struct moe_error *error);

/* These two return when they are done. Any thread may call them, unless a graph is being captured.
 */
bool moe_gpu_copy_in(struct moe_gpu *gpu, void *device, const void *host, size_t bytes,
                     struct moe_error *error);
bool moe_gpu_copy_out(struct moe_gpu *gpu, void *host, const void *device, size_t bytes,
                      struct moe_error *error);

/* Points a job at the weights that its GPU keeps, and at any cached experts. */
void moe_gpu_find_weights(const struct moe_call *call, struct moe_job *job);

/* Moves the device's counts into the runtime's tallies. */
void moe_gpu_take_tallies(struct moe_runtime *runtime, int device);

/* ---- A buffer set's work ---- */

bool moe_gpu_set_open(struct moe_buffer_set *set, struct moe_error *error);

/* Captures the graphs that read the expert cache, once that has its memory. */
bool moe_gpu_set_attach_cache(struct moe_buffer_set *set, struct moe_error *error);

void moe_gpu_set_close(struct moe_buffer_set *set);

/* Queues a call on this CUDA worker's stream. */
void moe_gpu_run(const struct moe_call *call);

/* Once a batch's tasks on this rank have ended. Fails if an upload has, since it may have read what
 * was not there; or if its stages cannot be added to the recorder's logs. */
bool moe_gpu_set_end(struct moe_buffer_set *set, struct moe_error *error);

/* See moe_cuda_top_k. */
const struct moe_candidates *moe_gpu_candidates(const struct moe_buffer_set *set, int output);

/* ---- The expert cache. doc/offload.md describes it. ---- */

/* Loads StarPU's model of what experts cost. */
void moe_costs_open(const struct moe_runtime *runtime);

bool moe_slots_open(struct moe_runtime *runtime, int device, struct moe_error *error);

/* Call the next two only when no task is left. Both do nothing for a GPU with no cache. */
void moe_slots_drain(struct moe_gpu *gpu, bool read_has_failed);
void moe_slots_take_counts(struct moe_gpu *gpu, enum moe_phase phase,
                           struct moe_cache_counts *total);

/* Starts the parts of a hybrid stage, and their uploads. */
void moe_hybrid_assign(const struct moe_dispatch *dispatch);
