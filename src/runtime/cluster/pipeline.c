#include "runtime/cluster/pipeline.h"

#include <starpu_mpi.h>
#include <string.h>

/* What goes from rank to rank ahead of a batch's activations. The MPI tag is the buffer set's
 * index.
 *
 *     | struct header | a fault for each segment | the batch, as in codelets/batch.h | */
struct header {
    int32_t number, segments;
    bool follows, failed;
    bool model_changed; /* which the failure then reports */
    struct moe_error failure;
    struct moe_fault faults[];
};

/* A buffer set's way through this rank. */
struct transit {
    struct moe_buffer_set *set;
    struct header *header;
    MPI_Request request; /* of the header's sending */
};

struct moe_pipeline {
    const struct moe_cluster *cluster;
    bool connected;
    MPI_Comm headers;
    struct transit *transits;
    int transit_count;
    atomic_int sending; /* open sends: the host adds, and StarPU-MPI's thread subtracts */
};

static struct moe_batch *batch_of(const struct header *header)
{
    return (struct moe_batch *)(header->faults + header->segments);
}

static struct transit *transit_of(const struct moe_buffer_set *set)
{
    struct transit *transit = set->runtime->pipeline->transits;
    while (transit->set != set)
        transit++;
    return transit;
}

bool moe_pipeline_open(struct moe_runtime *runtime, struct moe_cluster *cluster,
                       struct moe_error *error)
{
    struct moe_pipeline *pipeline = moe_new(&runtime->arena, struct moe_pipeline, 1, error);
    int buffer_sets = 0;
    for (const struct moe_buffer_set *set = runtime->buffer_sets; set; set = set->next)
        buffer_sets++;
    if (!pipeline ||
        !(pipeline->transits = moe_new(&runtime->arena, struct transit, buffer_sets, error)))
        return false;
    for (struct moe_buffer_set *set = runtime->buffer_sets; set; set = set->next) {
        const struct moe_limits *limits = &set->plan->limits;
        size_t bytes = sizeof(struct header) + limits->sequences * sizeof(struct moe_fault) +
                       moe_largest_batch_bytes(limits);
        struct transit *transit = &pipeline->transits[pipeline->transit_count++];
        *transit = (struct transit){.set = set,
                                    .header = moe_arena_array(&runtime->arena, 1, bytes, error),
                                    .request = MPI_REQUEST_NULL};
        if (!transit->header)
            return false;
    }
    pipeline->cluster = cluster;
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

/* Ranks' buffers may differ in size, so a value travels as just its own bytes; NULL if this batch
 * has none. The caller holds its buffer. */
static starpu_data_handle_t handle_of(const struct transit *transit, const struct moe_use *use)
{
    const struct moe_buffer_set *set = transit->set;
    const struct moe_batch *batch = batch_of(transit->header);
    starpu_data_handle_t handle = NULL;
    if (moe_node_rows(&set->plan->network->nodes[use->node], batch->count, batch->output_count) >
            0 &&
        !transit->header->failed)
        starpu_variable_data_register(
            &handle, STARPU_MAIN_RAM, (uintptr_t)set->buffers[use->buffer]->memory[MOE_HOST],
            moe_plan_result_bytes(set->plan, use->node, batch->count, batch->output_count));
    return handle;
}

static starpu_mpi_tag_t tag_of(const struct transit *transit, const struct moe_use *use)
{
    const struct moe_pipeline *pipeline = transit->set->runtime->pipeline;
    return (starpu_mpi_tag_t)use->node * pipeline->transit_count + (transit - pipeline->transits);
}

static void count_sent(void *argument)
{
    struct moe_runtime *runtime = argument;
    runtime->pipeline->sending--;
    sem_post(&runtime->news);
}

bool moe_pipeline_is_sending(const struct moe_runtime *runtime)
{
    return runtime->pipeline->sending > 0;
}

/* Returns the header's size. */
static size_t write_header(struct header *header, const struct moe_buffer_set *set,
                           const struct moe_error *failure)
{
    const struct moe_cluster *cluster = set->runtime->pipeline->cluster;
    const struct moe_batch *batch = moe_buffer_set_batch(set);
    bool failed_earlier = cluster->ranks.own > 0 && header->failed;
    *header = (struct header){.number = set->number,
                              .segments = batch->segments,
                              .follows = set->follows,
                              .failed = failure != NULL,
                              .model_changed = set->runtime->model_changed};
    if (failure) {
        header->failure = *failure;
        if (!failed_earlier)
            moe_cluster_blame(cluster, cluster->ranks.own, &header->failure);
    }
    memcpy(header->faults, set->first_faults, batch->segments * sizeof *header->faults);
    memcpy(batch_of(header), batch, moe_batch_bytes(batch));
    return (size_t)((char *)batch_of(header) - (char *)header) + moe_batch_bytes(batch);
}

/* Nothing writes the buffer set's buffers again until the batch has come round, so they are held
 * only to bring them to the host. */
void moe_pipeline_fetch(struct moe_buffer_set *set, const struct moe_run *elsewhere)
{
    for (const struct moe_use *use = elsewhere->uses; use < elsewhere->uses + elsewhere->use_count;
         use++)
        if (use->reads) {
            moe_data_acquire(set->buffers[use->buffer], STARPU_R);
            moe_data_release(set->buffers[use->buffer]);
        }
}

void moe_pipeline_send(struct moe_buffer_set *set, const struct moe_run *elsewhere,
                       const struct moe_error *failure)
{
    struct moe_runtime *runtime = set->runtime;
    struct moe_pipeline *pipeline = runtime->pipeline;
    struct transit *transit = transit_of(set);
    const struct moe_use *end = elsewhere->uses + elsewhere->use_count;
    const struct moe_ranks *ranks = &pipeline->cluster->ranks;
    int next = (ranks->own + 1) % ranks->count;
    size_t bytes = write_header(transit->header, set, failure);
    MPI_Isend(transit->header, (int)bytes, MPI_BYTE, next, (int)(transit - pipeline->transits),
              pipeline->headers, &transit->request);
    for (const struct moe_use *use = elsewhere->uses; use < end; use++) {
        starpu_data_handle_t value = use->reads ? handle_of(transit, use) : NULL;
        if (!value)
            continue;
        pipeline->sending++;
        starpu_mpi_isend_detached(value, next, tag_of(transit, use), MPI_COMM_WORLD, count_sent,
                                  runtime);
        starpu_data_unregister_submit(value);
    }
}

/* Receives the activations that the rank before has sent. The plan's first run elsewhere lists
 * them. */
static void receive_values(const struct transit *transit, int source)
{
    const struct moe_buffer_set *set = transit->set;
    const struct moe_run *run = set->plan->runs;
    while (run->kind != MOE_ELSEWHERE)
        run++;
    for (const struct moe_use *use = run->uses; use < run->uses + run->use_count; use++) {
        starpu_data_handle_t value = use->writes ? handle_of(transit, use) : NULL;
        if (!value)
            continue;
        moe_data_acquire(set->buffers[use->buffer], STARPU_W);
        starpu_mpi_recv(value, source, tag_of(transit, use), MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        starpu_data_unregister(value);
        moe_data_release(set->buffers[use->buffer]);
    }
}

bool moe_pipeline_receive(struct moe_runtime *runtime, struct moe_arrival *arrival)
{
    struct moe_pipeline *pipeline = runtime->pipeline;
    const struct moe_ranks *ranks = &pipeline->cluster->ranks;
    int source = (ranks->own + ranks->count - 1) % ranks->count, found, bytes;
    MPI_Status status;
    MPI_Iprobe(source, MPI_ANY_TAG, pipeline->headers, &found, &status);
    if (!found)
        return false;
    struct transit *transit = &pipeline->transits[status.MPI_TAG];
    struct moe_buffer_set *set = transit->set;
    struct header *header = transit->header;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    MPI_Wait(&transit->request, MPI_STATUS_IGNORE);
    MPI_Recv(header, bytes, MPI_BYTE, source, status.MPI_TAG, pipeline->headers, MPI_STATUS_IGNORE);
    receive_values(transit, source);
    memcpy(set->first_faults, header->faults, header->segments * sizeof *header->faults);
    set->number = header->number;
    set->follows = header->follows;
    *arrival = (struct moe_arrival){.set = set,
                                    .batch = batch_of(header),
                                    .failure = header->failed ? &header->failure : NULL,
                                    .model_changed = header->model_changed};
    return true;
}
