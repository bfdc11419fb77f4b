/* The tiles of a step, dealt out as one run of neighbours for each seat, so that a worker reads its
 * weights in order and shares no counter. One who runs out takes the back half of another's run.
 *
 * Each run carries its step's number, so a worker who comes too late gets nothing. */
#ifndef MOE_RUNTIME_CPU_SHARES_H
#define MOE_RUNTIME_CPU_SHARES_H

#include <stdatomic.h>

#include "base/arith.h"

enum { MOE_MOST_SHARED_TILES = (1 << 24) - 1 };

struct moe_share {
    _Alignas(MOE_CACHE_LINE) _Atomic uint64_t run;
};

/* One worker's place in one step. No two have the same seat at once. */
struct moe_seat {
    struct moe_share *shares;
    int seats, own;
    uint16_t step;
};

void moe_shares_deal(const struct moe_seat *seat, int tiles);

/* The next tile of the seat's own run, or -1. */
int moe_shares_take(const struct moe_seat *seat);

/* Refills the seat's empty run, from the nearest seat that has any. */
bool moe_shares_steal(const struct moe_seat *seat);

#endif
