#include "codelets/cuda/layout.h"

#include <string.h>

enum { ROW_ALIGNMENT = 32, FLOAT_STEP = 8 };

static size_t padded_columns(const struct moe_tensor *tensor)
{
    return moe_round_up(tensor->columns, tensor->format->int8 ? MOE_CUDA_STEP : FLOAT_STEP);
}

size_t moe_cuda_row_bytes(const struct moe_tensor *tensor)
{
    if (!tensor->format)
        return 0;
    return moe_round_up(moe_format_bytes(tensor->format, padded_columns(tensor)), ROW_ALIGNMENT);
}

static inline __attribute__((always_inline)) void separate_blocks(const struct moe_layout *layout,
                                                                  const struct moe_tensor *tensor,
                                                                  const uint8_t *in, uint8_t *out)
{
    size_t body = moe_body_bytes(layout), rest = layout->bytes - body;
    size_t blocks = moe_ceil_div(tensor->columns, layout->values);
    uint8_t *rests = out + padded_columns(tensor) / layout->values * body;
    for (size_t block = 0; block < blocks; block++, in += layout->bytes) {
        memcpy(out + block * body, in + layout->body, body);
        memcpy(rests + block * rest, layout->body ? in : in + body, rest);
    }
    memset(out + blocks * body, 0, rests - out - blocks * body);
    memset(rests + blocks * rest, 0, out + moe_cuda_row_bytes(tensor) - rests - blocks * rest);
}

/* Each format has its own copy of the loop, whose constant sizes make it as fast as a plain one. */
static void lay_out_row(const struct moe_tensor *tensor, const uint8_t *in, uint8_t *out)
{
    size_t bytes = moe_format_bytes(tensor->format, tensor->columns);
    switch (tensor->format->id) {
#define CASE(id)                                                                                   \
    case id:                                                                                       \
        separate_blocks(&moe_layouts[id], tensor, in, out);                                        \
        break;
        MOE_EACH_QUANTIZED(CASE)
#undef CASE
    default:
        memcpy(out, in, bytes);
        memset(out + bytes, 0, moe_cuda_row_bytes(tensor) - bytes);
    }
}

void moe_cuda_lay_out(const struct moe_tensor *tensor, size_t first, size_t rows, uint8_t *out)
{
    uint8_t gathered[MOE_MOST_GATHERED_BYTES];
    size_t stride = moe_cuda_row_bytes(tensor);
    for (size_t row = first; row < first + rows; row++, out += stride) {
        if (tensor->scaled)
            moe_tensor_gather(tensor, row, gathered);
        lay_out_row(tensor, tensor->scaled ? gathered : moe_tensor_row(tensor, row), out);
    }
}

/* Of a weight, in one expert. */
static int expert_rows_of(const struct moe_weight *weight)
{
    return weight->per_expert ? weight->matrix.rows : 0;
}

int moe_cuda_expert_rows(const struct moe_stage *stage)
{
    int rows = 0;
    for (int i = 0; i < MOE_MAX_WEIGHTS; i++)
        rows += expert_rows_of(&stage->weights[i]);
    return rows;
}

size_t moe_cuda_expert_offset(const struct moe_stage *stage, int row)
{
    size_t offset = 0;
    for (int i = 0; i < MOE_MAX_WEIGHTS && row > 0; i++) {
        int rows = moe_min(row, expert_rows_of(&stage->weights[i]));
        offset += rows * moe_cuda_row_bytes(&stage->weights[i].matrix);
        row -= rows;
    }
    return offset;
}

size_t moe_cuda_expert_bytes(const struct moe_stage *stage)
{
    return moe_cuda_expert_offset(stage, moe_cuda_expert_rows(stage));
}

struct moe_expert_rows moe_cuda_expert_packet(const struct moe_stage *stage, int expert, int first,
                                              size_t bytes)
{
    size_t limit = moe_cuda_expert_offset(stage, first) + bytes;
    int low = first + 1;
    for (int high = moe_cuda_expert_rows(stage); low < high;) {
        int middle = low + (high - low + 1) / 2;
        if (moe_cuda_expert_offset(stage, middle) <= limit)
            low = middle;
        else
            high = middle - 1;
    }
    return (struct moe_expert_rows){expert, first, low};
}

void moe_cuda_lay_out_expert(const struct moe_stage *stage, struct moe_expert_rows rows,
                             uint8_t *out)
{
    for (int i = 0, start = 0; i < MOE_MAX_WEIGHTS; start += expert_rows_of(&stage->weights[i++])) {
        const struct moe_tensor *matrix = &stage->weights[i].matrix;
        int first = moe_max(rows.first - start, 0);
        int end = moe_min(rows.end - start, expert_rows_of(&stage->weights[i]));
        if (first >= end)
            continue;
        moe_cuda_lay_out(matrix, (size_t)rows.expert * matrix->rows + first, end - first, out);
        out += (end - first) * moe_cuda_row_bytes(matrix);
    }
}
