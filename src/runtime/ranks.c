/* What rank 0 asks of the others while an engine is open, and how they answer. */
#include "offload/cache.h"
#include "runtime/cluster/pipeline.h"
#include "runtime/record/recorder.h"

bool moe_runtime_connect(struct moe_runtime *runtime, struct moe_error *error)
{
    if (!moe_cluster_agree(runtime && moe_pipeline_open(runtime, error), error) || !runtime)
        return false;
    moe_pipeline_connect(runtime);
    if (runtime->recorder && !moe_cluster_agree(moe_gather_workers(runtime, error), error))
        return false;
    runtime->leads = moe_cluster.rank == 0;
    return true;
}

void moe_command_records(struct moe_runtime *runtime)
{
    moe_cluster_command(MOE_COMMAND_RECORDS, 0);
    moe_gather_records(runtime->recorder);
}

void moe_command_counts(enum moe_phase phase, struct moe_cache_counts *total)
{
    moe_cluster_command(MOE_COMMAND_COUNTS, phase);
    for (int rank = 1; rank < moe_cluster.size; rank++) {
        struct moe_cache_counts theirs;
        moe_cluster_receive(rank, &theirs, sizeof theirs);
        moe_counts_add(total, theirs);
    }
}

void moe_runtime_serve(struct moe_runtime *runtime)
{
    for (int number;;) {
        enum moe_command command =
            moe_runtime_follow(runtime) ? moe_cluster_take_command(&number) : MOE_NO_COMMAND;
        if (command == MOE_COMMAND_RECORDS) {
            moe_gather_records(runtime->recorder);
        } else if (command == MOE_COMMAND_COUNTS) {
            struct moe_cache_counts counts = moe_runtime_take_cache_counts(runtime, number);
            moe_cluster_send(0, &counts, sizeof counts);
        } else if (command != MOE_NO_COMMAND) {
            return;
        }
    }
}
