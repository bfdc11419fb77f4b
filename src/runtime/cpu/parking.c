#include "runtime/cpu/parking.h"

#include <limits.h>
#include <pthread.h>

#include "runtime/cpu/crowding.h"
#include "runtime/cpu/team.h"

enum { LEAST_SPAN = 4000000 }; /* nanoseconds: about one of the system's time slices */

/* A worker sets its `clock` once, in a task that the host waits for. The host writes the rest.
 * Workers read `parked`, and a parked one waits on `release`. */
struct worker {
    clockid_t clock;                            /* of its thread's processor time */
    int64_t used;                               /* by that clock, at the start of the span */
    uint32_t mask[STARPU_NMAXWORKERS / 32 + 1]; /* with its bit alone */
    atomic_bool parked;
    sem_t release; /* posted once for each task that parks it */
};

struct moe_parking {
    struct moe_crowding crowding;
    struct worker *workers;
    int64_t span_start; /* 0 while the workers are paused */
};

static void find_clock(void *buffers[], void *argument)
{
    (void)buffers;
    struct worker *worker = argument;
    pthread_getcpuclockid(pthread_self(), &worker->clock);
}

static void sleep_until_released(void *buffers[], void *argument)
{
    (void)buffers;
    struct worker *worker = argument;
    while (sem_wait(&worker->release) != 0) /* a signal */
        continue;
}

static struct starpu_codelet clock_codelet = {.name = "clock", .cpu_funcs = {find_clock}};
static struct starpu_codelet parking_codelet = {.name = "parked",
                                                .cpu_funcs = {sleep_until_released}};

/* Submits a task that only one worker may run. A mask says which, since a task that names its
 * worker bypasses lws. lws would then take the worker for idle, and steal nothing from its
 * queue. */
static bool submit_to(struct worker *worker, struct starpu_codelet *codelet)
{
    struct starpu_task *task = starpu_task_create();
    task->cl = codelet;
    task->cl_arg = worker;
    task->priority = INT_MAX;
    task->workerids = worker->mask;
    task->workerids_len = MOE_COUNT(worker->mask);
    if (starpu_task_submit(task) == 0)
        return true;
    starpu_task_destroy(task);
    return false;
}

bool moe_parking_open(struct moe_runtime *runtime, struct moe_error *error)
{
    if (!moe_has(runtime->config, MOE_PARKING))
        return true;
    struct moe_arena *arena = &runtime->arena;
    struct moe_parking *parking = moe_new(arena, struct moe_parking, 1, error);
    int count = runtime->config->settings.options.workers;
    if (!parking || !(parking->workers = moe_new(arena, struct worker, count, error)) ||
        !(parking->crowding.workers = moe_new(arena, struct moe_crowded_worker, count, error)))
        return false;
    parking->crowding.count = count;
    bool has_clocks = true;
    starpu_resume();
    for (int i = 0; i < count; i++) {
        parking->workers[i].mask[i / 32] = 1U << i % 32;
        sem_init(&parking->workers[i].release, 0, 0);
        has_clocks &= submit_to(&parking->workers[i], &clock_codelet);
    }
    starpu_task_wait_for_all();
    starpu_pause();
    runtime->parking = has_clocks ? parking : NULL;
    return true;
}

static void apply(struct moe_runtime *runtime, bool parks)
{
    struct moe_parking *parking = runtime->parking;
    int at_work = 0;
    for (int i = 0; i < parking->crowding.count; i++) {
        struct worker *worker = &parking->workers[i];
        bool sits_out = parks && parking->crowding.workers[i].sits_out;
        if (worker->parked && !sits_out)
            sem_post(&worker->release);
        worker->parked = sits_out && (worker->parked || submit_to(worker, &parking_codelet));
        at_work += !worker->parked;
    }
    moe_teams_limit(runtime->teams, at_work);
}

/* Idle workers spin, so one whose clock falls behind has been waiting for its core. */
static void end_span(struct moe_parking *parking, int64_t now)
{
    double span = (double)(now - parking->span_start);
    for (int i = 0; i < parking->crowding.count; i++) {
        struct worker *worker = &parking->workers[i];
        struct timespec used = {0};
        clock_gettime(worker->clock, &used);
        parking->crowding.workers[i].share =
            (double)(moe_nanoseconds_of(used) - worker->used) / span;
        worker->used = moe_nanoseconds_of(used);
    }
    if (parking->span_start)
        moe_crowding_review(&parking->crowding, 1e-9 * (double)now, 1e-9 * span);
    parking->span_start = now;
}

void moe_parking_update(const struct moe_buffer_set *set, bool stages_are_running)
{
    struct moe_parking *parking = set->runtime->parking;
    if (!parking)
        return;
    int64_t now = moe_nanoseconds();
    if (now - parking->span_start >= LEAST_SPAN)
        end_span(parking, now);
    bool is_short = set->plan->schedule.small;
    if (!is_short || !stages_are_running)
        apply(set->runtime, is_short);
}

bool moe_is_parked(const struct moe_runtime *runtime, int worker)
{
    return runtime->parking && runtime->parking->workers[worker].parked;
}

void moe_parking_release(struct moe_runtime *runtime)
{
    if (!runtime->parking)
        return;
    apply(runtime, false);
    runtime->parking->span_start = 0;
}
