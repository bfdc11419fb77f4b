#include "runtime/timeshare.h"

#include <math.h>

#include "base/arith.h"

/* In steps, for each prompt: the mean slice, and the longest that is planned. So one prompt gets
 * 60% of the time, and a reply's tokens come 2.5 steps apart on average. */
static const double mean_slice = 1.5, longest_slice = 2.1;

/* More would gain the prompts little, and only lengthen the replies' gaps. */
enum { MOST_PROMPTS_THAT_EARN = 4 };

/* With no reply running, this is how soon a new request or a cancellation gets its turn. */
static const double quiet_slice_seconds = 0.1;

/* Across ranks a reply is often elsewhere. The reply counts as running until this number of slices
 * has passed since its step. */
enum { SLICES_A_REPLY_IS_AWAY = 16 };

static int count_earners(const struct moe_timeshare *share)
{
    return moe_min(moe_max(share->prompts, 1), MOST_PROMPTS_THAT_EARN);
}

double moe_timeshare_longest_slice(const struct moe_timeshare *share)
{
    return longest_slice * count_earners(share) * share->step_seconds;
}

double moe_timeshare_next(const struct moe_timeshare *share, struct moe_contenders ready)
{
    double longest = moe_timeshare_longest_slice(share);
    if (!ready.prompt)
        return 0;
    if (ready.step)
        return share->slices_since_step > 0 ? 0 : fmin(fmax(share->credit, 0), longest);
    bool reply_is_away = longest > 0 && share->slices_since_step < SLICES_A_REPLY_IS_AWAY;
    return reply_is_away ? fmin(longest, quiet_slice_seconds) : quiet_slice_seconds;
}

bool moe_slice_takes_more(double room, double taken, double more)
{
    const double negligible = 0.1;
    return taken <= negligible * room || taken + more <= room;
}

void moe_timeshare_count_step(struct moe_timeshare *share, double seconds, bool contested)
{
    double earned = mean_slice * count_earners(share) * seconds;
    share->step_seconds = seconds;
    share->credit =
        contested ? fmin(share->credit + earned, 2 * moe_timeshare_longest_slice(share)) : 0;
    share->slices_since_step = 0;
}

void moe_timeshare_count_slice(struct moe_timeshare *share, double seconds, bool contested)
{
    share->credit = contested ? share->credit - seconds : 0;
    share->slices_since_step += share->slices_since_step < SLICES_A_REPLY_IS_AWAY;
}
