/* The ranks of a run, and the small messages by which rank 0 leads them. Every wait sleeps between
 * looks, since MPI's own waits spin. Only the variables and `moe_launched_ranks` exist in a build
 * without MPI; guard the rest with moe_has_ranks. */
#pragma once

#include <stdatomic.h>

#include "base/error.h"

struct moe_cluster {
    int rank, size;                /* the size is 0 unless MPI has been started */
    int neighbours;                /* ranks on this host, with this one */
    int gpu_sharers[MOE_MAX_GPUS]; /* those of them that see each of this rank's GPUs */
    bool dismissed;                /* rank 0 has left, with `status` */
    int status;
    int hosts[MOE_MAX_RANKS]; /* for each rank, the first on its host */
    char host_names[MOE_MAX_RANKS][64];
    const struct moe_model *model;  /* that all ranks have */
    double memories[MOE_MAX_RANKS]; /* bytes */
};

extern struct moe_cluster moe_cluster;
extern atomic_int moe_stop_requests; /* this rank's, so far */

#define moe_has_ranks() (MOE_WITH_MPI && moe_cluster.size > 1)

/* How many processes a launcher says that it has started; 1 if there is none. */
int moe_launched_ranks(void);

/* Ranks that were given the same cores share those out. */
bool moe_cluster_start(struct moe_error *error);
void moe_cluster_stop(void);

/* stops.c. All ranks open and close the relay together; starting it is optional. */
void moe_stop_relay_open(void);
void moe_stop_relay_start(void (*heed)(int count));
void moe_stop_relay_close(void);

enum moe_command {
    MOE_NO_COMMAND,
    MOE_COMMAND_COMPARE,
    MOE_COMMAND_PREVIEW,
    MOE_COMMAND_OPEN,
    MOE_COMMAND_RECORDS,
    MOE_COMMAND_COUNTS,
    MOE_COMMAND_CLOSE,
    MOE_COMMAND_LEAVE,
};

/* From rank 0 to all others. Taking one does not wait. */
void moe_cluster_command(enum moe_command command, int number);
enum moe_command moe_cluster_take_command(int *number);
enum moe_command moe_cluster_await_command(int *number);

/* The next three are for all ranks together. This one gives each the first failure of any. */
bool moe_cluster_agree(bool ok, struct moe_error *error);

/* From rank 0 to all; and from each rank to its place in everyone's array. */
void moe_cluster_broadcast(void *data, size_t bytes);
void moe_cluster_allgather(const void *own, void *all, size_t bytes);

/* Between rank 0 and one other. Receiving into NULL drops the message. */
void moe_cluster_send(int rank, const void *data, size_t bytes);
void moe_cluster_receive(int rank, void *data, size_t bytes);

/* Says on which rank an error arose, unless it says so already. */
void moe_cluster_blame(int rank, struct moe_error *error);

/* The nanoseconds to sleep before the next look, after waiting so many. */
int64_t moe_cluster_patience(int64_t waited);
