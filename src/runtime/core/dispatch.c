#include "runtime/core/dispatch.h"

#include "runtime/core/paging.h"
#include "runtime/core/scheduler.h"

/* A buffer set's dispatcher. A dispatch task writes `experts` and `slots`, and then submits the
 * parts that read them. The epilogue reads `slots` too. The epilogues and the dispatches all write
 * the handle `order`, and a dispatch ends only after its parts. So the next dispatch begins only
 * when all those have ended. An upkeep reads `experts`, and is kept between two dispatches by
 * `upkeep_order`. */
struct moe_dispatcher {
    struct moe_data *order;        /* see moe_dispatch_order */
    struct moe_data *first_part;   /* orders MOE_TOGETHER before MOE_ALONE */
    struct moe_data *upkeep_order; /* NULL without an expert cache */
    struct moe_demand *experts;
    int count; /* of `experts` */
    /* A dispatch sets one of these two, and the run that closes it clears them. */
    struct starpu_task *hold;
    bool ran_cached;
    /* With an expert cache, these two are pinned. */
    int32_t *slots;
    void *cpu_workspace;
};

bool moe_dispatch_open_set(struct moe_buffer_set *set, struct moe_error *error)
{
    struct moe_runtime *runtime = set->runtime;
    const struct moe_plan *plan = set->plan;
    int experts = 0;
    for (const struct moe_run *run = plan->runs; run < plan->runs + plan->run_count; run++)
        if (run->kind == MOE_HOST_ROUTED)
            experts =
                moe_max(experts, moe_groups_shape(&plan->network->nodes[run->first].stage).width);
    if (experts == 0)
        return true;
    struct moe_dispatcher *own = set->dispatcher =
        moe_new(&runtime->arena, struct moe_dispatcher, 1, error);
    if (!own || !(own->order = moe_data_add_order(runtime, error)) ||
        !(own->first_part = moe_data_add_order(runtime, error)) ||
        !(own->experts = moe_new(&runtime->arena, struct moe_demand, experts, error)))
        return false;
    if (!runtime->config->placement.caches)
        return (own->slots = moe_new(&runtime->arena, int32_t, experts, error));
    return (own->upkeep_order = moe_data_add_order(runtime, error)) &&
           (own->slots = moe_shared_memory(runtime, experts * sizeof *own->slots, error)) &&
           (own->cpu_workspace = moe_shared_memory(runtime, plan->hybrid_bytes, error));
}

const struct moe_data *moe_dispatch_order(const struct moe_buffer_set *set)
{
    return set->dispatcher->order;
}

void moe_dispatch_job(const struct moe_call *call, struct moe_job *job)
{
    const struct moe_dispatcher *own = call->set->dispatcher;
    struct moe_node_device where = moe_call_device(call);
    if (where.id == MOE_HOST || where.cached)
        job->locations =
            (struct moe_expert_locations){.slots = own->slots, .cpu_results = own->cpu_workspace};
    if (call->on_cpu)
        job->workspace = own->cpu_workspace;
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
    if (task->call.run->is_closed_by_graph) { /* one graph has the prologue and the experts */
        gpu->run(&task->call);
        return;
    }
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

/* The part has a record of its own, so the dispatch's ends here. */
void moe_dispatch_run_on_cpu(struct moe_dispatch *dispatch, struct moe_expert_part part)
{
    struct part_task own = part_of(dispatch, part);
    moe_stopwatch_end(&dispatch->watch);
    dispatch->watch.logs = NULL;
    run_part_on_cpu(NULL, &own);
}

void moe_dispatch_submit(const struct moe_dispatch *dispatch, struct moe_expert_part part)
{
    struct part_task own = part_of(dispatch, part);
    struct moe_buffer_set *set = own.call.set;
    if (own.call.run->is_closed_by_graph && !part.on_cpu)
        set->dispatcher->ran_cached = true;
    struct starpu_task *task = moe_task_of_call(&own.call, sizeof own, &part_codelet,
                                                1 + (part.slot_data ? part.count : 0));
    if (!part.on_cpu)
        moe_task_attach(task, set->dispatcher->first_part,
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

/* ---- Holding slots, by a task that reads them, runs nowhere, and is kept from ending ---- */

static struct starpu_codelet hold_codelet = {
    .name = "hold", .where = STARPU_NOWHERE, .nbuffers = STARPU_VARIABLE_NBUFFERS};

static void begin_hold(void *dispatch)
{
    starpu_task_end_dep_release(dispatch);
}

void moe_dispatch_hold(const struct moe_dispatch *dispatch, struct moe_expert_part part)
{
    struct moe_buffer_set *set = dispatch->call->set;
    if (part.count == 0)
        return;
    struct starpu_task *task =
        moe_task_of_call(dispatch->call, sizeof *dispatch->call, &hold_codelet, part.count);
    for (int i = 0; i < part.count; i++)
        moe_task_attach(task, part.slot_data[part.experts[i].slot], STARPU_R);
    if (task) {
        task->prologue_callback_func = begin_hold;
        task->prologue_callback_arg = dispatch->task;
        starpu_task_end_dep_add(task, 1);
    }
    if (moe_task_submit_within(set, dispatch->task, task))
        set->dispatcher->hold = task;
}

/* ---- The runs that open and close ---- */

void moe_dispatch_let_go(void *set)
{
    struct moe_dispatcher *own = ((struct moe_buffer_set *)set)->dispatcher;
    if (!own)
        return;
    struct starpu_task *hold = own->hold;
    own->hold = NULL;
    own->ran_cached = false;
    if (hold)
        starpu_task_end_dep_release(hold);
}

bool moe_dispatch_ran_cached(const struct moe_buffer_set *set)
{
    return set->dispatcher->ran_cached;
}

void moe_dispatch_attach(struct starpu_task *task, const struct moe_call *call)
{
    if (call->run->opens || call->run->closes)
        moe_task_attach(task, call->set->dispatcher->order, STARPU_W);
    if (task && call->run->closes) {
        task->epilogue_callback_func = moe_dispatch_let_go;
        task->epilogue_callback_arg = call->set;
    }
}

/* ---- The dispatch ---- */

/* Under host routing each expert is a part. Otherwise those in memory go first and together, while
 * the others are read from the disk. */
static void assign_on_one_device(const struct moe_dispatch *dispatch)
{
    const struct moe_call *call = dispatch->call;
    const struct moe_plan *plan = call->set->plan;
    bool pages = plan->schedule.paged && moe_call_device(call).id == MOE_HOST;
    bool each_alone = plan->limits.routing == MOE_ROUTING_HOST;
    const struct moe_demand *end = dispatch->experts + dispatch->count;
    for (const struct moe_demand *it = dispatch->experts; it < end; it++) {
        bool missing = pages && moe_request_expert(plan->network->model,
                                                   &moe_call_node(call)->stage, it->expert);
        dispatch->slots[it->expert] = missing || each_alone ? MOE_BY_ITSELF : MOE_ON_CPU;
    }
    if (!each_alone)
        moe_dispatch_submit(dispatch, (struct moe_expert_part){.pace = MOE_TOGETHER,
                                                               .experts = dispatch->experts,
                                                               .count = dispatch->count});
    for (const struct moe_demand *it = dispatch->experts; it < end; it++)
        if (dispatch->slots[it->expert] == MOE_BY_ITSELF)
            moe_dispatch_submit(
                dispatch, (struct moe_expert_part){.pace = MOE_ALONE, .experts = it, .count = 1});
}

/* A dispatch of the experts that were last found in use, with its watch started. */
static struct moe_dispatch dispatch_of(const struct moe_call *call)
{
    const struct moe_dispatcher *own = call->set->dispatcher;
    return (struct moe_dispatch){.call = call,
                                 .task = starpu_task_get_current(),
                                 .experts = own->experts,
                                 .count = own->count,
                                 .slots = own->slots,
                                 .watch = moe_task_stopwatch(call)};
}

static void list_experts_in_use(const struct moe_call *call)
{
    struct moe_dispatcher *own = call->set->dispatcher;
    const struct moe_node *node = moe_call_node(call);
    struct moe_shape shape = moe_groups_shape(&node->stage);
    const void *groups = moe_buffer_set_result(call->set, moe_node_groups(node))->memory[MOE_HOST];
    const int32_t *starts = moe_sorted_tokens_view(groups, shape, &call->set->plan->limits).starts;
    own->count = 0;
    for (int expert = 0; expert < shape.width; expert++)
        if (starts[expert + 1] > starts[expert])
            own->experts[own->count++] = (struct moe_demand){
                .expert = expert, .tokens = starts[expert + 1] - starts[expert]};
}

static void run_dispatch(void *buffers[], void *argument)
{
    (void)buffers;
    const struct moe_call *call = argument;
    if (call->set->failed)
        return;
    list_experts_in_use(call);
    struct moe_dispatch dispatch = dispatch_of(call);
    if (moe_call_device(call).cached)
        call->set->runtime->gpu.assign_experts(&dispatch);
    else
        assign_on_one_device(&dispatch);
    moe_stopwatch_end(&dispatch.watch);
}

static void run_upkeep(void *buffers[], void *argument)
{
    (void)buffers;
    const struct moe_call *call = argument;
    if (call->set->failed)
        return;
    struct moe_dispatch dispatch = dispatch_of(call);
    call->set->runtime->gpu.update_cache(&dispatch);
    moe_stopwatch_end(&dispatch.watch);
}

static struct starpu_codelet dispatch_codelet = {
    .name = "dispatch", .cpu_funcs = {run_dispatch}, .nbuffers = STARPU_VARIABLE_NBUFFERS};

static struct starpu_codelet upkeep_codelet = {
    .name = "upkeep", .cpu_funcs = {run_upkeep}, .nbuffers = STARPU_VARIABLE_NBUFFERS};

/* A task that uses the buffer set's list of experts, with room for `more_handles`. */
static struct starpu_task *create_with_list(const struct moe_call *call,
                                            struct starpu_codelet *codelet, int more_handles)
{
    struct starpu_task *task = moe_task_of_call(call, sizeof *call, codelet, 2 + more_handles);
    moe_task_attach(task, call->set->dispatcher->upkeep_order, STARPU_W);
    moe_task_attach(task, call->set->serial, STARPU_W);
    if (task)
        task->name = moe_task_name(call);
    return task;
}

/* A dispatch needs the groups on the host, and for a hybrid stage the other inputs too. StarPU
 * brings them, unless an opening run has. */
static struct starpu_task *create_dispatch(const struct moe_call *call)
{
    const struct moe_node *node = moe_call_node(call);
    int groups = moe_groups_port(&node->stage);
    int edges = call->run->is_closed_by_graph ? 0 : MOE_MAX_EDGES;
    struct starpu_task *task = create_with_list(call, &dispatch_codelet, edges + 1);
    for (int i = 0; i < edges; i++)
        if (node->edges[i] >= 0 && (i == groups || moe_call_device(call).cached))
            moe_task_attach(task, moe_buffer_set_result(call->set, node->edges[i]), STARPU_R);
    moe_task_attach(task, call->set->dispatcher->order, STARPU_W);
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
    tasks[count++] = call.run->is_closed_by_graph ? create_with_list(&call, &upkeep_codelet, 0)
                                                  : moe_task_create(call);
    return count;
}
