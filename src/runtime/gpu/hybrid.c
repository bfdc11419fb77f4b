/* A hybrid stage is a dispatch and an epilogue. The dispatch runs on the CPU, so StarPU brings it
 * the groups and the rows. It asks the cache's policy where each expert is to run, submits the
 * parts, and does not count as ended until they have. The parts take no handles for the stage's
 * data, which the dispatch and the epilogue hold in place. */
#include "runtime/gpu/hybrid.h"

#include "runtime/core/scheduler.h"
#include "runtime/cpu/paging.h"

struct part {
    struct moe_call call;
    struct starpu_task *dispatch;
    const struct moe_demand *demands; /* the lane's, which last until the epilogue */
    int count;
    bool yields; /* the CPU's experts go one at a time, to leave room for staging between them */
    int64_t start;
    struct moe_stopwatch watch;
};

static int gpu_of(const struct moe_call *call)
{
    return call->lane->plan->nodes[call->node].site.device;
}

static struct moe_slots *slots_of(const struct moe_call *call)
{
    return call->lane->runtime->gpus[gpu_of(call)]->slots;
}

static struct moe_call with_expert(struct moe_call call, const struct moe_demand *demand)
{
    call.part = (struct moe_part){
        MOE_ONE_EXPERT, demand->expert - slots_of(&call)->first_experts[call.node], demand->tokens};
    call.slot = demand->slot;
    return call;
}

void moe_hybrid_job(const struct moe_call *call, struct moe_job *job)
{
    const struct moe_hybrid_lane *own = call->lane->hybrid;
    const struct moe_slots *slots = slots_of(call);
    job->hybrid = (struct moe_hybrid){own->slots, slots->slot_bytes, own->workspace};
    if (call->on_cpu) {
        job->workspace = own->workspace;
        return;
    }
    size_t slot = call->part.kind == MOE_ONE_EXPERT ? call->slot : 0;
    for (int i = 0, row = 0; slots->memory && i < MOE_MAX_WEIGHTS; i++) {
        struct moe_weight *weight = &job->stage.weights[i];
        if (!weight->per_expert)
            continue;
        weight->matrix.data =
            slots->memory + slot * slots->slot_bytes + moe_cuda_expert_offset(&job->stage, row);
        row += weight->matrix.rows;
    }
}

/* Of `count` of the part's demands, which began at its `start`. */
static void record_time(const struct part *part, const struct moe_demand *demands, int count)
{
    double seconds = 1e-9 * (double)(moe_nanoseconds() - part->start), tokens = 0;
    for (int i = 0; i < count; i++)
        tokens += demands[i].tokens;
    if (count > 0)
        moe_costs_record(&part->call, part->call.on_cpu ? MOE_HOST : gpu_of(&part->call),
                         tokens / count, seconds / count);
}

static void run_on_cpu(void *buffers[], void *argument)
{
    (void)buffers;
    struct part *part = argument;
    struct moe_call prologue = part->call;
    prologue.part.kind = MOE_PROLOGUE;
    moe_task_run_stage(&prologue);
    int at_once = part->yields ? 1 : part->count;
    for (int i = 0; i < part->count; i += at_once) {
        struct moe_call call =
            part->yields ? with_expert(part->call, &part->demands[i]) : part->call;
        part->start = moe_nanoseconds();
        moe_task_run_stage(&call);
        record_time(part, &part->demands[i], at_once);
    }
}

static void run_on_gpu(void *buffers[], void *argument)
{
    struct part *part = argument;
    struct moe_call prologue = part->call;
    prologue.part.kind = MOE_PROLOGUE;
    part->start = moe_nanoseconds();
    if (part->call.part.kind == MOE_OWN_EXPERTS)
        moe_gpu_run(buffers, &prologue);
    if (part->count == 0)
        return;
    part->watch = moe_task_stopwatch(&part->call);
    moe_gpu_run(buffers, &part->call);
}

static void end_part(void *argument)
{
    struct part *part = argument;
    moe_stopwatch_end(&part->watch);
    if (!part->call.on_cpu)
        record_time(part, part->demands, part->count);
    starpu_task_end_dep_release(part->dispatch);
}

static struct starpu_codelet part_codelet = {.name = "experts",
                                             .cpu_funcs = {run_on_cpu},
                                             .cuda_funcs = {run_on_gpu},
                                             .cuda_flags = {STARPU_CUDA_ASYNC},
                                             .nbuffers = STARPU_VARIABLE_NBUFFERS};

static void submit_part(struct part part)
{
    const struct moe_call *call = &part.call;
    bool on_gpu = !call->on_cpu;
    struct starpu_task *task =
        moe_task_of_call(call, sizeof part, &part_codelet, on_gpu ? part.count + 1 : 0);
    if (on_gpu)
        moe_task_attach(task, call->lane->hybrid->opened,
                        call->part.kind == MOE_OWN_EXPERTS ? STARPU_W : STARPU_R);
    double seconds = 0;
    for (const struct moe_demand *it = part.demands; it < part.demands + part.count; it++) {
        seconds += on_gpu ? it->gpu : it->cpu;
        if (on_gpu)
            moe_task_attach(task, slots_of(call)->handles[it->slot], STARPU_R);
    }
    moe_scheduler_bind(task, moe_queue_of(on_gpu ? gpu_of(call) : MOE_HOST, MOE_COMPUTING));
    if (task) {
        task->name = moe_task_name(call);
        task->predicted = 1e6 * seconds;
        task->callback_func = end_part;
        task->callback_arg = task->cl_arg;
    }
    moe_task_submit_within(call->lane->runtime, part.dispatch, task);
}

static struct moe_visit list_demands(const struct moe_call *call, const void *groups)
{
    const struct moe_plan *plan = call->lane->plan;
    struct moe_shape shape = moe_groups_shape(&moe_call_node(call)->stage);
    const int32_t *starts = moe_groups_view(groups, shape, &plan->limits).starts;
    struct moe_visit visit = {slots_of(call)->first_experts[call->node], shape.width, call->rows,
                              call->lane->hybrid->demands};
    for (int expert = 0; expert < shape.width; expert++) {
        int tokens = starts[expert + 1] - starts[expert];
        if (tokens > 0)
            visit.demands[visit.count++] = (struct moe_demand){
                visit.first_expert + expert, tokens, moe_costs_predict(call, MOE_HOST, tokens),
                moe_costs_predict(call, gpu_of(call), tokens)};
    }
    return visit;
}

static void submit_parts(struct moe_call call, const struct moe_visit *visit,
                         struct moe_costs costs)
{
    struct starpu_task *self = starpu_task_get_current();
    const struct moe_demand *demands = visit->demands;
    int counts[MOE_CPU + 1] = {0};
    for (const struct moe_demand *it = demands; it < demands + visit->count; it++) {
        const int32_t slots[] = {
            [MOE_HIT] = it->slot, [MOE_UPLOAD] = MOE_ON_ITS_WAY, [MOE_CPU] = MOE_ON_CPU};
        call.lane->hybrid->slots[it->expert - visit->first_expert] = slots[it->way];
        counts[it->way]++;
    }
    moe_counts_of(slots_of(&call), &call)->hits += counts[MOE_HIT];
    moe_counts_of(slots_of(&call), &call)->misses += visit->count - counts[MOE_HIT];

    call.part.kind = MOE_OWN_EXPERTS;
    submit_part((struct part){call, self, demands, counts[MOE_HIT]});
    for (demands += counts[MOE_HIT]; demands < visit->demands + visit->count - counts[MOE_CPU];
         demands++) {
        struct moe_call one = with_expert(call, demands);
        moe_upload(slots_of(&call), &one, costs);
        submit_part((struct part){one, self, demands, 1});
    }
    call.on_cpu = true;
    if (counts[MOE_CPU] > 0)
        submit_part((struct part){call, self, demands, counts[MOE_CPU], counts[MOE_UPLOAD] > 0});
}

static void dispatch(void *buffers[], void *argument)
{
    const struct moe_call *call = argument;
    struct moe_slots *slots = slots_of(call);
    if (call->lane->runtime->failed)
        return;
    struct moe_stopwatch watch = moe_task_stopwatch(call);
    struct moe_visit visit = list_demands(call, (void *)STARPU_VARIABLE_GET_PTR(buffers[0]));
    struct moe_costs costs = moe_costs_of_layer(call, gpu_of(call));
    pthread_mutex_lock(&slots->lock);
    moe_cache_assign(&slots->cache, &visit, costs);
    submit_parts(*call, &visit, costs);
    moe_warm(slots, call);
    pthread_mutex_unlock(&slots->lock);
    for (int i = 0; call->lane->runtime->setup.paged && i < visit.count; i++)
        if (visit.demands[i].way != MOE_HIT)
            moe_request_expert(call->lane->plan->network->model, &moe_call_node(call)->stage,
                               visit.demands[i].expert - visit.first_expert);
    moe_stopwatch_end(&watch);
}

static struct starpu_codelet dispatch_codelet = {
    .name = "dispatch", .cpu_funcs = {dispatch}, .nbuffers = STARPU_VARIABLE_NBUFFERS};

struct starpu_task *moe_hybrid_create(struct moe_call call)
{
    const struct moe_lane *lane = call.lane;
    const int *edges = moe_call_node(&call)->edges;
    int groups = moe_groups_port(&moe_call_node(&call)->stage);
    struct starpu_task *task =
        moe_task_of_call(&call, sizeof call, &dispatch_codelet, MOE_MAX_EDGES + 2);
    if (!task)
        return NULL;
    task->name = moe_task_name(&call);
    moe_task_attach(task, lane->buffers[lane->plan->nodes[edges[groups]].result], STARPU_R);
    for (int i = 0; i < MOE_MAX_EDGES; i++)
        if (edges[i] >= 0 && i != groups)
            moe_task_attach(task, lane->buffers[lane->plan->nodes[edges[i]].result], STARPU_R);
    moe_task_attach(task, lane->hybrid->turn, STARPU_W);
    moe_task_attach(task, lane->serial, STARPU_W);
    return task;
}

bool moe_hybrid_open_lane(struct moe_lane *lane, struct moe_error *error)
{
    struct moe_runtime *runtime = lane->runtime;
    struct moe_hybrid_lane *own = lane->hybrid =
        moe_new(&runtime->arena, struct moe_hybrid_lane, 1, error);
    if (!own || !(own->turn = moe_data_add_order(runtime, error)) ||
        !(own->opened = moe_data_add_order(runtime, error)) ||
        !(own->slots = moe_gpu_pin(runtime, MOE_MAX_EXPERTS * sizeof *own->slots, error)) ||
        !(own->workspace = moe_gpu_pin(runtime, lane->plan->hybrid_bytes, error)))
        return false;
    return (own->demands = moe_new(&runtime->arena, struct moe_demand, MOE_MAX_EXPERTS, error));
}
