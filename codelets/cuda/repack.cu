/* Turns a tensor's rows from GGUF's layout into the one that matrix.cuh reads. */
#include "codelets/cuda/matrix.cuh"

using namespace moe_cuda;

namespace
{

constexpr int THREADS = 256, ROW_ALIGNMENT = 32;

struct repacking {
    const uint8_t *in;
    uint4 *out;
    size_t pieces; /* of 16 bytes */
    int in_stride, out_stride;
    int blocks, block_bytes; /* a row of floats is one block, all body */
    int body, body_bytes, rest_at;
};

/* Which byte of a GGUF row goes to byte `at`, or -1 for padding. */
__device__ int source_of(const repacking &work, int at)
{
    int size = work.body_bytes, start = work.body;
    if (at >= work.rest_at) {
        at -= work.rest_at;
        size = work.block_bytes - work.body_bytes;
        start = work.body ? 0 : work.body_bytes;
    }
    return at < work.blocks * size ? at / size * work.block_bytes + start + at % size : -1;
}

KERNEL(THREADS, 1) repack(ARGUMENT repacking work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    size_t piece = (size_t)blockIdx.x * THREADS + thread(), start = piece * sizeof(uint4);
    if (piece >= work.pieces)
        return;
    const uint8_t *row = work.in + start / work.out_stride * work.in_stride;
    int first = (int)(start % work.out_stride);
    unsigned bytes[4] = {};
#pragma unroll
    for (int i = 0; i < 16; i++) {
        int source = source_of(work, first + i);
        if (source >= 0)
            bytes[i / 4] |= (unsigned)row[source] << i % 4 * 8;
    }
    work.out[piece] = {bytes[0], bytes[1], bytes[2], bytes[3]};
}

} // namespace

size_t moe_cuda_row_bytes(const moe_tensor *tensor)
{
    int columns = tensor->format->int8 ? padded(tensor->columns) : round_up(tensor->columns, 8);
    return moe_round_up(moe_format_bytes(tensor->format, columns), ROW_ALIGNMENT);
}

void moe_cuda_repack(moe_cuda_context *context, const moe_tensor *source, void *out)
{
    const moe_layout *layout = source->format->layout;
    int in_stride = (int)moe_format_bytes(source->format, source->columns);
    size_t row_bytes = moe_cuda_row_bytes(source);
    bool quantized = source->format->int8;
    repacking work = {
        .in = static_cast<const uint8_t *>(source->data),
        .out = static_cast<uint4 *>(out),
        .pieces = row_bytes / sizeof(uint4) * source->rows * source->count,
        .in_stride = in_stride,
        .out_stride = (int)row_bytes,
        .blocks = quantized ? in_stride / layout->bytes : 1,
        .block_bytes = quantized ? layout->bytes : in_stride,
        .body = layout->body,
        .body_bytes = quantized ? moe_body_bytes(layout) : in_stride,
        .rest_at = quantized ? matrix_of(*source).rest_at : in_stride,
    };
    launch(context, repack, {(work.pieces + THREADS - 1) / THREADS, THREADS}, work);
}
