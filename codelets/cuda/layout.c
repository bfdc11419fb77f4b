#include "codelets/cuda/layout.h"

#include <assert.h>
#include <string.h>

enum { ROW_ALIGNMENT = 32, FLOAT_STEP = 8 };

static size_t padded_columns(const struct moe_tensor *tensor)
{
    return moe_round_up(tensor->columns, tensor->format->int8 ? MOE_CUDA_STEP : FLOAT_STEP);
}

static int band_rows(const struct moe_tensor *tensor)
{
    return tensor->format->int8 ? MOE_CUDA_BAND : 1;
}

size_t moe_cuda_band_bytes(const struct moe_tensor *tensor)
{
    if (!tensor->format)
        return 0;
    return band_rows(tensor) *
           moe_round_up(moe_format_bytes(tensor->format, padded_columns(tensor)), ROW_ALIGNMENT);
}

int moe_cuda_bands(const struct moe_tensor *tensor)
{
    return tensor->format ? moe_ceil_div(tensor->rows, band_rows(tensor)) : 0;
}

/* Where byte `at` of a row lies in a band, counted from the row's first byte. */
static size_t offset_in_band(size_t at)
{
    return at / MOE_QUAD_BYTES * MOE_QUAD_BYTES * MOE_CUDA_BAND + at % MOE_QUAD_BYTES;
}

static inline __attribute__((always_inline)) void separate_blocks(const struct moe_layout *layout,
                                                                  const struct moe_tensor *tensor,
                                                                  const uint8_t *in, uint8_t *out)
{
    size_t body = moe_body_bytes(layout), rest = layout->bytes - body, unit = rest % 2 ? 1 : 2;
    size_t blocks = moe_ceil_div(tensor->columns, layout->values);
    size_t rests = padded_columns(tensor) / layout->values * body;
    for (size_t block = 0; block < blocks; block++, in += layout->bytes) {
        for (size_t at = 0; at < body; at += MOE_QUAD_BYTES)
            memcpy(out + offset_in_band(block * body + at), in + layout->body + at, MOE_QUAD_BYTES);
        for (size_t at = 0; at < rest; at += unit)
            memcpy(out + offset_in_band(rests + block * rest + at),
                   (layout->body ? in : in + body) + at, unit);
    }
}

/* Each format has its own copy of the loop, whose constant sizes make it as fast as a plain one. */
static void lay_out_row(const struct moe_tensor *tensor, const uint8_t *in, uint8_t *out)
{
    switch (tensor->format->id) {
#define CASE(id)                                                                                   \
    case id:                                                                                       \
        separate_blocks(&moe_layouts[id], tensor, in, out);                                        \
        break;
        MOE_EACH_QUANTIZED(CASE)
#undef CASE
    default:
        memcpy(out, in, moe_format_bytes(tensor->format, tensor->columns));
    }
}

void moe_cuda_lay_out(const struct moe_tensor *tensor, size_t first, size_t bands, uint8_t *out)
{
    uint8_t gathered[MOE_MOST_GATHERED_BYTES];
    size_t bytes = moe_cuda_band_bytes(tensor), across = moe_cuda_bands(tensor);
    assert(across > 0);
    for (size_t band = first; band < first + bands; band++, out += bytes) {
        int top = (int)(band % across) * band_rows(tensor);
        memset(out, 0, bytes);
        for (int i = 0; i < band_rows(tensor) && top + i < tensor->rows; i++) {
            size_t row = band / across * tensor->rows + top + i;
            if (tensor->scaled)
                moe_tensor_gather(tensor, row, gathered);
            lay_out_row(tensor, tensor->scaled ? gathered : moe_tensor_row(tensor, row),
                        out + (size_t)i * MOE_QUAD_BYTES);
        }
    }
}

/* The bands that a weight has in one expert. */
static int expert_bands_of(const struct moe_weight *weight)
{
    return weight->per_expert ? moe_cuda_bands(&weight->matrix) : 0;
}

int moe_cuda_expert_bands(const struct moe_stage *stage)
{
    int bands = 0;
    for (int i = 0; i < MOE_MAX_WEIGHTS; i++)
        bands += expert_bands_of(&stage->weights[i]);
    return bands;
}

size_t moe_cuda_expert_offset(const struct moe_stage *stage, int band)
{
    size_t offset = 0;
    for (int i = 0; i < MOE_MAX_WEIGHTS && band > 0; i++) {
        int bands = moe_min(band, expert_bands_of(&stage->weights[i]));
        offset += bands * moe_cuda_band_bytes(&stage->weights[i].matrix);
        band -= bands;
    }
    return offset;
}

size_t moe_cuda_expert_bytes(const struct moe_stage *stage)
{
    return moe_cuda_expert_offset(stage, moe_cuda_expert_bands(stage));
}

struct moe_expert_bands moe_cuda_expert_packet(const struct moe_stage *stage, int expert, int first,
                                               size_t bytes)
{
    size_t limit = moe_cuda_expert_offset(stage, first) + bytes;
    int low = first + 1;
    for (int high = moe_cuda_expert_bands(stage); low < high;) {
        int middle = low + (high - low + 1) / 2;
        if (moe_cuda_expert_offset(stage, middle) <= limit)
            low = middle;
        else
            high = middle - 1;
    }
    return (struct moe_expert_bands){.expert = expert, .first = first, .end = low};
}

void moe_cuda_lay_out_expert(const struct moe_stage *stage, struct moe_expert_bands bands,
                             uint8_t *out)
{
    for (int i = 0, start = 0; i < MOE_MAX_WEIGHTS;
         start += expert_bands_of(&stage->weights[i++])) {
        const struct moe_tensor *matrix = &stage->weights[i].matrix;
        int first = moe_max(bands.first - start, 0);
        int end = moe_min(bands.end - start, expert_bands_of(&stage->weights[i]));
        if (first >= end)
            continue;
        moe_cuda_lay_out(matrix, (size_t)bands.expert * moe_cuda_bands(matrix) + first, end - first,
                         out);
        out += (end - first) * moe_cuda_band_bytes(matrix);
    }
}
