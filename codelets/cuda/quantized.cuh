/* Reading the quantized formats on a GPU, through the unpacking that the CPU uses too. */
#pragma once

#include <cuda_fp16.h>

#include "codelets/cuda/instructions.cuh"
#include "codelets/cuda/step.cuh"

namespace moe_cuda
{

#define UNPACKING __device__ __forceinline__

/* Item `index` of type T, from memory that no kernel writes. */
template <class T> __device__ T read(const uint8_t *bytes, int index = 0)
{
    return __ldg(reinterpret_cast<const T *>(bytes) + index);
}

/* Widens the low 16 bits. */
__device__ inline float from_f16(unsigned bits)
{
    return __half2float(__half_raw{(unsigned short)bits});
}

/* ---- What unpack.h asks for ---- */

using words = unsigned;
using floats = float;
constexpr int ABREAST = 1;

/* A block, as number `index` of the *stretch* that starts at `body` and at byte `rest` of `row`. A
 * stretch is a step, or a block if that is longer. */
struct block {
    const uint8_t *row, *body;
    int rest, index;
    bool wide; /* every offset is a constant, so the loads of one quad become one */
};

__host__ __device__ constexpr int blocks_in_stretch(const moe_layout &layout)
{
    return layout.values < STEP ? STEP / layout.values : 1;
}

/* Where a row's byte lies in its band: see layout.h. */
UNPACKING unsigned offset_in_band(unsigned at)
{
    return at / MOE_QUAD_BYTES * (MOE_QUAD_BYTES * (int)MOE_CUDA_BAND) + at % MOE_QUAD_BYTES;
}

/* Loads `size` aligned bytes, and returns those from `at` to the end of their word. */
UNPACKING words read_from(const uint8_t *bytes, int size, int at)
{
    uint4 all = {};
    if (size == 16) {
        all = read_passing(reinterpret_cast<const uint4 *>(bytes));
    } else if (size == 8) {
        uint2 two = read<uint2>(bytes);
        all = {two.x, two.y};
    } else if (size == 4) {
        all.x = read<unsigned>(bytes);
    } else {
        all.x = size == 2 ? read<uint16_t>(bytes) : read<uint8_t>(bytes);
    }
    return (at < 8 ? (at < 4 ? all.x : all.y) : (at < 12 ? all.z : all.w)) >> at % 4 * 8;
}

/* `count` bytes, which are aligned to that. */
UNPACKING words aligned_bytes(const moe_layout *layout, const block *block, int at, int count)
{
    int body = moe_body_bytes(layout), rest = layout->bytes - body;
    bool in_body = at >= layout->body && at < layout->body + body;
    int alignments = (in_body ? 0 : blocks_in_stretch(*layout) * rest) | MOE_QUAD_BYTES;
    int size = block->wide ? alignments & -alignments : count;
    if (in_body)
        at += block->index * body - layout->body;
    else
        at += block->index * rest - (at < layout->body ? 0 : body);
    unsigned offset = offset_in_band((in_body ? 0 : block->rest) + (at & -size));
    return read_from((in_body ? block->body : block->row) + offset, size, at & (size - 1));
}

UNPACKING words body_word(const moe_layout *layout, const block *block, int at, int t)
{
    return aligned_bytes(layout, block, at + 4 * t, 4);
}

UNPACKING words bytes_at(const moe_layout *layout, const block *block, const moe_bits *places,
                         int count)
{
    words bytes = aligned_bytes(layout, block, places->byte, min(count, 2));
    if (count == 4)
        bytes = (bytes & 0xffff) | aligned_bytes(layout, block, places->byte + 2, 2) << 16;
    return bytes >> places->shift;
}

UNPACKING words list_word(const moe_layout *layout, int word)
{
    unsigned bytes = 0;
#pragma unroll
    for (int i = 0; i < 4; i++)
        bytes |= (unsigned)(layout->list[4 * word + i] + layout->levels.zero) << 8 * i;
    return bytes;
}

/* A permutation picks from eight bytes, by the low three bits of each of four nibbles. */
UNPACKING words look_up(const moe_layout *layout, words codes)
{
    unsigned nibbles = __byte_perm(codes | codes >> 4, 0, 0x20);
    unsigned low = __byte_perm(list_word(layout, 0), list_word(layout, 1), nibbles & 0x7777);
    unsigned high = __byte_perm(list_word(layout, 2), list_word(layout, 3), nibbles & 0x7777);
    return __byte_perm(low, high, 0x3210 | (nibbles & 0x8888) >> 1);
}

static __device__ const unsigned codebooks[MOE_CODEBOOK_ENTRIES] = {
#include "formats/codebooks.inc"
};

UNPACKING floats floats_of_integers(words integers)
{
    return (float)(int)integers;
}

UNPACKING floats floats_of_bits(words bits)
{
    return __uint_as_float(bits);
}

UNPACKING floats floats_of_halves(words halves)
{
    return from_f16(halves);
}

UNPACKING floats floats_of_power(words power)
{
    return __uint_as_float(power < 2 ? 0x200000U << power : (power - 1) << 23);
}

#include "codelets/kernels/unpack.h"

/* ---- For kernels ---- */

/* After a lambda's parameters. A call would keep its arrays out of registers. */
#define INLINED __attribute__((always_inline))

/* nvcc folds a constant that has an address as it inlines. A local one takes it five times as long.
 */
template <moe_format_id ID> static __device__ constexpr moe_layout layout_of = moe_layouts[ID];

/* A format as a type, with the arithmetic that step.cuh needs for it. */
template <moe_format_id ID> struct format_type {
    static constexpr moe_format_id id = ID;
    static constexpr bool has_long_blocks = moe_layouts[ID].values > STEP;
    static constexpr int spans = MOE_QUANT_BLOCK / moe_layouts[ID].span;
    static constexpr bool offsets =
        moe_layouts[ID].offset_sign != 0 || moe_layouts[ID].scaling == MOE_F32_SCALES;
};

/* Calls `use` with the type of a quantized format. */
template <class Use> UNPACKING void with_format(moe_format_id format, Use use)
{
    switch (format) {
#define CASE(id)                                                                                   \
    case id:                                                                                       \
        use(format_type<id>{});                                                                    \
        break;
        MOE_EACH_QUANTIZED(CASE)
#undef CASE
    default:
        break;
    }
}

struct quantized_row {
    const uint8_t *data;
    int rest_at; /* where its bodies end */
};

/* The first block of a step's stretch. */
UNPACKING block stretch_of(const moe_layout &layout, quantized_row row, int step, bool wide)
{
    int first = floor_div(step, ceil_div(layout.values, STEP)) * blocks_in_stretch(layout);
    int body = moe_body_bytes(&layout);
    return {.row = row.data,
            .body = row.data + first * (body * (int)MOE_CUDA_BAND),
            .rest = row.rest_at + first * (layout.bytes - body),
            .index = 0,
            .wide = wide};
}

UNPACKING words levels_in_codebook(const moe_layout &layout, const block &block, int first)
{
    int within = first % MOE_QUANT_BLOCK;
    words entry = codebooks[layout.book.first + entry_number(&layout, &block, first)];
    return entry_levels(&layout, entry, unpack_signs(&layout, &block, first - within), within / 4);
}

/* Four levels from `first` + 4t on, as int8. `zero` is taken from each byte, with no borrow. */
UNPACKING words signed_levels(const moe_layout &layout, const block &block, int first, int t)
{
    words levels = layout.book.values ? levels_in_codebook(layout, block, first + 4 * t)
                                      : unpack_levels(&layout, &block, first, t);
    int zero = layout.levels.zero;
    return zero ? (levels + (128 - zero) * EACH_BYTE) ^ 0x80 * EACH_BYTE : levels;
}

/* The step from column START of a stretch on. */
template <class Format, int START> UNPACKING void unpack_from(block stretch, weight_step *out)
{
    const moe_layout &layout = layout_of<Format::id>;
#pragma unroll
    for (int b = 0; b < BLOCKS; b++) {
        int column = START + b * MOE_QUANT_BLOCK, first = column % layout.values;
        stretch.index = column / layout.values;
#pragma unroll
        for (int i = 0; i < BLOCK_WORDS; i++)
            out->levels[b][i] =
                signed_levels(layout, stretch, first + i / 4 * MOE_HALF_BLOCK, i % 4);
        out->blocks[b] = {};
#pragma unroll
        for (int span = 0; span < Format::spans; span++, first += layout.span)
            out->blocks[b].spans[span] = {
                .scale = unpack_scale(&layout, &stretch, first),
                .offset = Format::offsets ? unpack_offset(&layout, &stretch, first) : 0};
    }
}

/* One thread unpacks a whole step, so it loads each quad and unpacks each scale just once. The two
 * steps of a block of 256 have different code, so a warp's should be all even or all odd. */
template <class Format> UNPACKING weight_step unpack_step(quantized_row row, int step)
{
    block stretch = stretch_of(layout_of<Format::id>, row, step, true);
    weight_step out;
    constexpr int odd_start = Format::has_long_blocks ? STEP : 0;
    if (odd_start == 0 || step % 2 == 0)
        unpack_from<Format, 0>(stretch, &out);
    else
        unpack_from<Format, odd_start>(stretch, &out);
    return out;
}

/* The eight weights from `column` on, a multiple of 8. */
template <class Format> UNPACKING eight unpack_eight(quantized_row row, int column)
{
    const moe_layout &layout = layout_of<Format::id>;
    block block = stretch_of(layout, row, floor_div(column, STEP), false);
    block.index = floor_div(column, layout.values) % blocks_in_stretch(layout);
    int first = column % layout.values / MOE_HALF_BLOCK * MOE_HALF_BLOCK;
    float scale = unpack_scale(&layout, &block, first);
    float offset = Format::offsets ? unpack_offset(&layout, &block, first) : 0;
    eight values;
#pragma unroll
    for (int word = 0; word < 2; word++) {
        words levels = signed_levels(layout, block, first, column % MOE_HALF_BLOCK / 4 + word);
#pragma unroll
        for (int i = 0; i < 4; i++)
            values.at[4 * word + i] = (float)(int8_t)(levels >> 8 * i) * scale + offset;
    }
    return values;
}

} // namespace moe_cuda
