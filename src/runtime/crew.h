/* Spreads a stage's steps over the CPU workers, through helper tasks that pull tiles.
 *
 * A worker runs one stage at a time, so each has one lasting record of the step that it leads. A
 * helper may start after its step has ended; it then finds another step's number there, and leaves.
 */
#ifndef MOE_RUNTIME_CREW_H
#define MOE_RUNTIME_CREW_H

#include <stdatomic.h>

#include "runtime/recorder.h"

struct moe_leader {
    _Alignas(MOE_CACHE_LINE) struct moe_crew crew;
    const char *stage; /* the name that its helpers carry */
    int layer;
    struct moe_stopwatch watch;  /* of its own task */
    const struct moe_step *step; /* to be read only by one who holds tiles */
    _Atomic uint64_t ticket;     /* the step's number << 32 | tiles not yet claimed */
    atomic_int unfinished;       /* tiles */
};

void moe_leader_init(struct moe_leader *leader, int workers, size_t cache_bytes);

#endif
