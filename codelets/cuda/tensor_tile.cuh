/* The kernel of products on the tensor cores: all but the arithmetic of one step.
 *
 * A warp takes 32 outputs. In a *whole* tile, the four warps take different outputs of the same 64
 * rows. A product with few of those would leave multiprocessors idle, so it has *split* tiles,
 * whose warps take different steps of the same 32 outputs and 16 rows. Either way 64 steps of input
 * are staged at once, 16 by each warp, and the steps' sums are added first to last.
 *
 * The arithmetic is a class with:
 *
 *   shared                         its shared memory
 *   stage(region, shared, step)    brings in a warp's weights, and its 16 slots of input
 *   multiply(region, shared, add)  calls add(run, sums) for each run of 8 rows that exists */
#pragma once

#include "codelets/cuda/instructions.cuh"
#include "codelets/cuda/tile.cuh"

namespace moe_cuda
{

constexpr int TILE_WARPS = 4, TILE_THREADS = TILE_WARPS * WARP;
constexpr int WARP_SLOTS = 16, INPUT_SLOTS = TILE_WARPS * WARP_SLOTS;

/* Lane 4g + t has outputs g, g + 8, g + 16 and g + 24 of its warp, for rows 2t and 2t + 1. */
using run_sums = float[4][2];

template <int ROWS> using sums = run_sums[ROWS / 8];

/* A warp's part of a tile. */
template <bool SPLIT> struct warp_region {
    static constexpr int ROWS = SPLIT ? WARP_SLOTS : INPUT_SLOTS;
    static constexpr int OUTPUTS = SPLIT ? WARP : TILE_THREADS, STEPS = SPLIT ? TILE_WARPS : 1;

    const multiplication &work;
    const matrix &weights;
    moe_cuda::tile tile;

    __device__ int first_output() const
    {
        return SPLIT ? 0 : WARP * warp();
    }

    /* The first slot that the warp reads. */
    __device__ int first_slot() const
    {
        return SPLIT ? WARP_SLOTS * warp() : 0;
    }

    /* Whether a slot is in a run that exists. */
    __device__ bool uses(int slot) const
    {
        return slot % ROWS / 8 * 8 < tile.rows;
    }

    __device__ size_t row_in(int slot) const
    {
        return input_row(work.in, tile, slot % ROWS);
    }

    /* The step whose weights are to be prefetched; it may lie past the last. */
    __device__ int step_ahead(int step) const
    {
        return step + work.lead * STEPS;
    }
};

/* Calls `visit(sum, row, i)` for each of a lane's sums, whether or not the tile has that row. */
template <int RUNS, class Visit>
__device__ void each_sum(float (&sum)[RUNS][4][2], const tile &tile, Visit visit)
{
#pragma unroll
    for (int r = 0; r < 2 * RUNS; r++)
#pragma unroll
        for (int i = 0; i < 4; i++)
            visit(sum[r / 2][i][r % 2], tile.row + r / 2 * 8 + lane() % 4 * 2 + r % 2, i);
}

/* As store_result, but a pass at a time, so that no load waits behind a store or a branch. */
template <int ROWS>
__device__ void store_sums(sums<ROWS> &sum, const product &product, const tile &tile)
{
    int first = tile.output + 32 * warp() + lane() / 4, last = product.main.values.rows - 1;
    int last_row = tile.row + tile.rows - 1;
    float factor = factor_of(product.main, tile.expert), biases[4];
#pragma unroll
    for (int i = 0; i < 4; i++)
        biases[i] = bias_of(product.main, tile.expert, min(first + 8 * i, last));
    each_sum(sum, tile, [&](float &value, int, int i) { value = fmaf(value, factor, biases[i]); });
    if (product.row_logits || product.scale != 1)
        each_sum(sum, tile, [&](float &value, int row, int) {
            value *= row_factor(product, min(row, last_row));
        });
    if (product.residual)
        each_sum(sum, tile, [&](float &value, int row, int i) {
            value +=
                product
                    .residual[result_index(product, min(row, last_row), min(first + 8 * i, last))];
        });
    each_sum(sum, tile, [&, out = product.out](float value, int row, int i) {
        if (row <= last_row && first + 8 * i <= last)
            out[result_index(product, row, first + 8 * i)] = value;
    });
}

template <class Arithmetic> struct tile_memory {
    typename Arithmetic::shared own;
    float split_sums[TILE_WARPS][WARP_SLOTS / 8][4][2][WARP];
};

template <class Arithmetic, bool SPLIT>
KERNEL(TILE_THREADS, 2)
tensor_tile(ARGUMENT multiplication work, moe_cuda_stamp *stamp)
{
    using region_type = warp_region<SPLIT>;
    constexpr int ROWS = region_type::ROWS;
    stopwatch watch(stamp);
    await_inputs();
    const product &product = product_of_block(work);
    region_type region = {.work = work,
                          .weights = product.main.values,
                          .tile = locate<ROWS, region_type::OUTPUTS>(work, product)};
    if (region.tile.rows <= 0)
        return;
    auto &memory = *static_cast<tile_memory<Arithmetic> *>(ptx::shared_memory());
    sums<ROWS> sum = {};
    auto add = [&](int run, const run_sums &more) INLINED {
#pragma unroll
        for (int i = 0; i < 8; i++)
            if (SPLIT)
                memory.split_sums[warp()][run][i / 2][i % 2][lane()] = more[i / 2][i % 2];
            else
                sum[run][i / 2][i % 2] += more[i / 2][i % 2];
    };
    Arithmetic arithmetic(region);
    for (int first = 0, steps = count_steps(work.in.width); first < steps; first += region.STEPS) {
        int step = first + (SPLIT ? warp() : 0);
        if (step < steps)
            arithmetic.stage(region, memory.own, step);
        __syncthreads();
        if (step < steps)
            arithmetic.multiply(region, memory.own, add);
        __syncthreads();
        for (int from = 0; SPLIT && warp() == 0 && from < min(TILE_WARPS, steps - first); from++)
#pragma unroll
            for (int i = 0; i < WARP_SLOTS; i++)
                if (region.uses(i))
                    sum[i / 8][i / 2 % 4][i % 2] +=
                        memory.split_sums[from][i / 8][i / 2 % 4][i % 2][lane()];
    }
    if (!SPLIT || warp() == 0)
        store_sums<ROWS>(sum, product, region.tile);
}

template <class Arithmetic> void launch_tiles(const moe_job *job, multiplication work)
{
    static_assert(sizeof(tile_memory<Arithmetic>) <= MOST_SHARED_BYTES);
    int enough = tuned(job, MOE_WHOLE_TILES) * job->cuda->card->multiprocessors;
    int blocks = assign_tiles<INPUT_SLOTS, TILE_THREADS>(&work);
    if (blocks >= enough) {
        launch(job->cuda, tensor_tile<Arithmetic, false>,
               {.blocks = blocks,
                .threads = TILE_THREADS,
                .shared_bytes = sizeof(typename Arithmetic::shared)},
               work);
        return;
    }
    blocks = assign_tiles<WARP_SLOTS, WARP>(&work);
    launch(job->cuda, tensor_tile<Arithmetic, true>,
           {.blocks = blocks,
            .threads = TILE_THREADS,
            .shared_bytes = sizeof(tile_memory<Arithmetic>)},
           work);
}

} // namespace moe_cuda
