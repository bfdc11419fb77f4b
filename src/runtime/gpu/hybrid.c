/* A hybrid stage: the cache's policy says which experts run on the GPU and which on the CPU. */
#include "runtime/gpu/costs.h"
#include "runtime/gpu/private.h"

static int gpu_of(const struct moe_call *call)
{
    return moe_call_device(call).id;
}

static struct moe_slots *slots_of(const struct moe_call *call)
{
    return call->set->runtime->gpus[gpu_of(call)]->slots;
}

void moe_hybrid_find_experts(const struct moe_call *call, struct moe_job *job)
{
    const struct moe_slots *slots = slots_of(call);
    size_t slot = call->part.kind == MOE_ONE_EXPERT ? call->slot : 0;
    job->locations.slot_bytes = slots->slot_bytes;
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

/* A visit with no demands yet. */
static struct moe_visit visit_of(const struct moe_call *call, struct moe_demand *demands)
{
    return (struct moe_visit){.first_expert = slots_of(call)->first_experts[call->node],
                              .experts = moe_groups_shape(&moe_call_node(call)->stage).width,
                              .rows = call->rows,
                              .demands = demands};
}

/* Renumbers the dispatch's experts as the cache does, through all the layers, until end_visit. */
static struct moe_visit begin_visit(const struct moe_dispatch *dispatch)
{
    struct moe_visit visit = visit_of(dispatch->call, dispatch->experts);
    visit.count = dispatch->count;
    for (int i = 0; i < visit.count; i++)
        visit.demands[i].expert += visit.first_expert;
    return visit;
}

static void end_visit(const struct moe_visit *visit)
{
    for (int i = 0; i < visit->count; i++)
        visit->demands[i].expert -= visit->first_expert;
}

/* The experts of a dispatch, which the policy has put in the order of their ways. */
struct shares {
    struct moe_expert_part cached, uploaded, on_cpu;
};

/* Fills in the dispatch's table. */
static struct shares share_out(const struct moe_dispatch *dispatch)
{
    struct moe_slots *slots = slots_of(dispatch->call);
    struct moe_demand *experts = dispatch->experts;
    int counts[MOE_CPU + 1] = {0};
    for (const struct moe_demand *it = experts; it < experts + dispatch->count; it++) {
        const int32_t slot_of[] = {
            [MOE_HIT] = it->slot, [MOE_UPLOAD] = MOE_BY_ITSELF, [MOE_CPU] = MOE_ON_CPU};
        dispatch->slots[it->expert] = slot_of[it->way];
        counts[it->way]++;
    }
    int hits = counts[MOE_HIT], uploads = counts[MOE_UPLOAD];
    /* The CPU's experts leave room between them for the staging of any uploads. */
    enum moe_pace cpu_pace = uploads ? MOE_ONE_BY_ONE : MOE_TOGETHER;
    return (struct shares){
        .cached = {.pace = MOE_TOGETHER,
                   .experts = experts,
                   .count = hits,
                   .slot_data = slots->handles},
        .uploaded = {.pace = MOE_ALONE,
                     .experts = experts + hits,
                     .count = uploads,
                     .slot_data = slots->handles},
        .on_cpu = {.pace = cpu_pace,
                   .experts = experts + hits + uploads,
                   .count = counts[MOE_CPU],
                   .on_cpu = true},
    };
}

/* ---- A chunk or a large step ---- */

static void submit_timed(const struct moe_dispatch *dispatch, struct moe_expert_part part)
{
    part.timer = record_time;
    moe_dispatch_submit(dispatch, part);
}

static void upload(struct moe_call call, const struct moe_demand *expert, struct moe_costs costs)
{
    call.part.expert = expert->expert;
    call.slot = expert->slot;
    moe_upload(slots_of(&call), &call, costs);
}

static void submit_parts(const struct moe_dispatch *dispatch, struct moe_costs costs,
                         const struct shares *shares)
{
    submit_timed(dispatch, shares->cached);
    struct moe_expert_part one = shares->uploaded;
    one.count = 1;
    for (int i = 0; i < shares->uploaded.count; i++, one.experts++) {
        upload(*dispatch->call, one.experts, costs);
        submit_timed(dispatch, one);
    }
    if (shares->on_cpu.count == 0)
        return;
    struct moe_expert_part on_cpu = shares->on_cpu;
    on_cpu.timer = record_time;
    if (moe_is_paged(dispatch->call))
        moe_dispatch_submit_paged(dispatch, on_cpu);
    else
        moe_dispatch_submit(dispatch, on_cpu);
}

static void predict_times(const struct moe_call *call, struct moe_demand *experts, int count)
{
    for (struct moe_demand *it = experts; it < experts + count; it++) {
        it->cpu = moe_costs_predict(call, MOE_HOST, it->tokens);
        it->gpu = moe_costs_predict(call, gpu_of(call), it->tokens);
    }
}

/* Uploads what the cache's next stage is expected to miss. All that is now queued will have ended
 * before that stage runs, so it has no part in the costs. */
static void read_ahead(const struct moe_call *call)
{
    struct moe_slots *slots = slots_of(call);
    struct moe_visit own = visit_of(call, NULL);
    if (own.first_expert + own.experts == slots->cache.experts)
        return;
    struct moe_call next = *call;
    next.node = slots->nodes[own.first_expert + own.experts];
    next.rows = moe_call_rows(&next);
    struct moe_visit visit = visit_of(&next, slots->expected);
    moe_cache_expect(&slots->cache, &visit);
    if (visit.count == 0)
        return;
    predict_times(&next, visit.demands, visit.count);
    struct moe_costs costs = moe_costs_of_layer(&next, gpu_of(call));
    costs.cpu_busy = costs.gpu_busy = costs.bus_busy = 0;
    moe_cache_read_ahead(&slots->cache, &visit, &costs, own.first_expert);
    end_visit(&visit);
    for (int i = 0; i < visit.count; i++)
        upload(next, &visit.demands[i], costs);
}

void moe_hybrid_assign(const struct moe_dispatch *dispatch)
{
    const struct moe_call *call = dispatch->call;
    struct moe_slots *slots = slots_of(call);
    predict_times(call, dispatch->experts, dispatch->count);
    struct moe_costs costs = moe_costs_of_layer(call, gpu_of(call));
    moe_slots_lock(slots);
    struct moe_visit visit = begin_visit(dispatch);
    moe_cache_assign(&slots->cache, &visit, costs);
    moe_counts_add_visit(moe_counts_of(slots, call), &visit);
    end_visit(&visit);
    struct shares shares = share_out(dispatch);
    moe_pager_lock(call);
    if (moe_is_paged(call))
        moe_pager_visit(call, shares.uploaded.experts, shares.uploaded.count + shares.on_cpu.count);
    submit_parts(dispatch, costs, &shares);
    read_ahead(call);
    moe_pager_unlock(call);
    moe_prefetch(slots, call);
    moe_slots_unlock(slots);
}

/* ---- An exchange, in a small step. Nothing is uploaded, so no cost matters. ---- */

_Static_assert((int)MOE_NO_SLOT == (int)MOE_ON_CPU, "the cache's list of slots is a stage's table");

void moe_hybrid_hold(const struct moe_call *call)
{
    struct moe_slots *slots = slots_of(call);
    moe_slots_lock(slots);
    moe_cache_hold(&slots->cache, slots->first_experts[call->node],
                   moe_groups_shape(&moe_call_node(call)->stage).width, moe_dispatch_table(call));
    moe_slots_unlock(slots);
}

static bool is_miss(const struct moe_dispatch *dispatch, int index)
{
    return dispatch->slots[dispatch->experts[index].expert] == MOE_ON_CPU;
}

static int count_misses(const struct moe_dispatch *dispatch)
{
    int misses = 0;
    for (int i = 0; i < dispatch->count; i++)
        misses += is_miss(dispatch, i);
    return misses;
}

void moe_hybrid_run_misses(const struct moe_dispatch *dispatch)
{
    struct moe_expert_part part = {
        .pace = MOE_TOGETHER, .count = count_misses(dispatch), .on_cpu = true};
    if (part.count > 0)
        moe_dispatch_run_on_cpu(dispatch, part);
}

bool moe_hybrid_update_cache(const struct moe_dispatch *dispatch)
{
    struct moe_slots *slots = slots_of(dispatch->call);
    int misses = count_misses(dispatch);
    moe_slots_lock(slots);
    moe_counts_add(moe_counts_of(slots, dispatch->call),
                   (struct moe_cache_counts){.hits = dispatch->count - misses, .misses = misses});
    struct moe_visit visit = begin_visit(dispatch);
    moe_cache_release(&slots->cache, visit.first_expert);
    moe_cache_count_uses(&slots->cache, &visit);
    end_visit(&visit);
    moe_prefetch(slots, dispatch->call);
    bool is_prefetching = slots->prefetching.running;
    moe_slots_unlock(slots);
    return is_prefetching;
}

void moe_hybrid_release(const struct moe_call *run)
{
    struct moe_slots *slots = slots_of(run);
    moe_slots_lock(slots);
    moe_cache_release(&slots->cache, slots->cache.experts);
    moe_prefetch(slots, run);
    moe_slots_unlock(slots);
}
