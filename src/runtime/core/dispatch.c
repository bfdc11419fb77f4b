#include "runtime/core/dispatch.h"

#include "runtime/core/pager.h"
#include "runtime/core/scheduler.h"

/* A buffer set's dispatcher. A dispatch task writes `experts` and `slots`, and then submits the
 * parts that read them. The epilogue reads `slots` too. The epilogues and the dispatches all write
 * the handle `order`, and a dispatch ends only after its parts. So the next dispatch begins only
 * when all those have ended. */
struct moe_dispatcher {
    struct moe_data *order; /* see moe_dispatch_order */
    /* These put MOE_ALONE last: on the stage's own device, and in a hybrid stage on the CPU. */
    struct moe_data *first_part, *first_cpu_part;
    struct moe_paged_matrices paged;
    struct moe_demand *experts;
    int most_experts; /* of any stage */
    /* With an expert cache, these two are pinned. */
    int32_t *slots; /* a table for the dispatches, and then one for each exchange */
    void *cpu_workspace;
};

static int count_most_experts(const struct moe_plan *plan)
{
    int most = 0;
    for (const struct moe_run *run = plan->runs; run < plan->runs + plan->run_count; run++)
        for (int i = run->first; i < run->end; i++)
            if (run->kind == MOE_HOST_ROUTED || plan->nodes[i].exchange)
                most = moe_max(most, moe_groups_shape(&plan->network->nodes[i].stage).width);
    return most;
}

bool moe_dispatch_open_set(struct moe_buffer_set *set, struct moe_error *error)
{
    struct moe_runtime *runtime = set->runtime;
    const struct moe_plan *plan = set->plan;
    int experts = count_most_experts(plan);
    if (experts == 0)
        return true;
    struct moe_dispatcher *own = set->dispatcher =
        moe_new(&runtime->arena, struct moe_dispatcher, 1, error);
    if (!own || !(own->order = moe_data_add_order(runtime, error)) ||
        !(own->first_part = moe_data_add_order(runtime, error)) ||
        !(own->first_cpu_part = moe_data_add_order(runtime, error)) ||
        !moe_paged_matrices_init(&own->paged, runtime, error) ||
        !(own->experts = moe_new(&runtime->arena, struct moe_demand, experts, error)))
        return false;
    own->most_experts = experts;
    if (!runtime->config->placement.caches)
        return (own->slots = moe_new(&runtime->arena, int32_t, experts, error));
    size_t table_bytes = experts * sizeof *own->slots;
    return (own->slots = moe_shared_memory(runtime, (1 + plan->exchanges) * table_bytes, error)) &&
           (own->cpu_workspace = moe_shared_memory(runtime, plan->hybrid_bytes, error));
}

const struct moe_data *moe_dispatch_order(const struct moe_buffer_set *set)
{
    return set->dispatcher->order;
}

int32_t *moe_dispatch_table(const struct moe_call *call)
{
    const struct moe_dispatcher *own = call->set->dispatcher;
    return own->slots + (size_t)call->set->plan->nodes[call->node].exchange * own->most_experts;
}

void moe_dispatch_job(const struct moe_call *call, struct moe_job *job)
{
    const struct moe_dispatcher *own = call->set->dispatcher;
    struct moe_node_device where = moe_call_device(call);
    if (where.id == MOE_HOST || where.cached)
        job->locations = (struct moe_expert_locations){.slots = moe_dispatch_table(call),
                                                       .cpu_results = own->cpu_workspace};
    if (call->on_cpu)
        job->workspace = own->cpu_workspace;
    if (moe_is_paged(call) && (where.id == MOE_HOST || call->on_cpu))
        moe_paged_matrices_use(&own->paged, call, &job->stage);
}

/* ---- The parts ---- */

struct part_task {
    struct moe_call call;
    struct moe_expert_part part;
    struct starpu_task *dispatch;
    int64_t start; /* on a GPU */
    struct moe_stopwatch watch;
};

static struct moe_call with_expert(struct moe_call call, const struct moe_demand *expert)
{
    call.part = (struct moe_part){
        .kind = MOE_ONE_EXPERT, .expert = expert->expert, .assignments = expert->tokens};
    call.slot = expert->slot;
    return call;
}

/* A hybrid stage has no task for its prologue, since each device needs its own. */
static void run_prologue(const struct part_task *task, void (*run)(const struct moe_call *call))
{
    struct moe_call prologue = task->call;
    prologue.part.kind = MOE_PROLOGUE;
    if (moe_call_device(&task->call).cached && task->part.pace != MOE_ALONE)
        run(&prologue);
}

static double seconds_since(int64_t start)
{
    return 1e-9 * (double)(moe_nanoseconds() - start);
}

static void run_part_on_cpu(void *buffers[], void *argument)
{
    (void)buffers;
    const struct part_task *task = argument;
    const struct moe_expert_part *part = &task->part;
    const struct moe_cpu_backend *cpu = &task->call.set->runtime->cpu;
    run_prologue(task, cpu->run_stage);
    int at_once = part->pace == MOE_ONE_BY_ONE ? 1 : part->count;
    for (int i = 0; i < part->count; i += at_once) {
        struct moe_call call =
            part->pace == MOE_ONE_BY_ONE ? with_expert(task->call, &part->experts[i]) : task->call;
        int64_t start = part->timer ? moe_nanoseconds() : 0;
        cpu->run_stage(&call);
        if (part->timer)
            part->timer(&call, &part->experts[i], at_once, seconds_since(start));
    }
}

static void run_part_on_gpu(void *buffers[], void *argument)
{
    (void)buffers;
    struct part_task *task = argument;
    const struct moe_gpu_backend *gpu = &task->call.set->runtime->gpu;
    task->start = moe_nanoseconds();
    run_prologue(task, gpu->run);
    if (task->part.count == 0)
        return;
    if (moe_call_device(&task->call).cached) /* otherwise the GPU times the whole stage */
        task->watch = moe_task_stopwatch(&task->call);
    gpu->run(&task->call);
}

static void end_part(void *argument)
{
    struct part_task *task = argument;
    const struct moe_expert_part *part = &task->part;
    moe_stopwatch_end(&task->watch);
    if (part->timer && task->start && part->count > 0)
        part->timer(&task->call, part->experts, part->count, seconds_since(task->start));
    starpu_task_end_dep_release(task->dispatch);
}

static struct starpu_codelet part_codelet = {.name = "experts",
                                             .cpu_funcs = {run_part_on_cpu},
                                             .cuda_funcs = {run_part_on_gpu},
                                             .cuda_flags = {STARPU_CUDA_ASYNC},
                                             .nbuffers = STARPU_VARIABLE_NBUFFERS};

static struct part_task part_of(const struct moe_dispatch *dispatch, struct moe_expert_part part)
{
    struct part_task own = {.call = *dispatch->call, .part = part, .dispatch = dispatch->task};
    own.call.on_cpu = part.on_cpu;
    own.call.part.kind = MOE_OWN_EXPERTS;
    if (part.pace == MOE_ALONE)
        own.call = with_expert(own.call, part.experts);
    return own;
}

void moe_dispatch_run_on_cpu(const struct moe_dispatch *dispatch, struct moe_expert_part part)
{
    struct part_task own = part_of(dispatch, part);
    run_part_on_cpu(NULL, &own);
}

void moe_dispatch_submit(const struct moe_dispatch *dispatch, struct moe_expert_part part)
{
    struct part_task own = part_of(dispatch, part);
    struct moe_buffer_set *set = own.call.set;
    struct starpu_task *task = moe_task_of_call(&own.call, sizeof own, &part_codelet,
                                                1 + (part.slot_data ? part.count : 0));
    moe_task_attach(task,
                    part.on_cpu ? set->dispatcher->first_cpu_part : set->dispatcher->first_part,
                    part.pace == MOE_ALONE ? STARPU_R : STARPU_W);
    double predicted = 0;
    for (const struct moe_demand *it = part.experts; it < part.experts + part.count; it++) {
        predicted += part.on_cpu ? it->cpu : it->gpu;
        if (part.slot_data)
            moe_task_attach(task, part.slot_data[it->slot], STARPU_R);
    }
    moe_scheduler_bind(
        task, moe_queue_of(part.on_cpu ? MOE_HOST : moe_call_device(&own.call).id, MOE_COMPUTING));
    if (task) {
        task->name = moe_task_name(&own.call);
        task->predicted = 1e6 * predicted;
        task->callback_func = end_part;
        task->callback_arg = task->cl_arg;
    }
    moe_task_submit_within(set, dispatch->task, task);
}

/* Moves the experts that are ready to the front, and returns how many they are. */
static int put_ready_first(const struct moe_call *call, struct moe_expert_part part)
{
    int ready = 0;
    for (int i = 0; i < part.count; i++) {
        struct moe_demand own = part.experts[i];
        if (!moe_pager_is_ready(call, own.expert))
            continue;
        part.experts[i] = part.experts[ready];
        part.experts[ready++] = own;
    }
    return ready;
}

static void fetch(const struct moe_call *call, struct moe_demand *expert)
{
    expert->slot = moe_pager_fetch(call, expert->expert);
    moe_paged_matrices_set(&call->set->dispatcher->paged, call, expert->expert, expert->slot);
}

/* A hybrid stage's table tells the GPU where the results are, so it cannot leave any expert out of
 * a part that is together. */
void moe_dispatch_submit_paged(const struct moe_dispatch *dispatch, struct moe_expert_part part)
{
    const struct moe_call *call = dispatch->call;
    struct moe_expert_part first = part;
    first.slot_data = moe_pager_handles(call->set->runtime);
    first.count = part.pace == MOE_ALONE ? 0 : put_ready_first(call, part);
    if (part.on_cpu && first.count < part.count)
        first.pace = MOE_ONE_BY_ONE;
    for (int i = 0; !part.on_cpu && i < part.count; i++)
        dispatch->slots[part.experts[i].expert] = i < first.count ? MOE_ON_CPU : MOE_BY_ITSELF;
    for (int i = 0; i < first.count; i++)
        fetch(call, &part.experts[i]);
    if (first.count > 0 || part.on_cpu) /* a hybrid stage's has the prologue */
        moe_dispatch_submit(dispatch, first);
    struct moe_expert_part one = first;
    one.pace = MOE_ALONE;
    one.count = 1;
    for (one.experts += first.count; one.experts < part.experts + part.count; one.experts++) {
        fetch(call, one.experts);
        moe_dispatch_submit(dispatch, one);
    }
}

/* ---- The dispatch ---- */

static bool routes_each_alone(const struct moe_call *call)
{
    return call->set->plan->limits.routing == MOE_ROUTING_HOST;
}

static void assign_paged(const struct moe_dispatch *dispatch)
{
    const struct moe_call *call = dispatch->call;
    moe_pager_lock(call);
    moe_pager_visit(call, dispatch->experts, dispatch->count);
    moe_dispatch_submit_paged(
        dispatch,
        (struct moe_expert_part){.pace = routes_each_alone(call) ? MOE_ALONE : MOE_TOGETHER,
                                 .experts = dispatch->experts,
                                 .count = dispatch->count});
    moe_pager_read_ahead(call);
    moe_pager_unlock(call);
}

static void assign_each_alone(const struct moe_dispatch *dispatch)
{
    for (struct moe_demand *it = dispatch->experts; it < dispatch->experts + dispatch->count;
         it++) {
        dispatch->slots[it->expert] = MOE_BY_ITSELF;
        moe_dispatch_submit(dispatch,
                            (struct moe_expert_part){.pace = MOE_ALONE, .experts = it, .count = 1});
    }
}

struct moe_dispatch moe_dispatch_list(const struct moe_call *call)
{
    const struct moe_node *node = moe_call_node(call);
    struct moe_shape shape = moe_groups_shape(&node->stage);
    const void *groups = moe_buffer_set_result(call->set, moe_node_groups(node))->memory[MOE_HOST];
    const int32_t *starts = moe_sorted_tokens_view(groups, shape, &call->set->plan->limits).starts;
    struct moe_dispatch dispatch = {.call = call,
                                    .task = starpu_task_get_current(),
                                    .experts = call->set->dispatcher->experts,
                                    .slots = moe_dispatch_table(call)};
    for (int expert = 0; expert < shape.width; expert++)
        if (starts[expert + 1] > starts[expert])
            dispatch.experts[dispatch.count++] = (struct moe_demand){
                .expert = expert, .tokens = starts[expert + 1] - starts[expert]};
    return dispatch;
}

static void run_dispatch(void *buffers[], void *argument)
{
    (void)buffers;
    const struct moe_call *call = argument;
    if (call->set->failed)
        return;
    struct moe_stopwatch watch = moe_task_stopwatch(call);
    struct moe_dispatch dispatch = moe_dispatch_list(call);
    if (moe_call_device(call).cached)
        call->set->runtime->gpu.assign_experts(&dispatch);
    else if (moe_is_paged(call))
        assign_paged(&dispatch);
    else
        assign_each_alone(&dispatch);
    moe_stopwatch_end(&watch);
}

static struct starpu_codelet dispatch_codelet = {
    .name = "dispatch", .cpu_funcs = {run_dispatch}, .nbuffers = STARPU_VARIABLE_NBUFFERS};

static const struct moe_data *cache_of(const struct moe_call *call)
{
    return call->set->runtime->caches[moe_call_device(call).id];
}

void moe_dispatch_attach(struct starpu_task *task, const struct moe_call *call)
{
    if (call->run->has_exchanges)
        moe_task_attach(task, cache_of(call), STARPU_W);
}

/* A dispatch needs the groups on the host, and for a hybrid stage the other inputs too. */
static struct starpu_task *create_dispatch(const struct moe_call *call)
{
    const struct moe_node *node = moe_call_node(call);
    bool is_hybrid = moe_call_device(call).cached;
    struct starpu_task *task =
        moe_task_of_call(call, sizeof *call, &dispatch_codelet, MOE_MAX_EDGES + 3);
    for (int i = 0; i < MOE_MAX_EDGES; i++)
        if (node->edges[i] >= 0 && (i == moe_groups_port(&node->stage) || is_hybrid))
            moe_task_attach(task, moe_buffer_set_result(call->set, node->edges[i]), STARPU_R);
    moe_task_attach(task, call->set->serial, STARPU_W);
    moe_task_attach(task, call->set->dispatcher->order, STARPU_W);
    if (is_hybrid)
        moe_task_attach(task, cache_of(call), STARPU_R);
    if (task)
        task->name = moe_task_name(call);
    return task;
}

int moe_dispatch_create(struct moe_call call, struct starpu_task *tasks[MOE_DISPATCH_TASKS])
{
    int count = 0;
    call.part.kind = MOE_PROLOGUE;
    if (!moe_call_device(&call).cached)
        tasks[count++] = moe_task_create(call);
    tasks[count++] = create_dispatch(&call);
    call.part.kind = MOE_EPILOGUE;
    tasks[count++] = moe_task_create(call);
    return count;
}
