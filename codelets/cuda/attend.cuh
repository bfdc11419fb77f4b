/* The KV cache on a GPU, and attention over it on the f16 tensor cores, with f32 sums.
 *
 * The cache is [page][kv head][block of KEYS positions]. A block holds its keys as [chunk of
 * dimensions][position][dimension], then its values as [dimension][position]. The order within a
 * product's depth does not matter, so in this layout each 16-byte load is two fragments as they
 * stand, and a warp's loads are contiguous. Tiles therefore need no shared memory.
 *
 * In q8_0, the keys or the values are int8 in the same order. An f16 scale for each chunk of each
 * position follows, as [chunk][position]. They are widened in registers.
 *
 * A warp takes QUERIES queries, a block of keys at a time, with an online softmax. A head that is
 * wider than SLICE takes a pass for each slice of its values. */
#ifndef MOE_CUDA_ATTEND_CUH
#define MOE_CUDA_ATTEND_CUH

#include "codelets/cuda/instructions.cuh"
#include "codelets/cuda/matrix.cuh"

extern "C" {
#include "codelets/attention/rope.h"
#include "codelets/attention/softmax.h"
}

namespace moe_cuda
{

constexpr int KEYS = 32, CHUNK = 32, SLICE = 128, QUERIES = 16;
constexpr int PAGE_BLOCKS = (int)MOE_PAGE_SIZE / KEYS;
constexpr int ATTEND_WARPS = 4, ATTEND_THREADS = ATTEND_WARPS * WARP;

/* RMSNorm of each head, or of a whole projection. */
struct head_norm {
    int width;     /* of what is normalized together; 0 for no norm */
    matrix weight; /* may be absent */
};

struct attending {
    int heads, kv_heads, group;
    int width, padded; /* of a head; the cache's is a multiple of CHUNK */
    int query_stride;  /* from one head of `q` to the next; any gates lie between */
    moe_state_kind kind;
    bool int8_keys, int8_values;
    int key_bytes, block_bytes;
    int window; /* positions that a query sees */
    int pairs;  /* RoPE's */
    bool adjacent;
    float magnitude;
    float scale; /* of the queries, such that scores are exponents of 2 */
    matrix sinks;
    head_norm q_norm, k_norm, v_norm;
    float norm_eps;
    bool gated;
    int prefetch_bytes;
    const moe_batch *batch;
    const int32_t *rows;   /* of results */
    bool picks;            /* see moe_job */
    const uint64_t *turns; /* of each pair for each position, in units of 2^-64 */
    float *q, *k, *v;      /* [row][head][width] */
    float *out;            /* likewise */
    rounded_step *rounded; /* if not NULL, the results go here in int8, and not to `out` */
    uint8_t *cache;
    __half *queries; /* in prefill: [row][head][padded], turned and scaled */
    unsigned *counters;
    faults fault;
    /* In decode: see attend_decode.cu. */
    int partitions, heads_at_once, slab_rows, first_row;
    bool is_lone;
    float *parts, *logs;
};

/* With room for `q`, `k`, `v`, `out` and what attending needs. */
attending alloc_attending(moe_bump *bump, const moe_attention &attention, const moe_rope &rope,
                          const moe_limits *limits);

/* Fills in the pointers that come with a job. */
void bind(attending *work, const moe_job *job);

/* For an op's `page_bytes` and `table`. */
size_t kv_page_bytes(const moe_attention &attention);
size_t write_turns(moe_rope_keys keys, void *out);

/* Stores the batch's keys and values, and fills `out` for the wanted rows, by one of the next two.
 */
void attend(const moe_job *job, const attending &work);
void attend_prefill(const moe_job *job, const attending &work);
void attend_decode(const moe_job *job, attending work);

/* Whether `attend` can take a `rounded`. */
bool can_round(const moe_job *job, const attending &work);

/* Stores the batch's keys and values, and any `queries`. */
void store_rows(const moe_job *job, const attending &work);

__device__ inline uint8_t *block_at(const attending &work, int segment, int kv_head, int block)
{
    size_t page = moe_block_table(work.batch, segment, work.kind)[floor_div(block, PAGE_BLOCKS)];
    size_t index = (page * work.kv_heads + kv_head) * PAGE_BLOCKS + (unsigned)block % PAGE_BLOCKS;
    return work.cache + index * work.block_bytes;
}

__device__ inline void prefetch_block(const attending &work, const uint8_t *block)
{
    prefetch(block, work.block_bytes, work.prefetch_bytes, lane(), WARP);
}

/* A head of a query, a key or a value, after any norm. */
struct head_values {
    const float *values;
    const matrix &weight;
    int first_weight;
    float factor;

    __device__ float operator[](int at) const
    {
        float scale = weight.data ? decode_one(weight, weight.data, first_weight + at) : 1;
        return scale * (values[at] * factor);
    }
};

/* `values` are head number `head` of their projection. All of a warp must call. */
__device__ inline head_values normalize_head(const attending &work, const head_norm &norm,
                                             const float *values, int head, int segment)
{
    if (norm.width == 0)
        return {values, norm.weight, 0, 1};
    int first = norm.width > work.width ? head * work.width : 0;
    float sum = 0;
    for (int at = lane(); at < norm.width; at += WARP)
        sum = fmaf(values[at - first], values[at - first], sum);
    sum = warp_sum(sum);
    if (!is_finite(sum))
        work.fault.report_segment(segment);
    return {values, norm.weight, first, 1 / sqrtf(sum / (float)norm.width + work.norm_eps)};
}

/* One dimension of a head after RoPE. The angle is exact at any position: whole turns overflow. */
__device__ inline float turned(const attending &work, const head_values &head, int at, int position)
{
    int pairs = work.pairs, distance = work.adjacent ? 1 : pairs;
    if (at >= 2 * pairs)
        return head[at];
    bool second = work.adjacent ? at % 2 : at >= pairs;
    uint64_t angle = work.turns[work.adjacent ? at / 2 : at - second * pairs] * position;
    float sine, cosine, other = head[second ? at - distance : at + distance];
    sincospif((float)(int32_t)(angle >> 32) * 0x1p-31F, &sine, &cosine);
    return work.magnitude * (head[at] * cosine + (second ? other : -other) * sine);
}

/* The logits of a head's gate, which follow its query; or NULL. */
__device__ inline const float *gates_of(const attending &work, size_t row, int head)
{
    return work.gated ? work.q + (row * work.heads + head) * work.query_stride + work.width
                      : nullptr;
}

__device__ inline float gated(float value, float logit)
{
    return value / (1 + expf(-logit));
}

/* Always finite, since a masked position is still multiplied by zero. */
__device__ inline __half saturated(const attending &work, int segment, float value)
{
    constexpr float LARGEST = 65504;
    if (!is_finite(value))
        work.fault.report_segment(segment);
    return __float2half_rn(fminf(fmaxf(value, -LARGEST), LARGEST));
}

/* Of a block's keys or values in q8_0. */
__device__ inline __half *scales_of(const attending &work, const uint8_t *part)
{
    return reinterpret_cast<__half *>(const_cast<uint8_t *>(part) + (size_t)KEYS * work.padded);
}

/* A warp stores one chunk of a position, as items `index` of a block's keys or values. */
__device__ inline void store_chunk(const attending &work, uint8_t *part, bool int8, int index,
                                   int scale_index, __half value)
{
    constexpr float LARGEST_SCALE = 515.5F; /* no level times it overflows an f16 */
    if (!int8) {
        reinterpret_cast<__half *>(part)[index] = value;
        return;
    }
    float exact = __half2float(value), largest = warp_max<WARP>(fabsf(exact));
    part[index] = (uint8_t)(largest > 0 ? __float2int_rn(exact * (127 / largest)) : 0);
    if (lane() == 0)
        scales_of(work, part)[scale_index] = __float2half_rn(fminf(largest / 127, LARGEST_SCALE));
}

/* This and the next are for all threads of a block. */
__device__ inline void store_key_and_value(const attending &work, int index, int kv_head)
{
    static_assert(CHUNK == WARP);
    moe_row row = work.batch->rows[index];
    size_t start = ((size_t)index * work.kv_heads + kv_head) * work.width;
    uint8_t *block = block_at(work, row.segment, kv_head, row.position / KEYS);
    head_values keys = normalize_head(work, work.k_norm, work.k + start, kv_head, row.segment);
    head_values values = normalize_head(work, work.v_norm, work.v + start, kv_head, row.segment);
    for (int at = thread(), own = row.position % KEYS; at < work.padded; at += ATTEND_THREADS) {
        float key = at < work.width ? turned(work, keys, at, row.position) : 0;
        float value = at < work.width ? values[at] : 0;
        int run = at / CHUNK * KEYS + own;
        store_chunk(work, block, work.int8_keys, run * CHUNK + at % CHUNK, run,
                    saturated(work, row.segment, key));
        store_chunk(work, block + work.key_bytes, work.int8_values, at * KEYS + own, run,
                    saturated(work, row.segment, value));
    }
}

__device__ inline void store_queries(const attending &work, int index, int first_head, int heads,
                                     __half *out)
{
    moe_row row = work.batch->rows[index];
    for (int i = warp(); i < heads; i += ATTEND_WARPS) {
        int head = first_head + i;
        const float *values = work.q + ((size_t)index * work.heads + head) * work.query_stride;
        head_values query = normalize_head(work, work.q_norm, values, head, row.segment);
        for (int at = lane(); at < work.padded; at += WARP) {
            float value = at < work.width ? turned(work, query, at, row.position) : 0;
            out[i * work.padded + at] = saturated(work, row.segment, value * work.scale);
        }
    }
}

/* Lane 4g + t holds queries g and g + 8 of its warp, and dimensions 2t and 2t + 1 of every 8. */
struct running_sums {
    const __half *queries[2];
    int slice; /* the first dimension */
    float largest[2] = {-FLT_MAX, -FLT_MAX};
    float total[2] = {}; /* of this lane's weights */
    float4 out[SLICE / 8] = {};
};

/* Counts a head's sink in the lane's upper (0) or lower (1) query, before any key. */
__device__ inline void add_sink(running_sums &sums, const attending &work, int which, int head)
{
    if (!work.sinks.data)
        return;
    float sink = decode_one(work.sinks, work.sinks.data, head) * (float)M_LOG2E;
    sums.largest[which] = sink < -FLT_MAX ? -FLT_MAX : sink;
    sums.total[which] = lane() % 4 == 0 ? 1 : 0;
}

/* The first block that the query of a position sees. */
__device__ inline int first_block(const attending &work, int position)
{
    return max(position + 1 - work.window, 0) / KEYS;
}

__device__ inline uint4 load_halves(const __half *halves)
{
    return reinterpret_cast<const uint4 *>(halves)[lane() % 4];
}

/* The lane's eight of a run of 32 levels, times their scales. */
__device__ inline uint4 widen_levels(const uint8_t *levels, eight scales)
{
    uint2 words = reinterpret_cast<const uint2 *>(levels)[lane() % 4];
    auto value = [&](int i) {
        return (float)(int8_t)((i < 4 ? words.x : words.y) >> i % 4 * 8) * scales.at[i];
    };
    return {pack_halves(value(0), value(1)), pack_halves(value(2), value(3)),
            pack_halves(value(4), value(5)), pack_halves(value(6), value(7))};
}

/* Without INT8, the cache is known to be all f16. Run r is one chunk of one position's key. */
template <bool INT8> __device__ uint4 load_keys(const attending &work, const uint8_t *keys, int run)
{
    if (!INT8 || !work.int8_keys)
        return load_halves(reinterpret_cast<const __half *>(keys) + (size_t)run * CHUNK);
    float s = __half2float(scales_of(work, keys)[run]);
    return widen_levels(keys + (size_t)run * CHUNK, {{s, s, s, s, s, s, s, s}});
}

template <bool INT8>
__device__ uint4 load_values(const attending &work, const uint8_t *values, size_t dimension)
{
    if (!INT8 || !work.int8_values)
        return load_halves(reinterpret_cast<const __half *>(values) + dimension * KEYS);
    uint4 scales = load_halves(scales_of(work, values) + dimension / CHUNK * KEYS);
    return widen_levels(values + dimension * KEYS, widen_eight<from_f16>(scales));
}

/* Keys are dealt to the four products so that lane 4g + t ends with keys 8t to 8t + 7. */
template <bool INT8>
__device__ void score(const running_sums &sums, const attending &work, const uint8_t *keys,
                      eight (&scores)[2])
{
    float4 products[4] = {};
    int first_key = lane() / 8 * 8 + lane() / 4 % 2;
#pragma unroll 2
    for (int at = 0; at < work.padded; at += CHUNK) {
        uint4 upper = load_halves(sums.queries[0] + at), lower = load_halves(sums.queries[1] + at);
#pragma unroll
        for (int j = 0; j < 4; j++) {
            uint4 key =
                load_keys<INT8>(work, keys, floor_div(at, CHUNK) * KEYS + first_key + 2 * j);
            products[j] =
                mma_f16({upper.x, lower.x, upper.y, lower.y}, {key.x, key.y}, products[j]);
            products[j] =
                mma_f16({upper.z, lower.z, upper.w, lower.w}, {key.z, key.w}, products[j]);
        }
    }
    const auto &[a, b, c, d] = products;
    scores[0] = {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
    scores[1] = {{a.z, a.w, b.z, b.w, c.z, c.w, d.z, d.w}};
}

/* Turns a query's scores into f16 weights, and sets the factor by which earlier ones shrink. */
__device__ inline uint4 masked_softmax(eight scores, int visible, int window, float *largest,
                                       float *total, float *keep)
{
    float *at = scores.at, most = *largest;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        int age = visible - 1 - 8 * (lane() % 4) - i;
        at[i] = age >= 0 && age < window ? at[i] : -INFINITY;
        most = fmaxf(most, at[i]);
    }
    most = warp_max<4>(most);
    *keep = exp2f(*largest - most);
    *largest = most;
    *total *= *keep;
#pragma unroll
    for (int i = 0; i < 8; i++)
        *total += at[i] = exp2f(at[i] - most);
    return {pack_halves(at[0], at[1]), pack_halves(at[2], at[3]), pack_halves(at[4], at[5]),
            pack_halves(at[6], at[7])};
}

/* A query sees the window that ends `visible` keys into the block. If that misses the block, its
 * sums stay as they were. */
template <bool INT8>
__device__ void add_keys(running_sums &sums, const attending &work, const uint8_t *block,
                         int upper_visible, int lower_visible)
{
    eight scores[2];
    float keep[2];
    score<INT8>(sums, work, block, scores);
    uint4 upper = masked_softmax(scores[0], upper_visible, work.window, &sums.largest[0],
                                 &sums.total[0], &keep[0]);
    uint4 lower = masked_softmax(scores[1], lower_visible, work.window, &sums.largest[1],
                                 &sums.total[1], &keep[1]);
    const uint8_t *values = block + work.key_bytes;
    size_t first = sums.slice + lane() / 4;
#pragma unroll
    for (int chunk = 0; chunk < SLICE; chunk += CHUNK) {
        if (sums.slice + chunk >= work.padded)
            break;
#pragma unroll
        for (int at = chunk; at < chunk + CHUNK; at += 8) {
            uint4 value = load_values<INT8>(work, values, first + at);
            float4 &out = sums.out[at / 8];
            out = {out.x * keep[0], out.y * keep[0], out.z * keep[1], out.w * keep[1]};
            out = mma_f16({upper.x, lower.x, upper.y, lower.y}, {value.x, value.y}, out);
            out = mma_f16({upper.z, lower.z, upper.w, lower.w}, {value.z, value.w}, out);
        }
    }
}

/* Writes the slice of the lane's upper (0) or lower (1) query, as far as `count` values, unless
 * `out` is NULL. Returns log2 of the sum of 2^score. All of a warp must call. */
__device__ inline float store_slice(const running_sums &sums, int which, float *out, int count,
                                    const float *gates = nullptr)
{
    float total = warp_sum<4>(sums.total[which]), factor = 1 / total;
#pragma unroll
    for (int i = 0; i < SLICE / 8; i++) {
        int at = 8 * i + lane() % 4 * 2;
        float4 both = sums.out[i];
        float2 own = {(which ? both.z : both.x) * factor, (which ? both.w : both.y) * factor};
        if (!out || at >= count)
            continue;
        if (gates)
            own = {gated(own.x, gates[at]), gated(own.y, gates[at + 1])};
        *reinterpret_cast<float2 *>(out + at) = own;
    }
    return sums.largest[which] + log2f(total);
}

} // namespace moe_cuda

#endif
