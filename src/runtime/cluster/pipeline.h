/* A batch goes round the ranks, in the same buffer set on each: from rank 0's layers through the
 * others', and back to rank 0 for the output. A header with its rows, its block tables and any
 * failure goes ahead, and StarPU-MPI moves its activations between the plans' own buffers. Rank 0
 * alone decides which page is whose.
 *
 * StarPU-MPI's thread spins while any transfer is open. So none is opened until its data is ready,
 * and the host's thread looks for headers between naps.
 *
 * These files exist only in a build with MPI. */
#pragma once

#include "runtime/cluster/cluster.h"
#include "runtime/core/data.h"

bool moe_pipeline_open(struct moe_runtime *runtime, struct moe_cluster *cluster,
                       struct moe_error *error);

/* For all ranks together, once all have opened. */
void moe_pipeline_connect(struct moe_runtime *runtime);
void moe_pipeline_close(struct moe_runtime *runtime);

/* Brings to the host the values that the run `elsewhere` reads. The workers must be awake. */
void moe_pipeline_fetch(struct moe_buffer_set *set, const struct moe_run *elsewhere);

/* Sends a batch on to the next rank, with those values, or else with its `failure`. */
void moe_pipeline_send(struct moe_buffer_set *set, const struct moe_run *elsewhere,
                       const struct moe_error *failure);

bool moe_pipeline_is_sending(const struct moe_runtime *runtime);

/* A batch that has come from the rank before. `set` already has its values, number and faults. */
struct moe_arrival {
    struct moe_buffer_set *set;
    const struct moe_batch *batch;
    const struct moe_error *failure; /* NULL unless it has failed */
    bool model_changed;              /* which the failure then reports */
};

/* Returns whether a batch has come. */
bool moe_pipeline_receive(struct moe_runtime *runtime, struct moe_arrival *arrival);
