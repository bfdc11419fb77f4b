/* What the products of quantized weights need of AVX-512. */
#pragma once

#include "codelets/kernels/avx512.h"

/* Each index chooses a byte of its own quad, or 0 if its top bit is set. */
SPECIALIZED words shuffle_bytes(words bytes, words indices)
{
    return (words)_mm512_shuffle_epi8((__m512i)bytes, (__m512i)indices);
}

/* In each byte of each word, that word's byte 0. */
#define FIRST_BYTES ((words){0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12} * 0x01010101)

/* As with AVX2. */
#define MOE_HAS_SPREAD_FOUR
SPECIALIZED words spread_four(words bits, int first, int to)
{
    words copies = shuffle_bytes(bits, FIRST_BYTES + first / 8 * 0x01010101);
    __m512i masks = _mm512_set1_epi32((int)(0x08040201U << first % 8));
    return (words)_mm512_maskz_mov_epi8(_mm512_test_epi8_mask((__m512i)copies, masks),
                                        _mm512_set1_epi8((char)(1 << to)));
}

enum { PAGE_ENTRIES = 64, MOST_PAGES = 16 }; /* a permutation of two registers reads a page */

/* For each 16 bits of `numbers`, that entry of moe_folded_codebooks. Each page is read by the
 * numbers' low bits. Each further bit then chooses between two pages, or what is left of them. */
SPECIALIZED __m512i folded_entries(const struct moe_book *book, __m512i numbers)
{
    const int pages = moe_count_entries(book) / PAGE_ENTRIES;
    __m512i found[MOST_PAGES];
    EACH (i, pages) {
        const uint16_t *page = moe_folded_codebooks + book->first + i * PAGE_ENTRIES;
        found[i] = _mm512_permutex2var_epi16(_mm512_loadu_si512(page), numbers,
                                             _mm512_loadu_si512(page + PAGE_ENTRIES / 2));
    }
    EACH (bit, __builtin_ctz(pages)) {
        __mmask32 is_set =
            _mm512_test_epi16_mask(numbers, _mm512_set1_epi16((short)(PAGE_ENTRIES << bit)));
        EACH (i, pages >> (bit + 1))
            found[i] = _mm512_mask_blend_epi16(is_set, found[2 * i], found[2 * i + 1]);
    }
    return found[0];
}

/* The entry that was folded into one half of each lane. */
SPECIALIZED words unfold(const struct moe_book *book, __m512i folded, int half)
{
    words twice = shuffle_bytes((words)folded, FIRST_BYTES + 0x01000100 + half * 0x02020202);
    __m512i shifts = _mm512_set1_epi32(moe_fold_shift(book) << 16);
    return (words)_mm512_srlv_epi16((__m512i)twice, shifts) &
           (book->values == 4 ? 0x07070707 : 0x33333333);
}

SPECIALIZED words gather_entries(const struct moe_book *book, words numbers)
{
    return (words)_mm512_i32gather_epi32((__m512i)numbers, moe_codebooks + book->first, 4);
}

/* All but the largest book are looked up in registers. */
SPECIALIZED void look_up_pair(const struct moe_book *book, const words *pair, words *first,
                              words *second)
{
    if (moe_count_entries(book) > MOST_PAGES * PAGE_ENTRIES) {
        *first = gather_entries(book, *pair & 0xffff);
        *second = gather_entries(book, *pair >> 16);
        return;
    }
    __m512i both = folded_entries(book, (__m512i)*pair);
    *first = unfold(book, both, 0);
    *second = unfold(book, both, 1);
}

SPECIALIZED floats floats_of_halves(words halves)
{
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)halves));
}

/* As with AVX2. */
SPECIALIZED floats floats_of_power(words power)
{
    return (floats)((words)_mm512_subs_epu16((__m512i)power, _mm512_set1_epi32(1)) << 23);
}

SPECIALIZED words each_lane_shifted(int32_t value, int right)
{
    return (words)_mm512_srai_epi32(_mm512_set1_epi32(value), right);
}

SPECIALIZED words magnitudes(words bytes)
{
    return (words)_mm512_abs_epi8((__m512i)bytes);
}

SPECIALIZED words times_signs(words bytes, words signs)
{
    return (words)_mm512_mask_sub_epi8((__m512i)bytes, _mm512_movepi8_mask((__m512i)signs),
                                       _mm512_setzero_si512(), (__m512i)bytes);
}

SPECIALIZED words multiply_pairs(words unsigned_bytes, words signed_bytes)
{
    return (words)_mm512_maddubs_epi16((__m512i)unsigned_bytes, (__m512i)signed_bytes);
}

SPECIALIZED words widen_pairs(words pairs)
{
    return (words)_mm512_madd_epi16((__m512i)pairs, _mm512_set1_epi16(1));
}

/* For the files that are compiled with VNNI. gcc 12 copies the sum around each use of the
 * intrinsic, and then spills. */
SPECIALIZED words add_dots(words sum, words levels, words inputs)
{
#ifdef MOE_SIMULATED_VECTORS
    return (words)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)levels, (__m512i)inputs);
#else
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(levels), "v"(inputs));
    return sum;
#endif
}

/* The same 16 bytes in each quad. */
SPECIALIZED words each_quad(const void *in)
{
    return (words)_mm512_broadcast_i32x4(_mm_loadu_si128(in));
}

/* As with AVX2. */
SPECIALIZED words add_neighbours(words a, words b, bool fit_16_bits)
{
    if (fit_16_bits)
        return widen_pairs((words)_mm512_packs_epi32((__m512i)a, (__m512i)b));
    return (words)_mm512_shuffle_ps((floats)a, (floats)b, 0x88) +
           (words)_mm512_shuffle_ps((floats)a, (floats)b, 0xdd);
}

/* A quad in memory, for each quad of a vector. Four copies would crowd the first cache. */
typedef __m128i any_quad;

SPECIALIZED words kept_quad(const any_quad *quad)
{
    return each_quad(quad);
}
