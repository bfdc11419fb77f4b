/* The KV cache on a GPU.
 *
 * The cache is [page][kv head][block of KEYS positions]. A block holds its keys as [chunk of
 * dimensions][position][dimension], then its values as [dimension][position]. The order within a
 * product's depth does not matter, so in this layout each 16-byte load is two fragments as they
 * stand, and a warp's loads are contiguous. Tiles therefore need no shared memory.
 *
 * A latent cache has only keys, which are transposed in registers to serve as values.
 *
 * In q8_0, the keys or the values are int8 in the same order. An f16 scale for each chunk of each
 * position follows, as [chunk][position]. The levels are widened in registers. */
#pragma once

#include "codelets/cuda/attend.cuh"

namespace moe_cuda
{

__device__ inline uint8_t *block_at(const attending &work, int segment, int kv_head, int block)
{
    size_t page = moe_block_table(work.batch, segment, work.kind)[floor_div(block, PAGE_BLOCKS)];
    size_t index = (page * work.kv_heads + kv_head) * PAGE_BLOCKS + (unsigned)block % PAGE_BLOCKS;
    return work.cache + index * work.block_bytes;
}

/* The first block that the query of a position sees. */
__device__ inline int first_block(const attending &work, int position)
{
    return max(position + 1 - work.window, 0) / KEYS;
}

/* The scales of a block's keys or values in q8_0. */
__device__ inline __half *scales_of(const attending &work, const uint8_t *array)
{
    return reinterpret_cast<__half *>(const_cast<uint8_t *>(array) + (size_t)KEYS * work.padded);
}

__device__ inline uint4 pack_eight(const eight &values)
{
    const float *at = values.at;
    return {pack_halves(at[0], at[1]), pack_halves(at[2], at[3]), pack_halves(at[4], at[5]),
            pack_halves(at[6], at[7])};
}

/* ---- Writing ---- */

/* Eight dimensions of a position, as a cache holds them. */
struct cache_entry {
    uint4 halves;
    uint2 levels; /* these two are for q8_0 */
    __half scale;
};

/* Four neighbouring lanes make a chunk, and all of a warp must call. */
__device__ inline cache_entry make_entry(const attending &work, const eight &exact)
{
    constexpr float LARGEST_SCALE = 515.5F; /* no level times it overflows an f16 */
    uint4 halves = pack_eight(exact);
    if (!work.int8_keys && !work.int8_values)
        return {.halves = halves};
    float largest = 0;
#pragma unroll
    for (float value : exact.at)
        largest = fmaxf(largest, fabsf(value));
    largest = warp_max<CHUNK / 8>(largest);
    float factor = is_finite(127 / largest) ? 127 / largest : 0;
    unsigned words[2] = {};
#pragma unroll
    for (int i = 0; i < 8; i++)
        words[i / 4] |= (__float2int_rn(exact.at[i] * factor) & 0xffU) << i % 4 * 8;
    return {.halves = halves,
            .levels = {words[0], words[1]},
            .scale = __float2half_rn(fminf(largest / 127, LARGEST_SCALE))};
}

/* `own` is the position's number in its block. A *run* is one chunk of one position. */
__device__ inline int run_of(int at, int own)
{
    return floor_div(at, CHUNK) * KEYS + own;
}

__device__ inline void store_key(const attending &work, uint8_t *block, int own, int at,
                                 const cache_entry &entry)
{
    int run = run_of(at, own), index = run * (CHUNK / 8) + at % CHUNK / 8;
    if (!work.int8_keys) {
        reinterpret_cast<uint4 *>(block)[index] = entry.halves;
        return;
    }
    reinterpret_cast<uint2 *>(block)[index] = entry.levels;
    if (at % CHUNK == 0)
        scales_of(work, block)[run] = entry.scale;
}

__device__ inline void store_value(const attending &work, uint8_t *block, int own, int at,
                                   const cache_entry &entry)
{
    uint8_t *values = block + work.key_bytes;
    const unsigned pairs[] = {entry.halves.x, entry.halves.y, entry.halves.z, entry.halves.w};
#pragma unroll
    for (int i = 0, index = at * KEYS + own; i < 8; i++, index += KEYS)
        if (work.int8_values)
            values[index] = (uint8_t)((i < 4 ? entry.levels.x : entry.levels.y) >> i % 4 * 8);
        else
            reinterpret_cast<uint16_t *>(values)[index] = (uint16_t)(pairs[i / 2] >> i % 2 * 16);
    if (work.int8_values && at % CHUNK == 0)
        scales_of(work, values)[run_of(at, own)] = entry.scale;
}

/* ---- Reading ---- */

/* The operands of four products, for one chunk of a block. Of keys, lane 4g + t has dimensions 8t
 * to 8t + 7 of position dealt(i). Of values, it has positions 8t to 8t + 7 of dimension dealt(i).
 */
struct chunk_operands {
    uint4 of[4];
};

/* With this order, lane 4g + t of the four results has items 8t to 8t + 7. */
__device__ inline int dealt(int product)
{
    return lane() / 8 * 8 + lane() / 4 % 2 + 2 * product;
}

/* The lane's eight of a run of 32. */
__device__ inline uint4 load_halves(const __half *halves)
{
    return reinterpret_cast<const uint4 *>(halves)[lane() % 4];
}

/* The same eight, of levels times their scales. */
__device__ inline uint4 widen_levels(const uint8_t *levels, eight scales)
{
    uint2 words = reinterpret_cast<const uint2 *>(levels)[lane() % 4];
#pragma unroll
    for (int i = 0; i < 8; i++)
        scales.at[i] *= (float)(int8_t)((i < 4 ? words.x : words.y) >> i % 4 * 8);
    return pack_eight(scales);
}

/* The keys from dimension `at` on. Without INT8, the cache is known to be all f16. */
template <bool INT8>
__device__ chunk_operands load_keys(const attending &work, const uint8_t *block, int at)
{
    chunk_operands keys;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        size_t run = at + dealt(i);
        static_assert(KEYS == CHUNK);
        if (!INT8 || !work.int8_keys) {
            keys.of[i] = load_halves(reinterpret_cast<const __half *>(block) + run * CHUNK);
        } else {
            float s = __half2float(scales_of(work, block)[run]);
            keys.of[i] = widen_levels(block + run * CHUNK, {.at = {s, s, s, s, s, s, s, s}});
        }
    }
    return keys;
}

template <bool INT8>
__device__ chunk_operands load_values(const attending &work, const uint8_t *block, int at)
{
    const uint8_t *array = block + work.key_bytes;
    chunk_operands values;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        size_t first = (size_t)(at + dealt(i)) * KEYS;
        if (!INT8 || !work.int8_values)
            values.of[i] = load_halves(reinterpret_cast<const __half *>(array) + first);
        else
            values.of[i] = widen_levels(
                array + first, widen_eight<from_f16>(load_halves(scales_of(work, array) + at)));
    }
    return values;
}

/* All of a warp must call. */
__device__ inline chunk_operands keys_as_values(const chunk_operands &keys)
{
    const auto &[a, b, c, d] = keys.of;
    auto transposed = [](unsigned x, unsigned y, unsigned z, unsigned w) {
        return uint4{ptx::transpose(x), ptx::transpose(y), ptx::transpose(z), ptx::transpose(w)};
    };
    return {.of = {transposed(a.x, b.x, c.x, d.x), transposed(a.y, b.y, c.y, d.y),
                   transposed(a.z, b.z, c.z, d.z), transposed(a.w, b.w, c.w, d.w)}};
}

} // namespace moe_cuda
