/* What the products of quantized weights need of AVX2. */
#pragma once

#include "codelets/kernels/avx2.h"

/* Each index chooses a byte of its own quad, or 0 if its top bit is set. */
SPECIALIZED words shuffle_bytes(words bytes, words indices)
{
    return (words)_mm256_shuffle_epi8((__m256i)bytes, (__m256i)indices);
}

typedef int32_t int_quad __attribute__((vector_size(16)));

/* A load for each lane is faster than a gather, beside which other instructions cannot run. Loads
 * are what limits this, so each pair of numbers is loaded once, and taken apart in a register. */
SPECIALIZED void look_up_pair(const struct moe_book *book, const words *pair, words *first,
                              words *second)
{
    const int32_t *entries = (const int32_t *)moe_codebooks + book->first;
    KEEP_IN_REGISTER(entries);
    int_quad quads[2][2];
    EACH (lane, LANES) {
        size_t numbers = (*pair)[lane];
        KEEP_IN_REGISTER(numbers);
        EACH (half, 2) {
            int_quad *quad = &quads[half][lane / 4];
            int32_t entry = entries[half ? numbers >> 16 : numbers & 0xffff];
            if (lane % 4)
                (*quad)[lane % 4] = entry;
            else
                *quad = (int_quad){entry};
            __asm__("" : "+x"(*quad)); /* or gcc builds it in halves, in more steps */
        }
    }
    *first = (words)_mm256_set_m128i((__m128i)quads[0][1], (__m128i)quads[0][0]);
    *second = (words)_mm256_set_m128i((__m128i)quads[1][1], (__m128i)quads[1][0]);
}

/* The compiler would make six shifts and adds of unpack.h's product. */
#define MOE_HAS_SPREAD_FOUR
SPECIALIZED words spread_four(words bits, int first, int to)
{
    words indices = ((words){0, 4, 8, 12, 0, 4, 8, 12} + first / 8) * 0x01010101;
    __m256i copies = (__m256i)shuffle_bytes(bits, indices);
    __m256i chosen = copies & _mm256_set1_epi32((int)(0x08040201U << first % 8));
    __m256i wanted = _mm256_set1_epi8((char)(1 << to)); /* at most 16 */
    return (words)(first % 8 ? _mm256_min_epu8(wanted, chosen) : _mm256_sign_epi8(wanted, chosen));
}

SPECIALIZED floats floats_of_halves(words halves)
{
    __m256i low = (__m256i)(halves & 0xffff);
    return _mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

/* The two least powers, which are not normal floats, count as 0: they are slow to multiply. */
SPECIALIZED floats floats_of_power(words power)
{
    return (floats)((words)_mm256_subs_epu16((__m256i)power, _mm256_set1_epi32(1)) << 23);
}

SPECIALIZED words each_lane_shifted(int32_t value, int right)
{
    return (words)_mm256_srai_epi32(_mm256_set1_epi32(value), right);
}

SPECIALIZED words magnitudes(words bytes)
{
    return (words)_mm256_abs_epi8((__m256i)bytes);
}

SPECIALIZED words times_signs(words bytes, words signs)
{
    return (words)_mm256_sign_epi8((__m256i)bytes, (__m256i)signs);
}

SPECIALIZED words multiply_pairs(words unsigned_bytes, words signed_bytes)
{
    return (words)_mm256_maddubs_epi16((__m256i)unsigned_bytes, (__m256i)signed_bytes);
}

SPECIALIZED words widen_pairs(words pairs)
{
    return (words)_mm256_madd_epi16((__m256i)pairs, _mm256_set1_epi16(1));
}

/* For the files that are compiled with AVX-VNNI. It is in assembly for the same reason as with
 * AVX-512. Without {vex}, it would be assembled as that set's instruction of the same name. */
SPECIALIZED words add_dots(words sum, words levels, words inputs)
{
#ifdef MOE_SIMULATED_VECTORS
    return (words)_mm256_dpbusd_epi32((__m256i)sum, (__m256i)levels, (__m256i)inputs);
#else
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(levels), "x"(inputs));
    return sum;
#endif
}

/* The same 16 bytes in each quad. */
SPECIALIZED words each_quad(const void *in)
{
    return (words)_mm256_broadcastsi128_si256(_mm_loadu_si128(in));
}

/* Within each quad, the sums of neighbouring words: two from `a`, and then two from `b`. */
SPECIALIZED words add_neighbours(words a, words b, bool fit_16_bits)
{
    if (fit_16_bits)
        return widen_pairs((words)_mm256_packs_epi32((__m256i)a, (__m256i)b));
    return (words)_mm256_shuffle_ps((floats)a, (floats)b, 0x88) +
           (words)_mm256_shuffle_ps((floats)a, (floats)b, 0xdd);
}

/* A quad in memory, for each quad of a vector. It is kept twice, so that it can be an operand. */
typedef words any_quad;

SPECIALIZED words kept_quad(const any_quad *quad)
{
    return *quad;
}
