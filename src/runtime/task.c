/* A node of the plan as a StarPU task: its codelet, its data, and the job that it runs. */
#include <stdlib.h>
#include <string.h>

#include "runtime/internal.h"

enum {
    MAX_OPS = 64,
    MAX_ACCESSES = MOE_MAX_EDGES + 2 * MOE_MAX_WEIGHTS + 5,
};

struct accesses {
    struct {
        starpu_data_handle_t handle;
        enum starpu_data_access_mode mode;
        void *pointer; /* which of the job's pointers gets the address, or NULL */
    } items[MAX_ACCESSES];
    int count;
};

static void add(struct accesses *list, const struct moe_data *data,
                enum starpu_data_access_mode mode, void *pointer)
{
    if (!data)
        return;
    list->items[list->count].handle = data->handle;
    list->items[list->count].mode = mode;
    list->items[list->count++].pointer = pointer;
}

/* The one list of a task's data, for both submitting and running it. */
static void list_accesses(const struct moe_call *call, struct moe_job *job, struct accesses *list)
{
    const struct moe_lane *lane = call->lane;
    const struct moe_plan *plan = lane->plan;
    const struct moe_node *node = &plan->network->nodes[call->node];
    struct moe_node_buffers own = plan->nodes[call->node];
    list->count = 0;
    add(list, lane->batch, STARPU_R, (void *)&job->batch);
    for (int i = 0; i < MOE_MAX_EDGES; i++)
        if (node->edges[i] >= 0)
            add(list, lane->buffers[plan->nodes[node->edges[i]].result], STARPU_R,
                i < MOE_MAX_INPUTS ? (void *)&job->in[i] : NULL);
    for (int i = 0; i < MOE_MAX_WEIGHTS; i++) {
        struct moe_tensor *parts[] = {&job->stage.weights[i].matrix, &job->stage.weights[i].bias};
        for (int part = 0; part < MOE_COUNT(parts); part++)
            if (node->tensors[i][part] >= 0)
                add(list, lane->runtime->tensors[node->tensors[i][part]], STARPU_R,
                    (void *)&parts[part]->data);
    }
    add(list, lane->buffers[own.result], STARPU_W, (void *)&job->out);
    if (own.workspace >= 0)
        add(list, lane->buffers[own.workspace], STARPU_W, (void *)&job->workspace);
    add(list, lane->runtime->states[call->node], STARPU_RW, (void *)&job->state);
    add(list, lane->chain, STARPU_RW, NULL);
}

static void run_on_cpu(void *buffers[], void *argument)
{
    const struct moe_call *call = argument;
    struct moe_runtime *runtime = call->lane->runtime;
    const struct moe_node *node = &call->lane->plan->network->nodes[call->node];
    if (runtime->failed)
        return;
    struct moe_leader *leader = &runtime->leaders[starpu_worker_get_id()];
    leader->stage = node->source->name->text;
    struct moe_job job = {node->stage, &call->lane->plan->limits, .rows = call->rows,
                          .kernels = runtime->setup.kernels, .crew = &leader->crew};
    struct accesses list;
    list_accesses(call, &job, &list);
    for (int i = 0; i < list.count; i++) {
        void *address = (void *)STARPU_VARIABLE_GET_PTR(buffers[i]);
        if (list.items[i].pointer)
            memcpy(list.items[i].pointer, (void *)&address, sizeof address);
    }

    struct moe_error error;
    bool ok = node->source->op->cpu(&job, &error) || moe_node_blame(node, &error);
    if (moe_interrupted()) /* tiles were skipped, so the result and any complaint mean nothing */
        ok = moe_fail(&error, "interrupted");
    if (!ok)
        moe_runtime_fail(runtime, &error);
    else if (node->stage.out.kind == MOE_GROUPS && job.rows == job.batch->count)
        moe_tally_add(&runtime->tallies[call->node],
                      moe_groups_view(job.out, node->stage.out.width).starts);
}

static uint32_t footprint(struct starpu_task *task)
{
    return ((const struct moe_call *)task->cl_arg)->footprint;
}

/* StarPU holds on to codelets and models until it shuts down. */
static struct {
    struct starpu_codelet codelet;
    struct starpu_perfmodel model;
    char symbol[96];
} codelets[MAX_OPS];

void moe_codelets_init(const char *kernels)
{
    for (int i = 0; i < MAX_OPS && moe_ops[i]; i++) {
        snprintf(codelets[i].symbol, sizeof codelets[i].symbol, "moe_%s_%s", moe_ops[i]->name,
                 kernels);
        codelets[i].model = (struct starpu_perfmodel){
            .type = STARPU_HISTORY_BASED, .symbol = codelets[i].symbol, .footprint = footprint};
        codelets[i].codelet = (struct starpu_codelet){.name = moe_ops[i]->name,
                                                      .cpu_funcs = {run_on_cpu},
                                                      .nbuffers = STARPU_VARIABLE_NBUFFERS,
                                                      .model = &codelets[i].model};
    }
}

static struct starpu_codelet *codelet_of(const struct moe_op *op)
{
    int index = 0;
    while (moe_ops[index] != op)
        index++;
    return &codelets[index].codelet;
}

struct starpu_task *moe_task_create(struct moe_call *call)
{
    const struct moe_blueprint_stage *source = call->lane->plan->network->nodes[call->node].source;
    struct moe_job unused;
    struct accesses list;
    list_accesses(call, &unused, &list);

    struct starpu_task *task = starpu_task_create();
    task->cl = codelet_of(source->op);
    task->name = source->name->text;
    task->priority = source->priority;
    task->cl_arg = call;
    task->nbuffers = list.count;
    if (list.count > STARPU_NMAXBUFS) { /* StarPU frees these with the task */
        task->dyn_handles =
            (starpu_data_handle_t *)calloc(list.count, sizeof(starpu_data_handle_t));
        task->dyn_modes = calloc(list.count, sizeof *task->dyn_modes);
        if (!task->dyn_handles || !task->dyn_modes) {
            starpu_task_destroy(task);
            return NULL;
        }
    }
    for (int i = 0; i < list.count; i++) {
        STARPU_TASK_SET_HANDLE(task, list.items[i].handle, i);
        STARPU_TASK_SET_MODE(task, list.items[i].mode, i);
    }
    return task;
}
