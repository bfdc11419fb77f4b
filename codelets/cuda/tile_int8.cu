/* Quantized products of many rows, on the int8 tensor cores.
 *
 * Each thread unpacks a step of one output into shared memory, while the inputs are on their way
 * there. From then on, formats differ only in their number of spans and in having offsets. */
#include "codelets/cuda/tensor_tile.cuh"

namespace moe_cuda
{
namespace
{

/* An odd number of quads, so that eight in a row meet no bank twice. */
template <class Step> struct slot {
    Step step;
    uint4 gap;
};

static_assert(sizeof(slot<quantized_step>) % 32 == 16 && sizeof(slot<weight_step>) % 32 == 16);

template <int SPANS, bool OFFSETS> class int8_arithmetic
{
    const quantized_step *input; /* the row of which this thread copies half */
    const uint8_t *row, *band;   /* of this thread's output */

    /* A lane's four outputs, for a step. */
    struct fragments {
        uint4 levels[2][BLOCKS];
        weight_block blocks[4][BLOCKS];
    };

    __device__ static fragments load_weights(const slot<weight_step> *weights)
    {
        fragments own;
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
#pragma unroll
            for (int i = 0; i < 2; i++)
                own.levels[i][block] = ptx::load_matrices(
                    &weights[16 * i + lane() % 16].step.levels[block][lane() / 16 * 4]);
#pragma unroll
            for (int i = 0; i < 4; i++)
                own.blocks[i][block] = weights[8 * i + lane() / 4].step.blocks[block];
        }
        return own;
    }

    /* `rows` are the lane's two. */
    __device__ static void add_products(run_sums &sum, const fragments &weights, int block, uint2 q,
                                        const slot<quantized_step> *rows)
    {
        const int4 start = {DOT_START, DOT_START, DOT_START, DOT_START};
        const quantized_block in[] = {rows[0].step.blocks[block], rows[1].step.blocks[block]};
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
            uint4 levels = weights.levels[i / 2][block];
            int4 first = SPANS == 1 ? mma_int8(levels, q, start)
                                    : mma_int8(uint2{levels.x, levels.y}, q.x, start);
            int4 second = SPANS == 1 ? start : mma_int8(uint2{levels.z, levels.w}, q.y, start);
            const int dots[4][2] = {
                {first.x, second.x}, {first.y, second.y}, {first.z, second.z}, {first.w, second.w}};
#pragma unroll
            for (int j = 0; j < 4; j++) {
                float &own = sum[i + j / 2][j % 2];
                own = add_block<SPANS, OFFSETS>(own, dots[j], weights.blocks[i + j / 2][block],
                                                in[j % 2]);
            }
        }
    }

  public:
    struct shared {
        slot<quantized_step> inputs[INPUT_SLOTS];
        slot<weight_step> weights[TILE_THREADS];
    };

    template <class Region> __device__ explicit int8_arithmetic(const Region &region)
    {
        int output = output_at(region.weights, region.tile, region.first_output() + lane());
        input = region.work.in.quantized +
                region.row_in(thread() / 2) * count_steps(region.work.in.width);
        row = row_of(region.weights, region.tile.expert, output);
        band = band_of(region.weights, region.tile.expert, output);
    }

    template <class Region>
    __device__ void stage(const Region &region, shared &memory, int step) const
    {
        constexpr int QUADS = sizeof(quantized_step) / sizeof(uint4);
        auto *to = reinterpret_cast<uint4 *>(&memory.inputs[thread() / 2]) + thread() % 2;
        const auto *from = reinterpret_cast<const uint4 *>(input + step) + thread() % 2;
        if (region.uses(thread() / 2))
#pragma unroll
            for (int i = 0; i < QUADS; i += 2)
                start_copy(to + i, from + i);
        int steps = count_steps(region.work.in.width), ahead = region.step_ahead(step);
        unsigned bytes = floor_div(region.weights.rest_at, steps) * MOE_CUDA_BAND;
        if (ahead < steps)
            prefetch(band + (size_t)ahead * bytes, bytes, region.work.prefetch_bytes,
                     lane() % MOE_CUDA_BAND, MOE_CUDA_BAND);
        with_format(region.weights.format, [&](auto format) INLINED {
            using Format = decltype(format);
            if constexpr (Format::spans == SPANS && Format::offsets == OFFSETS)
                memory.weights[thread()].step =
                    unpack_step<Format>({row, region.weights.rest_at}, step);
        });
        finish_copies();
    }

    template <class Region, class Add>
    __device__ void multiply(const Region &region, const shared &memory, Add add) const
    {
        fragments weights = load_weights(&memory.weights[WARP * warp()]);
#pragma unroll
        for (int run = 0; run < Region::ROWS / 8; run++) {
            if (!region.uses(8 * run))
                break;
            const slot<quantized_step> *rows = &memory.inputs[region.first_slot() + 8 * run];
            run_sums sum = {};
#pragma unroll
            for (int block = 0; block < BLOCKS; block += 2) {
                uint4 q = ptx::load_matrices(&rows[lane() % 8].step.q[block * MOE_QUANT_BLOCK +
                                                                      lane() / 8 * MOE_QUAD_BYTES]);
                add_products(sum, weights, block, {q.x, q.y}, &rows[lane() % 4 * 2]);
                add_products(sum, weights, block + 1, {q.z, q.w}, &rows[lane() % 4 * 2]);
            }
            add(run, sum);
        }
    }
};

template <int SPANS>
void launch_with_spans(const moe_job *job, const multiplication &work, bool offsets)
{
    if (offsets)
        launch_tiles<int8_arithmetic<SPANS, true>>(job, work);
    else
        launch_tiles<int8_arithmetic<SPANS, false>>(job, work);
}

} // namespace

void tile_int8_products(const moe_job *job, multiplication work)
{
    const moe_layout *layout = &moe_layouts[work.products[0].main.values.format];
    if (layout->span == MOE_QUANT_BLOCK)
        launch_with_spans<1>(job, work, moe_has_offsets(layout));
    else
        launch_with_spans<2>(job, work, moe_has_offsets(layout));
}

} // namespace moe_cuda
