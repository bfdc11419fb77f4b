#include "runtime/cpu/parking.h"

#include <limits.h>
#include <pthread.h>
#include <string.h>

#include "runtime/cpu/crowding.h"
#include "runtime/cpu/team.h"

enum { LEAST_SPAN = 4000000 }; /* nanoseconds: about one of the system's time slices */

/* One worker's. It sets `clock` once, in a task that the host waits for. The host writes the rest.
 * Workers read `parked`, and a parked one waits on `release`. */
struct place {
    clockid_t clock;                            /* of its thread's processor time */
    int64_t used;                               /* by that clock, at the start of the span */
    uint32_t mask[STARPU_NMAXWORKERS / 32 + 1]; /* with its bit alone */
    atomic_bool parked;
    sem_t release; /* posted once for each task that parks it */
};

struct moe_parking {
    struct moe_crowding crowding;
    struct place *places;
    int64_t span_start; /* 0 while the workers are paused */
};

static void find_clock(void *buffers[], void *argument)
{
    (void)buffers;
    struct place *place = argument;
    pthread_getcpuclockid(pthread_self(), &place->clock);
}

static void sleep_until_released(void *buffers[], void *argument)
{
    (void)buffers;
    struct place *place = argument;
    while (sem_wait(&place->release) != 0) /* a signal */
        continue;
}

static struct starpu_codelet clock_codelet = {.name = "clock", .cpu_funcs = {find_clock}};
static struct starpu_codelet parking_codelet = {.name = "parked",
                                                .cpu_funcs = {sleep_until_released}};

/* Submits a task that only one worker may run. It says so by a mask, since a task that names its
 * worker bypasses lws. lws would then take the worker for idle, and steal nothing from its
 * queue. */
static bool submit_to(struct place *place, struct starpu_codelet *codelet)
{
    struct starpu_task *task = starpu_task_create();
    task->cl = codelet;
    task->cl_arg = place;
    task->priority = INT_MAX;
    task->workerids = place->mask;
    task->workerids_len = MOE_COUNT(place->mask);
    if (starpu_task_submit(task) == 0)
        return true;
    starpu_task_destroy(task);
    return false;
}

/* moe_has_ranks would not do, since rank 0 may run an engine by itself while other ranks exist. */
static bool spans_ranks(const struct moe_plan *plan)
{
    for (int i = 0; i < plan->network->count; i++)
        if (plan->nodes[i].device.elsewhere)
            return true;
    return false;
}

/* It needs lws, under which the others steal what is queued for a parked worker. It also needs
 * workers that never sleep for a GPU, the disk or another rank, or they would seem to have lost
 * their cores. */
bool moe_parking_open(struct moe_runtime *runtime, struct moe_error *error)
{
    const struct moe_session_options *options = runtime->setup.options;
    const struct moe_plan *plan = runtime->setup.plan;
    if (options->workers < 2 || strcmp(options->policy, "lws") != 0 || moe_on_gpu(runtime) ||
        plan->schedule.paged || spans_ranks(plan) || runtime->recorder)
        return true;
    struct moe_arena *arena = &runtime->arena;
    struct moe_parking *parking = moe_new(arena, struct moe_parking, 1, error);
    int count = options->workers;
    if (!parking || !(parking->places = moe_new(arena, struct place, count, error)) ||
        !(parking->crowding.workers = moe_new(arena, struct moe_crowded_worker, count, error)))
        return false;
    parking->crowding.count = count;
    bool has_clocks = true;
    starpu_resume();
    for (int i = 0; i < count; i++) {
        parking->places[i].mask[i / 32] = 1U << i % 32;
        sem_init(&parking->places[i].release, 0, 0);
        has_clocks &= submit_to(&parking->places[i], &clock_codelet);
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
        struct place *place = &parking->places[i];
        bool output_count = parks && parking->crowding.workers[i].sits_out;
        if (place->parked && !output_count)
            sem_post(&place->release);
        place->parked = output_count && (place->parked || submit_to(place, &parking_codelet));
        at_work += !place->parked;
    }
    moe_teams_limit(runtime->teams, at_work);
}

/* Idle workers spin, so one whose clock falls behind has been waiting for its core. */
static void end_span(struct moe_parking *parking, int64_t now)
{
    double span = (double)(now - parking->span_start);
    for (int i = 0; i < parking->crowding.count; i++) {
        struct place *place = &parking->places[i];
        struct timespec used = {0};
        clock_gettime(place->clock, &used);
        parking->crowding.workers[i].share =
            (double)(moe_nanoseconds_of(used) - place->used) / span;
        place->used = moe_nanoseconds_of(used);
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
    return runtime->parking && runtime->parking->places[worker].parked;
}

void moe_parking_release(struct moe_runtime *runtime)
{
    if (!runtime->parking)
        return;
    apply(runtime, false);
    runtime->parking->span_start = 0;
}
