/* embedding: a block for each row. */
#include "codelets/cuda/matrix.cuh"

using namespace moe_cuda;

namespace
{

constexpr int THREADS = 256;

struct lookup {
    const moe_batch *batch;
    bool outputs_only;
    const int32_t *rows;
    weight table;
    float scale;
    float *out;
};

KERNEL(THREADS, 1) embedding(ARGUMENT lookup work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    int row = (int)blockIdx.x, width = work.table.values.columns;
    if (row >= *work.rows)
        return;
    const uint8_t *entry =
        row_of(work.table.values, 0,
               work.batch->rows[moe_batch_row(work.batch, work.outputs_only, row)].token);
    float scale = work.scale * factor_of(work.table, 0);
    for (int at = thread() * 8; at < width; at += THREADS * 8) {
        eight values = decode_eight(work.table.values, entry, at);
#pragma unroll
        for (float &value : values.at)
            value *= scale;
        store_eight(work.out + (size_t)row * width + at, width - at, values);
    }
}

void launch_all(const moe_job *job)
{
    launch(job->cuda, embedding, {.blocks = job->rows, .threads = THREADS},
           lookup{.batch = job->batch,
                  .outputs_only = job->outputs_only,
                  .rows = job->cuda->rows,
                  .table = weight_of(*job->stage.weights),
                  .scale = (float)*job->stage.options,
                  .out = static_cast<float *>(job->out)});
}

} // namespace

extern "C" const moe_cuda_op moe_cuda_embedding = {.launch = launch_all};
