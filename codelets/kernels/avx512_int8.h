/* What the matmul of quantized weights needs of AVX-512, apart from VNNI. */
#pragma once

#include "codelets/kernels/avx512.h"

SPECIALIZED words look_up(const struct moe_layout *layout, words codes)
{
    __m512i list = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)layout->list));
    list = _mm512_add_epi8(list, _mm512_set1_epi8((char)layout->levels.zero));
    return (words)_mm512_shuffle_epi8(list, (__m512i)codes);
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
    words bytes = {0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3};
    bytes = bytes * 0x04040404 + 0x01000100 + half * 0x02020202;
    __m512i twice = _mm512_shuffle_epi8(folded, (__m512i)bytes);
    __m512i shifts = _mm512_set1_epi32(moe_fold_shift(book) << 16);
    return (words)_mm512_srlv_epi16(twice, shifts) & (book->values == 4 ? 0x07070707 : 0x33333333);
}

/* All but the largest book are looked up in registers, two vectors at a time. */
SPECIALIZED void look_up_entries(const struct moe_book *book, const words *numbers, int count,
                                 words *entries)
{
    if (moe_count_entries(book) > MOST_PAGES * PAGE_ENTRIES) {
        EACH (i, count)
            entries[i] =
                (words)_mm512_i32gather_epi32((__m512i)numbers[i], moe_codebooks + book->first, 4);
        return;
    }
    EACH (i, count / 2) {
        __m512i both = folded_entries(book, (__m512i)(numbers[2 * i] | numbers[2 * i + 1] << 16));
        EACH (half, 2)
            entries[2 * i + half] = unfold(book, both, half);
    }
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
