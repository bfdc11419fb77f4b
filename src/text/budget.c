#include "text/budget.h"

#include <math.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/timing.h"

enum {
    CHECKS_PER_CLOCK_READ = 32,
    /* Nanoseconds of work between pauses. A worker that lost its core for longer would be parked.
     */
    QUANTUM = 500000,
    LONGEST_NAP = 20000000, /* between looks for a cancellation */
};

static _Atomic double core_limit = INFINITY;

/* Each quantum books a pause after those already booked, so that all slow work shares the limit. */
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
static int64_t book_pause(int64_t quantum_used)
{
    int64_t quantum_start = moe_nanoseconds() - quantum_used, before = booked_until, end;
    int64_t length = (int64_t)((double)quantum_used / core_limit);
    do
        end = (before > quantum_start ? before : quantum_start) + length;
    while (!atomic_compare_exchange_weak(&booked_until, &before, end));
    return end;
}

bool moe_budget_is_wanted(const struct moe_budget *budget, struct moe_error *error)
{
    const struct moe_cancellation *caller = &budget->cancellation;
    bool is_cancelled = caller->is_cancelled && caller->is_cancelled(caller->user);
    return !(is_cancelled || moe_interrupted()) || moe_fail(error, "interrupted");
}

static bool pause_until(const struct moe_budget *budget, int64_t end, struct moe_error *error)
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

static bool end_quantum(struct moe_budget *budget, struct moe_error *error)
{
    int64_t used = thread_nanoseconds();
    if (1e-9 * (double)(used - budget->work_start) > budget->seconds)
        return moe_fail_usage(error,
                              "the schema needs over %g s of processor time %s; simplify its "
                              "patterns",
                              budget->seconds, budget->work);
    return pause_until(budget, book_pause(used - budget->quantum_start), error);
}

bool moe_budget_check(struct moe_budget *budget, struct moe_error *error)
{
    if (++budget->checks % CHECKS_PER_CLOCK_READ != 0 || moe_nanoseconds() < budget->quantum_end)
        return true;
    bool is_first = budget->quanta++ == 0;
    if (!(is_first ? moe_budget_is_wanted(budget, error) : end_quantum(budget, error)))
        return false;
    budget->quantum_start = thread_nanoseconds();
    budget->quantum_end = moe_nanoseconds() + QUANTUM;
    if (is_first)
        budget->work_start = budget->quantum_start;
    return true;
}
