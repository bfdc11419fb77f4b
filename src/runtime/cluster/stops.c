/* Passes requests to stop from the other ranks to rank 0. A thread on each rank looks for them,
 * since a signal handler cannot call MPI, and the other threads may be busy or asleep. */
#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "runtime/cluster/cluster.h"

enum { LOOKS_A_SECOND = 20 };

static struct {
    MPI_Comm channel;
    void (*heed)(int count);
    pthread_t thread;
    atomic_bool running;
} relay;

static void take_requests(void)
{
    int found, count;
    while (MPI_Iprobe(MPI_ANY_SOURCE, 0, relay.channel, &found, MPI_STATUS_IGNORE), found) {
        MPI_Recv(&count, 1, MPI_INT, MPI_ANY_SOURCE, 0, relay.channel, MPI_STATUS_IGNORE);
        relay.heed(count);
    }
}

static void *run_relay(void *unused)
{
    for (int sent = 0; relay.running;) {
        int count = moe_stop_requests;
        if (moe_cluster.rank == 0)
            take_requests();
        else if (count > sent)
            MPI_Send(&count, 1, MPI_INT, 0, 0, relay.channel);
        sent = count;
        nanosleep(&(struct timespec){.tv_nsec = 1000000000 / LOOKS_A_SECOND}, NULL);
    }
    return unused;
}

void moe_stop_relay_open(void)
{
    MPI_Comm_dup(MPI_COMM_WORLD, &relay.channel);
}

void moe_stop_relay_start(void (*heed)(int count))
{
    if (relay.running)
        return;
    relay.heed = heed;
    relay.running = true;
    int status = pthread_create(&relay.thread, NULL, run_relay, NULL);
    if (status == 0)
        return;
    relay.running = false;
    moe_warn("requests to stop cannot pass between ranks: %s", strerror(status));
}

void moe_stop_relay_close(void)
{
    if (atomic_exchange(&relay.running, false))
        pthread_join(relay.thread, NULL);
    MPI_Comm_free(&relay.channel);
}
