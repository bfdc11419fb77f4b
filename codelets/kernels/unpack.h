/* Unpacks any quantized format, 32 bits at a time. The vector kernels and the GPU share it. On a
 * GPU a `words` is one word. On a CPU it holds the same word of several rows, one to a lane; or of
 * ABREAST parts of 32 weights that follow one another in a row, of which callers name the first.
 * With a constant layout, all but a few shifts and masks folds away.
 *
 * A file that includes this has first defined ABREAST, the types `words`, `floats` and `struct
 * block`, and:
 *
 *   body_word(layout, block, at, t)     word t of the 16 bytes from `at`, a quad of the body
 *   bytes_at(layout, block, places, count)
 *                                       for each part, 1, 2 or 4 bytes from its place in its block,
 *                                       shifted down as that says; the higher bits may be any
 *   look_up(layout, codes)              for each byte, its entry of the list plus `zero`
 *   floats_of_integers, floats_of_bits, floats_of_halves, floats_of_power
 *
 * That file may have a spread_four of its own too, and then defines MOE_HAS_SPREAD_FOUR. */
#pragma once

#include "formats/layout.h"

#define EACH_BYTE 0x01010101U

#ifndef MOE_HAS_SPREAD_FOUR
/* Copies bit `first` + i to bit `to` of byte i. `first` is a multiple of four. */
UNPACKING words spread_four(words bits, int first, int to)
{
    return ((bits >> first & 15) * 0x204081U & EACH_BYTE) << to;
}
#endif

/* The bytes at the same place in each part's block. */
UNPACKING words block_bytes(const struct moe_layout *layout, const struct block *block, int at,
                            int count)
{
    struct moe_bits places[ABREAST];
    for (int part = 0; part < ABREAST; part++)
        places[part] = moe_bytes_from(at, count);
    return bytes_at(layout, block, places, count);
}

/* Bits of four consecutive levels, one to a byte, moved up by `raise`. */
UNPACKING words field_word(const struct moe_layout *layout, const struct block *block,
                           struct moe_field field, int first, int t, int raise)
{
    if (field.run == 1 && field.bits == 1)
        return spread_four(block_bytes(layout, block, field.at + first / 8, 2), 4 * t, raise);
    if (field.run == 1) { /* two bits each, so one byte has all four */
        struct moe_bits places[ABREAST];
        for (int part = 0; part < ABREAST; part++) {
            int weight = first + part * MOE_QUANT_BLOCK % layout->values;
            places[part] = moe_bytes_from(field.at + weight / 4 + t, 1);
        }
        words bits = bytes_at(layout, block, places, 1) & 255;
        bits |= bits << 12;
        return ((bits | bits << 6) & 3 * EACH_BYTE) << raise;
    }
    struct moe_bits bits = moe_field_bits(field, first);
    words word = body_word(layout, block, bits.byte, t);
    word = bits.shift >= raise ? word >> (bits.shift - raise) : word << (raise - bits.shift);
    return word & ((1U << field.bits) - 1) * EACH_BYTE << raise;
}

/* The bits from a number on. It is the one for weight `first`, where each is for `weights`. */
UNPACKING words packed_bits(const struct moe_layout *layout, const struct block *block,
                            struct moe_packed packed, int first, int weights, int bytes)
{
    struct moe_bits places[ABREAST];
    for (int part = 0; part < ABREAST; part++)
        places[part] = moe_packed_bits(packed, (first + part * MOE_QUANT_BLOCK) / weights);
    return bytes_at(layout, block, places, bytes);
}

UNPACKING words packed_number(const struct moe_layout *layout, const struct block *block,
                              struct moe_packed packed, int first, int weights)
{
    return packed_bits(layout, block, packed, first, weights, moe_packed_word_bytes(packed)) &
           ((1U << packed.bits) - 1);
}

/* Levels 4t to 4t + 3 of the 16 from `first` on, one to a byte, each plus the layout's `zero`. For
 * a layout with no codebook. */
UNPACKING words unpack_levels(const struct moe_layout *layout, const struct block *block, int first,
                              int t)
{
    struct moe_integers levels = layout->levels;
    words codes = field_word(layout, block, levels.low, first, t, 0);
    if (levels.high.bits)
        codes |= field_word(layout, block, levels.high, first, t, levels.low.bits);
    if (levels.coding == MOE_LISTED)
        return look_up(layout, codes);
    return levels.coding == MOE_SIGNED ? codes ^ 0x80 * EACH_BYTE : codes;
}

/* The number, in the layout's codebook, of the entry that has weight `first`. */
UNPACKING words entry_number(const struct moe_layout *layout, const struct block *block, int first)
{
    struct moe_book book = layout->book;
    words number = packed_number(layout, block, book.low, first, book.values);
    if (book.high.bits)
        number |= packed_number(layout, block, book.high, first, book.values) << book.low.bits;
    return number;
}

/* A bit for each of the 32 weights from `first` on, in a layout with a codebook. */
UNPACKING words unpack_signs(const struct moe_layout *layout, const struct block *block, int first)
{
    struct moe_packed packed = layout->book.signs;
    const int run = MOE_SIGN_RUN;
    if (packed.bits == 8)
        return packed_bits(layout, block, packed, first, run, 4);
    words bytes = packed_number(layout, block, packed, first, run) |
                  packed_number(layout, block, packed, first + run, run) << 8 |
                  packed_number(layout, block, packed, first + 2 * run, run) << 16 |
                  packed_number(layout, block, packed, first + 3 * run, run) << 24;
    if (packed.bits == 1)
        return bytes * 255;
    words parities = bytes ^ bytes << 1; /* each ends in the top bit of its byte */
    parities ^= parities << 2;
    parities ^= parities << 4;
    return bytes | (parities & 0x80 * EACH_BYTE);
}

/* As unpack_levels, for word `i` of the 32 weights that have these signs. It lies in `entry`. */
UNPACKING words entry_levels(const struct moe_layout *layout, words entry, words signs, int i)
{
    if (layout->book.values > 4)
        entry = entry >> i % 2 * 4 & 7 * EACH_BYTE;
    return look_up(layout, entry | spread_four(signs, 4 * i, 3));
}

/* `number` times the factor of weight `first`. The offsets' factors count as a second block's. */
UNPACKING floats times_factor(const struct moe_layout *layout, const struct block *block, int first,
                              floats number)
{
    struct moe_integers factors = layout->factors;
    if (layout->book.values) {
        words code = packed_number(layout, block, layout->book.factors, first, layout->span);
        return number * layout->book.unit * floats_of_integers(2 * code + 1);
    }
    if (!factors.low.bits)
        return number;
    struct moe_bits low[ABREAST], high[ABREAST]; /* those abreast have the same counts */
    for (int part = 0; part < ABREAST; part++) {
        int index = (first + part * MOE_QUANT_BLOCK) / layout->span;
        low[part] = moe_low_bits(factors, index);
        high[part] = moe_high_bits(factors, index);
    }
    words code = bytes_at(layout, block, low, 1) & ((1U << low->count) - 1);
    if (high->count)
        code |= (bytes_at(layout, block, high, 1) & ((1U << high->count) - 1)) << low->count;
    if (factors.coding == MOE_SIGNED)
        code ^= 0x80;
    return number * floats_of_integers(code - factors.zero);
}

/* The scale of the span that level `first` is in. */
UNPACKING floats unpack_scale(const struct moe_layout *layout, const struct block *block, int first)
{
    int span = first / layout->span, at = layout->scale_at;
    if (layout->scaling == MOE_POWER_SCALE)
        return floats_of_power(block_bytes(layout, block, at, 1) & 255);
    if (layout->scaling == MOE_F32_SCALES)
        return floats_of_bits(block_bytes(layout, block, at + 4 * span, 4));
    words half = block_bytes(layout, block, at, 2);
    if (layout->scaling == MOE_SPREAD_SCALE)
        half = (half >> 12 & 0xf) | (block_bytes(layout, block, at + 2, 2) >> 8 & 0xf0) |
               (block_bytes(layout, block, at + 4, 2) >> 4 & 0xf00) |
               (block_bytes(layout, block, at + 6, 2) & 0xf000);
    return times_factor(layout, block, first, floats_of_halves(half));
}

/* Only for a layout that has offsets. */
UNPACKING floats unpack_offset(const struct moe_layout *layout, const struct block *block,
                               int first)
{
    int span = first / layout->span, spans = layout->values / layout->span, at = layout->scale_at;
    if (layout->scaling == MOE_F32_SCALES) {
        words zero = block_bytes(layout, block, at + 4 * spans + span, 1) & 255;
        return unpack_scale(layout, block, first) * floats_of_integers(layout->levels.zero - zero);
    }
    floats offset = floats_of_halves(block_bytes(layout, block, at + 2, 2));
    return times_factor(layout, block, layout->values + first,
                        layout->offset_sign < 0 ? -offset : offset);
}
