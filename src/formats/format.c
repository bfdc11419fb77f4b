#include "formats/format.h"

#include <strings.h>

#include "base/arith.h"
#include "base/names.h"
#include "formats/blocks.h"
#include "formats/half.h"

#define FORMAT(name, gguf_type)                                                                    \
    [MOE_##name] = {MOE_##name, #name, gguf_type, MOE_##name >= MOE_Q8_0, &moe_layouts[MOE_##name]}

const struct moe_format moe_formats[MOE_FORMAT_COUNT] = {
    FORMAT(F32, 0),     FORMAT(F16, 1),     FORMAT(BF16, 30),    FORMAT(Q8_0, 8),
    FORMAT(Q4_0, 2),    FORMAT(Q4_1, 3),    FORMAT(Q5_0, 6),     FORMAT(Q5_1, 7),
    FORMAT(Q2_K, 10),   FORMAT(Q3_K, 11),   FORMAT(Q4_K, 12),    FORMAT(Q5_K, 13),
    FORMAT(Q6_K, 14),   FORMAT(IQ4_NL, 20), FORMAT(IQ4_XS, 23),  FORMAT(MXFP4, 39),
    FORMAT(Q2_0, 42),   FORMAT(IQ1_S, 19),  FORMAT(IQ1_M, 29),   FORMAT(IQ2_XXS, 16),
    FORMAT(IQ2_XS, 17), FORMAT(IQ2_S, 22),  FORMAT(IQ3_XXS, 18), FORMAT(IQ3_S, 21),
    FORMAT(INT4, -1),   FORMAT(INT8, -1),
};

static const struct moe_layout one_byte = {.values = 1, .bytes = 1};
const struct moe_format moe_raw_bytes = {
    .id = MOE_FORMAT_COUNT, .name = "U8", .gguf_type = -1, .int8 = false, .layout = &one_byte};

/* GGUF's other types, so that a refusal can name them. */
static const char *const unsupported[] = {
    [9] = "Q8_1", [15] = "Q8_K",  [24] = "I8",    [25] = "I16",   [26] = "I32",  [27] = "I64",
    [28] = "F64", [34] = "TQ1_0", [35] = "TQ2_0", [40] = "NVFP4", [41] = "Q1_0", [43] = "F8_E4M3",
};

static void append_supported(struct moe_error *error)
{
    char list[256] = "";
    for (int i = 0; i < MOE_FORMAT_COUNT; i++)
        if (moe_formats[i].gguf_type >= 0)
            moe_list_add(list, sizeof list, moe_formats[i].name);
    moe_error_append(error, " is not supported; the supported types are %s", list);
}

const struct moe_format *moe_format_named(const char *name, struct moe_error *error)
{
    for (int i = 0; i < MOE_FORMAT_COUNT; i++)
        if (moe_formats[i].gguf_type >= 0 && strcasecmp(name, moe_formats[i].name) == 0)
            return &moe_formats[i];
    moe_error_set(error, true, "type '%s'", name);
    append_supported(error);
    return NULL;
}

const struct moe_format *moe_format_of_gguf(uint32_t type, struct moe_error *error)
{
    for (int i = 0; i < MOE_FORMAT_COUNT; i++)
        if (moe_formats[i].gguf_type == (int64_t)type)
            return &moe_formats[i];
    if (type < MOE_COUNT(unsupported) && unsupported[type])
        moe_error_set(error, false, "type %s", unsupported[type]);
    else
        moe_error_set(error, false, "type %u", type);
    append_supported(error);
    return NULL;
}

static void decode_blocks(const struct moe_layout *layout, const void *row, int column, int count,
                          float *values)
{
    struct moe_unpacked block;
    for (int i = 0; i < count; i++) {
        int at = (column + i) % MOE_QUANT_BLOCK, half = at / MOE_HALF_BLOCK;
        if (i == 0 || at == 0)
            moe_unpack(layout, row, column + i - at, &block);
        values[i] = block.scales[half] * (float)block.levels[at] + block.offsets[half];
    }
}

/* A safetensors file need not align its tensors. */
static uint16_t half_at(const void *row, size_t column)
{
    uint16_t half;
    memcpy(&half, (const char *)row + column * sizeof half, sizeof half);
    return half;
}

void moe_format_decode(const struct moe_format *format, const void *row, int column, int count,
                       float *values)
{
    if (format->int8)
        decode_blocks(format->layout, row, column, count, values);
    if (format->id == MOE_F32)
        memcpy(values, (const char *)row + column * sizeof(float), count * sizeof(float));
    for (int i = 0; format->id == MOE_F16 && i < count; i++)
        values[i] = moe_from_f16(half_at(row, column + i));
    for (int i = 0; format->id == MOE_BF16 && i < count; i++)
        values[i] = moe_from_bf16(half_at(row, column + i));
}

void moe_format_encode(const struct moe_format *format, const float *values, int count, void *row)
{
    for (int at = 0; format->int8 && at < count; at += format->layout->values)
        moe_pack(format->layout, values + at, (uint8_t *)row + moe_format_bytes(format, at));
    if (format->id == MOE_F32)
        memcpy(row, values, count * sizeof(float));
    for (int i = 0; format->id == MOE_F16 && i < count; i++)
        ((uint16_t *)row)[i] = moe_to_f16(values[i]);
    for (int i = 0; format->id == MOE_BF16 && i < count; i++)
        ((uint16_t *)row)[i] = moe_to_bf16(values[i]);
}
