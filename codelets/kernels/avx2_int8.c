/* What the matmul of quantized weights needs of AVX2. */
#include "codelets/kernels/avx2.h"

enum { GROUP_VECTORS = 2, ROWS_AT_ONCE = 3 };

SPECIALIZED void load_quad(const uint8_t *row, size_t stride, words *out)
{
    __m256i in[4], pairs[4];
    for (int i = 0; i < 4; i++)
        in[i] = _mm256_loadu2_m128i((const __m128i *)(row + (i + 4) * stride),
                                    (const __m128i *)(row + i * stride));
    for (int i = 0; i < 4; i += 2) {
        pairs[i] = _mm256_unpacklo_epi32(in[i], in[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_epi32(in[i], in[i + 1]);
    }
    for (int i = 0; i < 2; i++) {
        out[2 * i] = (words)_mm256_unpacklo_epi64(pairs[i], pairs[i + 2]);
        out[2 * i + 1] = (words)_mm256_unpackhi_epi64(pairs[i], pairs[i + 2]);
    }
}

SPECIALIZED words look_up(const struct moe_layout *layout, words codes)
{
    __m256i list = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)layout->list));
    list = _mm256_add_epi8(list, _mm256_set1_epi8((char)layout->levels.zero));
    return (words)_mm256_shuffle_epi8(list, (__m256i)codes);
}

SPECIALIZED words codebook_entries(int first, words numbers)
{
    return (words)_mm256_i32gather_epi32((const int *)moe_codebooks + first, (__m256i)numbers, 4);
}

SPECIALIZED floats floats_of_integers(words integers)
{
    return _mm256_cvtepi32_ps((__m256i)integers);
}

SPECIALIZED floats floats_of_bits(words bits)
{
    return (floats)bits;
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

SPECIALIZED __m256i four_inputs(const int8_t *q, int word)
{
    return _mm256_broadcastd_epi32(_mm_loadu_si32(q + 4 * word));
}

SPECIALIZED words widen(__m256i pairs)
{
    return (words)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

/* gcc would reorder integer sums, and then hold every product at once and spill them. */
#define ADD_IN_ORDER(instruction, sum, more)                                                       \
    __asm__ volatile(instruction " %1, %0, %0" : "+x"(sum) : "x"(more))

/* The byte multiply takes one unsigned operand, and saturates at 16 bits. So levels of 8 bits give
 * their signs to the inputs; smaller ones go as they are, and add up in 16 bits while they fit. */
SPECIALIZED void dot_rows(const struct moe_layout *layout, const words (*levels)[GROUP_VECTORS],
                          int vectors, int first, int length, const struct moe_quant *const *inputs,
                          int rows, words (*dots)[GROUP_VECTORS])
{
    int zero = layout->levels.zero, bits = layout->levels.low.bits + layout->levels.high.bits;
    int run = moe_min(moe_max(128 / moe_max(2 * zero, 1 << bits), 1), length);
    bool is_signed = zero == MOE_LIFT;
    __m256i pairs[ROWS_AT_ONCE][GROUP_VECTORS];
    EACH (i, length) {
        __m256i level[GROUP_VECTORS], size[GROUP_VECTORS];
        EACH (v, vectors) {
            level[v] = (__m256i)(levels[first + i][v] ^ (is_signed ? 0x80808080U : 0));
            size[v] = is_signed ? _mm256_abs_epi8(level[v]) : level[v];
        }
        EACH (r, rows) {
            __m256i four = four_inputs(inputs[r]->q, first + i);
            EACH (v, vectors) {
                __m256i product = _mm256_maddubs_epi16(
                    size[v], is_signed ? _mm256_sign_epi8(four, level[v]) : four);
                if (i % run)
                    ADD_IN_ORDER("vpaddw", pairs[r][v], product);
                else
                    pairs[r][v] = product;
                if (i == run - 1)
                    dots[r][v] = widen(pairs[r][v]);
                else if (i % run == run - 1)
                    ADD_IN_ORDER("vpaddd", dots[r][v], widen(pairs[r][v]));
            }
        }
    }
    if (zero && !is_signed)
        EACH (r, rows)
            EACH (v, vectors)
                dots[r][v] += (words)_mm256_srai_epi32(
                    _mm256_set1_epi32(lift_of(inputs[r], first, length)), lift_shift(layout));
}

#include "codelets/kernels/int8_matmul.h"
#include "codelets/kernels/int8_panels.h"

/* A few rows would not repay a panel. One alone has its own copy, whose sum stays in a register. */
SPECIALIZED void multiply_as(const struct moe_layout *layout, const struct moe_matmul_tile *tile)
{
    floats one[1][GROUP_VECTORS], sums[MOE_MOST_TILE_ROWS][GROUP_VECTORS];
    const void *input = *tile->inputs;
    int rows = tile->rows;
    if (rows == 1)
        for (int first = 0; first < tile->outputs; first += LANES)
            multiply_directly(layout, group_at(tile, first, 1), 1, &input, 1, one);
    else if (rows <= 2 * ROWS_AT_ONCE)
        for (int first = 0; first < tile->outputs; first += LANES)
            multiply_directly(layout, group_at(tile, first, 1), 1, tile->inputs, rows, sums);
    else
        for (int first = 0; first < tile->outputs; first += GROUP)
            multiply_in_panels(layout, group_at(tile, first, GROUP_VECTORS), sums);
}

void moe_avx2_matmul_int8(const struct moe_matmul_tile *tile)
{
    multiply_quantized(tile);
}
