/* MPI's errors are fatal, as is its default: a rank that cannot reach the others can only end. */
#include "runtime/cluster/cluster.h"

#include <hwloc.h>
#include <mpi.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/timing.h"
#include "runtime/system/probe.h"
#include "runtime/gpu/gpu.h"

enum { COMMAND_TAG, DATA_TAG, MOST_AT_ONCE = 1 << 20 };

static MPI_Comm control;

int64_t moe_cluster_patience(int64_t waited)
{
    const int64_t least = 20000, most = 2000000, share = waited / 64;
    return share < least ? least : share > most ? most : share;
}

static void doze(int64_t since)
{
    nanosleep(
        &(struct timespec){.tv_sec = 0, .tv_nsec = moe_cluster_patience(moe_nanoseconds() - since)},
        NULL);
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

static void count_shared_gpus(const struct process *own, const struct process *other)
{
    for (int i = 0; i < MOE_MAX_GPUS && own->gpus[i]; i++)
        for (int j = 0; j < MOE_MAX_GPUS; j++)
            moe_cluster.gpu_sharers[i] += own->gpus[i] == other->gpus[j];
}

static void share_host(void)
{
    static struct process processes[MOE_MAX_RANKS];
    MPI_Comm host;
    int place, index = 0, sharers = 0;
    MPI_Comm_split_type(control, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &place);
    MPI_Comm_size(host, &moe_cluster.neighbours);
    struct process own = {.rank = moe_cluster.rank};
    if (MOE_WITH_CUDA && moe_cluster.neighbours > 1)
        moe_gpu_identify(own.gpus);
    sched_getaffinity(0, sizeof own.cpus, &own.cpus);
    MPI_Allgather(&own, sizeof own, MPI_BYTE, processes, sizeof own, MPI_BYTE, host);
    MPI_Comm_free(&host);
    moe_cluster_allgather(&processes[0].rank, moe_cluster.hosts, sizeof(int));
    for (int i = 0; i < moe_cluster.neighbours; i++) {
        bool same = CPU_EQUAL(&processes[i].cpus, &own.cpus);
        sharers += same;
        index += same && i < place;
        count_shared_gpus(&own, &processes[i]);
    }
    if (sharers > 1)
        take_cores(index, sharers);
}

static void exchange_host_names(void)
{
    char name[MPI_MAX_PROCESSOR_NAME] = "";
    int length;
    MPI_Get_processor_name(name, &length);
    name[sizeof *moe_cluster.host_names - 1] = '\0';
    moe_cluster_allgather(name, moe_cluster.host_names, sizeof *moe_cluster.host_names);
}

bool moe_cluster_start(struct moe_error *error)
{
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_dup(MPI_COMM_WORLD, &control);
    moe_stop_relay_open();
    MPI_Comm_rank(control, &moe_cluster.rank);
    MPI_Comm_size(control, &moe_cluster.size);
    if (provided < MPI_THREAD_MULTIPLE)
        return moe_fail(error, "this MPI cannot be called from several threads");
    if (moe_cluster.size != moe_launched_ranks())
        return moe_fail(
            error,
            "the launcher has started %d ranks, but MPI finds %d; the two may not be of one kind",
            moe_launched_ranks(), moe_cluster.size);
    if (moe_cluster.size > MOE_MAX_RANKS)
        return moe_fail_usage(error, "there are %d ranks; the most is %d", moe_cluster.size,
                              MOE_MAX_RANKS);
    share_host();
    exchange_host_names();
    return true;
}

void moe_cluster_stop(void)
{
    moe_stop_relay_close();
    MPI_Comm_free(&control);
    MPI_Finalize();
    moe_cluster = (struct moe_cluster){0};
}

void moe_cluster_command(enum moe_command command, int number)
{
    for (int rank = 1; rank < moe_cluster.size; rank++)
        MPI_Send((int[]){command, number}, 2, MPI_INT, rank, COMMAND_TAG, control);
}

enum moe_command moe_cluster_take_command(int *number)
{
    int found, message[2] = {MOE_NO_COMMAND};
    MPI_Iprobe(0, COMMAND_TAG, control, &found, MPI_STATUS_IGNORE);
    if (found)
        MPI_Recv(message, 2, MPI_INT, 0, COMMAND_TAG, control, MPI_STATUS_IGNORE);
    *number = message[1];
    if (message[0] == MOE_COMMAND_LEAVE) {
        moe_cluster.dismissed = true;
        moe_cluster.status = *number;
    }
    return message[0];
}

enum moe_command moe_cluster_await_command(int *number)
{
    enum moe_command command;
    for (int64_t since = moe_nanoseconds(); !(command = moe_cluster_take_command(number));)
        doze(since);
    return command;
}

void moe_cluster_blame(int rank, struct moe_error *error)
{
    if (rank > 0 && strncmp(error->message, "rank ", strlen("rank ")) != 0)
        moe_error_prepend(error, "rank %d, on %s", rank, moe_cluster.host_names[rank]);
}

bool moe_cluster_agree(bool ok, struct moe_error *error)
{
    MPI_Request request;
    int own = ok ? moe_cluster.size : moe_cluster.rank, first;
    MPI_Iallreduce(&own, &first, 1, MPI_INT, MPI_MIN, control, &request);
    finish(&request);
    if (first == moe_cluster.size)
        return true;
    if (first == moe_cluster.rank)
        moe_cluster_blame(first, error);
    MPI_Ibcast(error, sizeof *error, MPI_BYTE, first, control, &request);
    finish(&request);
    return false;
}

void moe_cluster_broadcast(void *data, size_t bytes)
{
    MPI_Request request;
    MPI_Ibcast(data, (int)bytes, MPI_BYTE, 0, control, &request);
    finish(&request);
}

void moe_cluster_allgather(const void *own, void *all, size_t bytes)
{
    MPI_Request request;
    MPI_Iallgather(own, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, control, &request);
    finish(&request);
}

void moe_cluster_send(int rank, const void *data, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += MOST_AT_ONCE) {
        MPI_Request request;
        int count = bytes - at < MOST_AT_ONCE ? (int)(bytes - at) : MOST_AT_ONCE;
        MPI_Isend((const char *)data + at, count, MPI_BYTE, rank, DATA_TAG, control, &request);
        finish(&request);
    }
}

void moe_cluster_receive(int rank, void *data, size_t bytes)
{
    static char dropped[MOST_AT_ONCE];
    for (size_t at = 0; at < bytes; at += MOST_AT_ONCE) {
        MPI_Request request;
        int count = bytes - at < MOST_AT_ONCE ? (int)(bytes - at) : MOST_AT_ONCE;
        MPI_Irecv(data ? (char *)data + at : dropped, count, MPI_BYTE, rank, DATA_TAG, control,
                  &request);
        finish(&request);
    }
}
