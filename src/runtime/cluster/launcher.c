/* Joining and leaving the ranks that a launcher has started. */
#include <stdlib.h>

#include "runtime/cluster/cluster.h"

/* Slurm counts its tasks even where they are unrelated, so its count needs PMIx. */
static int launched_ranks(void)
{
    const char *const counts[] = {getenv("OMPI_COMM_WORLD_SIZE"), getenv("PMI_SIZE"),
                                  getenv("PMIX_RANK") ? getenv("SLURM_STEP_NUM_TASKS") : NULL};
    for (int i = 0; i < MOE_COUNT(counts); i++)
        if (counts[i])
            return (int)fmin(fmax(strtod(counts[i], NULL), 1), INT32_MAX);
    return 1;
}

bool moe_cluster_join(struct moe_cluster *cluster, struct moe_error *error)
{
    if (launched_ranks() == 1)
        return true;
    if (!MOE_WITH_MPI)
        return moe_fail(error, "several ranks were started, but this build has no MPI");
    return moe_cluster_start(cluster, launched_ranks(), error);
}

int moe_cluster_leave(struct moe_cluster *cluster, int status, const struct moe_error *reason)
{
    if (!MOE_WITH_MPI || cluster->ranks.count == 0)
        return status;
    bool leads = cluster->ranks.own == 0;
    if (leads)
        moe_cluster_command(cluster, MOE_COMMAND_LEAVE, status);
    for (int number; !leads && !cluster->dismissed;) {
        struct moe_error error = {.message = "it was given another command"};
        if (reason)
            error = *reason;
        if (moe_cluster_await_command(cluster, &number) == MOE_COMMAND_COMPARE)
            moe_cluster_agree(cluster, false, &error);
    }
    moe_cluster_stop(cluster);
    return leads ? status : cluster->status;
}
