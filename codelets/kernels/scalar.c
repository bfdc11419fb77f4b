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

static float round_to_levels(const float *values, int count, int largest_level, int16_t *levels)
{
    float largest = 0, squares = 0;
    for (int i = 0; i < count; i++) {
        largest = fmaxf(largest, fabsf(values[i]));
        squares += values[i] * values[i];
    }
    float scale = moe_levels_scale(largest, squares, largest_level);
    for (int i = 0; i < (int)moe_round_up(count, MOE_STRIP); i++)
        levels[i] = (int16_t)(i < count ? lrintf(values[i] / scale) : 0);
    return scale;
}

static void widen(const struct moe_widening *widening)
{
    for (int i = 0; i < widening->lines * MOE_LINE; i++) {
        int8_t factor = widening->factors[moe_widening_factor(widening->by_column, i)];
        widening->out[i] = (int16_t)(widening->bytes[i] * factor);
    }
}

static void values_to_keys(const int16_t *values, int width, int16_t *keys)
{
    for (int position = 0; position < MOE_KV_BLOCK; position++)
        for (int i = 0; i < width; i++)
            keys[moe_pair_index(width / 2, i / 2, position) + i % 2] =
                values[moe_pair_index(MOE_KV_PAIRS, position % MOE_KV_PAIRS, i) +
                       position / MOE_KV_PAIRS];
}

/* A position that is not yet written may hold anything, so a sum is free to wrap round. */
static void pair_product(const struct moe_pair_product *product)
{
    for (size_t row = 0; row < (size_t)product->rows; row++)
        for (int column = 0; column < product->width; column++) {
            const int16_t *left = product->left + 2 * row * product->pairs;
            const int16_t *right = product->right + moe_pair_index(product->pairs, 0, column);
            uint32_t sum = 0;
            for (int pair = 0; pair < product->pairs; pair++, left += 2, right += MOE_LINE)
                sum += (uint32_t)(left[0] * right[0]) + (uint32_t)(left[1] * right[1]);
            float result = (float)(int32_t)sum * product->row_scales[row];
            if (product->column_scales)
                result *= moe_from_bf16(product->column_scales[column]);
            float *out = &product->out[row * product->width + column];
            *out = product->keep ? product->keep[row] * *out + result : result;
        }
}

static void weigh_query(struct moe_weighing *weighing, int query)
{
    float *scores = weighing->scores[query], largest = -INFINITY, squares = MOE_LEAST_SQUARES;
    struct moe_softmax *softmax = &weighing->softmax[query];
    float before = softmax->reference;
    for (int i = 0; i < MOE_KV_BLOCK; i++)
        largest = fmaxf(largest, scores[i]);
    if (largest > before + MOE_SOFTMAX_SLACK)
        softmax->reference = largest;
    weighing->shrink[query] = exp2f(before - softmax->reference);
    softmax->sums[0] *= weighing->shrink[query];
    for (int i = 0; i < MOE_KV_BLOCK; i++) {
        float x = scores[i] - softmax->reference, power = x < -MOE_SOFTMAX_DEPTH ? 0 : exp2f(x);
        softmax->sums[0] += power;
        scores[i] = power == 0 ? 0 : power * moe_from_bf16(weighing->value_scales[i]);
        squares += scores[i] * scores[i];
    }
    float scale = weighing->scales[query] = sqrtf(squares) / INT16_MAX;
    for (int i = 0; i < MOE_KV_BLOCK; i++)
        weighing->weights[query][i % MOE_KV_PAIRS][i / MOE_KV_PAIRS] =
            (int16_t)lrintf(scores[i] / scale);
}

static void weigh(struct moe_weighing *weighing)
{
    for (int query = 0; query < weighing->queries; query++)
        weigh_query(weighing, query);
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
        .matvec_int8 = matmul_int8,
        .activate = activate,
        .round_to_levels = round_to_levels,
        .widen = widen,
        .values_to_keys = values_to_keys,
        .pair_product = pair_product,
        .weigh = weigh,
        .scan_step = scan_step,
    };
}
