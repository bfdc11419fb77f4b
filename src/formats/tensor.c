#include "formats/tensor.h"

#include <string.h>

#include "base/arith.h"

static uint8_t code_at(const uint8_t *codes, int bits, size_t index)
{
    return bits == 8 ? codes[index] : codes[index / 2] >> index % 2 * 4 & 15;
}

/* Where a row's codes, scales and zero points begin. */
struct scaled_row {
    const struct moe_tensor *tensor;
    const uint8_t *codes, *scales;
    size_t first_zero_point;
};

static struct scaled_row scaled_row(const struct moe_tensor *tensor, size_t row)
{
    const struct moe_scaled *scaled = tensor->scaled;
    size_t blocks = moe_ceil_div(tensor->columns, scaled->block);
    return (struct scaled_row){.tensor = tensor,
                               .codes = scaled->codes + row * (tensor->columns * scaled->bits / 8),
                               .scales = (const uint8_t *)scaled->scales->data +
                                         moe_format_bytes(scaled->scales->format, row * blocks),
                               .first_zero_point = row * scaled->zero_point_stride +
                                                   row / tensor->rows * scaled->zero_points_padded};
}

/* The scale and zero point of the block that `column` is in. */
static void read_scaling(const struct scaled_row *row, int column, float *scale, uint8_t *zero)
{
    const struct moe_scaled *scaled = row->tensor->scaled;
    int block = moe_min(column, row->tensor->columns - 1) / scaled->block;
    moe_format_decode(scaled->scales->format, row->scales, block, 1, scale);
    *zero = scaled->zero_points
                ? code_at(scaled->zero_points, scaled->bits, row->first_zero_point + block)
                : 1 << (scaled->bits - 1);
}

/* From the order 0 1, 2 3, ... to the order 0 16, 1 17, ... */
static void deal_nibbles(const uint8_t *in, uint8_t *out)
{
    for (int i = 0; i < MOE_HALF_BLOCK / 2; i++) {
        uint8_t first = in[i], second = in[i + MOE_HALF_BLOCK / 2];
        out[2 * i] = (first & 15) | second << 4;
        out[2 * i + 1] = first >> 4 | (second & 0xf0);
    }
}

/* A last block that is not full gets codes of 0, which meet activations of 0. */
void moe_tensor_gather(const struct moe_tensor *tensor, size_t index, uint8_t *out)
{
    const struct moe_layout *layout = tensor->format->layout;
    struct scaled_row row = scaled_row(tensor, index);
    int bits = tensor->scaled->bits;
    struct {
        float scales[2];
        uint8_t zeros[2];
    } head;
    for (int column = 0; column < tensor->columns; column += MOE_QUANT_BLOCK) {
        for (int half = 0; half < 2; half++)
            read_scaling(&row, column + half * MOE_HALF_BLOCK, &head.scales[half],
                         &head.zeros[half]);
        uint8_t codes[MOE_QUANT_BLOCK] = {0};
        memcpy(codes, row.codes + column * bits / 8,
               moe_min(MOE_QUANT_BLOCK, tensor->columns - column) * bits / 8);
        memcpy(out, &head, layout->body);
        if (bits == 4)
            deal_nibbles(codes, out + layout->body);
        else
            memcpy(out + layout->body, codes, sizeof codes);
        out += layout->bytes;
    }
}

void moe_tensor_read(const struct moe_tensor *tensor, size_t row, int column, int count,
                     float *values)
{
    if (!tensor->scaled) {
        moe_format_decode(tensor->format, moe_tensor_row(tensor, row), column, count, values);
        return;
    }
    struct scaled_row source = scaled_row(tensor, row);
    for (int i = 0; i < count; i++) {
        uint8_t zero;
        read_scaling(&source, column + i, &values[i], &zero);
        values[i] *= (float)(code_at(source.codes, tensor->scaled->bits, column + i) - zero);
    }
}
