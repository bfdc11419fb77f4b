/* The generation loop: the only code that decides which batches run. One thread runs it, and every
 * function here is for that thread, unless it says otherwise. */
#pragma once

#include "generate/queue.h"
#include "generate/reply.h"
#include "generate/speculation.h"

struct moe_generator;

struct moe_generator_setup {
    struct moe_runtime *runtime;
    struct moe_reply_rules rules;
    const struct moe_plan *plans; /* within each phase, smallest first */
    int plan_count;
    struct moe_state_layout layout;
    int parallel, ranks;
    int chunks;           /* of a prompt, in flight together */
    double grammar_cores; /* that grammars may take while a batch is in flight */
    bool layered, prefix_cache;
    bool fits_chunks; /* to the steps of running replies; not if the user has chosen their size */
    struct moe_speculator speculator;
    const struct moe_plan *mtp_plan; /* if that uses an MTP head */
};

/* Opens the plans' buffer sets. It lasts as long as the arena. */
struct moe_generator *moe_generator_open(const struct moe_generator_setup *setup,
                                         struct moe_arena *arena, struct moe_error *error);

void moe_generator_add(struct moe_generator *generator, struct moe_request_state *request);

/* For any thread, once it has set a request's `cancelled`. */
void moe_generator_notice_cancellation(struct moe_generator *generator);

void moe_generator_cancel_all(struct moe_generator *generator);

/* One round: starts what batches it can, waits a while, and takes the results of any that are done.
 * Returns whether any request is left; if none is, the workers are asleep. */
bool moe_generator_run_round(struct moe_generator *generator);

struct moe_queue *moe_generator_queue(struct moe_generator *generator);
