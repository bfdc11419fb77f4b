/* Takes the place of the compiler's header, so that the AVX-512 and AVX-VNNI kernels run on any
 * processor. SIMDe has most of their instructions; the others are here as plain loops. */
#pragma once

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <string.h>

#include "formats/half.h"

#define MOE_SIMULATED_VECTORS
#include "codelets/kernels/vector.h"

#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_epi32
#undef _mm512_cvtepu16_epi32
#undef _mm512_i32gather_epi32
#undef _mm512_cvtepi32_epi16
#undef _mm512_cvtepi32_ps
#undef _mm512_madd_epi16
#undef _mm512_srai_epi32
#undef _mm512_reduce_add_ps
#undef _mm512_reduce_max_ps

#define __mmask16 simde__mmask16
#define __mmask32 simde__mmask32
#define _mm512_madd_epi16 simde_mm512_madd_epi16

typedef int32_t sixteen_ints __attribute__((vector_size(64)));
typedef uint16_t sixteen_halves __attribute__((vector_size(32)));

typedef uint16_t thirty_two_halves __attribute__((vector_size(64)));

static inline sixteen_ints add_as(const char *instruction, sixteen_ints a, sixteen_ints b)
{
    if (strcmp(instruction, "vpaddw") == 0)
        return (sixteen_ints)((thirty_two_halves)a + (thirty_two_halves)b);
    return a + b;
}

#undef ADD_IN_ORDER
#define ADD_IN_ORDER(instruction, sum, more)                                                       \
    ((sum) = (words)add_as(instruction, (sixteen_ints)(sum), (sixteen_ints)(more)))

#define _mm512_cvtepu16_epi32(v)                                                                   \
    ((__m512i) __builtin_convertvector((sixteen_halves)(v), sixteen_ints))
#define _mm512_cvtepi32_epi16(v)                                                                   \
    ((__m256i) __builtin_convertvector((sixteen_ints)(v), sixteen_halves))
#define _mm512_cvtepi32_ps(v) __builtin_convertvector((sixteen_ints)(v), __m512)
#define _mm512_srai_epi32(v, count) ((__m512i)((sixteen_ints)(v) >> (count)))

static inline __m512 _mm512_maskz_loadu_ps(__mmask16 mask, const float *in)
{
    __m512 values = {0};
    EACH (i, 16)
        if (mask >> i & 1)
            values[i] = in[i];
    return values;
}

static inline void _mm512_mask_storeu_ps(float *out, __mmask16 mask, __m512 values)
{
    EACH (i, 16)
        if (mask >> i & 1)
            out[i] = values[i];
}

static inline __m512i _mm512_cvtps_epi32(__m512 values)
{
    sixteen_ints whole;
    EACH (i, 16)
        whole[i] = (int32_t)lrintf(values[i]);
    return (__m512i)whole;
}

static inline __m512i _mm512_i32gather_epi32(__m512i indices, const void *base, int scale)
{
    sixteen_ints values;
    EACH (i, 16)
        values[i] = *(const int32_t *)((const char *)base + ((sixteen_ints)indices)[i] * scale);
    return (__m512i)values;
}

static inline __m512 _mm512_cvtph_ps(__m256i halves)
{
    __m512 values;
    EACH (i, 16)
        values[i] = moe_from_f16(((sixteen_halves)halves)[i]);
    return values;
}

static inline float _mm512_reduce_add_ps(__m512 values)
{
    for (int half = 8; half > 0; half /= 2)
        EACH (i, half)
            values[i] += values[i + half];
    return values[0];
}

static inline float _mm512_reduce_max_ps(__m512 values)
{
    EACH (i, 16)
        values[0] = fmaxf(values[0], values[i]);
    return values[0];
}

/* SIMDe's rounds twice. */
#undef _mm512_fmadd_ps
static inline __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c)
{
    EACH (i, 16)
        c[i] = fmaf(a[i], b[i], c[i]);
    return c;
}

/* SIMDe's leaves a byte as it is where the sign is 0. */
#undef _mm256_sign_epi8
static inline __m256i _mm256_sign_epi8(__m256i bytes, __m256i signs)
{
    typedef int8_t signed_bytes __attribute__((vector_size(32)));
    signed_bytes result = (signed_bytes)bytes;
    EACH (i, 32) {
        int8_t sign = ((signed_bytes)signs)[i];
        result[i] = (int8_t)(result[i] * ((sign > 0) - (sign < 0)));
    }
    return (__m256i)result;
}
