/* The ranks of a run, and the small messages by which rank 0 leads them. Every wait sleeps between
 * looks, since MPI's own waits spin. Only launcher.c exists in a build without MPI; guard the other
 * functions with moe_has_ranks. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#if MOE_WITH_MPI
#include <mpi.h>
#endif

#include "config/machine.h"

/* Zeros, until MPI has been started. */
struct moe_cluster {
    struct moe_ranks ranks;
    char host_names[MOE_MAX_RANKS][64];
    bool dismissed; /* rank 0 has left, with `status` */
    int status;
    /* A signal handler on a rank other than the first may set this to the count of its requests to
     * stop. See moe_cluster_relay_stops. */
    atomic_int stop_requests;
    struct {
        void (*heed)(int count);
        pthread_t thread;
        atomic_bool running;
    } relay;
#if MOE_WITH_MPI
    MPI_Comm control, stops;
#endif
};

#define moe_has_ranks(cluster) (MOE_WITH_MPI && (cluster) && (cluster)->ranks.count > 1)

/* ---- launcher.c ---- */

/* Starts MPI if a launcher such as mpirun has started several processes. Call it before any engine
 * starts, and call moe_cluster_leave even if it fails. */
bool moe_cluster_join(struct moe_cluster *cluster, struct moe_error *error);

/* Ends MPI, once any engine is closed, and returns rank 0's `status`. A rank that could not follow
 * gives the `reason`. */
int moe_cluster_leave(struct moe_cluster *cluster, int status, const struct moe_error *reason);

/* ---- stops.c ---- */

/* Every rank may call this once. Rank 0's `heed` then gets another rank's `stop_requests` soon
 * after it changes, on the relay's thread. */
void moe_cluster_relay_stops(struct moe_cluster *cluster, void (*heed)(int count));
void moe_cluster_end_relay(struct moe_cluster *cluster);

/* ---- cluster.c ---- */

/* `launched` is the launcher's count of ranks. Ranks that were given the same cores share them. */
bool moe_cluster_start(struct moe_cluster *cluster, int launched, struct moe_error *error);
void moe_cluster_stop(struct moe_cluster *cluster);

enum moe_command {
    MOE_NO_COMMAND,
    MOE_COMMAND_COMPARE,
    MOE_COMMAND_PREVIEW,
    MOE_COMMAND_OPEN,
    MOE_COMMAND_RECORDS,
    MOE_COMMAND_COUNTS,
    MOE_COMMAND_PAGE,
    MOE_COMMAND_CLOSE,
    MOE_COMMAND_LEAVE,
};

/* From rank 0 to all others. Taking one does not wait. */
void moe_cluster_command(const struct moe_cluster *cluster, enum moe_command command, int number);
enum moe_command moe_cluster_take_command(struct moe_cluster *cluster, int *number);
enum moe_command moe_cluster_await_command(struct moe_cluster *cluster, int *number);

/* ---- For all ranks together ---- */

/* Gives each rank the first failure of any. */
bool moe_cluster_agree(const struct moe_cluster *cluster, bool ok, struct moe_error *error);

/* From rank 0 to all; and from each rank to its entry of everyone's array. */
void moe_cluster_broadcast(const struct moe_cluster *cluster, void *data, size_t bytes);
void moe_cluster_allgather(const struct moe_cluster *cluster, const void *own, void *all,
                           size_t bytes);

/* Between rank 0 and one other. Receiving into NULL drops the message. */
void moe_cluster_send(const struct moe_cluster *cluster, int rank, const void *data, size_t bytes);
void moe_cluster_receive(const struct moe_cluster *cluster, int rank, void *data, size_t bytes);

/* Says on which rank an error arose, unless it says so already. */
void moe_cluster_blame(const struct moe_cluster *cluster, int rank, struct moe_error *error);

/* The nanoseconds to sleep before the next look, after `waited` of them. */
int64_t moe_cluster_patience(int64_t waited);
