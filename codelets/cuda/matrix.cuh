/* Tensors as they lie on a GPU. Rows are aligned to 32 bytes, and padded with zeros.
 *
 * A format is a case in a switch, not a template argument: all lanes take the same branch, and one
 * launch can then serve tensors of different formats. */
#ifndef MOE_CUDA_MATRIX_CUH
#define MOE_CUDA_MATRIX_CUH

#include "codelets/cuda/quantized.cuh"

namespace moe_cuda
{

struct matrix {
    const uint8_t *data; /* NULL if the tensor is absent */
    size_t stride, expert_stride;
    moe_format_id format;
    int columns, rows;
    int row_bytes;
    int rest_at;          /* in a row of a quantized format, where the bodies end */
    const int32_t *slots; /* if not NULL, expert e's matrix is number slots[e] */
};

struct weight {
    matrix values, bias;
    int first_bias, bias_step;
    const float *factors; /* one for each expert, or NULL */
};

/* The length of a row of int8 values. */
__host__ __device__ constexpr int padded(int columns)
{
    return round_up(columns, MOE_CUDA_STEP);
}

inline int count_padded_blocks(const moe_tensor &tensor)
{
    return padded(tensor.columns) / tensor.format->layout->values;
}

inline matrix matrix_of(const moe_tensor &tensor)
{
    if (!tensor.format)
        return {};
    size_t stride = moe_cuda_row_bytes(&tensor);
    return {.data = static_cast<const uint8_t *>(tensor.data),
            .stride = stride,
            .expert_stride = stride * tensor.rows,
            .format = tensor.format->id,
            .columns = tensor.columns,
            .rows = tensor.rows,
            .row_bytes = (int)stride,
            .rest_at = count_padded_blocks(tensor) * moe_body_bytes(tensor.format->layout)};
}

inline weight weight_of(const moe_weight &source)
{
    moe_slice slice = moe_slice_of(&source);
    matrix values = matrix_of(source.matrix);
    values.data += slice.first * values.stride;
    values.stride *= slice.step;
    values.rows = slice.count;
    return {values, matrix_of(source.bias), slice.first, slice.step,
            static_cast<const float *>(source.factor.data)};
}

__host__ __device__ inline bool is_quantized(const matrix &matrix)
{
    return matrix.format >= MOE_Q8_0;
}

__device__ inline const uint8_t *row_of(const matrix &matrix, int expert, int row)
{
    int number = matrix.slots ? matrix.slots[expert] : expert;
    return matrix.data + number * matrix.expert_stride + row * matrix.stride;
}

__device__ inline float from_bf16(unsigned bits)
{
    return __uint_as_float(bits << 16);
}

__device__ inline float q8_0_scale(const matrix &matrix, const uint8_t *row, int column)
{
    return from_f16(read<uint16_t>(row + matrix.rest_at, floor_div(column, MOE_QUANT_BLOCK)));
}

/* The four values from `column`, a multiple of 4, of a quantized row. */
__device__ inline float4 decode_four(const matrix &matrix, const uint8_t *row, int column)
{
    unpacked<1> four = {};
    with_layout(matrix.format, [&](const moe_layout &layout) INLINED {
        unpack_half(layout, {row, matrix.rest_at}, column / MOE_HALF_BLOCK * MOE_HALF_BLOCK,
                    column % MOE_HALF_BLOCK / 4, &four);
    });
    auto value = [&](int i) {
        return (float)(int8_t)(*four.levels >> 8 * i) * four.scale + four.offset;
    };
    return {value(0), value(1), value(2), value(3)};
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
    return {{widen(pairs.x), widen(pairs.x >> 16), widen(pairs.y), widen(pairs.y >> 16),
             widen(pairs.z), widen(pairs.z >> 16), widen(pairs.w), widen(pairs.w >> 16)}};
}

/* `column` is a multiple of 8. */
__device__ inline eight eight_floats(const matrix &matrix, const uint8_t *row, int column)
{
    if (matrix.format == MOE_F32) {
        float4 a = read<float4>(row, floor_div(column, 4)),
               b = read<float4>(row, floor_div(column, 4) + 1);
        return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
    }
    uint4 pairs = read<uint4>(row, floor_div(column, 8));
    return matrix.format == MOE_F16 ? widen_eight<from_f16>(pairs) : widen_eight<from_bf16>(pairs);
}

/* Likewise, in any format. */
__device__ inline eight decode_eight(const matrix &matrix, const uint8_t *row, int column)
{
    if (!is_quantized(matrix))
        return eight_floats(matrix, row, column);
    float4 a = decode_four(matrix, row, column), b = decode_four(matrix, row, column + 4);
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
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
                      weight.first_bias + output * weight.bias_step);
}

} // namespace moe_cuda

#endif
