/* A request with a grammar gets an output row only once its token mask is made. */
#pragma once

#include "generate/request.h"
#include "runtime/runtime.h"

/* Until the request ends, each of its masks ends a `moe_runtime_wait`. */
void moe_masks_wake_runtime(struct moe_request_state *request, struct moe_runtime *runtime);

/* Orders the masks that the requests need, waits a moment for new ones, and sets each request's
 * `awaits_mask`. Returns whether any is awaited. */
bool moe_masks_gather(const struct moe_request_list *running);

/* The same for one request. Returns whether it may choose a token now. */
bool moe_mask_is_ready(struct moe_request_state *request);
