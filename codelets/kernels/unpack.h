/* Unpacks any quantized format, 32 bits at a time. The vector kernels and the GPU share it: on a
 * CPU a `words` holds the same word of several rows, one to a lane, and on a GPU it is one word.
 * With a constant layout, all but a few shifts and masks folds away.
 *
 * A file that includes this has first defined the types `words`, `floats` and `struct block`, and:
 *
 *   body_word(layout, block, at, t)     word t of the 16 bytes from `at`, a quad of the body
 *   bytes_at(layout, block, at, count)  1, 2 or 4 bytes, in the low bits; the others may be any
 *   look_up(layout, codes)              for each byte, its entry of the list plus `zero`
 *   floats_of_integers, floats_of_bits, floats_of_halves, floats_of_power
 */
#ifndef MOE_KERNELS_UNPACK_H
#define MOE_KERNELS_UNPACK_H

#include "base/layout.h"

#define EACH_BYTE 0x01010101U

/* Bits of four consecutive levels, one to a byte, moved up by `raise`. */
UNPACKING words field_word(const struct moe_layout *layout, const struct block *block,
                           struct moe_field field, int first, int t, int raise)
{
    if (field.run == 1) { /* a bit each; the product copies bit i to byte i */
        words bits = bytes_at(layout, block, field.at + first / 8, 2) >> 4 * t & 15;
        return (bits * 0x204081U & EACH_BYTE) << raise;
    }
    struct moe_bits bits = moe_field_bits(field, first);
    words word = body_word(layout, block, bits.byte, t);
    word = bits.shift >= raise ? word >> (bits.shift - raise) : word << (raise - bits.shift);
    return word & ((1U << field.bits) - 1) * EACH_BYTE << raise;
}

/* Levels 4t to 4t + 3 of the 16 from `first` on, one to a byte, each plus the layout's `zero`. */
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

UNPACKING words bits_at(const struct moe_layout *layout, const struct block *block,
                        struct moe_bits bits)
{
    return bytes_at(layout, block, bits.byte, 1) >> bits.shift & ((1U << bits.count) - 1);
}

UNPACKING floats times_factor(const struct moe_layout *layout, const struct block *block, int index,
                              floats number)
{
    struct moe_integers factors = layout->factors;
    if (!factors.low.bits)
        return number;
    struct moe_bits low = moe_low_bits(factors, index), high = moe_high_bits(factors, index);
    words code = bits_at(layout, block, low);
    if (high.count)
        code |= bits_at(layout, block, high) << low.count;
    if (factors.coding == MOE_SIGNED)
        code ^= 0x80;
    return number * floats_of_integers(code - factors.zero);
}

/* Of the span that level `first` is in. */
UNPACKING floats unpack_scale(const struct moe_layout *layout, const struct block *block, int first)
{
    int span = first / layout->span, at = layout->scale_at;
    if (layout->scaling == MOE_POWER_SCALE)
        return floats_of_power(bytes_at(layout, block, at, 1) & 255);
    if (layout->scaling == MOE_F32_SCALES)
        return floats_of_bits(bytes_at(layout, block, at + 4 * span, 4));
    return times_factor(layout, block, span, floats_of_halves(bytes_at(layout, block, at, 2)));
}

/* Only for a layout that has offsets. */
UNPACKING floats unpack_offset(const struct moe_layout *layout, const struct block *block,
                               int first)
{
    int span = first / layout->span, spans = layout->values / layout->span, at = layout->scale_at;
    if (layout->scaling == MOE_F32_SCALES) {
        words zero = bytes_at(layout, block, at + 4 * spans + span, 1) & 255;
        return unpack_scale(layout, block, first) * floats_of_integers(layout->levels.zero - zero);
    }
    floats offset = floats_of_halves(bytes_at(layout, block, at + 2, 2));
    return times_factor(layout, block, spans + span, layout->offset_sign < 0 ? -offset : offset);
}

#endif
