/* Attention over the cache: an online softmax on the f16 tensor cores, with f32 sums.
 *
 * A *warp team* takes QUERIES queries, a block of keys at a time. The team has a warp for each
 * WARP_DIMENSIONS dimensions of a head, so it is mostly one warp. Each warp multiplies its own
 * dimensions of the keys and of the values, and their partial scores meet in shared memory. */
#pragma once

#include "codelets/cuda/instructions.cuh"
#include "codelets/cuda/kv_cache.cuh"

namespace moe_cuda
{

constexpr int WARP_CHUNKS = WARP_DIMENSIONS / CHUNK;

/* Where a warp shares its scores with the others of its warp team. */
using partial_scores = float4[4][WARP];

/* Lane 4g + t holds queries g and g + 8 of its warp team, which are its upper (0) and lower (1)
 * ones, and dimensions 8t to 8t + 7 of each chunk of its warp's dimensions. */
struct running_sums {
    int warp_team;               /* its number in the block */
    int first_dimension, chunks; /* `chunks` exist from there on */
    uint4 queries[2][WARP_CHUNKS] = {};
    float largest[2] = {-FLT_MAX, -FLT_MAX};
    float total[2] = {}; /* of this lane's weights */
    float4 out[WARP_CHUNKS][4] = {};
};

__device__ inline running_sums start_sums(const attending &work)
{
    int warp_team = floor_div(warp(), work.team_warps),
        first_dimension = (warp() - warp_team * work.team_warps) * WARP_DIMENSIONS;
    return {.warp_team = warp_team,
            .first_dimension = first_dimension,
            .chunks = (work.padded - first_dimension) / CHUNK};
}

__device__ inline void load_query(running_sums &sums, int which, const __half *query)
{
#pragma unroll
    for (int chunk = 0; chunk < WARP_CHUNKS; chunk++)
        if (chunk < sums.chunks)
            sums.queries[which][chunk] = load_halves(query + sums.first_dimension + chunk * CHUNK);
}

/* Counts a head's sink in one of the lane's queries, before any key. */
__device__ inline void add_sink(running_sums &sums, const attending &work, int which, int head)
{
    if (!work.sinks.data)
        return;
    float sink = decode_one(work.sinks, work.sinks.data, head) * (float)M_LOG2E;
    sums.largest[which] = sink < -FLT_MAX ? -FLT_MAX : sink;
    sums.total[which] = lane() % 4 == 0 ? 1 : 0;
}

/* products[i] += the upper and the lower rows, times operands.of[i] */
__device__ inline void multiply_chunk(float4 (&products)[4], uint4 upper, uint4 lower,
                                      const chunk_operands &operands)
{
#pragma unroll
    for (int i = 0; i < 4; i++)
        products[i] = mma_f16({upper.x, lower.x, upper.y, lower.y},
                              {operands.of[i].x, operands.of[i].y}, products[i]);
#pragma unroll
    for (int i = 0; i < 4; i++)
        products[i] = mma_f16({upper.z, lower.z, upper.w, lower.w},
                              {operands.of[i].z, operands.of[i].w}, products[i]);
}

/* The upper (0) or the lower (1) row of those. */
__device__ inline eight row_of_products(const float4 (&products)[4], int which)
{
    const auto &[a, b, c, d] = products;
    return which ? eight{.at = {a.z, a.w, b.z, b.w, c.z, c.w, d.z, d.w}}
                 : eight{.at = {a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

/* Every warp gets the sum over its warp team, first warp to last. All of the block must call. */
__device__ inline void add_warp_team_scores(const attending &work, float4 (&scores)[4],
                                            partial_scores *shared)
{
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; i++) {
        shared[warp()][i][lane()] = scores[i];
        scores[i] = {};
    }
    __syncthreads();
    for (int member = 0, first = warp() - warp() % work.team_warps; member < work.team_warps;
         member++)
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float4 more = shared[first + member][i][lane()], &own = scores[i];
            own = {own.x + more.x, own.y + more.y, own.z + more.z, own.w + more.w};
        }
}

/* A query sees the window that ends `visible` keys into the block. */
__device__ inline eight masked(eight scores, int visible, int window)
{
    if (visible >= KEYS && visible <= window)
        return scores;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        int age = visible - 1 - 8 * (lane() % 4) - i;
        scores.at[i] = age >= 0 && age < window ? scores.at[i] : -INFINITY;
    }
    return scores;
}

/* Turns a query's scores into f16 weights, and sets the factor by which earlier ones shrink. */
__device__ inline uint4 softmax_weights(running_sums &sums, int which, eight scores, float *keep)
{
    float most = sums.largest[which];
#pragma unroll
    for (float score : scores.at)
        most = fmaxf(most, score);
    most = warp_max<4>(most);
    float factor = ptx::exp2(sums.largest[which] - most);
    *keep = sums.largest[which] == -FLT_MAX ? 1 : factor; /* there are none yet */
    sums.largest[which] = most;
    sums.total[which] *= factor;
#pragma unroll
    for (float &score : scores.at)
        sums.total[which] += score = ptx::exp2(score - most);
    return pack_eight(scores);
}

/* After the first few blocks, the largest scores seldom change. */
__device__ inline void shrink(running_sums &sums, const float (&keep)[2])
{
    if (!__ballot_sync(ALL_LANES, keep[0] != 1 || keep[1] != 1))
        return;
#pragma unroll
    for (auto &chunk : sums.out)
#pragma unroll
        for (float4 &out : chunk)
            out = {out.x * keep[0], out.y * keep[0], out.z * keep[1], out.w * keep[1]};
}

/* A query that sees none of the block keeps its sums as they were. With several warps to a team,
 * all of the thread block must call. */
template <bool INT8>
__device__ void add_keys(running_sums &sums, const attending &work, const uint8_t *block,
                         int upper_visible, int lower_visible, partial_scores *shared)
{
    chunk_operands operands[WARP_CHUNKS]; /* all are asked for before any is used */
    float4 scores[4] = {};
    auto each_chunk = [&](auto visit) INLINED {
#pragma unroll
        for (int chunk = 0; chunk < WARP_CHUNKS; chunk++)
            if (chunk == 0 || chunk < sums.chunks)
                visit(chunk, sums.first_dimension + chunk * CHUNK);
    };
    each_chunk([&](int chunk, int at) { operands[chunk] = load_keys<INT8>(work, block, at); });
    each_chunk([&](int chunk, int) {
        multiply_chunk(scores, sums.queries[0][chunk], sums.queries[1][chunk], operands[chunk]);
    });
    if (work.is_latent)
        each_chunk([&](int chunk, int) { operands[chunk] = keys_as_values(operands[chunk]); });
    else
        each_chunk(
            [&](int chunk, int at) { operands[chunk] = load_values<INT8>(work, block, at); });
    if (work.team_warps > 1)
        add_warp_team_scores(work, scores, shared);
    float keep[2];
    eight upper_scores = masked(row_of_products(scores, 0), upper_visible, work.window);
    eight lower_scores = masked(row_of_products(scores, 1), lower_visible, work.window);
    uint4 upper = softmax_weights(sums, 0, upper_scores, &keep[0]);
    uint4 lower = softmax_weights(sums, 1, lower_scores, &keep[1]);
    shrink(sums, keep);
    each_chunk(
        [&](int chunk, int) { multiply_chunk(sums.out[chunk], upper, lower, operands[chunk]); });
}

/* Calls `use(dimension, values)` for each eight of the results of one of the lane's queries.
 * Returns log2 of the sum of 2^score. All of a warp must call. */
template <class Use> __device__ float each_result(const running_sums &sums, int which, Use use)
{
    float total = warp_sum<4>(sums.total[which]), factor = 1 / total;
#pragma unroll
    for (int chunk = 0; chunk < WARP_CHUNKS; chunk++) {
        if (chunk >= sums.chunks)
            break;
        eight values = row_of_products(sums.out[chunk], which);
#pragma unroll
        for (float &value : values.at)
            value *= factor;
        use(sums.first_dimension + chunk * CHUNK + lane() % 4 * 8, values);
    }
    return sums.largest[which] + ptx::log2(total);
}

/* A head of result number `index`, which is that of the batch's row `row`. */
struct result_head {
    size_t index, row;
    int head;
    bool exists;
};

/* Applies any gate to eight results, and stores or quantizes them. Four neighbouring lanes have a
 * chunk, and all of a warp must call. */
__device__ inline void store_attended(const attending &work, result_head own, int at, eight values)
{
    int row_width = work.heads * work.width, column = own.head * work.width + at;
    if (work.gated) { /* the gate's logits follow the query */
        const float *query = work.q + (own.row * work.heads + own.head) * work.query_stride;
        eight logits = load_eight(query + work.width + at, work.width - at);
#pragma unroll
        for (int i = 0; i < 8; i++)
            values.at[i] /= 1 + expf(-logits.at[i]);
    }
    if (work.quantized)
        quantize_values(values.at, column,
                        own.exists
                            ? quantized_steps_of(work.quantized, own.index, row_width, column)
                            : nullptr);
    else if (own.exists)
        store_eight(work.out + own.index * row_width + column, work.width - at, values);
}

} // namespace moe_cuda
