#include "text/budget.h"

#include <math.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/timing.h"

enum {
    CHECKS_PER_CLOCK_READ = 32,
    /* Nanoseconds of work between rests. A worker that lost its core for longer would be parked. */
    SLICE = 500000,
    LONGEST_NAP = 20000000, /* between looks for a cancellation */
};

static _Atomic double core_limit = INFINITY;

/* Each slice books a rest after those already booked, so that slow work takes turns. */
static _Atomic int64_t booked_until;

void moe_budget_limit_cores(double cores)
{
    core_limit = cores;
}

static int64_t thread_nanoseconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return moe_nanoseconds_of(used);
}

/* Returns when the thread may work again. */
static int64_t book_rest(int64_t slice_used)
{
    int64_t slice_start = moe_nanoseconds() - slice_used, before = booked_until, end;
    int64_t length = (int64_t)((double)slice_used / core_limit);
    do
        end = (before > slice_start ? before : slice_start) + length;
    while (!atomic_compare_exchange_weak(&booked_until, &before, end));
    return end;
}

bool moe_budget_is_wanted(const struct moe_budget *budget, struct moe_error *error)
{
    const struct moe_cancellation *caller = &budget->cancellation;
    bool is_cancelled = caller->is_cancelled && caller->is_cancelled(caller->user);
    return !(is_cancelled || moe_interrupted()) || moe_fail(error, "interrupted");
}

static bool rest_until(const struct moe_budget *budget, int64_t end, struct moe_error *error)
{
    while (moe_budget_is_wanted(budget, error)) {
        int64_t left = end - moe_nanoseconds();
        if (left <= 0 || isinf(core_limit))
            return true;
        struct timespec nap = moe_timespec_of(left < LONGEST_NAP ? left : LONGEST_NAP);
        nanosleep(&nap, NULL);
    }
    return false;
}

static bool end_slice(struct moe_budget *budget, struct moe_error *error)
{
    int64_t used = thread_nanoseconds();
    if (1e-9 * (double)(used - budget->work_start) > budget->seconds)
        return moe_fail_usage(error,
                              "the schema needs over %g s of processor time %s; simplify its "
                              "patterns",
                              budget->seconds, budget->work);
    return rest_until(budget, book_rest(used - budget->slice_start), error);
}

bool moe_budget_check(struct moe_budget *budget, struct moe_error *error)
{
    if (++budget->checks % CHECKS_PER_CLOCK_READ != 0 || moe_nanoseconds() < budget->slice_end)
        return true;
    bool is_first = budget->slices++ == 0;
    if (!(is_first ? moe_budget_is_wanted(budget, error) : end_slice(budget, error)))
        return false;
    budget->slice_start = thread_nanoseconds();
    budget->slice_end = moe_nanoseconds() + SLICE;
    if (is_first)
        budget->work_start = budget->slice_start;
    return true;
}
