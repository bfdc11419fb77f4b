/* The reference kernels: plain loops, for any processor. */
#include "codelets/kernels/kernels.h"

#include "base/arith.h"
#include "formats/blocks.h"
#include "formats/half.h"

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
        int sums[2] = {0};
        for (int i = 0; i < MOE_QUANT_BLOCK; i++) {
            blocks[b].q[i] = (int8_t)(usable ? lrintf(values[i] * factor) : 0);
            sums[i / MOE_HALF_BLOCK] += blocks[b].q[i];
        }
        moe_quant_set_sums(&blocks[b], sums[0], sums[1]);
    }
}

static float dot_block(const struct moe_unpacked *weights, const struct moe_quant *input)
{
    float sum = 0;
    for (int half = 0; half < 2; half++) {
        int dot = 0;
        for (int i = half * MOE_HALF_BLOCK; i < (half + 1) * MOE_HALF_BLOCK; i++)
            dot += weights->levels[i] * input->q[i];
        sum +=
            (float)dot * weights->scales[half] + input->sums[1 + half].sum * weights->offsets[half];
    }
    return sum * input->scale;
}

static void matmul_int8(const struct moe_matmul_tile *tile)
{
    for (int output = 0; output < tile->outputs; output++)
        for (int column = 0; column < tile->depth; column += MOE_QUANT_BLOCK) {
            struct moe_unpacked weights;
            moe_unpack(tile->format->layout, tile->weights + output * tile->weight_stride, column,
                       &weights);
            for (int row = 0; row < tile->rows; row++) {
                const struct moe_quant *input = tile->inputs[row];
                float *out = &tile->out[row * tile->out_stride + output];
                *out = (column ? *out : 0) + dot_block(&weights, &input[column / MOE_QUANT_BLOCK]);
            }
        }
}

static float dot_floats(const struct moe_format *format, const uint8_t *weights, const float *input,
                        int depth)
{
    float decoded[64], sum = 0;
    for (int at = 0; at < depth; at += MOE_COUNT(decoded)) {
        int count = moe_min(MOE_COUNT(decoded), depth - at);
        moe_format_decode(format, weights, at, count, decoded);
        for (int i = 0; i < count; i++)
            sum += decoded[i] * input[at + i];
    }
    return sum;
}

static void matmul_floats(const struct moe_matmul_tile *tile)
{
    for (int output = 0; output < tile->outputs; output++)
        for (int row = 0; row < tile->rows; row++)
            tile->out[row * tile->out_stride + output] =
                dot_floats(tile->format, tile->weights + output * tile->weight_stride,
                           tile->inputs[row], tile->depth);
}

static void activate(const struct moe_activation *activation, const float *gate, float *up,
                     int count)
{
    for (int i = 0; i < count; i++)
        up[i] = moe_activate(activation, gate[i], up[i]);
}

static void to_halves(const float *values, uint16_t *halves, int count)
{
    moe_format_encode(&moe_formats[MOE_F16], values, count, halves);
}

static void widen(const struct moe_widening *widening)
{
    for (int i = 0; i < widening->count; i++) {
        float scale = moe_from_f16(widening->scales[moe_widening_scale(widening->by_lane, i)]);
        widening->out[i] = moe_to_f16((float)widening->levels[i] * scale);
    }
}

static void half_product(const struct moe_half_product *product)
{
    size_t width = product->width, stride = product->stride ? product->stride : width;
    for (int row = 0; row < product->rows; row++) {
        const float *left = product->left + row * product->left_stride;
        float *out = product->out + row * width;
        for (size_t j = 0; j < width; j++)
            out[j] = product->keep ? product->keep[row] * out[j] : 0;
        for (int i = 0; i < product->depth; i++)
            for (size_t j = 0; j < width; j++)
                out[j] += left[i] * moe_from_f16(product->halves[i * stride + j]);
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
    *state = (struct moe_softmax){.largest = largest, .sum = state->sum * keep + sum};
    return keep;
}

static void scan_step(const struct moe_scan_step *step)
{
    struct moe_scan_factors factors = step->factors;
    for (int column = 0; column < step->columns; column++) {
        float *state = step->state + column, recalled = 0, sum = 0;
        for (int i = 0; i < step->depth; i++)
            recalled += state[i * MOE_STATE_STRIP] * step->key[i];
        float change = factors.gain * step->value[column] - factors.damping * recalled;
        for (int i = 0; i < step->depth; i++, state += MOE_STATE_STRIP) {
            *state = factors.decay * *state + step->key[i] * change;
            sum += *state * step->query[i];
        }
        step->out[column] = factors.scale * sum + factors.skip * step->value[column];
    }
}

void moe_kernels_scalar(struct moe_kernels *kernels)
{
    *kernels = (struct moe_kernels){
        .quantize = quantize,
        .matmul_floats = matmul_floats,
        .matmul_int8 = matmul_int8,
        .activate = activate,
        .to_halves = to_halves,
        .widen = widen,
        .half_product = half_product,
        .softmax_block = softmax_block,
        .scan_step = scan_step,
    };
}
