#include "runtime/cluster/relay.h"

#include <starpu_mpi.h>
#include <string.h>

enum { BUSY_NAP = 2000000, MOST_LANES = MOE_MAX_DEPTH + 1 };

/* Its tag is its lane's number, and its batch follows it in memory. */
struct note {
    _Alignas(struct moe_batch) bool failed;
    struct moe_error failure;
};

struct leg {
    struct moe_lane *lane;
    enum { FREE, IN_LINE, AWAY, BACK } state; /* only rank 0 has the last two */
    struct note *note;
    MPI_Request request; /* of the note's sending */
};

struct moe_relay {
    bool connected;
    MPI_Comm notes;
    struct leg legs[MOST_LANES];
    int leg_count;
    struct leg *line[MOST_LANES]; /* the one that computes, and those that wait for it */
    int line_length;
    atomic_int sending;
    sem_t news;
    int64_t last_news;
};

static struct moe_batch *batch_of(const struct leg *leg)
{
    return (struct moe_batch *)(leg->note + 1);
}

static struct leg *leg_of(const struct moe_lane *lane)
{
    struct leg *leg = lane->runtime->relay->legs;
    while (leg->lane != lane)
        leg++;
    return leg;
}

bool moe_relay_open(struct moe_runtime *runtime, struct moe_error *error)
{
    struct moe_relay *relay = moe_new(&runtime->arena, struct moe_relay, 1, error);
    if (!relay)
        return false;
    for (struct moe_lane *lane = runtime->lanes; lane; lane = lane->next) {
        size_t bytes = sizeof(struct note) + moe_batch_bytes(lane->plan->limits.rows);
        struct leg *leg = &relay->legs[relay->leg_count++];
        *leg = (struct leg){lane, FREE, moe_arena_array(&runtime->arena, 1, bytes, error),
                            MPI_REQUEST_NULL};
        if (!leg->note)
            return false;
    }
    sem_init(&relay->news, 0, 0);
    runtime->relay = relay;
    return true;
}

/* Transfers go through the host's memory, since a GPU's workers may be paused meanwhile. */
void moe_relay_connect(struct moe_runtime *runtime)
{
    setenv("STARPU_MPI_GPUDIRECT", "0", 1);
    setenv("STARPU_MPI_NOBIND", "1", 0);
    MPI_Comm_dup(MPI_COMM_WORLD, &runtime->relay->notes);
    starpu_mpi_init_comm(NULL, NULL, 0, MPI_COMM_WORLD);
    runtime->relay->connected = true;
}

void moe_relay_close(struct moe_runtime *runtime)
{
    struct moe_relay *relay = runtime->relay;
    if (!relay->connected)
        return;
    for (int i = 0; i < relay->leg_count; i++)
        MPI_Wait(&relay->legs[i].request, MPI_STATUS_IGNORE);
    starpu_mpi_shutdown();
    MPI_Comm_free(&relay->notes);
}

void moe_relay_signal(struct moe_relay *relay)
{
    sem_post(&relay->news);
}

void moe_relay_begin(struct moe_lane *lane, const struct moe_batch *batch)
{
    struct moe_relay *relay = lane->runtime->relay;
    struct leg *leg = relay->line[relay->line_length++] = leg_of(lane);
    leg->state = IN_LINE;
    if (moe_cluster.rank == 0) {
        MPI_Wait(&leg->request, MPI_STATUS_IGNORE);
        memcpy(batch_of(leg), batch, moe_batch_bytes(batch->count));
    }
    if (relay->line_length == 1)
        moe_lane_resume(lane, batch);
}

/* Ranks' buffers may differ in size, so a value travels as just its own bytes; NULL if this batch
 * has none. The caller holds its buffer. */
static starpu_data_handle_t part_of(const struct leg *leg, const struct moe_use *use)
{
    const struct moe_lane *lane = leg->lane;
    const struct moe_node *node = &lane->plan->network->nodes[use->node];
    int rows = moe_node_rows(node, batch_of(leg)->count, batch_of(leg)->wanted);
    starpu_data_handle_t handle = NULL;
    if (rows > 0 && !leg->note->failed)
        starpu_variable_data_register(&handle, STARPU_MAIN_RAM,
                                      (uintptr_t)lane->buffers[use->buffer]->memory[MOE_HOST],
                                      moe_value_bytes(node->stage.out, &lane->plan->limits, rows));
    return handle;
}

static starpu_mpi_tag_t tag_of(const struct leg *leg, const struct moe_use *use)
{
    return (starpu_mpi_tag_t)use->node * MOST_LANES + (leg - leg->lane->runtime->relay->legs);
}

static void count_sent(void *argument)
{
    struct moe_relay *relay = argument;
    relay->sending--;
    moe_relay_signal(relay);
}

/* Idle workers spin, and would hold up the transfers. */
static void pause_if_idle(struct moe_runtime *runtime)
{
    const struct moe_relay *relay = runtime->relay;
    bool busy = relay->line_length > 0;
    for (int i = 0; i < relay->leg_count; i++)
        busy |= relay->legs[i].state == BACK;
    if (!busy)
        moe_runtime_pause(runtime);
}

/* Nothing writes the lane's buffers again until the batch has come round, so they are held only to
 * bring them to the host. */
static void send_on(struct leg *leg)
{
    struct moe_lane *lane = leg->lane;
    struct moe_runtime *runtime = lane->runtime;
    struct moe_relay *relay = runtime->relay;
    const struct moe_run *run = lane->next_run;
    int next = (moe_cluster.rank + 1) % moe_cluster.size;
    leg->state = moe_cluster.rank ? FREE : AWAY;
    if (moe_cluster.rank == 0)
        leg->note->failed = moe_runtime_has_failed(runtime, &leg->note->failure);
    else if (!leg->note->failed &&
             (leg->note->failed = !moe_lane_collect(lane, &leg->note->failure)))
        moe_cluster_blame(&leg->note->failure);
    for (const struct moe_use *use = run->uses; use < run->uses + run->use_count; use++)
        if (use->reads && !leg->note->failed) {
            moe_data_acquire(lane->buffers[use->buffer], STARPU_R);
            moe_data_release(lane->buffers[use->buffer]);
        }
    pause_if_idle(runtime);
    MPI_Isend(leg->note, (int)(sizeof *leg->note + moe_batch_bytes(batch_of(leg)->count)), MPI_BYTE,
              next, (int)(leg - relay->legs), relay->notes, &leg->request);
    for (const struct moe_use *use = run->uses; use < run->uses + run->use_count; use++) {
        starpu_data_handle_t part = use->reads ? part_of(leg, use) : NULL;
        if (!part)
            continue;
        relay->sending++;
        starpu_mpi_isend_detached(part, next, tag_of(leg, use), MPI_COMM_WORLD, count_sent, relay);
        starpu_data_unregister_submit(part);
    }
}

static void receive(struct moe_runtime *runtime, MPI_Status *status)
{
    struct leg *leg = &runtime->relay->legs[status->MPI_TAG];
    struct moe_lane *lane = leg->lane;
    int bytes;
    MPI_Get_count(status, MPI_BYTE, &bytes);
    MPI_Wait(&leg->request, MPI_STATUS_IGNORE);
    MPI_Recv(leg->note, bytes, MPI_BYTE, status->MPI_SOURCE, status->MPI_TAG, runtime->relay->notes,
             MPI_STATUS_IGNORE);
    const struct moe_run *run = moe_cluster.rank ? lane->plan->runs : lane->next_run;
    for (const struct moe_use *use = run->uses; use < run->uses + run->use_count; use++) {
        starpu_data_handle_t part = use->writes ? part_of(leg, use) : NULL;
        if (!part)
            continue;
        moe_data_acquire(lane->buffers[use->buffer], STARPU_W);
        starpu_mpi_recv(part, status->MPI_SOURCE, tag_of(leg, use), MPI_COMM_WORLD,
                        MPI_STATUS_IGNORE);
        starpu_data_unregister(part);
        moe_data_release(lane->buffers[use->buffer]);
    }
    if (leg->note->failed)
        moe_runtime_fail(runtime, &leg->note->failure);
    if (moe_cluster.rank > 0) {
        moe_lane_submit(lane, batch_of(leg));
        return;
    }
    leg->state = BACK;
    moe_lane_resume(lane, batch_of(leg));
}

/* Returns whether anything moved. */
static bool move(struct moe_runtime *runtime)
{
    struct moe_relay *relay = runtime->relay;
    struct leg *first = relay->line[0];
    if (relay->line_length > 0 && sem_trywait(&first->lane->done) == 0) {
        relay->line_length--;
        memmove((void *)relay->line, (void *)(relay->line + 1),
                relay->line_length * sizeof(struct leg *));
        send_on(first);
        if (relay->line_length > 0)
            moe_lane_resume(relay->line[0]->lane, batch_of(relay->line[0]));
        return true;
    }
    int found;
    MPI_Status status;
    MPI_Iprobe((moe_cluster.rank + moe_cluster.size - 1) % moe_cluster.size, MPI_ANY_TAG,
               relay->notes, &found, &status);
    if (found)
        receive(runtime, &status);
    return found;
}

static void move_or_nap(struct moe_runtime *runtime)
{
    struct moe_relay *relay = runtime->relay;
    if (move(runtime)) {
        relay->last_news = moe_nanoseconds();
        return;
    }
    pause_if_idle(runtime);
    moe_await(&relay->news, runtime->awake
                                ? BUSY_NAP
                                : moe_cluster_patience(moe_nanoseconds() - relay->last_news));
}

bool moe_relay_wait(struct moe_lane *lane)
{
    struct leg *leg = leg_of(lane);
    int64_t deadline = moe_nanoseconds() + MOE_WAIT_NANOSECONDS;
    while (leg->state != BACK || sem_trywait(&lane->done) != 0) {
        if (moe_nanoseconds() > deadline)
            return false;
        move_or_nap(lane->runtime);
    }
    leg->state = FREE;
    return true;
}

void moe_relay_drain(struct moe_runtime *runtime)
{
    struct moe_relay *relay = runtime->relay;
    for (struct leg *leg = relay->legs; leg < relay->legs + relay->leg_count; leg++)
        while (leg->state != FREE)
            moe_relay_wait(leg->lane);
}

/* Orders come only when every batch is back. Resting waits for the sends, and so could block two
 * ranks on each other if it came before they had ended. */
enum moe_order moe_relay_serve(struct moe_runtime *runtime, int *number)
{
    struct moe_relay *relay = runtime->relay;
    for (;; move_or_nap(runtime)) {
        if (relay->line_length > 0 || relay->sending > 0)
            continue;
        moe_runtime_rest(runtime);
        enum moe_order order = moe_cluster_take_order(number);
        if (order)
            return order;
    }
}
