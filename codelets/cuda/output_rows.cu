/* Copies the output rows of a result, for the stages that compute only those. A block takes a row.
 */
#include "codelets/cuda/warp.cuh"

using namespace moe_cuda;

namespace
{

constexpr int THREADS = 256;

struct copying {
    const moe_batch *batch;
    const uint32_t *from;
    uint32_t *to;
    int row_words;
};

KERNEL(THREADS, 1) copy_outputs(ARGUMENT copying work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    size_t index = blockIdx.x;
    if ((int)index >= work.batch->output_count)
        return;
    size_t row = moe_batch_outputs(work.batch)[index];
    for (int i = thread(); i < work.row_words; i += THREADS)
        work.to[index * work.row_words + i] = work.from[row * work.row_words + i];
}

} // namespace

void moe_cuda_copy_outputs(const moe_job *job, size_t offset)
{
    auto *from = static_cast<uint32_t *>(job->out);
    int row_words = (int)(moe_value_bytes(job->stage.out, job->limits, 1) / sizeof *from);
    launch(job->cuda, copy_outputs, {.blocks = job->limits->outputs, .threads = THREADS},
           copying{.batch = job->batch,
                   .from = from,
                   .to = from + offset / sizeof *from,
                   .row_words = row_words});
}
