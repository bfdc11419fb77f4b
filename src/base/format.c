#include "base/format.h"

#include <strings.h>

#include "base/arith.h"
#include "base/half.h"
#include "base/names.h"

static void decode_f32(const void *blocks, float *values, int count)
{
    memcpy(values, blocks, (size_t)count * sizeof(float));
}

static void encode_f32(const float *values, void *blocks, int count)
{
    memcpy(blocks, values, (size_t)count * sizeof(float));
}

static void decode_f16(const void *blocks, float *values, int count)
{
    for (int i = 0; i < count; i++)
        values[i] = moe_from_f16(((const uint16_t *)blocks)[i]);
}

static void encode_f16(const float *values, void *blocks, int count)
{
    for (int i = 0; i < count; i++)
        ((uint16_t *)blocks)[i] = moe_to_f16(values[i]);
}

static void decode_bf16(const void *blocks, float *values, int count)
{
    for (int i = 0; i < count; i++)
        values[i] = moe_from_bf16(((const uint16_t *)blocks)[i]);
}

static void encode_bf16(const float *values, void *blocks, int count)
{
    for (int i = 0; i < count; i++)
        ((uint16_t *)blocks)[i] = moe_to_bf16(values[i]);
}

static void decode_q8_0(const void *blocks, float *values, int count)
{
    const struct moe_q8_0 *block = blocks;
    for (int at = 0; at < count; at += 32, block++) {
        float scale = moe_from_f16(block->scale);
        for (int i = 0; i < 32; i++)
            values[at + i] = scale * (float)block->q[i];
    }
}

static void encode_q8_0(const float *values, void *blocks, int count)
{
    struct moe_q8_0 *block = blocks;
    for (int at = 0; at < count; at += 32, block++) {
        float largest = 0;
        for (int i = 0; i < 32; i++)
            largest = fmaxf(largest, fabsf(values[at + i]));
        block->scale = moe_to_f16(largest / 127);
        for (int i = 0; i < 32; i++)
            block->q[i] = (int8_t)(largest > 0 ? lrintf(values[at + i] / largest * 127) : 0);
    }
}

const struct moe_format moe_formats[MOE_FORMAT_COUNT] = {
    {MOE_F32, "F32", 0, 1, 4, false, decode_f32, encode_f32},
    {MOE_F16, "F16", 1, 1, 2, false, decode_f16, encode_f16},
    {MOE_BF16, "BF16", 30, 1, 2, false, decode_bf16, encode_bf16},
    {MOE_Q8_0, "Q8_0", 8, 32, sizeof(struct moe_q8_0), true, decode_q8_0, encode_q8_0},
};

/* GGUF's other types, so that a refusal can name them. */
static const char *const unsupported[] = {
    [2] = "Q4_0",    [3] = "Q4_1",     [6] = "Q5_0",    [7] = "Q5_1",     [9] = "Q8_1",
    [10] = "Q2_K",   [11] = "Q3_K",    [12] = "Q4_K",   [13] = "Q5_K",    [14] = "Q6_K",
    [15] = "Q8_K",   [16] = "IQ2_XXS", [17] = "IQ2_XS", [18] = "IQ3_XXS", [19] = "IQ1_S",
    [20] = "IQ4_NL", [21] = "IQ3_S",   [22] = "IQ2_S",  [23] = "IQ4_XS",  [24] = "I8",
    [25] = "I16",    [26] = "I32",     [27] = "I64",    [28] = "F64",     [29] = "IQ1_M",
    [34] = "TQ1_0",  [35] = "TQ2_0",   [39] = "MXFP4",
};

static void append_supported(struct moe_error *error)
{
    char list[256] = "";
    for (int i = 0; i < MOE_FORMAT_COUNT; i++)
        moe_list_add(list, sizeof list, moe_formats[i].name);
    moe_error_append(error, " is not supported; the supported types are %s", list);
}

const struct moe_format *moe_format_named(const char *name, struct moe_error *error)
{
    for (int i = 0; i < MOE_FORMAT_COUNT; i++)
        if (strcasecmp(name, moe_formats[i].name) == 0)
            return &moe_formats[i];
    moe_error_set(error, true, "type '%s'", name);
    append_supported(error);
    return NULL;
}

const struct moe_format *moe_format_of_gguf(uint32_t type, struct moe_error *error)
{
    for (int i = 0; i < MOE_FORMAT_COUNT; i++)
        if (moe_formats[i].gguf_type == type)
            return &moe_formats[i];
    if (type < MOE_COUNT(unsupported) && unsupported[type])
        moe_error_set(error, false, "type %s", unsupported[type]);
    else
        moe_error_set(error, false, "type %u", type);
    append_supported(error);
    return NULL;
}
