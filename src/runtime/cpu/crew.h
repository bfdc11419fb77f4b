/* Spreads a stage's steps over the CPU workers, through helper tasks that take shares of the tiles.
 *
 * A worker runs one stage at a time, so each has one lasting record of the step that it leads. A
 * helper may start after its step has ended; it then finds another step's number there, and leaves.
 *
 * Starting a task takes microseconds, and on many cores so does a whole step of decode. There a
 * helper may *linger*: it joins the next step of any stage, until none has come for a while. */
#ifndef MOE_RUNTIME_CPU_CREW_H
#define MOE_RUNTIME_CPU_CREW_H

#include "runtime/cpu/shares.h"
#include "runtime/record/recorder.h"

/* All the workers' records. */
struct moe_board {
    struct moe_leader *leaders;
    int count;
    _Alignas(MOE_CACHE_LINE) atomic_int lingering; /* helpers, with those not yet started */
    atomic_int dismissed;                          /* so many of them are to leave */
};

struct moe_leader {
    _Alignas(MOE_CACHE_LINE) struct moe_crew crew;
    struct moe_board *board;
    struct moe_share *shares;
    /* For its stage to set: */
    const char *stage; /* the name that its helpers carry */
    int layer;
    bool may_linger;
    struct moe_stopwatch watch; /* of its own task */
    /* To be read only by one who holds tiles: */
    _Alignas(MOE_CACHE_LINE) const struct moe_step *step;
    struct moe_stopwatch helpers_watch;
    _Alignas(MOE_CACHE_LINE) _Atomic uint64_t notice; /* of the step in hand; see crew.c */
    _Alignas(MOE_CACHE_LINE) atomic_int unfinished;   /* tiles */
};

/* With a leader for each of StarPU's workers, each a copy of `crew`. The caller frees it. */
struct moe_board *moe_board_make(struct moe_crew crew, struct moe_error *error);

/* Sends some lingering helpers back to StarPU, for stages that are about to be ready, or to rest.
 */
void moe_board_dismiss(struct moe_board *board, int helpers);

#endif
