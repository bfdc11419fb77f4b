/* The reference code for the formats that have a codebook. */
#include "base/arith.h"
#include "formats/blocks.h"
#include "formats/half.h"

const uint32_t moe_codebooks[MOE_CODEBOOK_ENTRIES] = {
#include "formats/codebooks.inc"
};

_Alignas(MOE_CACHE_LINE) uint16_t moe_folded_codebooks[MOE_CODEBOOK_ENTRIES];

__attribute__((constructor)) static void fold_codebooks(void)
{
    for (int id = 0; id < MOE_FORMAT_COUNT; id++) {
        const struct moe_book *book = &moe_layouts[id].book;
        for (int i = book->first; book->values && i < book->first + moe_count_entries(book); i++)
            moe_folded_codebooks[i] =
                (uint16_t)(moe_codebooks[i] | moe_codebooks[i] >> 16 << moe_fold_shift(book));
    }
}

static unsigned read_packed(const uint8_t *block, struct moe_packed packed, int index)
{
    if (!packed.bits)
        return 0;
    struct moe_bits bits = moe_packed_bits(packed, index);
    uint32_t word = 0;
    memcpy(&word, block + bits.byte, moe_packed_word_bytes(packed));
    return word >> bits.shift & ((1U << bits.count) - 1);
}

/* Keeps only as many low bits of the number as there is room for. */
static void write_packed(uint8_t *block, struct moe_packed packed, int index, unsigned number)
{
    for (int byte = 0; packed.bits && byte < moe_packed_word_bytes(packed); byte++) {
        struct moe_bits bits = moe_packed_bits(packed, index);
        block[bits.byte + byte] |= (number & ((1U << bits.count) - 1)) << bits.shift >> 8 * byte;
    }
}

/* Where the 16 bits of the f16 scale lie: in one place, or spread as four parts of four bits. */
static struct moe_packed scale_parts(const struct moe_layout *layout)
{
    return layout->scaling == MOE_SPREAD_SCALE
               ? (struct moe_packed){.at = layout->scale_at,
                                     .bits = 4,
                                     .count = 1,
                                     .stride = 2,
                                     .shift = 12}
               : (struct moe_packed){.at = layout->scale_at, .bits = 16, .count = 1, .stride = 2};
}

static float read_span_scale(const struct moe_layout *layout, const uint8_t *block, int span)
{
    struct moe_packed parts = scale_parts(layout);
    unsigned half = 0;
    for (int i = 0; i < 16 / parts.bits; i++)
        half |= read_packed(block, parts, i) << i * parts.bits;
    float factor = (float)(2 * read_packed(block, layout->book.factors, span) + 1);
    return moe_from_f16((uint16_t)half) * layout->book.unit * factor;
}

/* A bit for each weight of the entry that begins with weight `first`. */
static unsigned read_signs(const struct moe_book *book, const uint8_t *block, int first)
{
    unsigned signs = read_packed(block, book->signs, first / MOE_SIGN_RUN);
    if (book->signs.bits == 7)
        signs |= (unsigned)__builtin_parity(signs) << 7;
    return (book->signs.bits == 1 ? 0xff * signs : signs) >> first % MOE_SIGN_RUN;
}

static int8_t level_of(const struct moe_layout *layout, unsigned number, unsigned signs, int i)
{
    uint32_t entry = moe_codebooks[layout->book.first + number];
    return layout->list[(entry >> (i % 4 * 8 + i / 4 * 4) & 7) + 8 * (signs >> i & 1)];
}

void moe_codebook_unpack(const struct moe_layout *layout, const uint8_t *block, int first,
                         struct moe_unpacked *out)
{
    const struct moe_book *book = &layout->book;
    for (int half = 0; half < 2; half++) {
        out->scales[half] =
            read_span_scale(layout, block, (first + half * MOE_HALF_BLOCK) / layout->span);
        out->offsets[half] = 0;
    }
    for (int at = 0; at < MOE_QUANT_BLOCK; at += book->values) {
        int entry = (first + at) / book->values;
        unsigned number = read_packed(block, book->low, entry) |
                          read_packed(block, book->high, entry) << book->low.bits;
        unsigned signs = read_signs(book, block, first + at);
        for (int i = 0; i < book->values; i++)
            out->levels[at + i] = level_of(layout, number, signs, i);
    }
}

/* ---- Packing ---- */

/* The root mean square of a book's levels, by a sample of its entries. */
static float typical_level(const struct moe_layout *layout)
{
    enum { SAMPLE = 64 };
    float squares = 0;
    for (unsigned i = 0; i < SAMPLE; i++)
        squares += powf(
            level_of(layout, i * moe_count_entries(&layout->book) / SAMPLE, 0, (int)(i % 4)), 2);
    return sqrtf(squares / SAMPLE);
}

/* Each span's scale makes the book's levels as large as its values. */
static void write_scales(const struct moe_layout *layout, const float *values, uint8_t *block)
{
    const struct moe_book *book = &layout->book;
    int spans = layout->values / layout->span;
    float ideal[MOE_MOST_BLOCK_VALUES / MOE_HALF_BLOCK] = {0}, level = typical_level(layout);
    for (int i = 0; i < layout->values; i++)
        ideal[i / layout->span] += values[i] * values[i];
    for (int span = 0; span < spans; span++)
        ideal[span] = sqrtf(ideal[span] / (float)layout->span) / level;
    float step = ideal[moe_index_of_largest(ideal, spans)] / (float)((2 << book->factors.bits) - 1);
    struct moe_packed parts = scale_parts(layout);
    for (int i = 0; i < 16 / parts.bits; i++)
        write_packed(block, parts, i, moe_to_f16(step / book->unit) >> i * parts.bits);
    for (int span = 0; step > 0 && span < spans; span++)
        write_packed(block, book->factors, span, (unsigned)(ideal[span] / step / 2));
}

static unsigned nearest_entry(const struct moe_layout *layout, const float *values, float scale,
                              unsigned signs)
{
    unsigned best = 0;
    float least = INFINITY;
    for (unsigned number = 0; number < (unsigned)moe_count_entries(&layout->book); number++) {
        float distance = 0;
        for (int i = 0; i < layout->book.values && distance < least; i++)
            distance += powf(values[i] - scale * (float)level_of(layout, number, signs, i), 2);
        best = distance < least ? number : best;
        least = distance < least ? distance : least;
    }
    return best;
}

/* Seven sign bits can stand only for an even number of negative values. Where the number is odd,
 * the value that is nearest to zero gets the wrong sign. */
static unsigned choose_signs(const struct moe_book *book, const float *values)
{
    unsigned signs = 0, least = 0;
    for (unsigned i = 0; i < MOE_SIGN_RUN; i++) {
        signs |= (unsigned)(values[i] < 0) << i;
        least = fabsf(values[i]) < fabsf(values[least]) ? i : least;
    }
    return book->signs.bits == 7 ? signs ^ (unsigned)__builtin_parity(signs) << least : signs;
}

void moe_codebook_pack(const struct moe_layout *layout, const float *values, uint8_t *block)
{
    const struct moe_book *book = &layout->book;
    write_scales(layout, values, block);
    int shared = book->signs.step == 0 ? book->signs.count * MOE_SIGN_RUN : MOE_SIGN_RUN;
    for (int first = 0; first < layout->values; first += shared)
        write_packed(block, book->signs, first / MOE_SIGN_RUN, choose_signs(book, values + first));
    for (int first = 0; first < layout->values; first += book->values) {
        float scale = read_span_scale(layout, block, first / layout->span);
        unsigned number =
            nearest_entry(layout, values + first, scale, read_signs(book, block, first));
        write_packed(block, book->low, first / book->values, number);
        write_packed(block, book->high, first / book->values, number >> book->low.bits);
    }
}
