/* The one clock, and the phases whose time is counted apart. */
#pragma once

#include <stdint.h>
#include <time.h>

/* A batch is a chunk of prompts, or a step of replies. A prompt of one token is decoded. */
enum moe_phase { MOE_PREFILL, MOE_DECODE, MOE_PHASES };

static inline int64_t moe_nanoseconds_of(struct timespec time)
{
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static inline struct timespec moe_timespec_of(int64_t nanoseconds)
{
    struct timespec time = {.tv_sec = nanoseconds / 1000000000,
                            .tv_nsec = nanoseconds % 1000000000};
    return time;
}

static inline int64_t moe_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return moe_nanoseconds_of(now);
}

static inline double moe_seconds(void)
{
    return 1e-9 * (double)moe_nanoseconds();
}

/* The time `seconds` from now, for a wait on CLOCK_MONOTONIC. */
static inline struct timespec moe_deadline(double seconds)
{
    return moe_timespec_of(moe_nanoseconds() + (int64_t)(1e9 * seconds));
}
