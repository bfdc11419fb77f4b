/* In a small step, hybrid stages stay inside the CUDA graph, since a task takes longer to start
 * than a layer does to run. The graph's task submits one CPU task, its *partner*. For each hybrid
 * stage the two make an *exchange*, through a mailbox in pinned memory:
 *
 *     GPU:      ... router ─► deliver inputs ─► cached experts ─► wait ─► sum ...
 *                                 │ request                        ▲ answer
 *     partner:  next table ─►   wait ───────► the other experts ───┴─► frequencies, prefetch
 *
 * A stage's table says which of its experts the GPU takes, and from which slots. The partner writes
 * it one exchange ahead, so the GPU never waits for it. The cache holds those slots until the
 * stage's experts have run, which the next request or the end of the graph shows.
 *
 * Nothing can deadlock. The partner calls no function of CUDA's, waits for nothing but its graph,
 * and answers even if the batch has failed. A GPU runs one such graph at a time, and no dispatch
 * meanwhile: see moe_dispatch_attach. Nor does any other batch keep the workers, since a step never
 * runs beside a chunk. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <sched.h>

#include "codelets/cuda/mailbox.h"
#include "runtime/cpu/team.h"
#include "runtime/gpu/private.h"

enum {
    NOT_LAUNCHED = INT32_MAX, /* in place of a request */
    PATIENT_SPINS = 1 << 20,  /* about 0.5 ms; a yield can give the core away for a time slice */
};

/* Each word holds the number of the latest exchange, and is 0 when a graph is launched. */
struct moe_mailbox {
    _Alignas(MOE_CACHE_LINE) _Atomic uint32_t request;
    _Alignas(MOE_CACHE_LINE) _Atomic uint32_t answer;
};

bool moe_mailbox_open(struct moe_buffer_set *set, struct moe_error *error)
{
    return set->plan->exchanges == 0 ||
           (set->gpu->mailbox = moe_gpu_pin(set->runtime, sizeof(struct moe_mailbox), error));
}

static uint32_t exchange_of(const struct moe_call *call)
{
    return call->set->plan->nodes[call->node].exchange;
}

/* ---- The GPU's side, as it is captured ---- */

static struct moe_cuda_signal signal_of(const struct moe_call *call, _Atomic uint32_t *word)
{
    return (struct moe_cuda_signal){.word = (uint32_t *)word, .value = exchange_of(call)};
}

bool moe_mailbox_add_request(const struct moe_call *call, cudaStream_t stream,
                             struct moe_error *error)
{
    const int *edges = moe_call_node(call)->edges;
    void *on_host[MOE_MAX_INPUTS] = {NULL};
    for (int i = 0; i < MOE_MAX_INPUTS; i++)
        if (edges[i] >= 0)
            on_host[i] = moe_buffer_set_result(call->set, edges[i])->memory[MOE_HOST];
    struct moe_cuda_context context;
    struct moe_job job = moe_gpu_job(call, stream, &context);
    context.stamps = NULL; /* the stage has not begun */
    moe_cuda_deliver_inputs(&job, on_host, signal_of(call, &call->set->gpu->mailbox->request));
    return moe_cuda_check(context.status, "launching a kernel", error);
}

/* A function of the driver's comes through the runtime, so that nothing links against the driver.
 */
static cudaError_t find_in_driver(const char *name, void **function)
{
#if CUDART_VERSION >= 12050
    return cudaGetDriverEntryPointByVersion(name, function, 12000, cudaEnableDefault, NULL);
#else
    return cudaGetDriverEntryPoint(name, function, cudaEnableDefault, NULL);
#endif
}

static bool add_stream_wait(struct moe_cuda_signal signal, cudaStream_t stream,
                            struct moe_error *error)
{
    __typeof__(cuStreamWaitValue32) *wait_for_value = NULL;
    cudaError_t status = find_in_driver("cuStreamWaitValue32", (void **)&wait_for_value);
    if (status == cudaSuccess && !wait_for_value)
        status = cudaErrorNotSupported;
    if (status == cudaSuccess)
        status = (cudaError_t)wait_for_value(stream, (CUdeviceptr)signal.word, signal.value,
                                             CU_STREAM_WAIT_VALUE_EQ);
    return moe_cuda_check(status, "capturing a wait for the CPU", error);
}

/* A kernel that spins lets the next one start early, which saves 5 us on an H200. But a card that
 * drives a display has a watchdog, which would kill that kernel if the process were stopped for
 * some seconds. There the stream itself waits. */
bool moe_mailbox_add_wait(const struct moe_call *call, cudaStream_t stream, struct moe_error *error)
{
    struct moe_cuda_signal answer = signal_of(call, &call->set->gpu->mailbox->answer);
    int has_watchdog, number = call->set->runtime->gpus[moe_call_device(call).id]->number;
    if (!moe_cuda_check(cudaDeviceGetAttribute(&has_watchdog, cudaDevAttrKernelExecTimeout, number),
                        "being described", error))
        return false;
    if (has_watchdog)
        return add_stream_wait(answer, stream, error);
    struct moe_cuda_context context;
    moe_gpu_job(call, stream, &context);
    context.stamps = NULL;
    moe_cuda_await_host(&context, answer);
    return moe_cuda_check(context.status, "launching a kernel", error);
}

/* ---- The partner ---- */

/* The call of the first hybrid stage from `node` on. If there is none, its node is the run's end.
 */
static struct moe_call stage_from(const struct moe_call *run, int node)
{
    struct moe_call call = *run;
    for (call.node = node; call.node < run->run->end && !exchange_of(&call);)
        call.node++;
    return call;
}

static bool await_request(const struct moe_call *stage)
{
    const struct moe_mailbox *mailbox = stage->set->gpu->mailbox;
    for (int64_t spins = 0; atomic_load(&mailbox->request) < exchange_of(stage); spins++)
        if (spins > PATIENT_SPINS)
            sched_yield();
    return atomic_load(&mailbox->request) != NOT_LAUNCHED;
}

static void answer(struct moe_call stage)
{
    struct moe_buffer_set *set = stage.set;
    stage.rows = moe_call_rows(&stage);
    struct moe_dispatch dispatch = moe_dispatch_list(&stage);
    moe_hybrid_run_misses(&dispatch);
    atomic_store(&set->gpu->mailbox->answer, exchange_of(&stage));
    if (moe_hybrid_update_cache(&dispatch)) /* the prefetch needs a worker */
        moe_teams_dismiss(set->runtime->teams, 1);
}

static void run_partner(void *buffers[], void *argument)
{
    (void)buffers;
    const struct moe_call *run = argument;
    for (struct moe_call stage = stage_from(run, run->node), next; stage.node < run->run->end;
         stage = next) {
        next = stage_from(run, stage.node + 1);
        if (next.node < run->run->end)
            moe_hybrid_hold(&next);
        if (!await_request(&stage))
            return;
        answer(stage);
    }
}

static struct starpu_codelet partner_codelet = {
    .name = "partner", .cpu_funcs = {run_partner}, .nbuffers = STARPU_VARIABLE_NBUFFERS};

static void end_partner(void *graph)
{
    starpu_task_end_dep_release(graph);
}

static void end_graph(void *call)
{
    moe_hybrid_release(call);
}

bool moe_mailbox_begin(const struct moe_call *run)
{
    struct moe_mailbox *mailbox = run->set->gpu->mailbox;
    mailbox->request = 0;
    mailbox->answer = 0;
    struct moe_call first = stage_from(run, run->node);
    moe_hybrid_hold(&first);
    struct starpu_task *graph = starpu_task_get_current();
    graph->epilogue_callback_func = end_graph;
    graph->epilogue_callback_arg = graph->cl_arg;
    struct starpu_task *partner = moe_task_of_call(run, sizeof *run, &partner_codelet, 0);
    if (partner) {
        partner->callback_func = end_partner;
        partner->callback_arg = graph;
    }
    return moe_task_submit_within(run->set, graph, partner);
}

void moe_mailbox_cancel(const struct moe_call *run)
{
    run->set->gpu->mailbox->request = NOT_LAUNCHED;
}
