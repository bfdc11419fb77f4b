/* Whether there are other ranks, as far as can be known without MPI. */
#include <stdlib.h>

#include "base/arith.h"
#include "runtime/cluster/cluster.h"

struct moe_cluster moe_cluster;
atomic_int moe_stop_requests;

/* Slurm counts its tasks even where they are unrelated, so its count needs PMIx. */
int moe_launched_ranks(void)
{
    const char *const counts[] = {getenv("OMPI_COMM_WORLD_SIZE"), getenv("PMI_SIZE"),
                                  getenv("PMIX_RANK") ? getenv("SLURM_STEP_NUM_TASKS") : NULL};
    for (int i = 0; i < MOE_COUNT(counts); i++)
        if (counts[i])
            return (int)fmin(fmax(strtod(counts[i], NULL), 1), INT32_MAX);
    return 1;
}
