#include "tests/support/hooks.h"

#include <pthread.h>

#include "runtime/cpu/stage.h"

enum { FIRST_WORKER_CLOCK = 1000 }; /* beyond the system's own */

void (*before_task)(const struct moe_call *call);
atomic_bool host_is_asleep;
_Atomic int64_t made_up_time, made_up_worker_time[STARPU_NMAXWORKERS];

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
__typeof__(moe_cpu_run) __real_moe_cpu_run, __wrap_moe_cpu_run;
__typeof__(sem_clockwait) __real_sem_clockwait, __wrap_sem_clockwait;
__typeof__(clock_gettime) __real_clock_gettime, __wrap_clock_gettime;
__typeof__(pthread_getcpuclockid) __real_pthread_getcpuclockid, __wrap_pthread_getcpuclockid;

void __wrap_moe_cpu_run(const struct moe_call *call)
{
    if (before_task)
        before_task(call);
    __real_moe_cpu_run(call);
}

int __wrap_sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *deadline)
{
    host_is_asleep = true;
    int status =
        made_up_time ? sem_wait(semaphore) : __real_sem_clockwait(semaphore, clock, deadline);
    host_is_asleep = false;
    return status;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    if (clock >= FIRST_WORKER_CLOCK)
        *time = moe_timespec_of(made_up_worker_time[clock - FIRST_WORKER_CLOCK]);
    else if (clock == CLOCK_MONOTONIC && made_up_time && starpu_worker_get_id() < 0)
        *time = moe_timespec_of(made_up_time);
    else
        return __real_clock_gettime(clock, time);
    return 0;
}

int __wrap_pthread_getcpuclockid(pthread_t thread, clockid_t *clock)
{
    if (!made_up_time || starpu_worker_get_id() < 0)
        return __real_pthread_getcpuclockid(thread, clock);
    *clock = FIRST_WORKER_CLOCK + starpu_worker_get_id();
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */
