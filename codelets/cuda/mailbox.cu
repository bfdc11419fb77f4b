/* Kernels that pass a stage to the host and wait for its answer. One kernel takes all the inputs,
 * where the bus's engine would need a node of the graph for each. */
#include "codelets/cuda/warp.cuh"

extern "C" {
#include "codelets/cuda/mailbox.h"
}

using namespace moe_cuda;

namespace
{

constexpr int THREADS = 512;

struct delivery {
    const int32_t *rows;
    struct input {
        const uint4 *from;
        uint4 *to;
        int fixed_bytes, row_bytes;
    } inputs[MOE_MAX_INPUTS];
    int count;
    moe_cuda_signal signal;
};

KERNEL(THREADS, 1) deliver(ARGUMENT delivery work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    int rows = *work.rows;
    await_inputs();
    for (const delivery::input *input = work.inputs; input < work.inputs + work.count; input++) {
        int quads = ceil_div(input->fixed_bytes + rows * input->row_bytes, sizeof(uint4));
        for (int i = thread(); i < quads; i += THREADS)
            input->to[i] = input->from[i];
    }
    __syncthreads();
    if (thread() == 0)
        ptx::publish_to_host(work.signal.word, work.signal.value);
}

/* A look across the bus is slow, so the first is made while the kernel before still runs. */
KERNEL(WARP, 1) await_host(ARGUMENT moe_cuda_signal signal, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    auto is_due = [&] { return thread() == 0 && ptx::read_from_host(signal.word) != signal.value; };
    bool waits = is_due();
    await_inputs();
    while (waits)
        waits = is_due();
}

} // namespace

void moe_cuda_deliver_inputs(const moe_job *job, void *const to[MOE_MAX_INPUTS],
                             moe_cuda_signal signal)
{
    delivery work = {.rows = job->cuda->rows, .signal = signal};
    for (int i = 0; i < MOE_MAX_INPUTS; i++) {
        if (!job->in[i])
            continue;
        int fixed_bytes = (int)moe_value_bytes(job->stage.in[i], job->limits, 0);
        work.inputs[work.count++] = {
            .from = static_cast<const uint4 *>(job->in[i]),
            .to = static_cast<uint4 *>(to[i]),
            .fixed_bytes = fixed_bytes,
            .row_bytes = (int)moe_value_bytes(job->stage.in[i], job->limits, 1) - fixed_bytes};
    }
    launch(job->cuda, deliver, {.blocks = 1, .threads = THREADS}, work);
}

void moe_cuda_await_host(moe_cuda_context *context, moe_cuda_signal signal)
{
    launch(context, await_host, {.blocks = 1, .threads = WARP}, signal);
}
