/* Writes a stage's inputs to the host's memory. One kernel takes them all, where the bus's engine
 * would need a node of the graph for each. A block takes an input. */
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
};

KERNEL(THREADS, 1) deliver(ARGUMENT delivery work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    const delivery::input &input = work.inputs[blockIdx.x];
    int count = ceil_div(input.fixed_bytes + *work.rows * input.row_bytes, sizeof(uint4));
    for (int i = thread(); i < count; i += THREADS)
        input.to[i] = input.from[i];
}

} // namespace

void moe_cuda_deliver_inputs(const moe_job *job, void *const to[MOE_MAX_INPUTS])
{
    delivery work = {.rows = job->cuda->rows};
    int count = 0;
    for (int i = 0; i < MOE_MAX_INPUTS; i++) {
        if (!job->in[i])
            continue;
        int fixed_bytes = (int)moe_value_bytes(job->stage.in[i], job->limits, 0);
        work.inputs[count++] = {
            .from = static_cast<const uint4 *>(job->in[i]),
            .to = static_cast<uint4 *>(to[i]),
            .fixed_bytes = fixed_bytes,
            .row_bytes = (int)moe_value_bytes(job->stage.in[i], job->limits, 1) - fixed_bytes};
    }
    launch(job->cuda, deliver, {.blocks = count, .threads = THREADS}, work);
}
