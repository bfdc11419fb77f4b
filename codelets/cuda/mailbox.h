/* The GPU's side of an exchange with the host, in the middle of a CUDA graph. */
#pragma once

#include "codelets/op.h"

/* A word of pinned memory, and the value that one side writes to it for the other. */
struct moe_cuda_signal {
    uint32_t *word;
    uint32_t value;
};

/* Queues a kernel that copies the batch's rows of a job's inputs to pinned memory, and then gives
 * the signal. `to` has an address for each input. Both it and the input need room for whole units
 * of 16 bytes. */
void moe_cuda_deliver_inputs(const struct moe_job *job, void *const to[MOE_MAX_INPUTS],
                             struct moe_cuda_signal signal);

/* Queues a kernel that spins until the host has given the signal. */
void moe_cuda_await_host(struct moe_cuda_context *context, struct moe_cuda_signal signal);
