#include "formats/blocks.h"

#include "base/arith.h"
#include "formats/half.h"

enum { MOST_SPANS = MOE_MOST_BLOCK_VALUES / MOE_HALF_BLOCK };

static int read_bits(const uint8_t *block, struct moe_bits bits)
{
    return block[bits.byte] >> bits.shift & ((1 << bits.count) - 1);
}

static int read_code(const uint8_t *block, struct moe_bits low, struct moe_bits high)
{
    return read_bits(block, low) | read_bits(block, high) << low.count;
}

static int integer_of(const struct moe_layout *layout, const struct moe_integers *kind, int code)
{
    if (kind->coding == MOE_LISTED)
        return layout->list[code];
    return (kind->coding == MOE_SIGNED ? code ^ 0x80 : code) - kind->zero;
}

static float read_factor(const struct moe_layout *layout, const uint8_t *block, int index)
{
    struct moe_integers factors = layout->factors;
    if (!factors.low.bits)
        return 1;
    int code = read_code(block, moe_low_bits(factors, index), moe_high_bits(factors, index));
    return (float)integer_of(layout, &factors, code);
}

static float read_f16(const uint8_t *bytes)
{
    return moe_from_f16(bytes[0] | bytes[1] << 8);
}

struct scaling {
    float scale, offset;
};

static struct scaling read_scaling(const struct moe_layout *layout, const uint8_t *block, int span)
{
    const uint8_t *at = block + layout->scale_at;
    int spans = layout->values / layout->span;
    struct scaling found = {0};
    if (layout->scaling == MOE_POWER_SCALE) {
        found.scale = ldexpf(1, *at - 128);
    } else if (layout->scaling == MOE_F32_SCALES) {
        memcpy(&found.scale, at + span * sizeof(float), sizeof(float));
        found.offset =
            found.scale * (float)(layout->levels.zero - at[spans * sizeof(float) + span]);
    } else {
        found.scale = read_f16(at) * read_factor(layout, block, span);
    }
    if (layout->offset_sign)
        found.offset = (float)layout->offset_sign * read_f16(at + 2) *
                       read_factor(layout, block, spans + span);
    return found;
}

/* A half's codes lie in consecutive bytes, unless a field's run is shorter than that. */
static void read_half(const struct moe_layout *layout, const uint8_t *block, int first, int8_t *out)
{
    struct moe_integers levels = layout->levels;
    struct moe_bits low = moe_low_bits(levels, first), high = moe_high_bits(levels, first);
    for (int i = 0; i < MOE_HALF_BLOCK; i++, low.byte++, high.byte++) {
        if (levels.low.run == 1)
            low = moe_low_bits(levels, first + i);
        if (levels.high.run == 1)
            high = moe_high_bits(levels, first + i);
        out[i] = (int8_t)integer_of(layout, &levels, read_code(block, low, high));
    }
}

void moe_unpack(const struct moe_layout *layout, const uint8_t *row, int column,
                struct moe_unpacked *out)
{
    const uint8_t *block = row + (size_t)(column / layout->values) * layout->bytes;
    if (layout->book.values) {
        moe_codebook_unpack(layout, block, column % layout->values, out);
        return;
    }
    for (int half = 0; half < 2; half++) {
        int first = column % layout->values + half * MOE_HALF_BLOCK;
        struct scaling scaling = read_scaling(layout, block, first / layout->span);
        out->scales[half] = scaling.scale;
        out->offsets[half] = scaling.offset;
        read_half(layout, block, first, out->levels + half * MOE_HALF_BLOCK);
    }
}

/* ---- Packing ---- */

static int count_codes(const struct moe_integers *kind)
{
    return 1 << (kind->low.bits + kind->high.bits);
}

static int largest_integer(const struct moe_layout *layout, const struct moe_integers *kind)
{
    int largest = 1;
    for (int code = 0; code < count_codes(kind); code++)
        largest = moe_max(largest, integer_of(layout, kind, code));
    return largest;
}

static int nearest_code(const struct moe_layout *layout, const struct moe_integers *kind,
                        float value)
{
    if (kind->coding != MOE_LISTED) {
        float code =
            fminf(fmaxf(rintf(value) + (float)kind->zero, 0), (float)count_codes(kind) - 1);
        return kind->coding == MOE_SIGNED ? (int)code ^ 0x80 : (int)code;
    }
    int best = 0;
    for (int code = 1; code < count_codes(kind); code++)
        if (fabsf(value - (float)layout->list[code]) < fabsf(value - (float)layout->list[best]))
            best = code;
    return best;
}

static void write_integer(const struct moe_layout *layout, const struct moe_integers *kind,
                          uint8_t *block, int index, float value)
{
    int code = nearest_code(layout, kind, value);
    struct moe_bits low = moe_low_bits(*kind, index), high = moe_high_bits(*kind, index);
    block[low.byte] |= (code & ((1 << low.count) - 1)) << low.shift;
    block[high.byte] |= code >> low.count << high.shift;
}

/* Writes a size for each span: as the block's scale if `which` is 0, or as its offset if it is 1.
 * That is one f16, and each span's factor if the format has factors. */
static void write_sizes(const struct moe_layout *layout, uint8_t *block, int which,
                        const float *sizes)
{
    int spans = layout->values / layout->span;
    float unit = sizes[moe_index_of_largest(sizes, spans)] /
                 (float)largest_integer(layout, &layout->factors);
    uint16_t half = moe_to_f16(which && layout->offset_sign > 0 ? -unit : unit);
    memcpy(block + layout->scale_at + which * sizeof half, &half, sizeof half);
    for (int span = 0; span < spans && layout->factors.low.bits; span++)
        write_integer(layout, &layout->factors, block, which * spans + span,
                      ceilf(sizes[span] / unit));
}

/* Chooses the least scales, and any offsets, with which the levels reach all the values. */
static void write_scaling(const struct moe_layout *layout, const float *values, uint8_t *block)
{
    float steps[MOST_SPANS] = {0}, depths[MOST_SPANS] = {0}; /* a depth is how far below 0 */
    int spans = layout->values / layout->span, zero = layout->levels.zero;
    if (layout->scaling == MOE_F32_SCALES)
        zero = count_codes(&layout->levels) / 2;
    int top = largest_integer(layout, &layout->levels) + layout->levels.zero - zero;
    for (int span = 0; span < spans; span++) {
        float height = 0;
        for (int i = span * layout->span; i < (span + 1) * layout->span; i++) {
            height = fmaxf(height, values[i]);
            depths[span] = fmaxf(depths[span], -values[i]);
        }
        steps[span] = (zero ? fmaxf(height, depths[span]) : height + depths[span]) / (float)top;
    }
    uint8_t *at = block + layout->scale_at;
    if (layout->scaling == MOE_POWER_SCALE)
        *at = (uint8_t)fminf(fmaxf(ceilf(log2f(*steps)) + 128, 0), 254);
    else if (layout->scaling == MOE_F32_SCALES)
        memset(mempcpy(at, steps, spans * sizeof(float)), zero, spans);
    else
        write_sizes(layout, block, 0, steps);
    if (layout->offset_sign)
        write_sizes(layout, block, 1, depths);
}

void moe_pack(const struct moe_layout *layout, const float *values, uint8_t *block)
{
    memset(block, 0, layout->bytes);
    if (layout->book.values) {
        moe_codebook_pack(layout, values, block);
        return;
    }
    write_scaling(layout, values, block);
    for (int first = 0; first < layout->values; first += layout->span) {
        struct scaling scaling = read_scaling(layout, block, first / layout->span);
        for (int i = first; i < first + layout->span; i++)
            write_integer(layout, &layout->levels, block, i,
                          scaling.scale ? (values[i] - scaling.offset) / scaling.scale : 0);
    }
}
