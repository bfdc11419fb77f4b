/* Rank 0 takes the other ranks' workers for its own, and their records onto its clock. */
#include <stdlib.h>

#include "runtime/cluster/cluster.h"
#include "runtime/record/private.h"

enum { NAME_BYTES = 48 };

struct worker {
    char name[NAME_BYTES];
    int sharers;
};

struct counts {
    size_t tasks, routes;
    bool incomplete;
};

/* Returns what to add to a rank's clock to get rank 0's. The quickest of several round trips gives
 * the best figure. An offset that is less than that trip's time counts as 0. */
static int64_t compare_clocks(struct moe_cluster *cluster, int rank)
{
    enum { TRIES = 16 };
    int64_t quickest = INT64_MAX, offset = 0, theirs = 0;
    for (int i = 0; i < TRIES; i++) {
        int64_t start = moe_nanoseconds();
        if (cluster->ranks.own == 0)
            moe_cluster_send(cluster, rank, &start, sizeof start);
        moe_cluster_receive(cluster, rank, &theirs, sizeof theirs);
        int64_t end = moe_nanoseconds();
        if (cluster->ranks.own > 0)
            moe_cluster_send(cluster, rank, &end, sizeof end);
        if (end - start < quickest) {
            quickest = end - start;
            offset = start + quickest / 2 - theirs;
        }
    }
    return llabs(offset) <= quickest ? 0 : offset;
}

bool moe_gather_workers(struct moe_runtime *runtime, struct moe_cluster *cluster,
                        struct moe_error *error)
{
    struct moe_recorder *recorder = runtime->recorder;
    struct moe_records *records = &recorder->records;
    int counts[MOE_MAX_RANKS], total = 0;
    moe_cluster_allgather(cluster, &records->worker_count, counts, sizeof *counts);
    for (int rank = 0; rank < cluster->ranks.count; total += counts[rank++])
        recorder->ranks[rank].first_worker = total;
    struct worker *workers = moe_new(&runtime->arena, struct worker, total, error);
    const char **names = moe_new(&runtime->arena, const char *, total, error);
    int *sharers = moe_new(&runtime->arena, int, total, error);
    if (!moe_cluster_agree(cluster, workers && names && sharers, error) || !workers || !names ||
        !sharers)
        return false;
    for (int i = 0; i < records->worker_count; i++) {
        snprintf(workers[i].name, NAME_BYTES, "rank %d %s", cluster->ranks.own,
                 records->workers[i]);
        workers[i].sharers = records->sharers[i];
    }
    if ((recorder->forwards = cluster->ranks.own > 0)) {
        moe_cluster_send(cluster, 0, workers, records->worker_count * sizeof *workers);
        compare_clocks(cluster, 0);
        return true;
    }
    for (int rank = 1; rank < cluster->ranks.count; rank++) {
        moe_cluster_receive(cluster, rank, workers + recorder->ranks[rank].first_worker,
                            counts[rank] * sizeof *workers);
        recorder->ranks[rank].clock_offset = compare_clocks(cluster, rank);
    }
    for (int i = 0; i < total; i++) {
        names[i] = workers[i].name;
        sharers[i] = workers[i].sharers;
    }
    records->workers = names;
    records->sharers = sharers;
    records->worker_count = total;
    return moe_recorder_begin_figures(recorder, &runtime->arena, error);
}

static void take_records(struct moe_recorder *recorder, struct moe_cluster *cluster, int rank)
{
    struct moe_records *records = &recorder->records;
    struct counts counts;
    moe_cluster_receive(cluster, rank, &counts, sizeof counts);
    struct moe_task_record *tasks = calloc(counts.tasks + 1, sizeof *tasks);
    struct moe_route_record *routes = calloc(counts.routes + 1, sizeof *routes);
    moe_cluster_receive(cluster, rank, tasks, counts.tasks * sizeof *tasks);
    moe_cluster_receive(cluster, rank, routes, counts.routes * sizeof *routes);
    recorder->incomplete |= counts.incomplete || !tasks || !routes;
    for (size_t i = 0; tasks && i < counts.tasks; i++) {
        tasks[i].start += recorder->ranks[rank].clock_offset;
        tasks[i].end += recorder->ranks[rank].clock_offset;
        tasks[i].worker += recorder->ranks[rank].first_worker;
        recorder->incomplete |= !moe_append(&records->tasks, tasks[i]);
    }
    for (size_t i = 0; routes && i < counts.routes; i++)
        recorder->incomplete |= !moe_append(&records->routes, routes[i]);
    free(tasks);
    free(routes);
}

void moe_gather_records(struct moe_recorder *recorder, struct moe_cluster *cluster)
{
    struct moe_records *records = &recorder->records;
    if (cluster->ranks.own == 0) {
        for (int rank = 1; rank < cluster->ranks.count; rank++)
            take_records(recorder, cluster, rank);
        return;
    }
    struct counts counts = {.tasks = records->tasks.count,
                            .routes = records->routes.count,
                            .incomplete = recorder->incomplete};
    moe_cluster_send(cluster, 0, &counts, sizeof counts);
    moe_cluster_send(cluster, 0, records->tasks.items, counts.tasks * sizeof *records->tasks.items);
    moe_cluster_send(cluster, 0, records->routes.items,
                     counts.routes * sizeof *records->routes.items);
    records->tasks.count = records->batches.count = records->routes.count = 0;
}
