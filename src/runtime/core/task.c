#include "runtime/core/task.h"

#include <stdlib.h>
#include <string.h>

#include "base/plain_locale.h"
#include "runtime/core/dispatch.h"
#include "runtime/core/fxt.h"
#include "runtime/core/scheduler.h"

/* The edges; then the batch, the result, the workspace, the state and two handles for order. */
enum { MAX_ACCESSES = MOE_MAX_EDGES + 6 };

struct accesses {
    struct access {
        const struct moe_data *data;
        enum starpu_data_access_mode mode;
        void *pointer; /* which of the job's pointers gets the address, or NULL */
    } items[MAX_ACCESSES];
    int count;
};

static void add(struct accesses *list, const struct moe_data *data,
                enum starpu_data_access_mode mode, void *pointer)
{
    if (data)
        list->items[list->count++] =
            (struct access){.data = data, .mode = mode, .pointer = pointer};
}

static const struct moe_data *state_of(const struct moe_buffer_set *set, int node)
{
    const struct moe_node *own = &set->plan->network->nodes[node];
    return own->source->op->state ? set->runtime->states[own->state] : NULL;
}

/* Different sequences write different pages, so decode locks no state. The lock only keeps a
 * prompt's chunks in order. */
static const struct moe_data *state_to_lock(const struct moe_buffer_set *set, int node)
{
    return set->plan->limits.decode ? NULL : state_of(set, node);
}

/* The one list of a stage's data, for both submitting and running it. */
static void list_accesses(const struct moe_call *call, struct moe_job *job, struct accesses *list)
{
    const struct moe_buffer_set *set = call->set;
    const struct moe_plan *plan = set->plan;
    const struct moe_node *node = moe_call_node(call);
    struct moe_node_plan own = plan->nodes[call->node];
    list->count = 0;
    add(list, set->batch, STARPU_R, (void *)&job->batch);
    for (int i = 0; i < MOE_MAX_EDGES; i++)
        if (node->edges[i] >= 0)
            add(list, set->buffers[plan->nodes[node->edges[i]].result], STARPU_R,
                i < MOE_MAX_INPUTS ? (void *)&job->in[i] : NULL);
    add(list, set->buffers[own.result], STARPU_W, (void *)&job->out);
    if (own.workspace >= 0)
        add(list, set->buffers[own.workspace],
            call->part.kind == MOE_EPILOGUE ? STARPU_RW : STARPU_W, (void *)&job->workspace);
    add(list, state_to_lock(set, call->node), STARPU_RW, NULL);
    add(list, set->serial, STARPU_W, NULL);
    if (call->run->kind == MOE_HOST_ROUTED)
        add(list, moe_dispatch_order(set), STARPU_W, NULL);
}

static int device_of(const struct moe_call *call)
{
    return call->on_cpu ? MOE_HOST : moe_call_device(call).id;
}

struct moe_job moe_task_job(const struct moe_call *call)
{
    const struct moe_buffer_set *set = call->set;
    int device = device_of(call);
    struct moe_job job = {.stage = moe_call_node(call)->stage,
                          .limits = &set->plan->limits,
                          .rows = call->rows,
                          .outputs_only = moe_plan_has_only_outputs(set->plan, call->node),
                          .faults = set->faults + (size_t)call->node * set->plan->limits.sequences,
                          .part = call->part};
    struct accesses list;
    list_accesses(call, &job, &list);
    for (const struct access *item = list.items; item < list.items + list.count; item++)
        if (item->pointer)
            memcpy(item->pointer, (const void *)&item->data->memory[device], sizeof(void *));
    const struct moe_node *node = moe_call_node(call);
    for (int i = 0; i < MOE_MAX_INPUTS; i++)
        if (job.in[i] && !moe_node_reads_all_rows(node, i))
            job.in[i] = (const char *)job.in[i] + moe_plan_output_offset(set->plan, node->edges[i]);
    if (state_of(set, call->node))
        job.state = state_of(set, call->node)->memory[device];
    if (call->run->kind == MOE_HOST_ROUTED || moe_call_device(call).cached)
        moe_dispatch_job(call, &job);
    if (moe_is_gpu(device))
        set->runtime->gpu.find_weights(call, &job);
    return job;
}

const char *moe_task_name(const struct moe_call *call)
{
    if (!call->set->is_recorded)
        return moe_call_node(call)->source->name->text;
    const struct moe_stage_facts *stage = &call->set->runtime->facts[call->node];
    return call->set->plan->limits.decode && stage->step_label ? stage->step_label : stage->label;
}

struct moe_stopwatch moe_task_stopwatch(const struct moe_call *call)
{
    struct moe_stopwatch watch = {.logs = call->set->is_recorded ? call->set->runtime->logs : NULL,
                                  .task = {.batch = call->batch, .stage = call->node}};
    moe_stopwatch_start(&watch);
    return watch;
}

static void run_on_cpu(void *buffers[], void *argument)
{
    (void)buffers;
    const struct moe_call *call = argument;
    call->set->runtime->cpu.run(call);
}

static void run_on_gpu(void *buffers[], void *argument)
{
    (void)buffers;
    const struct moe_call *call = argument;
    call->set->runtime->gpu.run(call);
}

/* The key of a task in its performance model. Tasks share a key if they have one routing mode and
 * kind of part, rows that agree within about 40%, and costs that agree within about 20%. */
static uint32_t footprint(struct starpu_task *task)
{
    const struct moe_call *call = task->cl_arg;
    const struct moe_node *nodes = call->set->plan->network->nodes;
    double cost = 1;
    for (int i = call->run->first; i < call->run->end; i++)
        cost += nodes[i].source->op->cost(&nodes[i].stage, call->position);
    uint32_t mode = call->set->plan->limits.routing << 3 | call->part.kind;
    return mode << 24 | (uint32_t)(2 * log2(call->rows + 1)) << 16 | (uint32_t)(4 * log2(cost));
}

/* StarPU holds on to codelets and models until it shuts down. */
static struct modelled {
    struct starpu_codelet codelet;
    struct starpu_perfmodel model;
    char symbol[96];
} of_ops[MOE_MAX_OPS], fused, chain;

static void init_codelet(struct modelled *it, const char *name, const char *kernels)
{
    snprintf(it->symbol, sizeof it->symbol, "moe_%s_%s", name, kernels);
    it->model = (struct starpu_perfmodel){
        .type = STARPU_HISTORY_BASED, .symbol = it->symbol, .footprint = footprint};
    it->codelet = (struct starpu_codelet){.name = name,
                                          .cpu_funcs = {run_on_cpu},
                                          .cuda_funcs = {run_on_gpu},
                                          .cuda_flags = {STARPU_CUDA_ASYNC},
                                          .nbuffers = STARPU_VARIABLE_NBUFFERS,
                                          .model = &it->model};
}

void moe_codelets_init(const char *kernels)
{
    for (int i = 0; moe_ops[i]; i++)
        init_codelet(&of_ops[i], moe_ops[i]->name, kernels);
    init_codelet(&fused, "fused", "cuda");
    init_codelet(&chain, "chain", kernels);
}

struct starpu_task *moe_task_of_call(const struct moe_call *call, size_t size,
                                     struct starpu_codelet *codelet, int handles)
{
    void *argument = malloc(size);
    if (!argument)
        return NULL;
    struct starpu_task *task = starpu_task_create();
    task->cl = codelet;
    task->priority = moe_call_node(call)->source->priority;
    task->cl_arg = memcpy(argument, call, size);
    task->cl_arg_size = size;
    task->cl_arg_free = 1;
    if (handles <= STARPU_NMAXBUFS)
        return task;
    task->dyn_handles = (starpu_data_handle_t *)calloc(handles, sizeof(starpu_data_handle_t));
    task->dyn_modes = calloc(handles, sizeof *task->dyn_modes);
    if (task->dyn_handles && task->dyn_modes) /* StarPU frees them with the task */
        return task;
    starpu_task_destroy(task);
    return NULL;
}

void moe_task_attach(struct starpu_task *task, const struct moe_data *data,
                     enum starpu_data_access_mode mode)
{
    if (!task || !data)
        return;
    STARPU_TASK_SET_HANDLE(task, data->handle, task->nbuffers);
    (task->dyn_modes ? task->dyn_modes : task->modes)[task->nbuffers] = mode;
    task->nbuffers++;
}

static struct starpu_task *create_stage(const struct moe_call *call)
{
    int index = 0;
    while (moe_ops[index] != moe_call_node(call)->source->op)
        index++;
    struct moe_job unused;
    struct accesses list;
    list_accesses(call, &unused, &list);
    struct starpu_task *task =
        moe_task_of_call(call, sizeof *call, &of_ops[index].codelet, list.count);
    for (int i = 0; i < list.count; i++)
        moe_task_attach(task, list.items[i].data, list.items[i].mode);
    if (task)
        task->name = moe_task_name(call);
    return task;
}

/* The task locks the states of all its stages, since the chunk before may have another plan, with
 * other runs. */
static struct starpu_task *create_fused(const struct moe_call *call)
{
    const struct moe_buffer_set *set = call->set;
    const struct moe_run *run = call->run;
    int states = 0;
    for (int i = run->first; i < run->end; i++)
        states += state_to_lock(set, i) != NULL;
    struct starpu_task *task = moe_task_of_call(
        call, sizeof *call, run->kind == MOE_FUSED ? &fused.codelet : &chain.codelet,
        run->use_count + states + 3);
    moe_task_attach(task, set->batch, STARPU_R);
    for (const struct moe_use *use = run->uses; use < run->uses + run->use_count; use++)
        moe_task_attach(task, set->buffers[use->buffer],
                        (use->reads ? STARPU_R : 0) | (use->writes ? STARPU_W : 0));
    for (int i = run->first; i < run->end; i++)
        moe_task_attach(task, state_to_lock(set, i), STARPU_RW);
    moe_task_attach(task, set->serial, STARPU_W);
    moe_dispatch_attach(task, call);
    return task;
}

struct starpu_task *moe_task_create(struct moe_call call)
{
    bool several = call.run->kind == MOE_FUSED || call.run->kind == MOE_CHAIN;
    struct starpu_task *task = several ? create_fused(&call) : create_stage(&call);
    moe_scheduler_bind(task, moe_queue_of(device_of(&call), MOE_COMPUTING));
    return task;
}

bool moe_task_try_submit(struct starpu_task *task)
{
    const struct moe_call *call = task ? task->cl_arg : NULL;
    locale_t own = moe_plain_begin(); /* a codelet's first task loads its performance model */
    bool submitted = call && moe_fxt_submit(task, call->batch, moe_call_node(call)->layer) == 0;
    moe_plain_end(own);
    if (task && !submitted)
        starpu_task_destroy(task);
    return submitted;
}

bool moe_task_submit(struct moe_buffer_set *set, struct starpu_task *task)
{
    const char *reason = task ? "no worker can run a stage" : "out of memory";
    if (moe_task_try_submit(task))
        return true;
    struct moe_error error;
    moe_error_set(&error, false, "%s", reason);
    moe_buffer_set_fail(set, &error);
    return false;
}

bool moe_task_submit_within(struct moe_buffer_set *set, struct starpu_task *parent,
                            struct starpu_task *task)
{
    starpu_task_end_dep_add(parent, 1);
    bool submitted = moe_task_submit(set, task);
    if (!submitted)
        starpu_task_end_dep_release(parent);
    return submitted;
}
