/* The policy for which workers sit out of short stages, because something else wants their cores.
 * parking.h reads the clocks and acts on the threads.
 *
 * A loop of decode lasts microseconds, and the system takes a core away for milliseconds. A worker
 * that loses its core while it holds a tile stops all the others for that long. So a step is faster
 * without it. */
#pragma once

#include <stdbool.h>

struct moe_crowded_worker {
    double share; /* of a core, that it has had since the last review; the caller sets it */
    bool sits_out;
};

/* All else starts as zeros. Times are in seconds. */
struct moe_crowding {
    struct moe_crowded_worker *workers;
    int count;
    int sitting_out;
    double pause, pause_end; /* the latest time for which they sit out */
};

/* `span` is the time that the shares cover. */
void moe_crowding_review(struct moe_crowding *crowding, double now, double span);
