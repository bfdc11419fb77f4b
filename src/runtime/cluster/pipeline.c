#include "runtime/cluster/pipeline.h"

#include <starpu_mpi.h>
#include <string.h>

enum { BUSY_NAP = 2000000, MOST_LANES = MOE_MAX_DEPTH + 1 };

/* Its tag is its lane's number, and its batch follows it in memory. */
struct header {
    _Alignas(struct moe_batch) bool failed;
    struct moe_error failure;
};

struct transit {
    struct moe_lane *lane;
    enum { FREE, IN_LINE, AWAY, BACK } state; /* only rank 0 has the last two */
    struct header *header;
    MPI_Request request; /* of the header's sending */
};

struct moe_pipeline {
    bool connected;
    MPI_Comm headers;
    struct transit transits[MOST_LANES];
    int transit_count;
    struct transit *line[MOST_LANES]; /* the one that computes, and those that wait for it */
    int line_length;
    atomic_int sending;
    sem_t news;
    int64_t last_news;
};

static struct moe_batch *batch_of(const struct transit *transit)
{
    return (struct moe_batch *)(transit->header + 1);
}

static struct transit *transit_of(const struct moe_lane *lane)
{
    struct transit *transit = lane->runtime->pipeline->transits;
    while (transit->lane != lane)
        transit++;
    return transit;
}

bool moe_pipeline_open(struct moe_runtime *runtime, struct moe_error *error)
{
    struct moe_pipeline *pipeline = moe_new(&runtime->arena, struct moe_pipeline, 1, error);
    if (!pipeline)
        return false;
    for (struct moe_lane *lane = runtime->lanes; lane; lane = lane->next) {
        size_t bytes = sizeof(struct header) + moe_batch_bytes(lane->plan->limits.rows);
        struct transit *transit = &pipeline->transits[pipeline->transit_count++];
        *transit = (struct transit){lane, FREE, moe_arena_array(&runtime->arena, 1, bytes, error),
                                    MPI_REQUEST_NULL};
        if (!transit->header)
            return false;
    }
    sem_init(&pipeline->news, 0, 0);
    runtime->pipeline = pipeline;
    return true;
}

/* Transfers go through the host's memory, since a GPU's workers may be paused meanwhile. */
void moe_pipeline_connect(struct moe_runtime *runtime)
{
    setenv("STARPU_MPI_GPUDIRECT", "0", 1);
    setenv("STARPU_MPI_NOBIND", "1", 0);
    MPI_Comm_dup(MPI_COMM_WORLD, &runtime->pipeline->headers);
    starpu_mpi_init_comm(NULL, NULL, 0, MPI_COMM_WORLD);
    runtime->pipeline->connected = true;
}

void moe_pipeline_close(struct moe_runtime *runtime)
{
    struct moe_pipeline *pipeline = runtime->pipeline;
    if (!pipeline->connected)
        return;
    for (int i = 0; i < pipeline->transit_count; i++)
        MPI_Wait(&pipeline->transits[i].request, MPI_STATUS_IGNORE);
    starpu_mpi_shutdown();
    MPI_Comm_free(&pipeline->headers);
}

void moe_pipeline_signal(struct moe_pipeline *pipeline)
{
    sem_post(&pipeline->news);
}

void moe_pipeline_begin(struct moe_lane *lane, const struct moe_batch *batch)
{
    struct moe_pipeline *pipeline = lane->runtime->pipeline;
    struct transit *transit = pipeline->line[pipeline->line_length++] = transit_of(lane);
    transit->state = IN_LINE;
    if (moe_cluster.rank == 0) {
        MPI_Wait(&transit->request, MPI_STATUS_IGNORE);
        memcpy(batch_of(transit), batch, moe_batch_bytes(batch->count));
    }
    if (pipeline->line_length == 1)
        moe_lane_resume(lane, batch);
}

/* Ranks' buffers may differ in size, so a value travels as just its own bytes; NULL if this batch
 * has none. The caller holds its buffer. */
static starpu_data_handle_t part_of(const struct transit *transit, const struct moe_use *use)
{
    const struct moe_lane *lane = transit->lane;
    const struct moe_node *node = &lane->plan->network->nodes[use->node];
    int rows = moe_node_rows(node, batch_of(transit)->count, batch_of(transit)->wanted);
    starpu_data_handle_t handle = NULL;
    if (rows > 0 && !transit->header->failed)
        starpu_variable_data_register(&handle, STARPU_MAIN_RAM,
                                      (uintptr_t)lane->buffers[use->buffer]->memory[MOE_HOST],
                                      moe_value_bytes(node->stage.out, &lane->plan->limits, rows));
    return handle;
}

static starpu_mpi_tag_t tag_of(const struct transit *transit, const struct moe_use *use)
{
    return (starpu_mpi_tag_t)use->node * MOST_LANES +
           (transit - transit->lane->runtime->pipeline->transits);
}

static void count_sent(void *argument)
{
    struct moe_pipeline *pipeline = argument;
    pipeline->sending--;
    moe_pipeline_signal(pipeline);
}

/* Idle workers spin, and would hold up the transfers. */
static void pause_if_idle(struct moe_runtime *runtime)
{
    const struct moe_pipeline *pipeline = runtime->pipeline;
    bool busy = pipeline->line_length > 0;
    for (int i = 0; i < pipeline->transit_count; i++)
        busy |= pipeline->transits[i].state == BACK;
    if (!busy)
        moe_runtime_pause(runtime);
}

/* Nothing writes the lane's buffers again until the batch has come round, so they are held only to
 * bring them to the host. */
static void send_on(struct transit *transit)
{
    struct moe_lane *lane = transit->lane;
    struct moe_runtime *runtime = lane->runtime;
    struct moe_pipeline *pipeline = runtime->pipeline;
    const struct moe_run *run = lane->next_run;
    int next = (moe_cluster.rank + 1) % moe_cluster.size;
    transit->state = moe_cluster.rank ? FREE : AWAY;
    if (moe_cluster.rank == 0)
        transit->header->failed = moe_runtime_has_failed(runtime, &transit->header->failure);
    else if (!transit->header->failed &&
             (transit->header->failed = !moe_lane_collect(lane, &transit->header->failure)))
        moe_cluster_blame(&transit->header->failure);
    for (const struct moe_use *use = run->uses; use < run->uses + run->use_count; use++)
        if (use->reads && !transit->header->failed) {
            moe_data_acquire(lane->buffers[use->buffer], STARPU_R);
            moe_data_release(lane->buffers[use->buffer]);
        }
    pause_if_idle(runtime);
    MPI_Isend(transit->header,
              (int)(sizeof *transit->header + moe_batch_bytes(batch_of(transit)->count)), MPI_BYTE,
              next, (int)(transit - pipeline->transits), pipeline->headers, &transit->request);
    for (const struct moe_use *use = run->uses; use < run->uses + run->use_count; use++) {
        starpu_data_handle_t part = use->reads ? part_of(transit, use) : NULL;
        if (!part)
            continue;
        pipeline->sending++;
        starpu_mpi_isend_detached(part, next, tag_of(transit, use), MPI_COMM_WORLD, count_sent,
                                  pipeline);
        starpu_data_unregister_submit(part);
    }
}

static void receive(struct moe_runtime *runtime, MPI_Status *status)
{
    struct transit *transit = &runtime->pipeline->transits[status->MPI_TAG];
    struct moe_lane *lane = transit->lane;
    int bytes;
    MPI_Get_count(status, MPI_BYTE, &bytes);
    MPI_Wait(&transit->request, MPI_STATUS_IGNORE);
    MPI_Recv(transit->header, bytes, MPI_BYTE, status->MPI_SOURCE, status->MPI_TAG,
             runtime->pipeline->headers, MPI_STATUS_IGNORE);
    const struct moe_run *run = moe_cluster.rank ? lane->plan->runs : lane->next_run;
    for (const struct moe_use *use = run->uses; use < run->uses + run->use_count; use++) {
        starpu_data_handle_t part = use->writes ? part_of(transit, use) : NULL;
        if (!part)
            continue;
        moe_data_acquire(lane->buffers[use->buffer], STARPU_W);
        starpu_mpi_recv(part, status->MPI_SOURCE, tag_of(transit, use), MPI_COMM_WORLD,
                        MPI_STATUS_IGNORE);
        starpu_data_unregister(part);
        moe_data_release(lane->buffers[use->buffer]);
    }
    if (transit->header->failed)
        moe_runtime_fail(runtime, &transit->header->failure);
    if (moe_cluster.rank > 0) {
        moe_lane_submit(lane, batch_of(transit));
        return;
    }
    transit->state = BACK;
    moe_lane_resume(lane, batch_of(transit));
}

/* Returns whether anything moved. */
static bool move(struct moe_runtime *runtime)
{
    struct moe_pipeline *pipeline = runtime->pipeline;
    struct transit *first = pipeline->line[0];
    if (pipeline->line_length > 0 && sem_trywait(&first->lane->done) == 0) {
        pipeline->line_length--;
        memmove((void *)pipeline->line, (void *)(pipeline->line + 1),
                pipeline->line_length * sizeof(struct transit *));
        send_on(first);
        if (pipeline->line_length > 0)
            moe_lane_resume(pipeline->line[0]->lane, batch_of(pipeline->line[0]));
        return true;
    }
    int found;
    MPI_Status status;
    MPI_Iprobe((moe_cluster.rank + moe_cluster.size - 1) % moe_cluster.size, MPI_ANY_TAG,
               pipeline->headers, &found, &status);
    if (found)
        receive(runtime, &status);
    return found;
}

static void move_or_nap(struct moe_runtime *runtime)
{
    struct moe_pipeline *pipeline = runtime->pipeline;
    if (move(runtime)) {
        pipeline->last_news = moe_nanoseconds();
        return;
    }
    pause_if_idle(runtime);
    moe_await(&pipeline->news, runtime->awake
                                   ? BUSY_NAP
                                   : moe_cluster_patience(moe_nanoseconds() - pipeline->last_news));
}

bool moe_pipeline_wait(struct moe_lane *lane)
{
    struct transit *transit = transit_of(lane);
    int64_t deadline = moe_nanoseconds() + MOE_WAIT_NANOSECONDS;
    while (transit->state != BACK || sem_trywait(&lane->done) != 0) {
        if (moe_nanoseconds() > deadline)
            return false;
        move_or_nap(lane->runtime);
    }
    transit->state = FREE;
    return true;
}

void moe_pipeline_drain(struct moe_runtime *runtime)
{
    struct moe_pipeline *pipeline = runtime->pipeline;
    for (struct transit *transit = pipeline->transits;
         transit < pipeline->transits + pipeline->transit_count; transit++)
        while (transit->state != FREE)
            moe_pipeline_wait(transit->lane);
}

/* Commands come only when every batch is back. Resting waits for the sends, and so could block two
 * ranks on each other if it came before they had ended. */
enum moe_command moe_pipeline_serve(struct moe_runtime *runtime, int *number)
{
    struct moe_pipeline *pipeline = runtime->pipeline;
    for (;; move_or_nap(runtime)) {
        if (pipeline->line_length > 0 || pipeline->sending > 0)
            continue;
        moe_runtime_rest(runtime);
        enum moe_command command = moe_cluster_take_command(number);
        if (command)
            return command;
    }
}
