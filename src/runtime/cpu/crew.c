#include "runtime/cpu/crew.h"

#include <sched.h>
#include <starpu.h>
#include <stdlib.h>

#include "runtime/core/scheduler.h"
#include "runtime/record/fxt.h"

enum {
    PATIENT_SPINS = 1 << 18, /* about 0.1 ms; a yield can give the core away for a time slice */
    LINGER_NANOSECONDS = 100000,
};

/* The least work that repays a helper's start, and a lingering one's joining. */
static const double start_nanoseconds = 20e3, join_nanoseconds = 3e3;

/* It is one word, so that taking a seat checks the step too. With a seat for every worker, each
 * takes its own, and so meets the same weights in every batch. */
union notice {
    struct {
        uint16_t step, seats, taken;
        bool open, to_any; /* to any helper that lingers */
    };
    uint64_t bits;
};

struct invitation {
    struct moe_leader *leader;
    const char *stage;
    int layer, batch;
    uint16_t step;
    bool lingers;
    int helpers; /* this one, and those that it invites in turn */
};

/* Once interrupted, tiles are taken but not run. A helper's watch starts with its first tile. */
static void work_through(struct moe_leader *leader, struct moe_seat seat, bool helping)
{
    struct moe_stopwatch own, *watch = helping ? NULL : &leader->watch;
    do {
        int count = 0;
        for (int tile; (tile = moe_shares_take(&seat)) >= 0; count++) {
            if (!watch) {
                own = leader->helpers_watch;
                moe_stopwatch_start(watch = &own);
            }
            if (!moe_interrupted())
                leader->step->run(leader->step->context, tile);
        }
        if (count) {
            moe_stopwatch_lap(watch, true);
            atomic_fetch_sub(&leader->unfinished, count);
        }
    } while (moe_shares_steal(&seat));
    if (watch == &own)
        moe_stopwatch_log(watch);
}

static struct moe_seat seat_of(const struct moe_leader *leader, union notice notice)
{
    int own = notice.seats == leader->board->count ? starpu_worker_get_id() : notice.taken;
    return (struct moe_seat){leader->shares, notice.seats, own, notice.step};
}

static void join(struct moe_leader *leader, uint16_t step)
{
    union notice seen = {.bits = atomic_load(&leader->notice)}, changed;
    do {
        if (!seen.open || seen.step != step || seen.taken == seen.seats)
            return;
        changed = seen;
        changed.taken++;
    } while (seen.seats < leader->board->count &&
             !atomic_compare_exchange_weak(&leader->notice, &seen.bits, changed.bits));
    work_through(leader, seat_of(leader, seen), true);
}

static bool take_one(atomic_int *count)
{
    for (int seen = atomic_load(count); seen > 0;)
        if (atomic_compare_exchange_weak(count, &seen, seen - 1))
            return true;
    return false;
}

static void linger(struct moe_board *board)
{
    int joined[STARPU_NMAXWORKERS] = {0}; /* the last step of each leader, plus 1 */
    for (int64_t deadline = 0; !take_one(&board->dismissed);) {
        for (int i = 0; i < board->count; i++) {
            union notice notice = {.bits = atomic_load(&board->leaders[i].notice)};
            if (notice.open && notice.to_any && notice.step + 1 != joined[i]) {
                joined[i] = notice.step + 1;
                join(&board->leaders[i], notice.step);
                deadline = 0;
            }
        }
        int64_t now = moe_nanoseconds();
        if (deadline == 0)
            deadline = now + LINGER_NANOSECONDS;
        if (now > deadline)
            break;
    }
    atomic_fetch_sub(&board->lingering, 1);
}

void moe_board_dismiss(struct moe_board *board, int helpers)
{
    int lingering = atomic_load(&board->lingering);
    bool all_busy = lingering + helpers >= board->count;
    atomic_store(&board->dismissed, all_busy ? moe_min(helpers, lingering) : 0);
}

static void help(void *buffers[], void *argument);

static struct starpu_codelet helper_codelet = {.name = "helper", .cpu_funcs = {help}};

static bool submit_helper(struct invitation invitation)
{
    struct invitation *copy = malloc(sizeof *copy);
    if (!copy)
        return false;
    *copy = invitation;
    struct starpu_task *task = starpu_task_create();
    task->cl = &helper_codelet;
    task->name = invitation.stage;
    task->cl_arg = copy;
    task->cl_arg_size = sizeof *copy;
    task->cl_arg_free = 1;
    task->priority = MOE_HELPER_PRIORITY;
    if (moe_fxt_submit(task, invitation.batch, invitation.layer) == 0)
        return true;
    starpu_task_destroy(task);
    return false;
}

/* Starts `helpers` as a binary tree. A helper that cannot be made is only missed. */
static void invite(struct invitation invitation, int helpers)
{
    for (int branch = 0; branch < 2; branch++) {
        invitation.helpers = (helpers + branch) / 2;
        if (invitation.helpers > 0 && !submit_helper(invitation) && invitation.lingers)
            atomic_fetch_sub(&invitation.leader->board->lingering, invitation.helpers);
    }
}

static void help(void *buffers[], void *argument)
{
    (void)buffers;
    const struct invitation *invitation = argument;
    union notice notice = {.bits = atomic_load(&invitation->leader->notice)};
    if (!invitation->lingers && !(notice.open && notice.step == invitation->step))
        return;
    invite(*invitation, invitation->helpers - 1);
    if (invitation->lingers)
        linger(invitation->leader->board);
    else
        join(invitation->leader, invitation->step);
}

/* Opens a step to `hands` workers, of whom `helpers` must be started. */
static void lead(struct moe_leader *leader, const struct moe_step *step, int hands, int helpers)
{
    union notice notice = {.bits = atomic_load(&leader->notice)};
    notice = (union notice){{notice.step + 1, hands, 0, true, leader->may_linger}};
    struct moe_seat seat = seat_of(leader, notice);
    notice.taken++;
    leader->step = step;
    leader->helpers_watch = leader->watch;
    leader->helpers_watch.task.helper = true;
    atomic_store(&leader->unfinished, step->tiles);
    moe_shares_deal(&seat, step->tiles);
    atomic_store(&leader->notice, notice.bits);
    if (leader->may_linger && helpers > 0)
        atomic_fetch_add(&leader->board->lingering, helpers);
    invite((struct invitation){leader, leader->stage, leader->layer, leader->watch.task.batch,
                               notice.step, leader->may_linger},
           helpers);

    work_through(leader, seat, false);
    notice.open = false;
    atomic_store(&leader->notice, notice.bits);
    for (int spins = 0; atomic_load(&leader->unfinished) > 0; spins++) /* a helper's last tile */
        if (spins > PATIENT_SPINS)
            sched_yield();
}

static void spread(struct moe_crew *crew, const struct moe_step *step)
{
    struct moe_leader *leader = (struct moe_leader *)crew;
    int present = 1 + (leader->may_linger ? atomic_load(&leader->board->lingering) : 0);
    double worth = fmax(step->nanoseconds / start_nanoseconds,
                        fmin(step->nanoseconds / join_nanoseconds, present));
    int hands = (int)fmin(worth, moe_min(crew->workers, step->tiles));
    if (hands > 1 && step->tiles <= MOE_MOST_SHARED_TILES) {
        moe_stopwatch_lap(&leader->watch, true);
        lead(leader, step, hands, hands - present);
        moe_stopwatch_lap(&leader->watch, false);
        return;
    }
    for (int tile = 0; tile < step->tiles && !moe_interrupted(); tile++)
        step->run(step->context, tile);
}

static void begin_piece(struct moe_crew *crew, enum moe_piece piece)
{
    struct moe_stopwatch *watch = &((struct moe_leader *)crew)->watch;
    moe_stopwatch_lap(watch, true);
    watch->piece = piece;
}

struct moe_board *moe_board_make(struct moe_crew crew, struct moe_error *error)
{
    size_t count = starpu_worker_get_count();
    size_t bytes = sizeof(struct moe_board) +
                   count * (sizeof(struct moe_leader) + count * sizeof(struct moe_share));
    struct moe_board *board = aligned_alloc(MOE_CACHE_LINE, bytes);
    if (!board) {
        moe_error_set(error, false, "out of memory");
        return NULL;
    }
    *board = (struct moe_board){(struct moe_leader *)(board + 1), (int)count};
    struct moe_share *shares = (struct moe_share *)(board->leaders + count);
    crew.spread = spread;
    crew.begin_piece = begin_piece;
    for (size_t i = 0; i < count; i++)
        board->leaders[i] = (struct moe_leader){crew, board, shares + i * count};
    return board;
}
