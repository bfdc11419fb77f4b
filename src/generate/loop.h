/* The generation loop: the only code that decides which batches run. One thread runs the loop, and
 * every function here is for that thread, unless its comment says otherwise. */
#pragma once

#include "generate/queue.h"
#include "runtime/runtime.h"

/* Opens the plans' buffer sets. The generator lasts as long as the arena. */
struct moe_generator *moe_generator_open(const struct moe_config *config,
                                         struct moe_runtime *runtime, struct moe_arena *arena,
                                         struct moe_error *error);

void moe_generator_add(struct moe_generator *generator, struct moe_request_state *request);

/* For any thread, once it has set a request's `cancelled`. */
void moe_generator_notice_cancellation(struct moe_generator *generator);

void moe_generator_cancel_all(struct moe_generator *generator);

/* One round: schedule what batches can start, run until there is news, and postprocess those that
 * are done. Returns whether any request is left; if none is, the workers are asleep. */
bool moe_generator_run_round(struct moe_generator *generator);

struct moe_queue *moe_generator_queue(struct moe_generator *generator);
