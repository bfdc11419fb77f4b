/* Which requests have pages: admission and preemption. The queue is plain data.
 *
 * Requests are admitted in order of arrival, each once the pool has room for its whole prompt. When
 * a reply then finds the pool full, the youngest request is *preempted*: it gives up its pages, and
 * later computes again what the prefix cache has not kept. The oldest therefore always moves on,
 * and no request is cut short by its neighbours. */
#pragma once

#include "generate/batching.h"

struct moe_queue {
    struct moe_store store;
    struct moe_request_list waiting, running; /* each is oldest first */
    int parallel, running_count;
    int arrivals;
    int64_t preemptions;       /* so far */
    int64_t drafted, accepted; /* tokens so far */
};

bool moe_queue_init(struct moe_queue *queue, struct moe_state_layout layout, int parallel,
                    bool prefix_cache, struct moe_arena *arena, struct moe_error *error);

void moe_queue_add(struct moe_queue *queue, struct moe_request_state *request);

/* Admits as many waiting requests as there is room for. */
void moe_queue_admit(struct moe_queue *queue);

/* Chooses a batch and takes its pages. Returns false if it would have no rows. */
bool moe_queue_schedule(struct moe_queue *queue, struct moe_batch_room room,
                        struct moe_scheduled_batch *scheduled);

/* Once `request` has no batch in flight: if it has finished, it leaves the queue and `on_end` is
 * called; if it is MOE_PREEMPTING, it is preempted. */
void moe_queue_review(struct moe_queue *queue, struct moe_request_state *request);
