/* Lets a test hold the engine's tasks and make up its clocks. The linker sends the runtime's calls
 * through hooks.c, so the product has no code for this. See `hooks_ldflags` in tests/local.mk. */
#pragma once

#include <stdlib.h>
#include <unistd.h>

#include "runtime/core/data.h"

/* Waits for another thread. The limit, of some minutes, only ends a test that has hung. */
#define AWAIT(condition)                                                                           \
    for (int naps_ = 0; !(condition); usleep(200))                                                 \
        if (++naps_ == 1000000) {                                                                  \
            fprintf(stderr, "%s:%d: waited in vain for %s\n", __FILE__, __LINE__, #condition);     \
            abort();                                                                               \
        }

/* A CPU worker calls this before each task of a batch. Set it while no engine runs. */
extern void (*before_task)(const struct moe_call *call);

/* The host has submitted all that it can, and is waiting for tasks to end. */
extern atomic_bool host_is_asleep;

/* In nanoseconds. Unless `made_up_time` is 0, the host reads these in place of the clock, and of
 * each worker's processor time. Workers keep the real clock. */
extern _Atomic int64_t made_up_time, made_up_worker_time[STARPU_NMAXWORKERS];
