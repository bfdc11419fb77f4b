/* The matrix-vector product of decode. A block stages its input; then a warp takes a row. */
#ifndef MOE_CUDA_STREAM_CUH
#define MOE_CUDA_STREAM_CUH

#include "codelets/cuda/matmul.cuh"

namespace moe_cuda
{

constexpr int STREAM_WARPS = 8, STREAM_THREADS = STREAM_WARPS * WARP;
constexpr int STREAM_BLOCKS = 4;

/* Shared memory for the int8 form of one row. */
__host__ __device__ constexpr size_t staged_bytes(int width)
{
    return padded(width) + padded(width) / MOE_QUANT_BLOCK * sizeof(float);
}

/* Row `index` of those that `stage_rows` was given. */
__device__ inline operand staged_row(float *values, int width, int index)
{
    int8_t *q = static_cast<int8_t *>(ptx::shared_memory()) + index * staged_bytes(width);
    return {values + (size_t)index * width, q, reinterpret_cast<float *>(q + padded(width)), width};
}

/* Rounds `count` rows into shared memory. All of the block must call. */
__device__ inline void stage_rows(float *values, int width, int count)
{
    for (int row = 0; row < count; row++) {
        operand in = staged_row(values, width, row);
        for (int first = warp() * WARP * 8; first < width; first += STREAM_THREADS * 8) {
            int column = first + lane() * 8;
            quantize_eight(load_eight(in.values + column, width - column), column, width, in.q,
                           in.scales);
        }
    }
    __syncthreads();
}

__device__ inline bool needs_staging(const weight &weight)
{
    return weight.values.data && is_quantized(weight.values);
}

/* Sets a warp's row on its way while the block stages the input. */
__device__ inline void prefetch_row(const weight &weight, int expert, int output)
{
    if (weight.values.data && output < weight.values.rows)
        warp_prefetch(row_of(weight.values, expert, output), weight.values.row_bytes);
}

/* A lane reads 16 bytes at a time, and has four such reads in flight before it uses one. */
__device__ inline float lane_dot_q8_0(const matrix &matrix, const uint8_t *row, const operand &in)
{
    constexpr int READS = 4, ACROSS = WARP * sizeof(int4);
    float sum = 0;
    for (int first = lane() * (int)sizeof(int4); first < in.width; first += READS * ACROSS) {
        int4 q[READS] = {};
        float scales[READS] = {};
#pragma unroll
        for (int i = 0, column = first; i < READS; i++, column += ACROSS)
            if (column < in.width) {
                q[i] = read<int4>(row + column);
                scales[i] = q8_0_scale(matrix, row, column);
            }
#pragma unroll
        for (int i = 0, column = first; i < READS; i++, column += ACROSS)
            if (column < in.width) {
                int4 x = *reinterpret_cast<const int4 *>(in.q + column);
                int dot = __dp4a(q[i].x, x.x, __dp4a(q[i].y, x.y, 0));
                dot = __dp4a(q[i].z, x.z, __dp4a(q[i].w, x.w, dot));
                sum = fmaf((float)dot, scales[i] * in.scales[floor_div(column, MOE_QUANT_BLOCK)],
                           sum);
            }
    }
    return sum;
}

/* A lane takes half a block at a time, so neighbours share the bytes that hold both halves. */
UNPACKING float lane_dot_quantized(const matrix &matrix, const uint8_t *row, const operand &in)
{
    float sum = 0;
    with_layout(matrix.format, [&](const moe_layout &layout) INLINED {
#pragma unroll 1
        for (int column = lane() * MOE_HALF_BLOCK; column < in.width;
             column += WARP * MOE_HALF_BLOCK) {
            unpacked<4> half;
            unpack_half(layout, {row, matrix.rest_at}, column, 0, &half);
            int4 x = *reinterpret_cast<const int4 *>(in.q + column);
            const int inputs[] = {x.x, x.y, x.z, x.w};
            int dot = 0, total = 0;
#pragma unroll
            for (int i = 0; i < 4; i++) {
                dot = __dp4a((int)half.levels[i], inputs[i], dot);
                total = __dp4a((int)EACH_BYTE, inputs[i], total);
            }
            float value = (float)dot * half.scale;
            if (moe_has_offsets(&layout))
                value = fmaf((float)total, half.offset, value);
            sum = fmaf(value, in.scales[floor_div(column, MOE_QUANT_BLOCK)], sum);
        }
    });
    return sum;
}

/* Every lane gets one output of weight in + bias. */
UNPACKING float project(const weight &weight, int expert, int output, const operand &in)
{
    const uint8_t *row = row_of(weight.values, expert, output);
    float sum = 0;
    if (weight.values.format == MOE_Q8_0)
        sum = lane_dot_q8_0(weight.values, row, in);
    else if (is_quantized(weight.values))
        sum = lane_dot_quantized(weight.values, row, in);
    else
        for (int column = lane() * 8; column < in.width; column += WARP * 8)
            sum = add_products(eight_floats(weight.values, row, column),
                               load_eight(in.values + column, in.width - column), sum);
    return fmaf(warp_sum(sum), factor_of(weight, expert), bias_of(weight, expert, output));
}

} // namespace moe_cuda

#endif
