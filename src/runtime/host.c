/* The host's thread between batches: it moves them on, and sleeps until there is news. */
#include "runtime/cluster/pipeline.h"
#include "runtime/core/pager.h"
#include "runtime/cpu/parking.h"
#include "runtime/cpu/team.h"
#include "runtime/gpu/gpu.h"
#include "runtime/private.h"

enum {
    LONGEST_WAIT = 100000000, /* nanoseconds; then the caller looks for an interrupt */
    BUSY_NAP = 2000000,       /* between looks for another rank's batch, while this one works */
};

void moe_runtime_wake(struct moe_runtime *runtime)
{
    if (!runtime->awake)
        starpu_resume();
    runtime->awake = true;
}

static void pause_workers(struct moe_runtime *runtime)
{
    if (runtime->awake)
        starpu_pause();
    runtime->awake = false;
}

/* Idle workers spin, and would hold up the transfers. */
void moe_runtime_pause_if_idle(struct moe_runtime *runtime)
{
    if (moe_turns_are_over(runtime->turns))
        pause_workers(runtime);
}

void moe_runtime_notify(struct moe_runtime *runtime)
{
    if (!atomic_exchange(&runtime->notified, true))
        sem_post(&runtime->news);
}

/* Returns whether the batch is done. */
static bool pass_on(struct moe_buffer_set *set)
{
    struct moe_buffer_set_progress *progress = set->progress;
    bool done = progress->stretch_end == set->plan->runs + set->plan->run_count;
    if (set->runtime->config->placement.caches && set->plan->limits.decode)
        moe_teams_dismiss(set->runtime->teams, STARPU_NMAXWORKERS); /* a chunk may need them */
    progress->state = done ? MOE_SET_DONE : MOE_SET_AWAY;
    if (MOE_WITH_MPI && !done)
        moe_send_batch(set);
    return done;
}

static void nap(struct moe_runtime *runtime, int64_t deadline)
{
    if (moe_has_pipeline(runtime)) {
        moe_runtime_pause_if_idle(runtime);
        int64_t now = moe_nanoseconds();
        deadline =
            now + (runtime->awake ? BUSY_NAP : moe_cluster_patience(now - runtime->last_news));
    }
    struct timespec until = moe_timespec_of(deadline);
    sem_clockwait(&runtime->news, CLOCK_MONOTONIC, &until);
}

/* Does one thing, or else naps. Returns whether a batch is done. No turn begins before the caller
 * knows that, since it may have the next step to put in line. */
static bool move(struct moe_runtime *runtime, int64_t deadline)
{
    struct moe_buffer_set *finished = moe_turns_take_finished(runtime->turns);
    if (!finished && !(moe_has_pipeline(runtime) && moe_receive_batch(runtime)) &&
        !moe_turns_begin(runtime->turns)) {
        nap(runtime, deadline);
        return false;
    }
    if (moe_has_pipeline(runtime))
        runtime->last_news = moe_nanoseconds();
    return finished && pass_on(finished);
}

void moe_runtime_wait(struct moe_runtime *runtime)
{
    int64_t deadline = moe_nanoseconds() + LONGEST_WAIT;
    while (!move(runtime, deadline) && !atomic_exchange(&runtime->notified, false) &&
           moe_nanoseconds() < deadline)
        continue;
}

/* Draining waits for the sends, and so could block two ranks on each other if it came before they
 * had ended. */
bool moe_runtime_follow(struct moe_runtime *runtime)
{
    move(runtime, 0);
    bool idle =
        moe_turns_are_over(runtime->turns) && !(MOE_WITH_MPI && moe_pipeline_is_sending(runtime));
    if (idle)
        moe_runtime_drain(runtime);
    return idle;
}

/* Only parked workers, late helpers and the expert caches' transfers can be left. */
void moe_runtime_drain(struct moe_runtime *runtime)
{
    if (atomic_exchange(&runtime->drained, true))
        return;
    moe_parking_release(runtime);
    if (starpu_task_nsubmitted() > 0)
        moe_runtime_wake(runtime);
    starpu_task_wait_for_all();
    bool read_has_failed = moe_pager_drain(runtime);
    moe_each_gpu (device, runtime)
        moe_slots_drain(runtime->gpus[device], read_has_failed);
    pause_workers(runtime);
    if (moe_leads(runtime) && runtime->recorder)
        moe_fetch_records(runtime);
    if (runtime->recorder)
        moe_recorder_end_period(runtime->recorder);
}
