/* Turns a tensor's rows from GGUF's layout into the one that matrix.cuh reads. */
#include "codelets/cuda/matrix.cuh"

using namespace moe_cuda;

namespace
{

constexpr int THREADS = 256, ROW_ALIGNMENT = 32;

/* Sizes are in 16-bit words, the alignment of a GGUF block. */
struct repacking {
    const uint16_t *in;
    uint4 *out;
    size_t pieces; /* of 16 bytes */
    int in_stride, out_stride, columns;
    moe_format_id format;
};

/* Which word of a GGUF row goes to word `at`, or -1 for padding. */
__device__ int source_of(const repacking &work, int at)
{
    constexpr int VALUES = MOE_QUANT_BLOCK / 2, BLOCK = sizeof(moe_q8_0) / 2;
    if (work.format != MOE_Q8_0)
        return at < work.in_stride ? at : -1;
    int scale = at - padded(work.columns) / 2, block = scale < 0 ? at / VALUES : scale;
    if (block >= work.columns / MOE_QUANT_BLOCK)
        return -1;
    return block * BLOCK + (scale < 0 ? 1 + at % VALUES : 0);
}

KERNEL(THREADS, 1) repack(ARGUMENT repacking work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    size_t piece = (size_t)blockIdx.x * THREADS + thread();
    if (piece >= work.pieces)
        return;
    const uint16_t *row = work.in + piece * 8 / work.out_stride * work.in_stride;
    int first = (int)(piece * 8 % work.out_stride);
    unsigned pairs[4] = {};
#pragma unroll
    for (int i = 0; i < 8; i++) {
        int source = source_of(work, first + i);
        if (source >= 0)
            pairs[i / 2] |= (unsigned)row[source] << i % 2 * 16;
    }
    work.out[piece] = {pairs[0], pairs[1], pairs[2], pairs[3]};
}

} // namespace

size_t moe_cuda_row_bytes(const moe_tensor *tensor)
{
    int columns = tensor->format->int8 ? padded(tensor->columns) : round_up(tensor->columns, 8);
    return moe_round_up(moe_format_bytes(tensor->format, columns), ROW_ALIGNMENT);
}

void moe_cuda_repack(moe_cuda_context *context, const moe_tensor *source, void *out)
{
    size_t row_bytes = moe_cuda_row_bytes(source);
    repacking work = {
        .in = static_cast<const uint16_t *>(source->data),
        .out = static_cast<uint4 *>(out),
        .pieces = row_bytes / sizeof(uint4) * source->rows * source->count,
        .in_stride = (int)moe_format_bytes(source->format, source->columns) / 2,
        .out_stride = (int)row_bytes / 2,
        .columns = source->columns,
        .format = source->format->id,
    };
    launch(context, repack, {(work.pieces + THREADS - 1) / THREADS, THREADS}, work);
}
