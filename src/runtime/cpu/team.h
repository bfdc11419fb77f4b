/* Spreads a stage's loops over the CPU workers, through helper tasks that take ranges of the tiles.
 *
 * A worker runs one stage at a time, so each has one lasting record of the loop that it leads. A
 * helper may start after its loop has ended; it then finds another loop's number there, and leaves.
 *
 * Starting a task takes microseconds, and on many cores so does a whole loop of decode. There a
 * helper may *linger*: it joins the next loop of any stage, until none has come for a while. */
#ifndef MOE_RUNTIME_CPU_TEAM_H
#define MOE_RUNTIME_CPU_TEAM_H

#include "runtime/cpu/ranges.h"
#include "runtime/record/recorder.h"

/* All the workers' records. */
struct moe_teams {
    struct moe_leader *leaders;
    int count;
    _Alignas(MOE_CACHE_LINE) atomic_int lingering; /* helpers, with those not yet started */
    atomic_int dismissed;                          /* so many of them are to leave */
};

struct moe_leader {
    _Alignas(MOE_CACHE_LINE) struct moe_team team;
    struct moe_teams *teams;
    struct moe_range *ranges;
    /* For its stage to set: */
    const char *stage; /* the name that its helpers carry */
    int layer;
    bool may_linger;
    struct moe_stopwatch watch; /* of its own task */
    /* To be read only by one who holds tiles: */
    _Alignas(MOE_CACHE_LINE) const struct moe_loop *loop;
    struct moe_stopwatch helpers_watch;
    _Alignas(MOE_CACHE_LINE) _Atomic uint64_t loop_state; /* of the loop in hand; see team.c */
    _Alignas(MOE_CACHE_LINE) atomic_int unfinished;       /* tiles */
};

/* With a leader for each of StarPU's workers, each a copy of `team`. The caller frees it. */
struct moe_teams *moe_teams_make(struct moe_team team, struct moe_error *error);

/* Sends some lingering helpers back to StarPU, for stages that are about to be ready, or to rest.
 */
void moe_teams_dismiss(struct moe_teams *teams, int helpers);

#endif
