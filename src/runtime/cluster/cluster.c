/* MPI's errors are fatal, as is its default: a rank that cannot reach the others can only end. */
#include "runtime/cluster/cluster.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/timing.h"
#include "runtime/core/topology.h"
#include "runtime/gpu/gpu.h"

enum { COMMAND_TAG, DATA_TAG, MOST_AT_ONCE = 1 << 20 };

int64_t moe_cluster_patience(int64_t waited)
{
    const int64_t least = 20000, most = 2000000, share = waited / 64;
    return share < least ? least : share > most ? most : share;
}

static void doze(int64_t since)
{
    nanosleep(&(struct timespec){.tv_nsec = moe_cluster_patience(moe_nanoseconds() - since)}, NULL);
}

static void finish(MPI_Request *request)
{
    int done = 0;
    for (int64_t since = moe_nanoseconds();
         MPI_Request_get_status(*request, &done, MPI_STATUS_IGNORE), !done;)
        doze(since);
    MPI_Wait(request, MPI_STATUS_IGNORE);
}

struct process {
    cpu_set_t cpus;
    uint64_t gpus[MOE_MAX_GPUS]; /* see moe_gpu_identify */
    int rank;
};

/* Threads that start later inherit the binding. */
static void take_cores(int index, int sharers)
{
    struct moe_error error;
    hwloc_topology_t topology = moe_topology_open(&error);
    hwloc_bitmap_t own = hwloc_bitmap_alloc();
    if (topology && own) {
        int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
        int cores = (int)hwloc_get_nbobjs_by_depth(topology, depth),
            first = index * cores / sharers;
        for (int core = first; core < moe_max((index + 1) * cores / sharers, first + 1); core++)
            hwloc_bitmap_or(own, own, hwloc_get_obj_by_depth(topology, depth, core)->cpuset);
        hwloc_set_cpubind(topology, own, HWLOC_CPUBIND_THREAD);
    }
    hwloc_bitmap_free(own);
    if (topology)
        hwloc_topology_destroy(topology);
}

static void count_shared_gpus(struct moe_cluster *cluster, const struct process *own,
                              const struct process *other)
{
    for (int i = 0; i < MOE_MAX_GPUS && own->gpus[i]; i++)
        for (int j = 0; j < MOE_MAX_GPUS; j++)
            cluster->ranks.gpu_sharers[i] += own->gpus[i] == other->gpus[j];
}

static void share_host(struct moe_cluster *cluster)
{
    static struct process processes[MOE_MAX_RANKS];
    MPI_Comm host;
    int own_index, index = 0, sharers = 0;
    MPI_Comm_split_type(cluster->control, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &own_index);
    MPI_Comm_size(host, &cluster->ranks.neighbours);
    struct process own = {.rank = cluster->ranks.own};
    if (MOE_WITH_CUDA && cluster->ranks.neighbours > 1)
        moe_gpu_identify(own.gpus);
    sched_getaffinity(0, sizeof own.cpus, &own.cpus);
    MPI_Allgather(&own, sizeof own, MPI_BYTE, processes, sizeof own, MPI_BYTE, host);
    MPI_Comm_free(&host);
    moe_cluster_allgather(cluster, &processes[0].rank, cluster->ranks.hosts, sizeof(int));
    for (int i = 0; i < cluster->ranks.neighbours; i++) {
        bool same = CPU_EQUAL(&processes[i].cpus, &own.cpus);
        sharers += same;
        index += same && i < own_index;
        count_shared_gpus(cluster, &own, &processes[i]);
    }
    if (sharers > 1)
        take_cores(index, sharers);
}

static void exchange_host_names(struct moe_cluster *cluster)
{
    char name[MPI_MAX_PROCESSOR_NAME] = "";
    int length;
    MPI_Get_processor_name(name, &length);
    name[sizeof *cluster->host_names - 1] = '\0';
    moe_cluster_allgather(cluster, name, cluster->host_names, sizeof *cluster->host_names);
}

bool moe_cluster_start(struct moe_cluster *cluster, int launched, struct moe_error *error)
{
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_dup(MPI_COMM_WORLD, &cluster->control);
    MPI_Comm_dup(MPI_COMM_WORLD, &cluster->stops);
    MPI_Comm_rank(cluster->control, &cluster->ranks.own);
    MPI_Comm_size(cluster->control, &cluster->ranks.count);
    if (provided < MPI_THREAD_MULTIPLE)
        return moe_fail(error, "this MPI cannot be called from several threads");
    if (cluster->ranks.count != launched)
        return moe_fail(
            error,
            "the launcher has started %d ranks, but MPI finds %d; the two may not be of one kind",
            launched, cluster->ranks.count);
    if (cluster->ranks.count > MOE_MAX_RANKS)
        return moe_fail_usage(error, "there are %d ranks; the most is %d", cluster->ranks.count,
                              MOE_MAX_RANKS);
    share_host(cluster);
    exchange_host_names(cluster);
    return true;
}

void moe_cluster_stop(struct moe_cluster *cluster)
{
    moe_cluster_end_relay(cluster);
    MPI_Comm_free(&cluster->stops);
    MPI_Comm_free(&cluster->control);
    MPI_Finalize();
    cluster->ranks.count = 0;
}

void moe_cluster_command(const struct moe_cluster *cluster, enum moe_command command, int number)
{
    for (int rank = 1; rank < cluster->ranks.count; rank++)
        MPI_Send((int[]){command, number}, 2, MPI_INT, rank, COMMAND_TAG, cluster->control);
}

enum moe_command moe_cluster_take_command(struct moe_cluster *cluster, int *number)
{
    int found, message[2] = {MOE_NO_COMMAND};
    MPI_Iprobe(0, COMMAND_TAG, cluster->control, &found, MPI_STATUS_IGNORE);
    if (found)
        MPI_Recv(message, 2, MPI_INT, 0, COMMAND_TAG, cluster->control, MPI_STATUS_IGNORE);
    *number = message[1];
    if (message[0] == MOE_COMMAND_LEAVE) {
        cluster->dismissed = true;
        cluster->status = *number;
    }
    return message[0];
}

enum moe_command moe_cluster_await_command(struct moe_cluster *cluster, int *number)
{
    enum moe_command command;
    for (int64_t since = moe_nanoseconds(); !(command = moe_cluster_take_command(cluster, number));)
        doze(since);
    return command;
}

void moe_cluster_blame(const struct moe_cluster *cluster, int rank, struct moe_error *error)
{
    if (rank > 0 && strncmp(error->message, "rank ", strlen("rank ")) != 0)
        moe_error_prepend(error, "rank %d, on %s", rank, cluster->host_names[rank]);
}

bool moe_cluster_agree(const struct moe_cluster *cluster, bool ok, struct moe_error *error)
{
    MPI_Request request;
    int own = ok ? cluster->ranks.count : cluster->ranks.own, first;
    MPI_Iallreduce(&own, &first, 1, MPI_INT, MPI_MIN, cluster->control, &request);
    finish(&request);
    if (first == cluster->ranks.count)
        return true;
    if (first == cluster->ranks.own)
        moe_cluster_blame(cluster, first, error);
    MPI_Ibcast(error, sizeof *error, MPI_BYTE, first, cluster->control, &request);
    finish(&request);
    return false;
}

void moe_cluster_broadcast(const struct moe_cluster *cluster, void *data, size_t bytes)
{
    MPI_Request request;
    MPI_Ibcast(data, (int)bytes, MPI_BYTE, 0, cluster->control, &request);
    finish(&request);
}

void moe_cluster_allgather(const struct moe_cluster *cluster, const void *own, void *all,
                           size_t bytes)
{
    MPI_Request request;
    MPI_Iallgather(own, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, cluster->control,
                   &request);
    finish(&request);
}

void moe_cluster_send(const struct moe_cluster *cluster, int rank, const void *data, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += MOST_AT_ONCE) {
        MPI_Request request;
        int count = bytes - at < MOST_AT_ONCE ? (int)(bytes - at) : MOST_AT_ONCE;
        MPI_Isend((const char *)data + at, count, MPI_BYTE, rank, DATA_TAG, cluster->control,
                  &request);
        finish(&request);
    }
}

void moe_cluster_receive(const struct moe_cluster *cluster, int rank, void *data, size_t bytes)
{
    static char dropped[MOST_AT_ONCE];
    for (size_t at = 0; at < bytes; at += MOST_AT_ONCE) {
        MPI_Request request;
        int count = bytes - at < MOST_AT_ONCE ? (int)(bytes - at) : MOST_AT_ONCE;
        MPI_Irecv(data ? (char *)data + at : dropped, count, MPI_BYTE, rank, DATA_TAG,
                  cluster->control, &request);
        finish(&request);
    }
}
