/* A worker runs one stage at a time, so each has one lasting `struct leader` for the loop that it
 * leads. A loop goes like this:
 *
 *   1. The leader writes `loop`, `abandoned`, `helpers_watch` and `unfinished`, and deals the
 *      ranges. Then it opens the loop, by storing a new number in `loop_state`.
 *   2. It submits helper tasks, which carry that number. Lingering helpers poll `loop_state`.
 *   3. A helper joins if it finds the loop open and not full. It takes tiles from its own range,
 *      and then steals. Ranges carry the loop's number too, so one that is too late gets no tile.
 *   4. Each member subtracts from `unfinished` the tiles that it has run.
 *   5. When the leader finds no tile left to take, it closes the loop. It returns once
 *      `unfinished` is 0.
 *
 *   Field            Written by               Read by          Ordered by
 *   stage            the leader               the leader       helpers have only copies
 *   loop, abandoned, the leader, in step 1    a member that    the ranges: dealt with release,
 *     helpers_watch                           holds a tile     and taken by compare-and-swap
 *   loop_state       the leader; a helper,    any helper       being one atomic word
 *                    to count itself in
 *   ranges           any member               any member       each being one atomic word
 *   tiles' results   the member that runs it  later loops      `unfinished`
 *
 * While a helper holds a tile, `unfinished` is not 0. So the leader cannot yet have gone on to
 * write the fields of its next loop.
 *
 * The counts in `struct moe_teams` order nothing. Those counts decide only how many workers take
 * part. */
#include "runtime/cpu/team.h"

#include <sched.h>
#include <starpu.h>
#include <stdlib.h>

#include "runtime/core/fxt.h"
#include "runtime/core/scheduler.h"
#include "runtime/cpu/ranges.h"

enum {
    PATIENT_SPINS = 1 << 18, /* about 0.1 ms; a yield can give the core away for a time slice */
    LINGER_NANOSECONDS = 100000,
    LINGER_FOR_GPU_NANOSECONDS = 1000000, /* through several layers that the CPU has no part in */
};

/* The least work that repays a helper's start, and a lingering one's joining. */
static const double start_nanoseconds = 20e3, join_nanoseconds = 3e3;

/* A loop's state is one word, so that a helper checks the loop's number and counts itself in by one
 * compare-and-swap. Members are numbered in the order in which they join. In a team of all the
 * workers, a member's number is instead its worker's, so it meets the same weights in every
 * batch. */
union loop_state {
    struct {
        uint16_t loop;           /* its number, which wraps round */
        uint16_t members, taken; /* the size of its team; how many have joined */
        bool open;
        bool to_any; /* it is open to any helper that lingers */
    };
    uint64_t bits;
};

struct moe_teams {
    struct leader *leaders;
    int count;
    atomic_int at_work; /* workers that are not parked; the host sets it */
    /* Helpers that linger. A leader adds them before it submits them, and each subtracts itself as
     * it leaves. */
    _Alignas(MOE_CACHE_LINE) atomic_int lingering;
    /* How many lingering helpers are to leave. A task sets the count as it ends, and each helper
     * that leaves takes one off. */
    atomic_int dismissed;
};

struct leader {
    _Alignas(MOE_CACHE_LINE) struct moe_team team;
    struct moe_teams *teams;
    struct moe_range *ranges;
    struct moe_team_stage stage;
    /* For helpers: */
    _Alignas(MOE_CACHE_LINE) const struct moe_loop *loop;
    const atomic_bool *abandoned;
    struct moe_stopwatch helpers_watch;
    _Alignas(MOE_CACHE_LINE) _Atomic uint64_t loop_state;
    _Alignas(MOE_CACHE_LINE) atomic_int unfinished; /* tiles */
};

struct helper {
    struct leader *leader;
    const char *stage;
    int layer, batch;
    uint16_t loop;
    bool lingers, waits_for_gpu;
    int helpers; /* this one, and those that it starts in turn */
};

static bool goes_on(const atomic_bool *abandoned)
{
    return !moe_interrupted() &&
           !(abandoned && atomic_load_explicit(abandoned, memory_order_relaxed));
}

/* Once a stage is abandoned, tiles are taken but not run. A helper's watch starts with its first
 * tile. */
static void work_through(struct leader *leader, struct moe_member member, bool helping)
{
    struct moe_stopwatch own, *watch = helping ? NULL : &leader->stage.watch;
    do {
        int count = 0;
        for (int tile; (tile = moe_ranges_take(&member)) >= 0; count++) {
            if (!watch) {
                own = leader->helpers_watch;
                moe_stopwatch_start(watch = &own);
            }
            if (goes_on(leader->abandoned))
                leader->loop->run(leader->loop->context, tile);
        }
        if (count) {
            moe_stopwatch_lap(watch, true);
            atomic_fetch_sub(&leader->unfinished, count);
        }
    } while (moe_ranges_steal(&member));
    if (watch == &own)
        moe_stopwatch_log(watch);
}

static struct moe_member member_of(const struct leader *leader, union loop_state state)
{
    int own = state.members == leader->teams->count ? starpu_worker_get_id() : state.taken;
    return (struct moe_member){
        .ranges = leader->ranges, .members = state.members, .own = own, .loop = state.loop};
}

static void join(struct leader *leader, uint16_t loop)
{
    union loop_state seen = {.bits = atomic_load(&leader->loop_state)}, changed;
    do {
        if (!seen.open || seen.loop != loop || seen.taken == seen.members)
            return;
        changed = seen;
        changed.taken++;
    } while (seen.members < leader->teams->count &&
             !atomic_compare_exchange_weak(&leader->loop_state, &seen.bits, changed.bits));
    work_through(leader, member_of(leader, seen), true);
}

static bool take_one(atomic_int *count)
{
    for (int seen = atomic_load(count); seen > 0;)
        if (atomic_compare_exchange_weak(count, &seen, seen - 1))
            return true;
    return false;
}

static void linger(struct moe_teams *teams, int64_t nanoseconds)
{
    int joined[STARPU_NMAXWORKERS] = {0}; /* the last loop of each leader, plus 1 */
    for (int64_t deadline = 0; !take_one(&teams->dismissed);) {
        for (int i = 0; i < teams->count; i++) {
            union loop_state state = {.bits = atomic_load(&teams->leaders[i].loop_state)};
            if (state.open && state.to_any && state.loop + 1 != joined[i]) {
                joined[i] = state.loop + 1;
                join(&teams->leaders[i], state.loop);
                deadline = 0;
            }
        }
        int64_t now = moe_nanoseconds();
        if (deadline == 0)
            deadline = now + nanoseconds;
        if (now > deadline)
            break;
    }
    atomic_fetch_sub(&teams->lingering, 1);
}

void moe_teams_limit(struct moe_teams *teams, int at_work)
{
    teams->at_work = at_work;
}

void moe_teams_dismiss(struct moe_teams *teams, int helpers)
{
    int lingering = atomic_load(&teams->lingering);
    bool all_busy = lingering + helpers >= teams->at_work;
    atomic_store(&teams->dismissed, all_busy ? moe_min(helpers, lingering) : 0);
}

static void help(void *buffers[], void *argument);

static struct starpu_codelet helper_codelet = {.name = "helper", .cpu_funcs = {help}};

static bool submit_helper(struct helper helper)
{
    struct helper *copy = malloc(sizeof *copy);
    if (!copy)
        return false;
    *copy = helper;
    struct starpu_task *task = starpu_task_create();
    task->cl = &helper_codelet;
    task->name = helper.stage;
    task->cl_arg = copy;
    task->cl_arg_size = sizeof *copy;
    task->cl_arg_free = 1;
    task->priority = MOE_HELPER_PRIORITY;
    if (moe_fxt_submit(task, helper.batch, helper.layer) == 0)
        return true;
    starpu_task_destroy(task);
    return false;
}

/* Starts `helpers` as a binary tree. A helper that cannot be made is only missed. */
static void start_helpers(struct helper helper, int helpers)
{
    for (int branch = 0; branch < 2; branch++) {
        helper.helpers = (helpers + branch) / 2;
        if (helper.helpers > 0 && !submit_helper(helper) && helper.lingers)
            atomic_fetch_sub(&helper.leader->teams->lingering, helper.helpers);
    }
}

static void help(void *buffers[], void *argument)
{
    (void)buffers;
    const struct helper *helper = argument;
    union loop_state state = {.bits = atomic_load(&helper->leader->loop_state)};
    if (!helper->lingers && !(state.open && state.loop == helper->loop))
        return;
    start_helpers(*helper, helper->helpers - 1);
    if (helper->lingers)
        linger(helper->leader->teams,
               helper->waits_for_gpu ? LINGER_FOR_GPU_NANOSECONDS : LINGER_NANOSECONDS);
    else
        join(helper->leader, helper->loop);
}

/* Opens a loop to `threads` workers, of whom `helpers` must be started. */
static void lead(struct leader *leader, const struct moe_loop *loop, int threads, int helpers)
{
    union loop_state state = {.bits = atomic_load(&leader->loop_state)};
    state = (union loop_state){{.loop = state.loop + 1,
                                .members = threads,
                                .taken = 0,
                                .open = true,
                                .to_any = leader->stage.may_linger}};
    struct moe_member member = member_of(leader, state);
    state.taken++;
    leader->loop = loop;
    leader->abandoned = leader->stage.abandoned;
    leader->helpers_watch = leader->stage.watch;
    leader->helpers_watch.task.helper = true;
    atomic_store(&leader->unfinished, loop->tiles);
    moe_ranges_deal(&member, loop->tiles);
    atomic_store(&leader->loop_state, state.bits);
    if (leader->stage.may_linger && helpers > 0)
        atomic_fetch_add(&leader->teams->lingering, helpers);
    start_helpers((struct helper){.leader = leader,
                                  .stage = leader->stage.name,
                                  .layer = leader->stage.layer,
                                  .batch = leader->stage.watch.task.batch,
                                  .loop = state.loop,
                                  .lingers = leader->stage.may_linger,
                                  .waits_for_gpu = leader->stage.alternates_with_gpu},
                  helpers);

    work_through(leader, member, false);
    state.open = false;
    atomic_store(&leader->loop_state, state.bits);
    for (int spins = 0; atomic_load(&leader->unfinished) > 0; spins++) /* a helper's last tile */
        if (spins > PATIENT_SPINS)
            sched_yield();
}

/* A loop gets as many workers as its work repays. Helpers that linger already cost less to bring
 * in. */
static void parallel_for(struct moe_team *team, const struct moe_loop *loop)
{
    struct leader *leader = (struct leader *)team;
    int present = 1 + (leader->stage.may_linger ? atomic_load(&leader->teams->lingering) : 0);
    double worth = fmax(loop->nanoseconds / start_nanoseconds,
                        fmin(loop->nanoseconds / join_nanoseconds, present));
    int workers = moe_min(team->workers, leader->teams->at_work);
    int threads = (int)fmin(worth, moe_min(workers, loop->tiles));
    if (threads > 1 && loop->tiles <= MOE_MOST_SHARED_TILES) {
        moe_stopwatch_lap(&leader->stage.watch, true);
        lead(leader, loop, threads, threads - present);
        moe_stopwatch_lap(&leader->stage.watch, false);
        return;
    }
    for (int tile = 0; tile < loop->tiles && goes_on(leader->stage.abandoned); tile++)
        loop->run(loop->context, tile);
}

static void begin_substage(struct moe_team *team, enum moe_substage substage)
{
    struct moe_stopwatch *watch = &((struct leader *)team)->stage.watch;
    moe_stopwatch_lap(watch, true);
    watch->substage = substage;
}

struct moe_team *moe_team_begin(struct moe_teams *teams, int worker, struct moe_team_stage stage)
{
    teams->leaders[worker].stage = stage;
    return &teams->leaders[worker].team;
}

void moe_team_end(struct moe_team *team)
{
    moe_stopwatch_end(&((struct leader *)team)->stage.watch);
}

struct moe_teams *moe_teams_make(struct moe_team team, struct moe_error *error)
{
    size_t count = starpu_worker_get_count();
    size_t bytes = sizeof(struct moe_teams) +
                   count * (sizeof(struct leader) + count * sizeof(struct moe_range));
    struct moe_teams *teams = aligned_alloc(MOE_CACHE_LINE, bytes);
    if (!teams) {
        moe_error_set(error, false, "out of memory");
        return NULL;
    }
    *teams = (struct moe_teams){
        .leaders = (struct leader *)(teams + 1), .count = (int)count, .at_work = (int)count};
    struct moe_range *ranges = (struct moe_range *)(teams->leaders + count);
    team.parallel_for = parallel_for;
    team.begin_substage = begin_substage;
    for (size_t i = 0; i < count; i++)
        teams->leaders[i] =
            (struct leader){.team = team, .teams = teams, .ranges = ranges + i * count};
    return teams;
}
