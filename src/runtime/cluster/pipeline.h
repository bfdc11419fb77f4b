/* A batch goes round the ranks, in the same lane on each: from rank 0's layers through the others',
 * and back to rank 0 for the output. A header with its rows and any failure goes ahead, and
 * StarPU-MPI moves its activations between the plans' own buffers.
 *
 * StarPU-MPI's thread spins while any transfer is open. So none is opened until its data is ready,
 * and the host's thread looks for headers between naps. These files exist only in a build with MPI.
 */
#ifndef MOE_RUNTIME_CLUSTER_PIPELINE_H
#define MOE_RUNTIME_CLUSTER_PIPELINE_H

#include "runtime/cluster/cluster.h"
#include "runtime/core/data.h"

#define moe_has_pipeline(runtime) (MOE_WITH_MPI && (runtime)->pipeline)
#define moe_leads(runtime) (moe_has_pipeline(runtime) && (runtime)->leads)

/* ---- pipeline.c ---- */

bool moe_pipeline_open(struct moe_runtime *runtime, struct moe_error *error);

/* For all ranks together, once all have opened. */
void moe_pipeline_connect(struct moe_runtime *runtime);
void moe_pipeline_close(struct moe_runtime *runtime);

/* Starts a batch once those before it have left. Several at once would all end late, and leave the
 * next rank idle meanwhile. */
void moe_pipeline_begin(struct moe_lane *lane, const struct moe_batch *batch);

/* For any thread, once a lane's tasks have all ended. */
void moe_pipeline_signal(struct moe_pipeline *pipeline);

/* For rank 0. Keeps all batches moving for up to a tenth of a second, and returns whether this
 * lane's is done. */
bool moe_pipeline_wait(struct moe_lane *lane);

/* For rank 0. Returns when no batch is on another rank. */
void moe_pipeline_drain(struct moe_runtime *runtime);

/* For the others. Keeps batches moving until there is an command. */
enum moe_command moe_pipeline_serve(struct moe_runtime *runtime, int *number);

/* ---- commands.c: for rank 0 ---- */

void moe_command_records(struct moe_runtime *runtime);
void moe_command_counts(enum moe_phase phase, struct moe_cache_counts *total);

#endif
