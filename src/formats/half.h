/* 16-bit floats, in portable C. Narrowing rounds to nearest, ties to even. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#define MOE_F16_MAX 65504.0f

static inline float moe_float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t moe_bits_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float moe_from_f16(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fff;
    if (rest >= 0x7c00)
        return moe_float_of_bits(sign | 0x7f800000 | rest << 13);
    if (rest >= 0x0400)
        return moe_float_of_bits(sign | ((rest << 13) + ((127 - 15) << 23)));
    return moe_float_of_bits(sign | moe_bits_of_float((float)rest * 0x1p-24f));
}

/* Saturates: what is too large becomes the largest finite value. NaN stays NaN. */
static inline uint16_t moe_to_f16(float value)
{
    uint32_t bits = moe_bits_of_float(value), sign = (bits >> 16) & 0x8000;
    float magnitude = fabsf(value);
    if (!(magnitude < MOE_F16_MAX))
        return (uint16_t)(sign | (isnan(value) ? 0x7e00 : 0x7bff));
    if (magnitude < 0x1p-14f)
        return (uint16_t)(sign | (uint32_t)lrintf(magnitude * 0x1p24f));
    uint32_t rebiased = (bits & 0x7fffffff) - ((127 - 15) << 23);
    return (uint16_t)(sign | (rebiased + 0xfff + ((rebiased >> 13) & 1)) >> 13);
}

static inline float moe_from_bf16(uint16_t half)
{
    return moe_float_of_bits((uint32_t)half << 16);
}

static inline uint16_t moe_to_bf16(float value)
{
    uint32_t bits = moe_bits_of_float(value);
    return isnan(value) ? 0x7fc0 : (uint16_t)((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}
