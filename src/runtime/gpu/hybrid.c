/* A hybrid stage: the cache's policy says which experts run on the GPU and which on the CPU. */
#include "runtime/gpu/costs.h"
#include "runtime/gpu/private.h"

#include "runtime/cpu/paging.h"

static int gpu_of(const struct moe_call *call)
{
    return moe_call_site(call).device;
}

static struct moe_slots *slots_of(const struct moe_call *call)
{
    return call->lane->runtime->gpus[gpu_of(call)]->slots;
}

void moe_hybrid_find_experts(const struct moe_call *call, struct moe_job *job)
{
    const struct moe_slots *slots = slots_of(call);
    size_t slot = call->part.kind == MOE_ONE_EXPERT ? call->slot : 0;
    job->assignment.slot_bytes = slots->slot_bytes;
    for (int i = 0, band = 0; slots->memory && i < MOE_MAX_WEIGHTS; i++) {
        struct moe_weight *weight = &job->stage.weights[i];
        if (!weight->per_expert)
            continue;
        weight->matrix.data =
            slots->memory + slot * slots->slot_bytes + moe_cuda_expert_offset(&job->stage, band);
        band += moe_cuda_bands(&weight->matrix);
    }
}

static void record_time(const struct moe_call *call, const struct moe_demand *experts, int count,
                        double seconds)
{
    double tokens = 0;
    for (int i = 0; i < count; i++)
        tokens += experts[i].tokens;
    moe_costs_record(call, call->on_cpu ? MOE_HOST : gpu_of(call), tokens / count, seconds / count);
}

/* Leaves the experts in the order of their ways, and counts those of each. The cache numbers its
 * experts through all the layers. */
static void choose_ways(const struct moe_dispatch *dispatch, struct moe_costs costs, int *counts)
{
    const struct moe_call *call = dispatch->call;
    struct moe_slots *slots = slots_of(call);
    struct moe_visit visit = {slots->first_experts[call->node],
                              moe_groups_shape(&moe_call_node(call)->stage).width, call->rows,
                              dispatch->experts, dispatch->count};
    for (int i = 0; i < visit.count; i++)
        visit.demands[i].expert += visit.first_expert;
    moe_cache_assign(&slots->cache, &visit, costs);
    for (struct moe_demand *it = visit.demands; it < visit.demands + visit.count; it++) {
        const int32_t slot_of[] = {
            [MOE_HIT] = it->slot, [MOE_UPLOAD] = MOE_BY_ITSELF, [MOE_CPU] = MOE_ON_CPU};
        it->expert -= visit.first_expert;
        dispatch->slots[it->expert] = slot_of[it->way];
        counts[it->way]++;
    }
    moe_counts_of(slots, call)->hits += counts[MOE_HIT];
    moe_counts_of(slots, call)->misses += visit.count - counts[MOE_HIT];
}

/* The CPU's experts leave room between them for the staging of any uploads. */
static void submit_parts(const struct moe_dispatch *dispatch, struct moe_costs costs,
                         const int *counts)
{
    struct moe_slots *slots = slots_of(dispatch->call);
    const struct moe_demand *hits = dispatch->experts, *uploads = hits + counts[MOE_HIT],
                            *rest = uploads + counts[MOE_UPLOAD];
    struct moe_expert_part cached = {MOE_TOGETHER, hits, counts[MOE_HIT],
                                     .slot_data = slots->handles, record_time};
    if (dispatch->call->run->is_closed_by_graph)
        moe_dispatch_hold(dispatch, cached);
    else
        moe_dispatch_submit(dispatch, cached);
    for (const struct moe_demand *it = uploads; it < rest; it++) {
        struct moe_call one = *dispatch->call;
        one.part.expert = it->expert;
        one.slot = it->slot;
        moe_upload(slots, &one, costs);
        moe_dispatch_submit(
            dispatch,
            (struct moe_expert_part){MOE_ALONE, it, 1, .slot_data = slots->handles, record_time});
    }
    if (counts[MOE_CPU] > 0)
        moe_dispatch_submit(dispatch, (struct moe_expert_part){
                                          counts[MOE_UPLOAD] ? MOE_IN_TURN : MOE_TOGETHER, rest,
                                          counts[MOE_CPU], .on_cpu = true, .timer = record_time});
}

void moe_hybrid_assign(const struct moe_dispatch *dispatch)
{
    const struct moe_call *call = dispatch->call;
    const struct moe_plan *plan = call->lane->plan;
    struct moe_slots *slots = slots_of(call);
    struct moe_demand *end = dispatch->experts + dispatch->count;
    for (struct moe_demand *it = dispatch->experts; it < end; it++) {
        it->cpu = moe_costs_predict(call, MOE_HOST, it->tokens);
        it->gpu = moe_costs_predict(call, gpu_of(call), it->tokens);
    }
    struct moe_costs costs = moe_costs_of_layer(call, gpu_of(call));
    if (call->run->is_closed_by_graph) /* an upload might wait for a slot that is held */
        costs.upload = INFINITY;
    int counts[MOE_CPU + 1] = {0};
    pthread_mutex_lock(&slots->lock);
    choose_ways(dispatch, costs, counts);
    submit_parts(dispatch, costs, counts);
    moe_warm(slots, call);
    pthread_mutex_unlock(&slots->lock);
    for (const struct moe_demand *it = dispatch->experts + counts[MOE_HIT];
         plan->schedule.paged && it < end; it++)
        moe_request_expert(plan->network->model, &moe_call_node(call)->stage, it->expert);
}
