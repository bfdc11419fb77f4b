/* Where the numbers lie in a block of each quantized format. This is all that any code knows of
 * them: the reference, the vector kernels and the GPU each unpack a block by its row in the table
 * `moe_layouts`. Three formats are drawn above that table.
 *
 *     weight = scale * factor * level + offset * another factor
 *
 * A *code* is the bits that are stored for a weight, and its *level* is the small integer that they
 * mean. A block has one scale, and at most one offset. A block of 256 also has a small integer
 * *factor* for each *span* of 16 or 32 weights. */
#pragma once

#include <stdint.h>

enum moe_format_id {
    MOE_F32,
    MOE_F16,
    MOE_BF16,
    MOE_Q8_0, /* from here on, each is quantized */
    MOE_Q4_0,
    MOE_Q4_1,
    MOE_Q5_0,
    MOE_Q5_1,
    MOE_Q2_K,
    MOE_Q3_K,
    MOE_Q4_K,
    MOE_Q5_K,
    MOE_Q6_K,
    MOE_IQ4_NL,
    MOE_IQ4_XS,
    MOE_MXFP4,
    MOE_Q2_0,
    MOE_IQ1_S,
    MOE_IQ1_M,
    MOE_IQ2_XXS,
    MOE_IQ2_XS,
    MOE_IQ2_S,
    MOE_IQ3_XXS,
    MOE_IQ3_S,
    MOE_INT4, /* these two are in no file: see struct moe_scaled */
    MOE_INT8,
    MOE_FORMAT_COUNT
};

/* For the cases of a switch. */
// clang-format off
#define MOE_EACH_QUANTIZED(X)                                                                      \
    X(MOE_Q8_0) X(MOE_Q4_0) X(MOE_Q4_1) X(MOE_Q5_0) X(MOE_Q5_1) X(MOE_Q2_K) X(MOE_Q3_K)            \
    X(MOE_Q4_K) X(MOE_Q5_K) X(MOE_Q6_K) X(MOE_IQ4_NL) X(MOE_IQ4_XS) X(MOE_MXFP4) X(MOE_Q2_0)       \
    X(MOE_IQ1_S) X(MOE_IQ1_M) X(MOE_IQ2_XXS) X(MOE_IQ2_XS) X(MOE_IQ2_S) X(MOE_IQ3_XXS)             \
    X(MOE_IQ3_S) X(MOE_INT4) X(MOE_INT8)
// clang-format on

enum {
    MOE_QUANT_BLOCK = 32, /* weights that are unpacked at once; activations that share a scale */
    MOE_HALF_BLOCK = MOE_QUANT_BLOCK / 2,
    MOE_MOST_BLOCK_VALUES = 256,
    MOE_MOST_BLOCK_BYTES = 210,
    MOE_QUAD_BYTES = 16, /* a quad is four 32-bit words */
};

/* Numbers of `bits` bits, from byte `at` on. The numbers fill the lowest bits of `run` bytes, then
 * the next bits of those bytes, and so on, and then the next `run` bytes. */
struct moe_field {
    int at, bits, run;
};

enum moe_coding {
    MOE_PLAIN,  /* the code, less `zero` */
    MOE_SIGNED, /* two's complement */
    MOE_LISTED, /* the code is an index into the layout's `list` */
    MOE_SIXES,  /* 16 codes of 6 bits in 12 bytes; see moe_sixes_low */
};

/* A code is `low`, with any `high` above it. */
struct moe_integers {
    enum moe_coding coding;
    int zero; /* 0 or a power of two; added to any of the integers, it leaves none negative */
    struct moe_field low, high;
};

enum moe_scaling {
    MOE_F16_SCALE,
    MOE_POWER_SCALE,  /* a byte e, for 2^(e - 128) */
    MOE_F32_SCALES,   /* an f32 for each span; then a byte for each, the code that means 0 */
    MOE_SPREAD_SCALE, /* an f16 in the top four bits of four 16-bit words, lowest first */
};

/* Numbers of `bits` bits, `count` to a little-endian word. The words are `stride` bytes apart from
 * byte `at` on. Within one, the numbers are `step` bits apart from bit `shift` on. */
struct moe_packed {
    int at, bits, count, stride, shift, step;
};

/* In a format with a codebook, a block holds the numbers of *entries*, each of 4 or 8 weights. An
 * entry is a 32-bit word: weight i has the low half of byte i, or from 4 on, the high half of byte
 * i - 4. Those four bits are an index into the layout's `list`, to which a set sign adds 8.
 *
 * Each 8 weights have one number of `signs`. With 8 bits, that is a bit for each. With 7, the last
 * makes the count of set bits even. With 1, all share it. */
struct moe_book {
    int values;                  /* of an entry; 0 if the format has no codebook */
    int first;                   /* the book's, in codebooks.inc */
    float unit;                  /* a span's factor is (2 code + 1) * unit */
    struct moe_packed low, high; /* the bits of each entry's number */
    struct moe_packed signs, factors;
};

enum { MOE_CODEBOOK_ENTRIES = 4608, MOE_SIGN_RUN = 8 };

extern const uint32_t moe_codebooks[MOE_CODEBOOK_ENTRIES];

/* The same in 16 bits. An entry's high half, moved up by moe_fold_shift, fits in the bits that its
 * low half leaves clear. */
extern uint16_t moe_folded_codebooks[MOE_CODEBOOK_ENTRIES];

struct moe_layout {
    int values, bytes, span; /* weights and bytes in a block; weights that share a factor */
    int body; /* where its whole 16-byte quads begin; the rest lies before them, or after */
    enum moe_scaling scaling;
    int scale_at;    /* a byte of the block */
    int offset_sign; /* if not 0, an f16 offset follows the scale, and is multiplied by this */
    struct moe_integers levels;
    struct moe_integers factors; /* the spans' for the scale, and then theirs for the offset */
    int8_t list[16];             /* the level of each code, for MOE_LISTED */
    struct moe_book book;
};

#ifdef __cplusplus
#define MOE_CONSTANT constexpr
#else
#define MOE_CONSTANT const
#endif

#ifdef __CUDACC__
#define MOE_ANYWHERE static __host__ __device__ __forceinline__
#else
#define MOE_ANYWHERE static inline __attribute__((always_inline))
#endif

#define MOE_IQ4_LIST -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113
#define MOE_FP4_LIST 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12 /* twice E2M1's */
/* In eighths: -1, 0 and 1, each moved up by 1/8; and from index 8 on, each moved down. */
#define MOE_IQ1_LIST -7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7
#define MOE_IQ2_LIST 8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43
#define MOE_IQ3_XXS_LIST 4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62
#define MOE_IQ3_S_LIST 1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15

/* In these drawings, q[w] is the code of weight w. Within a byte, the highest bit is on the left.
 *
 * Q8_0 has 32 weights in 34 bytes, and weight[w] = d * q[w].
 *
 *     byte 0      2                                    34
 *          +------+------+------+-- ... --+------------+
 *          | d    | q[0] | q[1] |         | q[31]      |      d is an f16, and each q an int8
 *          +------+------+------+-- ... --+------------+
 *
 * Q4_K has 256 weights in 144 bytes, and weight[w] = d * s[w / 32] * q[w] - m * t[w / 32].
 *
 *     byte 0     2     4                  16                          144
 *          +-----+-----+------------------+---------------------------+
 *          | d   | m   | s[8], t[8]       | q[256]                    |
 *          | f16 | f16 | 6 bits each      | 4 bits each               |
 *          +-----+-----+------------------+---------------------------+
 *
 *                          bit 7        6 5        4 3                 0
 *                             +----------+------------------------------+
 *     byte 4 + i              | s[4 + i] | s[i]                         |   for i < 4
 *                             | high 2   |                              |
 *                             +----------+------------------------------+
 *     byte 8 + i              | t[4 + i] | t[i]                         |
 *                             | high 2   |                              |
 *                             +----------+----------+-------------------+
 *     byte 12 + i             | t[4 + i], low 4     | s[4 + i], low 4   |
 *                             +---------------------+-------------------+
 *     byte 16 + 32 g + i      | q[64 g + 32 + i]    | q[64 g + i]       |   for g < 4, i < 32
 *                             +---------------------+-------------------+
 *
 * Q6_K has 256 weights in 210 bytes, and weight[w] = d * s[w / 16] * (q[w] - 32).
 *
 *     byte 0                      128              192        208   210
 *          +----------------------+----------------+----------+-----+
 *          | q[256]               | q[256]         | s[16]    | d   |
 *          | the low 4 bits       | the high 2     | int8     | f16 |
 *          +----------------------+----------------+----------+-----+
 *
 *     With h < 2, and w = 128 h + i:
 *
 *                          bit 7         6 5         4 3         2 1         0
 *                             +-----------------------+-----------------------+
 *     byte 64 h + i           | q[w + 64]             | q[w]                  |   for i < 64
 *                             +-----------+-----------+-----------+-----------+
 *     byte 128 + 32 h + i     | q[w + 96] | q[w + 64] | q[w + 32] | q[w]      |   for i < 32
 *                             +-----------+-----------+-----------+-----------+
 *
 * So Q6_K's row gives its levels as {.zero = 32, .low = FIELD(0, 4, 64), .high = FIELD(128, 2,
 * 32)}. A level is its code less 32. The low 4 bits lie from byte 0 on, in runs of 64 bytes. The
 * high 2 lie from byte 128 on, in runs of 32. What a row leaves out is zero, which means
 * MOE_F16_SCALE or MOE_PLAIN. */
// clang-format off
#define FIELD(AT, BITS, RUN) {.at = (AT), .bits = (BITS), .run = (RUN)}
#define PACKED(AT, BITS, COUNT, STRIDE, SHIFT, STEP) \
    {.at = (AT), .bits = (BITS), .count = (COUNT), .stride = (STRIDE), .shift = (SHIFT), \
     .step = (STEP)}
static MOE_CONSTANT struct moe_layout moe_layouts[MOE_FORMAT_COUNT] = {
    /* F32, F16, BF16 */
    {.values = 1, .bytes = 4}, {.values = 1, .bytes = 2}, {.values = 1, .bytes = 2},
    /* Q8_0 */ {.values = 32, .bytes = 34, .span = 32, .body = 2,
     .levels = {.coding = MOE_SIGNED, .zero = 128, .low = FIELD(2, 8, 32)}},
    /* Q4_0 */ {.values = 32, .bytes = 18, .span = 32, .body = 2,
     .levels = {.zero = 8, .low = FIELD(2, 4, 16)}},
    /* Q4_1 */ {.values = 32, .bytes = 20, .span = 32, .body = 4, .offset_sign = 1,
     .levels = {.low = FIELD(4, 4, 16)}},
    /* Q5_0 */ {.values = 32, .bytes = 22, .span = 32, .body = 6,
     .levels = {.zero = 16, .low = FIELD(6, 4, 16), .high = FIELD(2, 1, 1)}},
    /* Q5_1 */ {.values = 32, .bytes = 24, .span = 32, .body = 8, .offset_sign = 1,
     .levels = {.low = FIELD(8, 4, 16), .high = FIELD(4, 1, 1)}},
    /* Q2_K */ {.values = 256, .bytes = 84, .span = 16, .scale_at = 80, .offset_sign = -1,
     .levels = {.low = FIELD(16, 2, 32)}, .factors = {.low = FIELD(0, 4, 16)}},
    /* Q3_K */ {.values = 256, .bytes = 110, .span = 16, .scale_at = 108,
     .levels = {.zero = 4, .low = FIELD(32, 2, 32), .high = FIELD(0, 1, 32)},
     .factors = {.zero = 32, .low = FIELD(96, 4, 8), .high = FIELD(104, 2, 4)}},
    /* Q4_K */ {.values = 256, .bytes = 144, .span = 32, .offset_sign = -1,
     .levels = {.low = FIELD(16, 4, 32)},
     .factors = {.coding = MOE_SIXES, .low = {.at = 4, .bits = 6}}},
    /* Q5_K */ {.values = 256, .bytes = 176, .span = 32, .offset_sign = -1,
     .levels = {.low = FIELD(48, 4, 32), .high = FIELD(16, 1, 32)},
     .factors = {.coding = MOE_SIXES, .low = {.at = 4, .bits = 6}}},
    /* Q6_K */ {.values = 256, .bytes = 210, .span = 16, .scale_at = 208,
     .levels = {.zero = 32, .low = FIELD(0, 4, 64), .high = FIELD(128, 2, 32)},
     .factors = {.coding = MOE_SIGNED, .zero = 128, .low = FIELD(192, 8, 16)}},
    /* IQ4_NL */ {.values = 32, .bytes = 18, .span = 32, .body = 2,
     .levels = {.coding = MOE_LISTED, .zero = 128, .low = FIELD(2, 4, 16)}, .list = {MOE_IQ4_LIST}},
    /* IQ4_XS */ {.values = 256, .bytes = 136, .span = 32, .body = 8,
     .levels = {.coding = MOE_LISTED, .zero = 128, .low = FIELD(8, 4, 16)},
     .factors = {.zero = 32, .low = FIELD(4, 4, 1), .high = FIELD(2, 2, 1)},
     .list = {MOE_IQ4_LIST}},
    /* MXFP4 */ {.values = 32, .bytes = 17, .span = 32, .body = 1, .scaling = MOE_POWER_SCALE,
     .levels = {.coding = MOE_LISTED, .zero = 16, .low = FIELD(1, 4, 16)}, .list = {MOE_FP4_LIST}},
    /* Q2_0 */ {.values = 64, .bytes = 18, .span = 32, .body = 2,
     .levels = {.zero = 1, .low = FIELD(2, 2, 1)}},
    /* IQ1_S */ {.values = 256, .bytes = 50, .span = 32, .body = 2,
     .levels = {.coding = MOE_LISTED, .zero = 16}, .list = {MOE_IQ1_LIST},
     .book = {.values = 8, .first = 2560, .unit = 0.125F, .low = PACKED(2, 8, 1, 1, 0, 0),
              .high = PACKED(34, 3, 4, 2, 0, 3), .signs = PACKED(34, 1, 4, 2, 15, 0),
              .factors = PACKED(34, 3, 1, 2, 12, 0)}},
    /* IQ1_M */ {.values = 256, .bytes = 56, .span = 16, .scaling = MOE_SPREAD_SCALE,
     .scale_at = 48, .levels = {.coding = MOE_LISTED, .zero = 16}, .list = {MOE_IQ1_LIST},
     .book = {.values = 8, .first = 2560, .unit = 0.125F, .low = PACKED(0, 8, 1, 1, 0, 0),
              .high = PACKED(32, 3, 2, 1, 0, 4), .signs = PACKED(32, 1, 2, 1, 3, 4),
              .factors = PACKED(48, 3, 4, 2, 0, 3)}},
    /* IQ2_XXS */ {.values = 256, .bytes = 66, .span = 32, .body = 2,
     .levels = {.coding = MOE_LISTED, .zero = 64}, .list = {MOE_IQ2_LIST},
     .book = {.values = 8, .first = 0, .unit = 0.125F, .low = PACKED(2, 8, 4, 8, 0, 8),
              .signs = PACKED(6, 7, 4, 8, 0, 7), .factors = PACKED(6, 4, 1, 8, 28, 0)}},
    /* IQ2_XS */ {.values = 256, .bytes = 74, .span = 16, .body = 10,
     .levels = {.coding = MOE_LISTED, .zero = 64}, .list = {MOE_IQ2_LIST},
     .book = {.values = 8, .first = 256, .unit = 0.125F, .low = PACKED(2, 9, 1, 2, 0, 0),
              .signs = PACKED(2, 7, 1, 2, 9, 0), .factors = PACKED(66, 4, 2, 1, 0, 4)}},
    /* IQ2_S */ {.values = 256, .bytes = 82, .span = 16, .body = 2,
     .levels = {.coding = MOE_LISTED, .zero = 64}, .list = {MOE_IQ2_LIST},
     .book = {.values = 8, .first = 768, .unit = 0.125F, .low = PACKED(2, 8, 1, 1, 0, 0),
              .high = PACKED(66, 2, 4, 1, 0, 2), .signs = PACKED(34, 8, 1, 1, 0, 0),
              .factors = PACKED(74, 4, 2, 1, 0, 4)}},
    /* IQ3_XXS */ {.values = 256, .bytes = 98, .span = 32, .body = 2,
     .levels = {.coding = MOE_LISTED, .zero = 64}, .list = {MOE_IQ3_XXS_LIST},
     .book = {.values = 4, .first = 1792, .unit = 0.25F, .low = PACKED(2, 8, 1, 1, 0, 0),
              .signs = PACKED(66, 7, 4, 4, 0, 7), .factors = PACKED(66, 4, 1, 4, 28, 0)}},
    /* IQ3_S */ {.values = 256, .bytes = 110, .span = 32, .body = 14,
     .levels = {.coding = MOE_LISTED, .zero = 16}, .list = {MOE_IQ3_S_LIST},
     .book = {.values = 4, .first = 2048, .unit = 1, .low = PACKED(2, 8, 1, 1, 0, 0),
              .high = PACKED(66, 1, 8, 1, 0, 1), .signs = PACKED(74, 8, 1, 1, 0, 0),
              .factors = PACKED(106, 4, 2, 1, 0, 4)}},
    /* INT4 */ {.values = 32, .bytes = 26, .span = 16, .body = 10, .scaling = MOE_F32_SCALES,
     .levels = {.low = FIELD(10, 4, 16)}},
    /* INT8 */ {.values = 32, .bytes = 42, .span = 16, .body = 10, .scaling = MOE_F32_SCALES,
     .levels = {.zero = 128, .low = FIELD(10, 8, 32)}},
};
#undef FIELD
#undef PACKED
// clang-format on

/* `count` bits of a block, from bit `shift` of byte `byte` up. */
struct moe_bits {
    int byte, shift, count;
};

MOE_ANYWHERE struct moe_bits moe_bytes_from(int at, int count)
{
    struct moe_bits bits = {.byte = at, .shift = 0, .count = 8 * count};
    return bits;
}

/* Where number `index` of a field lies. */
MOE_ANYWHERE struct moe_bits moe_field_bits(struct moe_field field, unsigned index)
{
    unsigned run = field.run, layers = 8 / field.bits;
    struct moe_bits bits = {.byte = (int)(field.at + index / (run * layers) * run + index % run),
                            .shift = (int)(index / run % layers * field.bits),
                            .count = field.bits};
    return bits;
}

/* The same for packed numbers. The result's `shift` counts within a word, so it may be over 7. */
MOE_ANYWHERE struct moe_bits moe_packed_bits(struct moe_packed packed, unsigned index)
{
    struct moe_bits bits = {.byte = (int)(packed.at + index / packed.count * packed.stride),
                            .shift = (int)(packed.shift + index % packed.count * packed.step),
                            .count = packed.bits};
    return bits;
}

MOE_ANYWHERE int moe_packed_word_bytes(struct moe_packed packed)
{
    int bits = packed.shift + (packed.count - 1) * packed.step + packed.bits;
    return bits <= 8 ? 1 : (bits <= 16 ? 2 : 4);
}

/* MOE_SIXES, as in the drawing of Q4_K: indices 0 to 7 are its s, and 8 to 15 its t. */
MOE_ANYWHERE struct moe_bits moe_sixes_low(int at, int index)
{
    struct moe_bits first = {.byte = at + index / 8 * 4 + index % 4, .shift = 0, .count = 6};
    struct moe_bits other = {.byte = at + 8 + index % 4, .shift = index / 8 * 4, .count = 4};
    return index % 8 < 4 ? first : other;
}

MOE_ANYWHERE struct moe_bits moe_sixes_high(int at, int index)
{
    struct moe_bits bits = {
        .byte = at + index / 8 * 4 + index % 4, .shift = 6, .count = index % 8 < 4 ? 0 : 2};
    return bits;
}

/* Where the low bits of integer `index` lie, and its high bits, of which there may be none. */
MOE_ANYWHERE struct moe_bits moe_low_bits(struct moe_integers integers, int index)
{
    return integers.coding == MOE_SIXES ? moe_sixes_low(integers.low.at, index)
                                        : moe_field_bits(integers.low, index);
}

MOE_ANYWHERE struct moe_bits moe_high_bits(struct moe_integers integers, int index)
{
    struct moe_bits none = {.byte = 0, .shift = 0, .count = 0};
    if (integers.coding == MOE_SIXES)
        return moe_sixes_high(integers.low.at, index);
    return integers.high.bits ? moe_field_bits(integers.high, index) : none;
}

MOE_ANYWHERE int moe_count_entries(const struct moe_book *book)
{
    return 1 << (book->low.bits + book->high.bits);
}

MOE_ANYWHERE int moe_fold_shift(const struct moe_book *book)
{
    return book->values == 4 ? 4 : 2;
}

MOE_ANYWHERE int moe_body_bytes(const struct moe_layout *layout)
{
    return layout->bytes / MOE_QUAD_BYTES * MOE_QUAD_BYTES;
}

MOE_ANYWHERE int moe_has_offsets(const struct moe_layout *layout)
{
    return layout->offset_sign != 0 || layout->scaling == MOE_F32_SCALES;
}
