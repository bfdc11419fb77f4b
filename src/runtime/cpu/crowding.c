#include "runtime/cpu/crowding.h"

#include <math.h>
#include <stddef.h>

/* A worker that has had less of a core than this has lost it. */
static const double least_share = 0.75;

/* Only a try can tell whether the cores are free again, and it costs a slow step if they are not.
 * So the first pause lasts a few spans, and each that follows it closely is longer. */
static const double pause_growth = 4, shortest_pause = 0.08, longest_pause = 2;

/* Of those that have lost their cores; or NULL. */
static struct moe_crowded_worker *worst_off(const struct moe_crowding *crowding)
{
    struct moe_crowded_worker *worst = NULL;
    for (struct moe_crowded_worker *it = crowding->workers;
         it < crowding->workers + crowding->count; it++)
        if (!it->sits_out && it->share < (worst ? worst->share : least_share))
            worst = it;
    return worst;
}

static void bring_all_back(struct moe_crowding *crowding, double now)
{
    for (int i = 0; i < crowding->count; i++)
        crowding->workers[i].sits_out = false;
    crowding->sitting_out = 0;
    crowding->pause_end = now;
}

static void begin_pause(struct moe_crowding *crowding, double now, double span)
{
    bool follows_closely = now - span - crowding->pause_end < crowding->pause / pause_growth;
    double pause = pause_growth * fmax(follows_closely ? crowding->pause : 0, span);
    crowding->pause = fmin(fmax(pause, shortest_pause), longest_pause);
    crowding->pause_end = now + crowding->pause;
}

/* At most half leave at once, since the system may then move the other work to their cores. */
void moe_crowding_review(struct moe_crowding *crowding, double now, double span)
{
    if (crowding->sitting_out > 0 && now >= crowding->pause_end) {
        bring_all_back(crowding, now);
        return;
    }
    struct moe_crowded_worker *worst;
    for (int most = (crowding->count - crowding->sitting_out) / 2;
         most > 0 && (worst = worst_off(crowding)); most--) {
        worst->sits_out = true;
        if (crowding->sitting_out++ == 0)
            begin_pause(crowding, now, span);
    }
}
