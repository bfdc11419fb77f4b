/* From a row's projections to its queries and its entries in the cache: norms, RoPE and rounding.
 * Half a warp takes a head, and a lane eight dimensions at a time. */
#ifndef MOE_CUDA_HEADS_CUH
#define MOE_CUDA_HEADS_CUH

#include "codelets/cuda/kv_cache.cuh"

namespace moe_cuda
{

constexpr int HEAD_LANES = WARP / 2;

/* A position's cosines and then its sines, times RoPE's magnitude, begin the shared memory. */
__host__ __device__ inline int rotation_floats(const attending &work)
{
    return 2 * round_up(work.pairs, 8);
}

/* For all of a block; a barrier must follow. The angle is exact at any position, since whole turns
 * overflow. */
__device__ inline void make_rotation(const attending &work, int position)
{
    auto *cosines = static_cast<float *>(ptx::shared_memory());
    for (int pair = thread(); pair < work.pairs; pair += block_threads()) {
        uint64_t angle = work.turns[pair] * position;
        float sine, cosine;
        sincospif((float)(int32_t)(angle >> 32) * 0x1p-31F, &sine, &cosine);
        cosines[pair] = work.magnitude * cosine;
        cosines[rotation_floats(work) / 2 + pair] = work.magnitude * sine;
    }
}

/* A head of a query, a key or a value, after any norm. */
struct head_values {
    const float *values;
    const matrix &weight;
    int first_weight, width;
    float factor;

    __device__ float one(int at) const
    {
        float scale = weight.data ? decode_one(weight, weight.data, first_weight + at) : 1;
        return scale * (values[at] * factor);
    }

    /* Zeros past the head's end. */
    __device__ eight from(int at) const
    {
        eight own;
        const auto *scales = reinterpret_cast<const float *>(weight.data) + first_weight + at;
        if (!is_whole(values + at, width - at) ||
            (weight.data && (weight.format != MOE_F32 || !is_whole(scales, 8)))) {
#pragma unroll
            for (int i = 0; i < 8; i++)
                own.at[i] = at + i < width ? one(at + i) : 0;
            return own;
        }
        own = load_aligned_eight(values + at);
        eight by = weight.data ? load_aligned_eight(scales) : eight{{1, 1, 1, 1, 1, 1, 1, 1}};
#pragma unroll
        for (int i = 0; i < 8; i++)
            own.at[i] = by.at[i] * (own.at[i] * factor);
        return own;
    }
};

/* `values` are head number `head` of their projection. All of a warp must call. */
__device__ inline head_values normalize_head(const attending &work, const head_norm &norm,
                                             const float *values, int head, int segment)
{
    int first = norm.width > work.width ? head * work.width : 0;
    float sum = 0;
    for (int at = lane() % HEAD_LANES * 8; at < norm.width; at += HEAD_LANES * 8) {
        eight own = load_eight(values - first + at, norm.width - at);
        sum = add_products(own, own, sum);
    }
    sum = warp_sum<HEAD_LANES>(sum);
    if (!is_finite(sum))
        work.fault.report_segment(segment);
    float factor = norm.width ? 1 / sqrtf(sum / (float)norm.width + work.norm_eps) : 1;
    return {values, norm.weight, first, work.width, factor};
}

/* Eight dimensions of a head of which `pairs` turn. Where pairs are in whole eights, so are the
 * loads. */
__device__ inline eight turned(const attending &work, const head_values &head, int at, int pairs)
{
    const float *cosines = static_cast<const float *>(ptx::shared_memory()),
                *sines = cosines + rotation_floats(work) / 2;
    eight own = head.from(at), out = own;
    if (at >= 2 * pairs)
        return own;
    if (!work.adjacent && pairs % 8 == 0) {
        int pair = at < pairs ? at : at - pairs;
        eight other = head.from(at < pairs ? at + pairs : pair);
        eight cosine = load_aligned_eight(cosines + pair), sine = load_aligned_eight(sines + pair);
#pragma unroll
        for (int i = 0; i < 8; i++)
            out.at[i] =
                fmaf(at < pairs ? -other.at[i] : other.at[i], sine.at[i], own.at[i] * cosine.at[i]);
        return out;
    }
#pragma unroll
    for (int i = 0; i < 8; i++, at++) {
        if (at >= 2 * pairs)
            break;
        bool second = work.adjacent ? i % 2 : at >= pairs;
        int pair = work.adjacent ? at / 2 : at - second * pairs;
        float other = work.adjacent ? own.at[i ^ 1] : head.one(second ? pair : at + pairs);
        out.at[i] = fmaf(second ? other : -other, sines[pair], own.at[i] * cosines[pair]);
    }
    return out;
}

/* Always finite, since a masked position is still multiplied by zero. */
__device__ inline eight saturated(const attending &work, int segment, eight values, float scale)
{
    constexpr float LARGEST = 65504;
    bool all_finite = true;
#pragma unroll
    for (float &value : values.at) {
        all_finite &= is_finite(value * scale);
        value = fminf(fmaxf(value * scale, -LARGEST), LARGEST);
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

/* For all of a block, after make_rotation. */
__device__ inline void prepare_heads(const attending &work, const row_heads &heads)
{
    int keys_end = heads.queries.count + heads.kv.count;
    int end = keys_end + (work.is_latent ? 0 : heads.kv.count);
    for (int first = 2 * warp(); first < end; first += block_threads() / HEAD_LANES) {
        int item = min(first + lane() / HEAD_LANES, end - 1), segment = heads.row.segment;
        projection kind = item < heads.queries.count ? QUERY : item < keys_end ? KEY : VALUE;
        size_t own = item - (kind == QUERY ? 0 : kind == KEY ? heads.queries.count : keys_end);
        int number = (kind == QUERY ? heads.queries.first : heads.kv.first) + (int)own;
        const float *values =
            kind == QUERY ? work.q + ((size_t)heads.index * work.heads + number) * work.query_stride
                          : (kind == KEY ? work.k : work.v) +
                                ((size_t)heads.index * work.kv_heads + number) * work.width;
        head_values head = normalize_head(work, work.norms[kind], values, number, segment);
        uint8_t *block = heads.block + own * PAGE_BLOCKS * work.block_bytes;
        for (int start = 0; start < work.padded; start += HEAD_LANES * 8) {
            int at = start + lane() % HEAD_LANES * 8, slot = heads.row.position % KEYS;
            cache_entry entry =
                make_entry(work, saturated(work, segment,
                                           turned(work, head, at, kind == VALUE ? 0 : work.pairs),
                                           kind == QUERY ? work.scale : 1));
            if (at >= work.padded || item != first + lane() / HEAD_LANES)
                continue;
            if (kind == QUERY)
                *reinterpret_cast<uint4 *>(heads.out + own * work.padded + at) = entry.halves;
            else if (kind == KEY)
                store_key(work, block, slot, at, entry);
            else
                store_value(work, block, slot, at, entry);
        }
    }
}

} // namespace moe_cuda

#endif
