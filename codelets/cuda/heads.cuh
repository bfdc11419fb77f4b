/* From a row's projections to its queries and its entries in the cache: norms, RoPE and narrowing.
 * Half a warp takes a head, and a lane eight dimensions at a time. */
#pragma once

#include "codelets/cuda/kv_cache.cuh"

namespace moe_cuda
{

constexpr int HEAD_LANES = WARP / 2;

/* RoPE makes each dimension its value times a cosine, plus its partner's times a sine. A position's
 * cosines and then its sines, with their signs and RoPE's magnitude, begin the shared memory. */
__host__ __device__ inline int rotation_floats(const attending &work)
{
    return 2 * work.padded;
}

/* All of a block must call, and a barrier must follow. The angle is exact at any position, since
 * whole turns overflow. */
__device__ inline void make_rotation(const attending &work, int position)
{
    float *cosines = static_cast<float *>(ptx::shared_memory()), *sines = cosines + work.padded;
    for (int pair = thread(); 2 * pair < work.padded; pair += block_threads()) {
        bool rotates = pair < work.pairs, is_split = rotates && !work.adjacent;
        int first = is_split ? pair : 2 * pair, second = first + (is_split ? work.pairs : 1);
        uint64_t angle = rotates ? work.frequencies[pair] * position : 0;
        float sine, cosine, magnitude = rotates ? work.magnitude : 1;
        sincospif((float)(int32_t)(angle >> 32) * 0x1p-31F, &sine, &cosine);
        cosines[first] = cosines[second] = magnitude * cosine;
        sines[first] = -magnitude * sine;
        sines[second] = magnitude * sine;
    }
}

/* The partners of `own`, which are a head's eight from `at` on. `load(at, count)` gives others. A
 * dimension that is not rotated may get any. */
template <class Load>
__device__ eight partners_of(const attending &work, int at, const eight &own, Load load)
{
    int pairs = work.pairs;
    auto partner = [&](int of) { return of < pairs ? of + pairs : of - pairs; };
    if (at >= 2 * pairs)
        return own;
    if (!work.adjacent && pairs % 8 == 0)
        return load(partner(at), 8);
    eight others;
#pragma unroll
    for (int i = 0; i < 8; i++)
        others.at[i] =
            work.adjacent ? own.at[i ^ 1] : load(partner(min(at + i, 2 * pairs - 1)), 1).at[0];
    return others;
}

/* `count` weights of a norm from `at` on, or ones if the norm has no weight. */
__device__ inline eight norm_weights(const matrix &weight, int at, int count)
{
    if (weight.data && weight.format == MOE_F32)
        return load_eight(reinterpret_cast<const float *>(weight.data) + at, count);
    eight weights;
#pragma unroll
    for (int i = 0; i < 8; i++)
        weights.at[i] = weight.data && i < count ? decode_one(weight, weight.data, at + i) : 1;
    return weights;
}

/* Eight dimensions of head number `number` of a projection, whose values begin at `values`. */
struct head_eight {
    projection kind;
    const float *values;
    int number, at;
};

/* The number of a head's first value, among those that are normalized with it. */
__device__ inline int start_in_norm(const attending &work, const head_eight &which)
{
    return work.norms[which.kind].width > work.width ? which.number * work.width : 0;
}

/* All that multiplies a value and its partner, but for the norm's factor. None of it needs an
 * input. */
struct head_factors {
    eight of_own, of_partner;
};

__device__ inline head_factors factors_of(const attending &work, const head_eight &which)
{
    auto load = [&](int at, int count) {
        return norm_weights(work.norms[which.kind].weight, start_in_norm(work, which) + at, count);
    };
    eight own = load(which.at, work.width - which.at);
    if (which.kind == VALUE || which.at >= work.padded)
        return {.of_own = own};
    const float *cosines = static_cast<const float *>(ptx::shared_memory()) + which.at;
    eight cosine = load_aligned_eight(cosines), sine = load_aligned_eight(cosines + work.padded);
    head_factors factors = {.of_own = own, .of_partner = partners_of(work, which.at, own, load)};
    float scale = which.kind == QUERY ? work.scale : 1;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        factors.of_own.at[i] *= cosine.at[i] * scale;
        factors.of_partner.at[i] *= sine.at[i] * scale;
    }
    return factors;
}

/* The eight values after any norm and RoPE; zeros past the head's end. All of a warp must call. The
 * inputs are awaited only once the factors are there. */
__device__ inline eight normalized_and_rotated(const attending &work, const head_eight &which,
                                               int segment)
{
    head_factors factors = factors_of(work, which);
    int norm_width = work.norms[which.kind].width;
    const float *normalized = which.values - start_in_norm(work, which);
    auto load = [&](int at, int count) { return load_eight(which.values + at, count); };
    await_inputs();
    eight own = load(which.at, work.width - which.at),
          others = partners_of(work, which.at, own, load);
    float squares = 0;
    if (norm_width == work.width && norm_width <= HEAD_LANES * 8)
        squares = add_products(own, own, 0);
    else
#pragma unroll 1
        for (int at = lane() % HEAD_LANES * 8; at < norm_width; at += HEAD_LANES * 8) {
            eight values = load_eight(normalized + at, norm_width - at);
            squares = add_products(values, values, squares);
        }
    squares = warp_sum<HEAD_LANES>(squares);
    if (!is_finite(squares))
        work.fault.report_segment(segment);
    float factor = norm_width ? norm_factor(squares, norm_width, work.norm_eps) : 1;
#pragma unroll
    for (int i = 0; i < 8; i++)
        own.at[i] =
            factor * fmaf(others.at[i], factors.of_partner.at[i], own.at[i] * factors.of_own.at[i]);
    return own;
}

/* Always finite, since a masked position is still multiplied by zero. */
__device__ inline eight saturated(const attending &work, int segment, eight values)
{
    constexpr float LARGEST = 65504;
    bool all_finite = true;
#pragma unroll
    for (float &value : values.at) {
        all_finite &= is_finite(value);
        value = fminf(fmaxf(value, -LARGEST), LARGEST);
    }
    if (!all_finite)
        work.fault.report_segment(segment);
    return values;
}

struct head_range {
    int first, count;
};

/* What a block prepares of one row. */
struct row_heads {
    int index; /* in the batch */
    moe_row row;
    head_range queries, kv;
    __half *out;    /* for the queries: [head of the range][padded] */
    uint8_t *block; /* for the position, of the first of the KV heads */
};

/* All of a block must call, after make_rotation. The caller need not await the inputs. */
__device__ inline void prepare_heads(const attending &work, const row_heads &heads)
{
    int keys_end = heads.queries.count + heads.kv.count;
    int end = keys_end + (work.is_latent ? 0 : heads.kv.count);
#pragma unroll 1
    for (int first = 2 * warp(); first < end; first += block_threads() / HEAD_LANES) {
        int item = min(first + lane() / HEAD_LANES, end - 1), segment = heads.row.segment;
        projection kind = item < heads.queries.count ? QUERY : item < keys_end ? KEY : VALUE;
        size_t own = item - (kind == QUERY ? 0 : kind == KEY ? heads.queries.count : keys_end);
        int number = (kind == QUERY ? heads.queries.first : heads.kv.first) + (int)own;
        const float *values =
            kind == QUERY ? work.q + ((size_t)heads.index * work.heads + number) * work.query_stride
                          : (kind == KEY ? work.k : work.v) +
                                ((size_t)heads.index * work.kv_heads + number) * work.width;
        uint8_t *block = heads.block + own * PAGE_BLOCKS * work.block_bytes;
#pragma unroll 1
        for (int start = 0; start < work.padded; start += HEAD_LANES * 8) {
            int at = start + lane() % HEAD_LANES * 8, slot = heads.row.position % KEYS;
            eight exact = normalized_and_rotated(
                work, {.kind = kind, .values = values, .number = number, .at = at}, segment);
            cache_entry entry = make_entry(work, saturated(work, segment, exact));
            if (at >= work.padded || item != first + lane() / HEAD_LANES)
                continue;
            if (kind == QUERY)
                // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): there is an `out` for queries
                *reinterpret_cast<uint4 *>(heads.out + own * work.padded + at) = entry.halves;
            else if (kind == KEY)
                store_key(work, block, slot, at, entry);
            else
                store_value(work, block, slot, at, entry);
        }
    }
    await_inputs();
}

} // namespace moe_cuda
