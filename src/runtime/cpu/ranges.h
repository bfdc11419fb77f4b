/* Work stealing for a parallel loop. Each member of the team is dealt one range of neighbouring
 * tiles, so that it reads its weights in order and shares no counter. One that runs out takes the
 * back half of another's range.
 *
 * Each range carries its loop's number, so a worker that comes too late gets nothing. */
#pragma once

#include <stdatomic.h>

#include "base/arith.h"

enum { MOE_MOST_SHARED_TILES = (1 << 24) - 1 };

struct moe_range {
    _Alignas(MOE_CACHE_LINE) _Atomic uint64_t range;
};

/* One worker in one loop. No two have the same number, `own`, at once. */
struct moe_member {
    struct moe_range *ranges;
    int members, own;
    uint16_t loop;
};

void moe_ranges_deal(const struct moe_member *member, int tiles);

/* The next tile of the member's own range, or -1. */
int moe_ranges_take(const struct moe_member *member);

/* Refills the member's empty range, from the nearest member that has any. */
bool moe_ranges_steal(const struct moe_member *member);
