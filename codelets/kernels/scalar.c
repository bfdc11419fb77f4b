/* The reference kernels: plain loops, for any processor. */
#include "codelets/kernels/kernels.h"

#include "base/arith.h"
#include "base/half.h"

static void quantize(const float *values, struct moe_quant *blocks, int count)
{
    for (int b = 0; b < count / MOE_QUANT_BLOCK; b++, values += MOE_QUANT_BLOCK) {
        float largest = 0;
        for (int i = 0; i < MOE_QUANT_BLOCK; i++)
            if (fabsf(values[i]) > largest || isnan(values[i]))
                largest = fabsf(values[i]);
        float factor = 127 / largest;
        bool usable = isfinite(factor) && isfinite(largest);
        blocks[b].scale = largest / 127;
        for (int i = 0; i < MOE_QUANT_BLOCK; i++)
            blocks[b].q[i] = (int16_t)(usable ? lrintf(values[i] * factor) : 0);
    }
}

static float dot_q8_0(const struct moe_q8_0 *weights, const struct moe_quant *input, int depth)
{
    float sum = 0;
    for (int b = 0; b < depth / MOE_QUANT_BLOCK; b++) {
        int dot = 0;
        for (int i = 0; i < MOE_QUANT_BLOCK; i++)
            dot += weights[b].q[i] * input[b].q[i];
        sum += (float)dot * (moe_from_f16(weights[b].scale) * input[b].scale);
    }
    return sum;
}

static float dot_floats(const struct moe_format *format, const uint8_t *weights, const float *input,
                        int depth)
{
    float decoded[64], sum = 0;
    for (int at = 0; at < depth; at += MOE_COUNT(decoded)) {
        int count = moe_min(MOE_COUNT(decoded), depth - at);
        format->decode(weights + moe_format_bytes(format, at), decoded, count);
        for (int i = 0; i < count; i++)
            sum += decoded[i] * input[at + i];
    }
    return sum;
}

static void matmul(enum moe_format_id id, const struct moe_matmul_tile *tile)
{
    for (int output = 0; output < tile->outputs; output++) {
        const void *weights = tile->weights + output * tile->weight_stride;
        for (int row = 0; row < tile->rows; row++)
            tile->out[row * tile->out_stride + output] =
                id == MOE_Q8_0
                    ? dot_q8_0(weights, tile->inputs[row], tile->depth)
                    : dot_floats(&moe_formats[id], weights, tile->inputs[row], tile->depth);
    }
}

static void matmul_f32(const struct moe_matmul_tile *tile)
{
    matmul(MOE_F32, tile);
}

static void matmul_f16(const struct moe_matmul_tile *tile)
{
    matmul(MOE_F16, tile);
}

static void matmul_bf16(const struct moe_matmul_tile *tile)
{
    matmul(MOE_BF16, tile);
}

static void matmul_q8_0(const struct moe_matmul_tile *tile)
{
    matmul(MOE_Q8_0, tile);
}

static void swiglu(const float *gate, float *up, int count)
{
    for (int i = 0; i < count; i++)
        up[i] *= gate[i] / (1 + expf(-gate[i]));
}

static void half_product(const struct moe_half_product *product)
{
    size_t width = product->width;
    for (int row = 0; row < product->rows; row++) {
        const float *left = product->left + row * product->left_stride;
        float *out = product->out + row * width;
        for (size_t j = 0; j < width; j++)
            out[j] = product->keep ? product->keep[row] * out[j] : 0;
        for (int i = 0; i < product->depth; i++)
            for (size_t j = 0; j < width; j++)
                out[j] += left[i] * moe_from_f16(product->halves[i * width + j]);
    }
}

static float softmax_block(float *scores, int visible, struct moe_softmax *state)
{
    float largest = state->largest, sum = 0;
    for (int i = 0; i < visible; i++)
        largest = fmaxf(largest, scores[i]);
    for (int i = 0; i < MOE_KV_BLOCK; i++) {
        scores[i] = i < visible ? expf(scores[i] - largest) : 0;
        sum += scores[i];
    }
    float keep = expf(state->largest - largest);
    *state = (struct moe_softmax){largest, state->sum * keep + sum};
    return keep;
}

void moe_kernels_scalar(struct moe_kernels *kernels)
{
    *kernels = (struct moe_kernels){
        .quantize = quantize,
        .matmul = {[MOE_F32] = matmul_f32,
                   [MOE_F16] = matmul_f16,
                   [MOE_BF16] = matmul_bf16,
                   [MOE_Q8_0] = matmul_q8_0},
        .swiglu = swiglu,
        .half_product = half_product,
        .softmax_block = softmax_block,
    };
}
