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

#define moe_has_pipeline(runtime) (MOE_WITH_MPI && (runtime)->pipeline)
#define moe_leads(runtime) (moe_has_pipeline(runtime) && (runtime)->leads)

/* ---- pipeline.c ---- */

bool moe_pipeline_open(struct moe_runtime *runtime, struct moe_error *error);

/* For all ranks together, once all have opened. */
void moe_pipeline_connect(struct moe_runtime *runtime);
void moe_pipeline_close(struct moe_runtime *runtime);

/* Sends a batch whose work here has ended on to the ranks that have the run `elsewhere`. */
void moe_pipeline_send(struct moe_buffer_set *set, const struct moe_run *elsewhere);

bool moe_pipeline_is_sending(const struct moe_runtime *runtime);

/* Puts a batch that has come from the rank before in line. Returns whether there was one. */
bool moe_pipeline_receive(struct moe_runtime *runtime);

/* ---- commands.c: for rank 0, while no batch is in flight ---- */

void moe_command_records(struct moe_runtime *runtime);
void moe_command_counts(enum moe_phase phase, struct moe_cache_counts *total);
