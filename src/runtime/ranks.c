/* A runtime as one of several ranks: its batches' way round them, and rank 0's commands. */
#include "offload/cache.h"
#include "runtime/cluster/pipeline.h"
#include "runtime/private.h"

static struct moe_cluster *cluster_of(const struct moe_runtime *runtime)
{
    return runtime->config->model->cluster;
}

bool moe_runtime_connect(struct moe_runtime *runtime, struct moe_cluster *cluster,
                         struct moe_error *error)
{
    bool opened = runtime && moe_pipeline_open(runtime, cluster, error);
    if (!moe_cluster_agree(cluster, opened, error) || !runtime)
        return false;
    moe_pipeline_connect(runtime);
    moe_disk_connect(runtime);
    if (runtime->recorder &&
        !moe_cluster_agree(cluster, moe_gather_workers(runtime, cluster, error), error))
        return false;
    runtime->leads = cluster->ranks.own == 0;
    return true;
}

/* Rank 0 keeps the buffer set, since the batch comes back to it for the output. */
void moe_send_batch(struct moe_buffer_set *set)
{
    struct moe_error failure;
    bool ok = set->runtime->leads ? moe_buffer_set_end_stretch(set, &failure)
                                  : moe_buffer_set_collect(set, &failure);
    if (ok)
        moe_pipeline_fetch(set, set->progress->stretch_end);
    moe_runtime_pause_if_idle(set->runtime);
    moe_pipeline_send(set, set->progress->stretch_end, ok ? NULL : &failure);
}

bool moe_receive_batch(struct moe_runtime *runtime)
{
    struct moe_arrival arrival;
    if (!moe_pipeline_receive(runtime, &arrival))
        return false;
    if (!runtime->leads)
        moe_buffer_set_begin(arrival.set, arrival.batch);
    if (arrival.model_changed)
        moe_runtime_note_change(runtime, arrival.failure);
    if (arrival.failure)
        moe_buffer_set_fail(arrival.set, arrival.failure);
    if (runtime->leads)
        moe_buffer_set_come_back(arrival.set);
    return true;
}

void moe_fetch_records(struct moe_runtime *runtime)
{
    moe_cluster_command(cluster_of(runtime), MOE_COMMAND_RECORDS, 0);
    moe_gather_records(runtime->recorder, cluster_of(runtime));
}

void moe_gather_counts(struct moe_runtime *runtime, enum moe_phase phase,
                       struct moe_cache_counts *total)
{
    moe_cluster_command(cluster_of(runtime), MOE_COMMAND_COUNTS, phase);
    for (int rank = 1; rank < runtime->config->ranks; rank++) {
        struct moe_cache_counts theirs;
        moe_cluster_receive(cluster_of(runtime), rank, &theirs, sizeof theirs);
        moe_counts_add(total, theirs);
    }
}

/* Moves batches and pages, until another command has come and this rank is drained. */
static enum moe_command await_command(struct moe_runtime *runtime, int *number)
{
    enum moe_command command = MOE_NO_COMMAND;
    for (;;) {
        bool is_drained = moe_runtime_follow(runtime);
        while (!command && (command = moe_cluster_take_command(cluster_of(runtime), number)) ==
                               MOE_COMMAND_PAGE) {
            moe_disk_obey(runtime, *number);
            runtime->last_news = moe_nanoseconds();
            command = MOE_NO_COMMAND;
        }
        if (command && is_drained)
            return command;
    }
}

void moe_runtime_serve(struct moe_runtime *runtime)
{
    struct moe_cluster *cluster = cluster_of(runtime);
    for (int number;;) {
        enum moe_command command = await_command(runtime, &number);
        if (command == MOE_COMMAND_RECORDS) {
            moe_gather_records(runtime->recorder, cluster);
        } else if (command == MOE_COMMAND_COUNTS) {
            struct moe_cache_counts counts = moe_runtime_take_cache_counts(runtime, number);
            moe_cluster_send(cluster, 0, &counts, sizeof counts);
        } else {
            return;
        }
    }
}
