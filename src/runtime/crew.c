#include "runtime/crew.h"

#include <sched.h>
#include <starpu.h>
#include <stdlib.h>

#include "runtime/fxt.h"

enum {
    HELPER_PRIORITY = -1, /* below every stage, or one stage's helpers would starve the others */
    CLAIMS_A_WORKER = 4,
    PATIENT_SPINS = 1 << 18, /* about 0.1 ms; a yield can give the core away for a time slice */
};

/* The least work that repays a helper's start. */
static const double helper_nanoseconds = 20e3;

struct invitation {
    struct moe_leader *leader;
    const char *stage;
    int layer;
    uint32_t step;
    int helpers; /* this one, and those that it invites in turn */
    struct moe_stopwatch watch;
};

static uint32_t unclaimed(uint64_t ticket, uint32_t step)
{
    return ticket >> 32 == step ? (uint32_t)ticket : 0;
}

/* Claims are long runs at first, for the prefetcher's sake, and single tiles at the end, so that
 * all workers finish together. Once interrupted, tiles are claimed but not run.
 * Returns whether it got any. */
static bool pull_tiles(struct moe_leader *leader, uint32_t number, struct moe_stopwatch *watch)
{
    bool any = false;
    uint64_t ticket = atomic_load(&leader->ticket);
    for (int left; (left = (int)unclaimed(ticket, number)) > 0;) {
        int count = moe_max(1, left / (CLAIMS_A_WORKER * leader->crew.workers));
        if (!atomic_compare_exchange_weak(&leader->ticket, &ticket, ticket - count))
            continue;
        const struct moe_step *step = leader->step;
        for (int i = 0; i < count && !moe_interrupted(); i++)
            step->run(step->context, step->tiles - left + i);
        moe_stopwatch_lap(watch, true);
        atomic_fetch_sub(&leader->unfinished, count);
        ticket = atomic_load(&leader->ticket);
        any = true;
    }
    return any;
}

static void help(void *buffers[], void *argument);

static struct starpu_codelet helper_codelet = {.name = "helper", .cpu_funcs = {help}};

/* Starts `helpers` as a binary tree. A helper that cannot be made is only missed. */
static void invite(struct invitation invitation, int helpers)
{
    for (int branch = 0; branch < 2; branch++) {
        invitation.helpers = (helpers + branch) / 2;
        struct invitation *copy = invitation.helpers ? malloc(sizeof *copy) : NULL;
        if (!copy)
            continue;
        *copy = invitation;
        struct starpu_task *task = starpu_task_create();
        task->cl = &helper_codelet;
        task->name = invitation.stage;
        task->cl_arg = copy;
        task->cl_arg_size = sizeof *copy;
        task->cl_arg_free = 1;
        task->priority = HELPER_PRIORITY;
        if (moe_fxt_submit(task, invitation.watch.task.batch, invitation.layer) != 0)
            starpu_task_destroy(task);
    }
}

static void help(void *buffers[], void *argument)
{
    (void)buffers;
    struct invitation *invitation = argument;
    int left = (int)unclaimed(atomic_load(&invitation->leader->ticket), invitation->step);
    if (left == 0)
        return;
    invitation->watch.task.helper = true;
    moe_stopwatch_start(&invitation->watch);
    invite(*invitation, moe_min(invitation->helpers, left) - 1);
    if (pull_tiles(invitation->leader, invitation->step, &invitation->watch))
        moe_stopwatch_log(&invitation->watch);
}

static void spread(struct moe_crew *crew, const struct moe_step *step)
{
    struct moe_leader *leader = (struct moe_leader *)crew;
    uint32_t number = (uint32_t)(atomic_load(&leader->ticket) >> 32) + 1;
    moe_stopwatch_lap(&leader->watch, true);
    leader->step = step;
    atomic_store(&leader->unfinished, step->tiles);
    atomic_store(&leader->ticket, (uint64_t)number << 32 | (uint32_t)step->tiles);

    int hands =
        (int)fmin(step->nanoseconds / helper_nanoseconds, moe_min(crew->workers, step->tiles));
    invite(
        (struct invitation){leader, leader->stage, leader->layer, number, .watch = leader->watch},
        moe_max(hands - 1, 0));
    pull_tiles(leader, number, &leader->watch);
    for (int spins = 0; atomic_load(&leader->unfinished) > 0; spins++) /* a helper's last tile */
        if (spins > PATIENT_SPINS)
            sched_yield();
    moe_stopwatch_lap(&leader->watch, false);
}

static void begin_piece(struct moe_crew *crew, enum moe_piece piece)
{
    struct moe_stopwatch *watch = &((struct moe_leader *)crew)->watch;
    moe_stopwatch_lap(watch, true);
    watch->piece = piece;
}

void moe_leader_init(struct moe_leader *leader, int workers, size_t cache_bytes)
{
    *leader = (struct moe_leader){.crew = {spread, workers, cache_bytes, begin_piece}};
}
