/* Host routing. A stage is three tasks: its prologue, a dispatch and its epilogue. The dispatch
 * runs on the CPU, so StarPU brings it the groups. It submits a task for each expert in use, and
 * does not count as ended until they have. */
#include "runtime/core/internal.h"
#include "runtime/cpu/paging.h"

static void release(void *dispatch)
{
    starpu_task_end_dep_release(dispatch);
}

static void dispatch(void *buffers[], void *argument)
{
    struct moe_call call = *(const struct moe_call *)argument;
    struct moe_stopwatch watch = moe_task_stopwatch(&call);
    struct moe_runtime *runtime = call.lane->runtime;
    const struct moe_plan *plan = call.lane->plan;
    const struct moe_node *nodes = plan->network->nodes;
    struct moe_shape shape = nodes[moe_node_groups(&nodes[call.node])].stage.out;
    const int32_t *starts =
        moe_groups_view((void *)STARPU_VARIABLE_GET_PTR(buffers[0]), shape, &plan->limits).starts;
    struct starpu_task *self = starpu_task_get_current();
    for (int expert = 0; expert < shape.width && !runtime->failed; expert++) {
        call.part = (struct moe_part){MOE_ONE_EXPERT, expert, starts[expert + 1] - starts[expert]};
        if (call.part.places == 0)
            continue;
        if (runtime->setup.paged && plan->nodes[call.node].site.device == MOE_HOST)
            moe_request_expert(plan->network->model, &nodes[call.node].stage, expert);
        struct starpu_task *task = moe_task_create(call);
        if (task) {
            task->callback_func = release;
            task->callback_arg = self;
        }
        moe_task_submit_within(runtime, self, task);
    }
    moe_stopwatch_end(&watch);
}

static struct starpu_codelet dispatch_codelet = {
    .name = "dispatch", .cpu_funcs = {dispatch}, .nbuffers = 1, .modes = {STARPU_R}};

static struct starpu_task *create_dispatch(struct moe_call call)
{
    const struct moe_plan *plan = call.lane->plan;
    const struct moe_node *node = &plan->network->nodes[call.node];
    struct starpu_task *task = moe_task_of_call(&call, sizeof call, &dispatch_codelet, 1);
    if (!task)
        return NULL;
    task->name = moe_task_name(&call);
    task->handles[0] = call.lane->buffers[plan->nodes[moe_node_groups(node)].result]->handle;
    return task;
}

void moe_dispatch_create(struct moe_call call, struct starpu_task *tasks[MOE_DISPATCH_TASKS])
{
    call.part.kind = MOE_PROLOGUE;
    tasks[0] = moe_task_create(call);
    tasks[1] = create_dispatch(call);
    call.part.kind = MOE_EPILOGUE;
    tasks[2] = moe_task_create(call);
    if (tasks[0] && tasks[1] && tasks[2]) {
        starpu_task_declare_deps(tasks[1], 1, tasks[0]);
        starpu_task_declare_deps(tasks[2], 1, tasks[1]);
        return;
    }
    for (int i = 0; i < MOE_DISPATCH_TASKS; i++) {
        if (tasks[i])
            starpu_task_destroy(tasks[i]);
        tasks[i] = NULL;
    }
}
