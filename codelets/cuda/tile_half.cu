/* F16 and BF16 products in prefill, on the tensor cores.
 *
 * Activations rounded to 16 bits would lose digits that the CPU keeps. So each is the sum of two
 * such numbers, times a power of two that brings its step into F16's range:
 *
 *     activation = scale * (high + low)
 *
 * The order within a step does not matter, so a lane reads 8 adjacent values of both operands. */
#include <cuda_bf16.h>

#include "codelets/cuda/tensor_tile.cuh"

namespace moe_cuda
{
namespace
{

constexpr int QUADS = STEP / 8;

struct f16_type {
    __device__ static unsigned pack(float low, float high)
    {
        return pack_halves(low, high);
    }

    __device__ static float widen(unsigned bits)
    {
        return from_f16(bits);
    }

    __device__ static float4 mma(uint4 a, uint2 b, float4 c)
    {
        return mma_f16(a, b, c);
    }
};

struct bf16_type {
    __device__ static unsigned pack(float low, float high)
    {
        __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
        return pair.x | (unsigned)pair.y << 16;
    }

    __device__ static float widen(unsigned bits)
    {
        return from_bf16(bits);
    }

    /* Turing never runs this. */
    __device__ static float4 mma(uint4 a, uint2 b, float4 c)
    {
        return ON_TURING ? float4{NAN, NAN, NAN, NAN} : ptx::mma_m16n8k16_bf16(a, b, c);
    }
};

/* Neighbours lie half a line out of step, so that two meet no bank twice. */
struct slot {
    uint4 high[QUADS], low[QUADS];
    float scale, gap[15];
};

static_assert(sizeof(slot) % 128 == 64);

/* The lanes of half a warp have eight values each. */
template <class Type> __device__ void split_values(eight values, slot *out)
{
    constexpr unsigned BIAS = 127, TOP = 13; /* the largest value gets this exponent */
    unsigned bits = 0, high[4], low[4];
#pragma unroll
    for (float value : values.at)
        bits = max(bits, __float_as_uint(fabsf(value)));
    unsigned exponent = max(warp_max<QUADS>(bits) >> 23, TOP + 1) - TOP;
    float factor = __uint_as_float((2 * BIAS - exponent) << 23);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float first = values.at[2 * i] * factor, second = values.at[2 * i + 1] * factor;
        high[i] = Type::pack(first, second);
        low[i] = Type::pack(first - Type::widen(high[i]), second - Type::widen(high[i] >> 16));
    }
    out->high[lane() % QUADS] = {high[0], high[1], high[2], high[3]};
    out->low[lane() % QUADS] = {low[0], low[1], low[2], low[3]};
    if (lane() % QUADS == 0)
        out->scale = __uint_as_float(exponent << 23);
}

template <class Type> class half_arithmetic
{
    const uint8_t *rows[4];      /* of the lane's outputs */
    uint4 weights[4][QUADS / 4]; /* quads t, t + 4 and so on of each */

    __device__ void add_products(float4 (&sums)[2], int quad, uint4 in) const
    {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            uint4 upper = weights[2 * i][quad], lower = weights[2 * i + 1][quad];
            sums[i] = Type::mma({upper.x, lower.x, upper.y, lower.y}, {in.x, in.y}, sums[i]);
            sums[i] = Type::mma({upper.z, lower.z, upper.w, lower.w}, {in.z, in.w}, sums[i]);
        }
    }

  public:
    struct shared {
        slot inputs[INPUT_SLOTS];
    };

    template <class Region> __device__ explicit half_arithmetic(const Region &region)
    {
#pragma unroll
        for (int i = 0; i < 4; i++)
            rows[i] =
                weight_row(region.weights, region.tile, region.first_output() + 8 * i + lane() / 4);
    }

    template <class Region> __device__ void stage(const Region &region, shared &memory, int step)
    {
        const operand &in = region.work.in;
        int ahead = region.step_ahead(step) * STEP;
#pragma unroll
        for (int i = 0; i < 4; i++) {
#pragma unroll
            for (int j = 0, quad = step * QUADS + lane() % 4; j < QUADS / 4; j++, quad += 4)
                weights[i][j] = 8 * quad < in.width ? read<uint4>(rows[i], quad) : uint4{};
        }
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (ahead < in.width)
                prefetch(rows[i] + sizeof(__half) * ahead,
                         sizeof(__half) * min(STEP, in.width - ahead), region.work.prefetch_bytes,
                         lane() % 4, 4);
        int column = step * STEP + lane() % QUADS * 8;
        for (int first = warp() * WARP_SLOTS;
             first < (warp() + 1) * WARP_SLOTS && region.uses(first); first += 8) {
            eight values[4]; /* all are asked for before any is used */
#pragma unroll
            for (int i = 0; i < 4; i++)
                values[i] = load_eight(
                    in.values + region.row_in(first + 2 * i + lane() / QUADS) * in.width + column,
                    in.width - column);
#pragma unroll
            for (int i = 0; i < 4; i++)
                split_values<Type>(values[i], &memory.inputs[first + 2 * i + lane() / QUADS]);
        }
    }

    template <class Region, class Add>
    __device__ void multiply(const Region &region, const shared &memory, Add add) const
    {
#pragma unroll
        for (int run = 0; run < Region::ROWS / 8; run++) {
            if (!region.uses(8 * run))
                break;
            const slot *slots = &memory.inputs[region.first_slot() + 8 * run];
            float4 sums[2] = {};
#pragma unroll
            for (int quad = 0; quad < QUADS / 4; quad++)
                add_products(sums, quad, slots[lane() / 4].low[4 * quad + lane() % 4]);
#pragma unroll
            for (int quad = 0; quad < QUADS / 4; quad++)
                add_products(sums, quad, slots[lane() / 4].high[4 * quad + lane() % 4]);
            float even = slots[lane() % 4 * 2].scale, odd = slots[lane() % 4 * 2 + 1].scale;
            const run_sums scaled = {{sums[0].x * even, sums[0].y * odd},
                                     {sums[0].z * even, sums[0].w * odd},
                                     {sums[1].x * even, sums[1].y * odd},
                                     {sums[1].z * even, sums[1].w * odd}};
            add(run, scaled);
        }
    }
};

} // namespace

void tile_half_products(const moe_job *job, multiplication work)
{
    if (work.products[0].main.values.format == MOE_F16)
        launch_tiles<half_arithmetic<f16_type>>(job, work);
    else
        launch_tiles<half_arithmetic<bf16_type>>(job, work);
}

} // namespace moe_cuda
