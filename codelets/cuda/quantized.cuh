/* Reading the quantized formats on a GPU, through the unpacking that the CPU uses too. */
#ifndef MOE_CUDA_QUANTIZED_CUH
#define MOE_CUDA_QUANTIZED_CUH

#include <cuda_fp16.h>

#include "codelets/cuda/warp.cuh"

namespace moe_cuda
{

#define UNPACKING __device__ __forceinline__

/* Item `index` of type T, from memory that no kernel writes. */
template <class T> __device__ T read(const uint8_t *bytes, int index = 0)
{
    return __ldg(reinterpret_cast<const T *>(bytes) + index);
}

/* Of the low 16 bits. */
__device__ inline float from_f16(unsigned bits)
{
    return __half2float(__half_raw{(unsigned short)bits});
}

/* ---- What unpack.h asks for ---- */

using words = unsigned;
using floats = float;

struct block {
    const uint8_t *body, *rest;
    bool wide; /* the caller wants all four words of a quad */
};

UNPACKING words body_word(const moe_layout *layout, const block *block, int at, int t)
{
    const uint8_t *quad = block->body + (at - layout->body);
    if (!block->wide)
        return read<unsigned>(quad, t);
    uint4 all = read<uint4>(quad);
    return t < 2 ? (t ? all.y : all.x) : (t == 2 ? all.z : all.w);
}

UNPACKING words bytes_at(const moe_layout *layout, const block *block, int at, int count)
{
    const uint8_t *bytes = block->body + (at - layout->body);
    if (at < layout->body)
        bytes = block->rest + at;
    if (at >= layout->body + moe_body_bytes(layout))
        bytes = block->rest + (at - moe_body_bytes(layout));
    if (count == 1)
        return read<uint8_t>(bytes);
    return read<uint16_t>(bytes) | (count == 4 ? (unsigned)read<uint16_t>(bytes, 1) << 16 : 0);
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
#include "base/codebooks.inc"
};

UNPACKING words codebook_entries(int first, words number)
{
    return codebooks[first + number];
}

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

/* After a lambda's parameters. Unless it is inlined, its layout is no constant. */
#define INLINED __attribute__((always_inline))

/* Calls `use` with the layout of a quantized format, as a constant. */
template <class Use> UNPACKING void with_layout(moe_format_id format, Use use)
{
    switch (format) {
#define CASE(id)                                                                                   \
    case id: {                                                                                     \
        constexpr moe_layout layout = moe_layouts[id];                                             \
        use(layout);                                                                               \
        break;                                                                                     \
    }
        MOE_EACH_QUANTIZED(CASE)
#undef CASE
    default:
        break;
    }
}

struct quantized_row {
    const uint8_t *data;
    int rest_at;
};

/* weight = scale * level + offset, for one word or all four of half a block of int8 levels */
template <int WORDS> struct unpacked {
    unsigned levels[WORDS];
    float scale, offset;
};

/* The half from `column` on. With one word, it is word `t`. */
template <int WORDS>
UNPACKING void unpack_half(const moe_layout &layout, quantized_row row, int column, int t,
                           unpacked<WORDS> *out)
{
    int index = floor_div(column, layout.values), first = column - index * layout.values;
    int body_bytes = moe_body_bytes(&layout);
    block block = {row.data + index * body_bytes,
                   row.data + row.rest_at + index * (layout.bytes - body_bytes), WORDS > 1};
#pragma unroll
    for (int i = 0; i < WORDS; i++) {
        out->levels[i] = unpack_levels(&layout, &block, first, t + i);
        if (layout.levels.zero) /* takes it from each byte, with no borrow between them */
            out->levels[i] =
                (out->levels[i] + (128 - layout.levels.zero) * EACH_BYTE) ^ 0x80 * EACH_BYTE;
    }
    out->scale = unpack_scale(&layout, &block, first);
    out->offset = moe_has_offsets(&layout) ? unpack_offset(&layout, &block, first) : 0;
}

} // namespace moe_cuda

#endif
