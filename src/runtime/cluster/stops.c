/* Passes requests to stop from the other ranks to rank 0. A thread on each rank looks for them,
 * since a signal handler cannot call MPI, and the other threads may be busy or asleep. */
#include <string.h>
#include <time.h>

#include "runtime/cluster/cluster.h"

enum { LOOKS_A_SECOND = 20 };

static void take_requests(const struct moe_cluster *cluster)
{
    int found, count;
    while (MPI_Iprobe(MPI_ANY_SOURCE, 0, cluster->stops, &found, MPI_STATUS_IGNORE), found) {
        MPI_Recv(&count, 1, MPI_INT, MPI_ANY_SOURCE, 0, cluster->stops, MPI_STATUS_IGNORE);
        cluster->relay.heed(count);
    }
}

static void *run_relay(void *argument)
{
    const struct moe_cluster *cluster = argument;
    for (int sent = 0; cluster->relay.running;) {
        int count = cluster->stop_requests;
        if (cluster->ranks.own == 0)
            take_requests(cluster);
        else if (count > sent)
            MPI_Send(&count, 1, MPI_INT, 0, 0, cluster->stops);
        sent = count;
        nanosleep(&(struct timespec){.tv_nsec = 1000000000 / LOOKS_A_SECOND}, NULL);
    }
    return NULL;
}

void moe_cluster_relay_stops(struct moe_cluster *cluster, void (*heed)(int count))
{
    cluster->relay.heed = heed;
    cluster->relay.running = true;
    int status = pthread_create(&cluster->relay.thread, NULL, run_relay, cluster);
    if (status == 0)
        return;
    cluster->relay.running = false;
    moe_warn("requests to stop cannot pass between ranks: %s", strerror(status));
}

void moe_cluster_end_relay(struct moe_cluster *cluster)
{
    if (atomic_exchange(&cluster->relay.running, false))
        pthread_join(cluster->relay.thread, NULL);
}
