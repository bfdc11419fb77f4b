/* The processor time of one piece of work: a compile, a mask or a check. A schema can make
 * each take any time, so the work calls `moe_budget_check` as it goes. */
#pragma once

#include "moe_sched.h"

/* The caller fills in the first three fields, and zeros the others. A budget serves one thread. */
struct moe_budget {
    const char *work; /* for messages, such as "to compile" */
    double seconds;
    struct moe_cancellation cancellation;

    unsigned checks, quanta;           /* begun so far */
    int64_t quantum_end;               /* by the monotonic clock */
    int64_t work_start, quantum_start; /* by the thread's clock */
};

/* Fails once the time is spent, or the work is cancelled or interrupted. Sleeps as needed to
 * keep to `moe_budget_limit_cores`. Most calls only count. */
bool moe_budget_check(struct moe_budget *budget, struct moe_error *error);

/* Fails if the work is cancelled or interrupted. */
bool moe_budget_is_wanted(const struct moe_budget *budget, struct moe_error *error);

/* From now on, all such work in the process together takes about `cores`, which may be INFINITY.
 * The first half millisecond of each piece is not held back, and most masks need no more. */
void moe_budget_limit_cores(double cores);
