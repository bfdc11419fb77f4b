#include "runtime/cpu/stage.h"

#include <string.h>

#include "runtime/core/task.h"
#include "runtime/cpu/follow_on.h"
#include "runtime/cpu/team.h"

static void count_routing(const struct moe_call *call, const struct moe_job *job)
{
    const struct moe_buffer_set *set = call->set;
    struct moe_shape out = job->stage.out;
    if (out.kind == MOE_GROUPS && job->rows == job->batch->count && !moe_buffer_set_is_mtp(set))
        moe_tally_add(&set->runtime->tallies[call->node],
                      moe_sorted_tokens_view(job->out, out, job->limits).starts);
    void *routes = set->routes ? set->routes[call->node] : NULL;
    if (routes)
        memcpy(routes, job->out, moe_value_bytes(out, job->limits, job->rows));
}

void moe_cpu_run_stage(const struct moe_call *call)
{
    struct moe_buffer_set *set = call->set;
    struct moe_runtime *runtime = set->runtime;
    const struct moe_node *node = moe_call_node(call);
    if (set->failed)
        return;
    struct moe_team_stage stage = {.name = moe_task_name(call),
                                   .layer = node->layer,
                                   .may_linger = set->lingers,
                                   .abandoned = &set->failed,
                                   .watch = moe_task_stopwatch(call),
                                   .alternates_with_gpu = call->run->has_exchanges};
    struct moe_job job = moe_task_job(call);
    job.kernels = &runtime->config->machine.kernels;
    job.team = moe_team_begin(runtime->teams, starpu_worker_get_id(), stage);

    node->source->op->cpu(&job);
    if (moe_interrupted()) /* tiles were skipped */
        moe_buffer_set_fail(set, &(struct moe_error){.message = "interrupted"});
    if (!set->failed && moe_does(&job, MOE_EPILOGUE)) {
        moe_plan_copy_outputs(set->plan, call->node, job.batch, job.out);
        count_routing(call, &job);
    }
    moe_team_end(job.team);
}

static void run_chain(const struct moe_call *chain)
{
    int output_count = moe_buffer_set_batch(chain->set)->output_count;
    for (struct moe_call call = *chain; call.node < call.run->end; call.node++) {
        call.rows = moe_node_rows(moe_call_node(&call), chain->rows, output_count);
        if (moe_node_runs(moe_call_node(&call), output_count))
            moe_cpu_run_stage(&call);
    }
}

void moe_cpu_run(const struct moe_call *call)
{
    if (call->run->kind == MOE_CHAIN)
        run_chain(call);
    else
        moe_cpu_run_stage(call);
    moe_follow_on(call->set, call->run);
}
