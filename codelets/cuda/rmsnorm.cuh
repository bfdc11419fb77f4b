/* RMSNorm by one block, for its own kernel and for those that it is joined to. Sums are f32, since
 * doubles are slow on most cards. */
#pragma once

#include "codelets/cuda/step.cuh"

namespace moe_cuda
{

constexpr int NORM_WARPS = 8, NORM_THREADS = NORM_WARPS * WARP;
constexpr size_t NORM_SHARED_BYTES = NORM_WARPS * sizeof(float);

struct normalization {
    const float *in, *weights;
    int groups, width; /* of a group */
    int weight_stride; /* from one group's weights to the next's */
    float eps;
    float *out;
    quantized_step *quantized; /* with one group */
    int prefetch_bytes;
    faults fault;
};

normalization normalization_of(const moe_job *job);

/* One group of one row. Thread t takes the eights t, t + NORM_THREADS and so on, and keeps its
 * first in registers. All of the block must call each function. */
class normalized
{
    const normalization &work;
    const float *weights;
    size_t row, start;
    eight first_weights, first_values = {};
    float factor = 0;

    __device__ eight input(int column) const
    {
        return load_eight(work.in + start + column, work.width - column);
    }

  public:
    /* Reads only weights, so it can come before await_inputs. */
    __device__ normalized(const normalization &of, int index, int group)
        : work(of), weights(of.weights + (size_t)group * of.weight_stride), row(index),
          start((row * of.groups + group) * of.width),
          first_weights(load_eight(weights + thread() * 8, of.width - thread() * 8))
    {
        prefetch(weights, work.width * sizeof(float), work.prefetch_bytes, thread(), NORM_THREADS);
    }

    /* `make(column)` returns eight of the input, which it may have just stored there. */
    template <class Make> __device__ void measure(Make make)
    {
        float sum = 0, *sums = static_cast<float *>(ptx::shared_memory());
#pragma unroll 1
        for (int column = thread() * 8; column < work.width; column += NORM_THREADS * 8) {
            eight values = make(column);
            if (column < NORM_THREADS * 8)
                first_values = values;
            sum = add_products(values, values, sum);
        }
        sum = warp_sum(sum);
        if (lane() == 0)
            sums[warp()] = sum;
        __syncthreads();
        sum = warp_sum<NORM_WARPS>(sums[lane() % NORM_WARPS]);
        if (!is_finite(sum) && thread() == 0)
            work.fault.report((int)row);
        factor = norm_factor(sum, work.width, work.eps);
    }

    __device__ void measure()
    {
        measure([&](int column) { return input(column); });
    }

    /* Calls `use(column, values)` for each of the thread's results. All of a warp call together, so
     * some may lie past the end, and are zeros. */
    template <class Use> __device__ void each_eight(Use use) const
    {
#pragma unroll 1
        for (int first = warp() * WARP * 8; first < work.width; first += NORM_THREADS * 8) {
            int column = first + lane() * 8, count = work.width - column;
            bool is_kept = first < NORM_THREADS * 8;
            eight values = is_kept ? first_values : input(column);
            eight scales = is_kept ? first_weights : load_eight(weights + column, count);
#pragma unroll
            for (int i = 0; i < 8; i++)
                values.at[i] = i < count ? scales.at[i] * (values.at[i] * factor) : 0;
            use(column, values);
        }
    }

    __device__ void store() const
    {
        each_eight([&](int column, eight values) {
            store_eight(work.out + start + column, work.width - column, values);
            if (work.quantized)
                quantize_values(values.at, column,
                                quantized_steps_of(work.quantized, row, work.width, column));
        });
    }
};

} // namespace moe_cuda
