/* Tensors as they lie on a GPU: see layout.h.
 *
 * A format is a case in a switch, not a template argument: all lanes take the same branch, and one
 * launch can then serve tensors of different formats. */
#pragma once

#include "codelets/cuda/quantized.cuh"

namespace moe_cuda
{

struct matrix {
    const uint8_t *data; /* NULL if the tensor is absent */
    size_t band_bytes, expert_stride;
    moe_format_id format;
    int columns, rows;
    int first_row, row_step; /* of the tensor's, if these are only some */
    int rest_at;             /* in a row of a quantized format, where the bodies end */
    const int32_t *slots;    /* if not NULL, expert e's matrix is number slots[e] */
};

struct weight {
    matrix values, bias;
    const float *factors; /* one for each expert, or NULL */
};

inline matrix matrix_of(const moe_tensor &tensor)
{
    if (!tensor.format)
        return {};
    const moe_layout *layout = tensor.format->layout;
    return {.data = static_cast<const uint8_t *>(tensor.data),
            .band_bytes = moe_cuda_band_bytes(&tensor),
            .expert_stride = moe_cuda_band_bytes(&tensor) * moe_cuda_bands(&tensor),
            .format = tensor.format->id,
            .columns = tensor.columns,
            .rows = tensor.rows,
            .row_step = 1,
            .rest_at = round_up(tensor.columns, STEP) / layout->values * moe_body_bytes(layout)};
}

inline weight weight_of(const moe_weight &source)
{
    moe_strided_rows selected = moe_selected_rows(&source);
    matrix values = matrix_of(source.matrix);
    values.first_row = selected.first;
    values.row_step = selected.step;
    values.rows = selected.count;
    return {.values = values,
            .bias = matrix_of(source.bias),
            .factors = static_cast<const float *>(source.factor.data)};
}

__host__ __device__ inline bool is_quantized(const matrix &matrix)
{
    return matrix.format >= MOE_Q8_0;
}

__device__ inline unsigned tensor_row(const matrix &matrix, int row)
{
    return matrix.first_row + row * matrix.row_step;
}

__device__ inline const uint8_t *band_of(const matrix &matrix, int expert, int row)
{
    int number = matrix.slots ? matrix.slots[expert] : expert;
    unsigned own = tensor_row(matrix, row), band = is_quantized(matrix) ? own / MOE_CUDA_BAND : own;
    return matrix.data + number * matrix.expert_stride + band * matrix.band_bytes;
}

__device__ inline const uint8_t *row_of(const matrix &matrix, int expert, int row)
{
    unsigned in_band = is_quantized(matrix) ? tensor_row(matrix, row) % MOE_CUDA_BAND : 0;
    return band_of(matrix, expert, row) + (size_t)in_band * MOE_QUAD_BYTES;
}

__device__ inline unsigned pack_halves(float low, float high)
{
    __half2_raw pair = __floats2half2_rn(low, high);
    return pair.x | (unsigned)pair.y << 16;
}

__device__ inline float from_bf16(unsigned bits)
{
    return __uint_as_float(bits << 16);
}

/* For biases and their like, which are always floats. */
__device__ inline float decode_one(const matrix &matrix, const uint8_t *row, int column)
{
    if (matrix.format == MOE_F32)
        return read<float>(row, column);
    unsigned bits = read<uint16_t>(row, column);
    return matrix.format == MOE_F16 ? from_f16(bits) : from_bf16(bits);
}

template <float (*widen)(unsigned)> __device__ eight widen_eight(uint4 pairs)
{
    return {.at = {widen(pairs.x), widen(pairs.x >> 16), widen(pairs.y), widen(pairs.y >> 16),
                   widen(pairs.z), widen(pairs.z >> 16), widen(pairs.w), widen(pairs.w >> 16)}};
}

/* `column` is a multiple of 8. */
__device__ inline eight eight_floats(const matrix &matrix, const uint8_t *row, int column)
{
    if (matrix.format == MOE_F32) {
        float4 a = read<float4>(row, floor_div(column, 4)),
               b = read<float4>(row, floor_div(column, 4) + 1);
        return {.at = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
    }
    uint4 pairs = read<uint4>(row, floor_div(column, 8));
    return matrix.format == MOE_F16 ? widen_eight<from_f16>(pairs) : widen_eight<from_bf16>(pairs);
}

/* As eight_floats, for any format. */
__device__ inline eight decode_eight(const matrix &matrix, const uint8_t *row, int column)
{
    if (!is_quantized(matrix))
        return eight_floats(matrix, row, column);
    eight values = {};
    with_format(matrix.format, [&](auto format) INLINED {
        values = unpack_eight<decltype(format)>({row, matrix.rest_at}, column);
    });
    return values;
}

__device__ inline float factor_of(const weight &weight, int expert)
{
    return weight.factors ? weight.factors[expert] : 1;
}

__device__ inline float bias_of(const weight &weight, int expert, int output)
{
    if (!weight.bias.data)
        return 0;
    return decode_one(weight.bias, row_of(weight.bias, 0, expert),
                      (int)tensor_row(weight.values, output));
}

/* factor * sum + bias */
__device__ inline float output_value(const weight &weight, int expert, int output, float sum)
{
    return fmaf(sum, factor_of(weight, expert), bias_of(weight, expert, output));
}

} // namespace moe_cuda
