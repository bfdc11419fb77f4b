/* Tensors as they lie on a GPU. Rows are aligned to 32 bytes, and padded with zeros.
 *
 * A format is a case in a switch, not a template argument: all lanes take the same branch, and one
 * launch can then serve tensors of different formats. */
#ifndef MOE_CUDA_MATRIX_CUH
#define MOE_CUDA_MATRIX_CUH

#include <cuda_fp16.h>

#include "codelets/cuda/warp.cuh"

namespace moe_cuda
{

struct matrix {
    const uint8_t *data; /* NULL if the tensor is absent */
    size_t stride;
    moe_format_id format;
    int columns, rows;
};

struct weight {
    matrix values, bias;
};

inline matrix matrix_of(const moe_tensor &tensor)
{
    if (!tensor.format)
        return {};
    return {static_cast<const uint8_t *>(tensor.data), moe_cuda_row_bytes(&tensor),
            tensor.format->id, tensor.columns, tensor.rows};
}

inline weight weight_of(const moe_weight &source)
{
    return {matrix_of(source.matrix), matrix_of(source.bias)};
}

/* The length of a row of int8 values. */
__host__ __device__ constexpr int padded(int columns)
{
    return round_up(columns, MOE_CUDA_STEP);
}

__device__ inline const uint8_t *row_of(const matrix &matrix, int expert, int row)
{
    return matrix.data + ((size_t)expert * matrix.rows + row) * matrix.stride;
}

/* Item `index` of type T, from memory that no kernel writes. */
template <class T> __device__ T read(const uint8_t *bytes, int index = 0)
{
    return __ldg(reinterpret_cast<const T *>(bytes) + index);
}

/* Of the low 16 bits. */
__device__ inline float from_f16(unsigned bits)
{
    return __half2float(__half_raw{(unsigned short)bits});
}

__device__ inline float from_bf16(unsigned bits)
{
    return __uint_as_float(bits << 16);
}

__device__ inline float q8_0_scale(const matrix &matrix, const uint8_t *row, int column)
{
    return from_f16(
        read<uint16_t>(row + padded(matrix.columns), floor_div(column, MOE_QUANT_BLOCK)));
}

__device__ inline float decode_one(const matrix &matrix, const uint8_t *row, int column)
{
    switch (matrix.format) {
    case MOE_F32:
        return read<float>(row, column);
    case MOE_F16:
        return from_f16(read<uint16_t>(row, column));
    case MOE_BF16:
        return from_bf16(read<uint16_t>(row, column));
    default:
        return (float)read<int8_t>(row, column) * q8_0_scale(matrix, row, column);
    }
}

template <float (*widen)(unsigned)> __device__ eight widen_eight(uint4 pairs)
{
    return {{widen(pairs.x), widen(pairs.x >> 16), widen(pairs.y), widen(pairs.y >> 16),
             widen(pairs.z), widen(pairs.z >> 16), widen(pairs.w), widen(pairs.w >> 16)}};
}

/* `column` is a multiple of 8. */
__device__ inline eight decode_eight(const matrix &matrix, const uint8_t *row, int column)
{
    switch (matrix.format) {
    case MOE_F32: {
        float4 a = read<float4>(row, floor_div(column, 4)),
               b = read<float4>(row, floor_div(column, 4) + 1);
        return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
    }
    case MOE_F16:
        return widen_eight<from_f16>(read<uint4>(row, floor_div(column, 8)));
    case MOE_BF16:
        return widen_eight<from_bf16>(read<uint4>(row, floor_div(column, 8)));
    default:
        uint2 q = read<uint2>(row, floor_div(column, 8));
        float scale = q8_0_scale(matrix, row, column);
        eight values;
#pragma unroll
        for (int i = 0; i < 8; i++)
            values.at[i] = (float)(int8_t)((i < 4 ? q.x : q.y) >> i % 4 * 8) * scale;
        return values;
    }
}

__device__ inline float bias_of(const weight &weight, int expert, int output)
{
    return weight.bias.data ? decode_one(weight.bias, row_of(weight.bias, 0, expert), output) : 0;
}

} // namespace moe_cuda

#endif
