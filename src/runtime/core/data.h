/* Where states and buffers lie, and StarPU's handles for them. All last as long as the runtime. */
#pragma once

#include "runtime/core/internal.h"

/* A buffer or a state. Each has a fixed address on every device that uses it, and StarPU copies it
 * between them. Weights have no handles: nothing writes or moves them, and handles would leave the
 * workers idle for almost another 1% of decode. */
struct moe_data {
    starpu_data_handle_t handle;
    void *memory[MOE_DEVICES];
    size_t mapped_bytes; /* 0 unless the host's memory is its own mapping */
    struct moe_data *next;
};

/* The batch in hand, in the host's memory. */
static inline const struct moe_batch *moe_buffer_set_batch(const struct moe_buffer_set *set)
{
    return set->batch->memory[MOE_HOST];
}

/* The rows that a call's own node computes for that batch. */
static inline int moe_call_rows(const struct moe_call *call)
{
    const struct moe_batch *batch = moe_buffer_set_batch(call->set);
    return moe_node_rows(moe_call_node(call), batch->count, batch->output_count);
}

/* Host memory with no handle, which any GPU's kernels can use at the same address. */
void *moe_shared_memory(struct moe_runtime *runtime, size_t bytes, struct moe_error *error);

/* On the CPU alone, the data takes no RAM until it is touched. */
struct moe_data *moe_data_add(struct moe_runtime *runtime, struct moe_buffer buffer, bool zeroed,
                              struct moe_error *error);

/* For a buffer set's batch. Only as much of it as the batch fills is copied to a GPU. */
struct moe_data *moe_data_add_batch(struct moe_runtime *runtime, struct moe_buffer buffer,
                                    struct moe_error *error);
void moe_data_write_batch(const struct moe_data *data, const struct moe_batch *batch);

/* A handle with no memory, which only puts the tasks that write it in order. */
struct moe_data *moe_data_add_order(struct moe_runtime *runtime, struct moe_error *error);

/* A handle for some of a GPU's memory. */
struct moe_data *moe_data_add_slot(struct moe_runtime *runtime, int device, void *memory,
                                   size_t bytes, struct moe_error *error);

/* Returns the host's copy, which must be released. */
void *moe_data_acquire(const struct moe_data *data, enum starpu_data_access_mode mode);
void moe_data_release(const struct moe_data *data);

/* Makes the network's states and tallies. */
bool moe_data_add_model(struct moe_runtime *runtime, struct moe_error *error);

void moe_data_free_all(struct moe_runtime *runtime);
