/* Sending a stage's inputs to the host from inside a CUDA graph. */
#pragma once

#include "codelets/op.h"

/* Queues one kernel that copies each input of `job` to the pinned memory `to[input]`. Both ends
 * must be aligned and padded to 16 bytes. */
void moe_cuda_deliver_inputs(const struct moe_job *job, void *const to[MOE_MAX_INPUTS]);
