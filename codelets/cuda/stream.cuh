/* Products of a few rows. A block takes 8 to 32 outputs of some matrices, and a thread one step of
 * one output, so that even a small matrix keeps many loads in flight. The steps' sums meet in
 * shared memory. With floats, a warp takes four whole outputs, each of which then counts as one
 * step. */
#pragma once

#include "codelets/cuda/matmul.cuh"

namespace moe_cuda
{

constexpr int MOST_STREAM_THREADS = 8 * WARP, STREAM_BLOCKS = 2, FLOAT_OUTPUTS = 4;

/* For a kernel whose blocks have one row. Room for two more warps leaves a thread 96 registers,
 * with which an H100 starts all the blocks of a small matrix early. */
#define ONE_ROW_THREADS (MOST_STREAM_THREADS + (FROM_HOPPER ? 2 * WARP : 0))

/* Shared memory holds under a thousand pairs of steps, so a quotient by this many bits is exact. */
constexpr int INVERSE_BITS = 20;

/* What turns an output's sum into its value: factor * sum + bias. The kernel says what `weight` is.
 */
struct alignas(16) output_terms {
    float factor, bias, weight;
    int steps; /* that have a sum */
};

/* A block's work, for one pass. */
struct streaming {
    int matrices, rows, steps;
    int output_bits;        /* log2 of the outputs, since to divide by them would be slow */
    unsigned inverse_pairs; /* likewise: 2^INVERSE_BITS over the pairs of steps, rounded up */
    int first_output;

    __host__ __device__ int outputs() const
    {
        return 1 << output_bits;
    }

    /* The number of times that a warp is needed. A warp's job is the even or the odd step of as
     * many pairs of steps as fill a warp, from any of the matrices. */
    __host__ __device__ int warp_jobs() const
    {
        return 2 * ceil_div(matrices * ceil_div(steps, 2) << output_bits, WARP);
    }

    size_t shared_bytes() const
    {
        return (sizeof(output_terms) + sizeof(float) * rows * steps) * matrices * outputs();
    }

    __device__ output_terms &terms(int matrix, int output) const
    {
        return static_cast<output_terms *>(ptx::shared_memory())[matrix * outputs() + output];
    }

    __device__ float &step_sum(int row, int matrix, int step, int output) const
    {
        auto *sums = reinterpret_cast<float *>(&terms(matrices, 0));
        return sums[((row * matrices + matrix) * steps + step) * outputs() + output];
    }
};

inline streaming streaming_of(int matrices, int width, int outputs)
{
    int steps = count_steps(width);
    return {.matrices = matrices,
            .rows = 1,
            .steps = steps,
            .output_bits = __builtin_ctz(outputs),
            .inverse_pairs = (unsigned)ceil_div(1 << INVERSE_BITS, ceil_div(steps, 2))};
}

/* Every warp gets as many jobs. */
inline int stream_threads(const moe_job *job, const streaming &shape, bool only_floats)
{
    int warp_jobs =
        only_floats ? shape.matrices * shape.outputs() / FLOAT_OUTPUTS : shape.warp_jobs();
    int rounds = ceil_div(warp_jobs, tuned(job, MOE_STREAM_WARPS));
    return WARP * ceil_div(warp_jobs, rounds);
}

/* One of a block's matrices, and the first of the rows that it multiplies. */
struct streamed {
    const weight &of;
    int expert, row;
};

template <class Format>
UNPACKING float step_product(const weight_step &weights, const quantized_step &in)
{
    float sum = 0;
#pragma unroll
    for (int block = 0; block < BLOCKS; block++) {
        int dots[2] = {DOT_START, DOT_START};
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int4 q = reinterpret_cast<const int4 *>(in.q)[2 * block + half];
            const unsigned *levels = &weights.levels[block][4 * half];
            int &dot = dots[half % Format::spans];
            dot = __dp4a((int)levels[0], q.x, __dp4a((int)levels[1], q.y, dot));
            dot = __dp4a((int)levels[2], q.z, __dp4a((int)levels[3], q.w, dot));
        }
        quantized_block terms = in.blocks[block];
        sum = add_block<Format::spans, Format::offsets>(sum, dots, weights.blocks[block], terms);
    }
    return sum;
}

template <class Source>
UNPACKING void stream_quantized(const streaming &shape, const operand &in, Source source)
{
#pragma unroll 1
    for (int first = 0, end = shape.warp_jobs() * WARP; first < end; first += block_threads()) {
        unsigned item = first + thread();
        int warp_job = (int)(item / WARP), output = (int)item & (shape.outputs() - 1);
        int pair = (int)((warp_job / 2 * WARP + item % WARP) >> shape.output_bits);
        int pairs = ceil_div(shape.steps, 2),
            index = (int)(pair * shape.inverse_pairs >> INVERSE_BITS);
        int step = 2 * (pair - index * pairs) + warp_job % 2;
        if (index >= shape.matrices || step >= shape.steps)
            continue;
        streamed own = source(index);
        const matrix &matrix = own.of.values;
        if (shape.first_output + output >= matrix.rows)
            continue;
        with_format(matrix.format, [&](auto format) INLINED {
            using Format = decltype(format);
            weight_step weights = unpack_step<Format>(
                {row_of(matrix, own.expert, shape.first_output + output), matrix.rest_at}, step);
            await_inputs();
#pragma unroll 1
            for (int row = 0; row < shape.rows; row++)
                shape.step_sum(row, index, step, output) = step_product<Format>(
                    weights,
                    in.quantized[(unsigned)source_row(in, own.row + row) * shape.steps + step]);
        });
    }
}

/* Each sum has the order that step.cuh gives for floats. Lane i gets that of output i *
 * FLOAT_OUTPUTS / WARP. */
UNPACKING float float_products(const matrix &matrix, int expert, int first, const float *in)
{
    const uint8_t *rows[FLOAT_OUTPUTS];
    float sums[FLOAT_OUTPUTS] = {};
#pragma unroll
    for (int i = 0; i < FLOAT_OUTPUTS; i++)
        rows[i] = row_of(matrix, expert, min(first + i, matrix.rows - 1));
#pragma unroll 1
    for (int column = lane() * 8; column < matrix.columns; column += WARP * 8) {
        eight values = load_eight(in + column, matrix.columns - column), weights[FLOAT_OUTPUTS];
#pragma unroll
        for (int i = 0; i < FLOAT_OUTPUTS; i++)
            weights[i] = eight_floats(matrix, rows[i], column);
#pragma unroll
        for (int i = 0; i < FLOAT_OUTPUTS; i++)
            sums[i] = add_products(weights[i], values, sums[i]);
    }
    return warp_sums(sums);
}

template <class Source>
UNPACKING void stream_floats(const streaming &shape, const operand &in, Source source)
{
    constexpr int SHARERS = WARP / FLOAT_OUTPUTS; /* lanes that get the same sum */
#pragma unroll 1
    for (int at = warp() * FLOAT_OUTPUTS; at < shape.matrices * shape.outputs();
         at += block_threads() / WARP * FLOAT_OUTPUTS) {
        int index = at >> shape.output_bits, output = at & (shape.outputs() - 1);
        streamed own = source(index);
        const matrix &matrix = own.of.values;
        if (is_quantized(matrix) || shape.first_output + output >= matrix.rows)
            continue;
#pragma unroll 1
        for (int row = 0; row < shape.rows; row++) {
            float sum = float_products(matrix, own.expert, shape.first_output + output,
                                       in.values + source_row(in, own.row + row) * in.width);
            if (lane() % SHARERS == 0)
                shape.step_sum(row, index, 0, output + lane() / SHARERS) = sum;
        }
    }
}

/* Prefetches the block's outputs of a matrix, with `threads` of which this is number `own`. */
__device__ inline void prefetch_outputs(const streaming &shape, const streamed &given, int unit,
                                        int own, int threads)
{
    const matrix &matrix = given.of.values;
    int last = min(shape.first_output + shape.outputs(), matrix.rows) - 1;
    if (last < shape.first_output)
        return;
    const uint8_t *start = band_of(matrix, given.expert, shape.first_output);
    prefetch_passing(start,
                     (unsigned)(band_of(matrix, given.expert, last) - start + matrix.band_bytes),
                     unit, own, threads);
}

/* Fills in the steps' sums. `source(index)` gives each matrix. All of the block must call. The
 * inputs are awaited here, once the first weights are unpacked. */
template <class Source>
UNPACKING void stream_steps(const streaming &shape, const operand &in, int prefetch_bytes,
                            bool has_floats, Source source)
{
    int warps = block_threads() / WARP, sharer_bits = shape.matrices > 2 ? 0 : 2;
    if (has_floats || shape.warp_jobs() > warps) /* otherwise every load starts at once anyway */
#pragma unroll 1
        for (int warp_job = warp(); warp_job < shape.matrices << sharer_bits; warp_job += warps)
            prefetch_outputs(shape, source(warp_job >> sharer_bits), prefetch_bytes,
                             (warp_job & ((1 << sharer_bits) - 1)) * WARP + lane(),
                             WARP << sharer_bits);
    if (in.quantized)
        stream_quantized(shape, in, source);
    await_inputs();
    if (has_floats)
        stream_floats(shape, in, source);
    __syncthreads();
}

/* Looks up each output's terms, which the last threads do while the first start on the weights.
 * Then the few that finish a block have little left to do. `weight_of(matrix, output)` gives
 * theirs. */
template <class Source, class Weight>
UNPACKING void find_terms(const streaming &shape, Source source, Weight weight_of)
{
#pragma unroll 1
    for (int i = block_threads() - 1 - thread(); i < shape.matrices * shape.outputs();
         i += block_threads()) {
        int index = i >> shape.output_bits, own = i & (shape.outputs() - 1);
        streamed given = source(index);
        int output = shape.first_output + own;
        shape.terms(index, own) =
            output >= given.of.values.rows
                ? output_terms{}
                : output_terms{.factor = factor_of(given.of, given.expert),
                               .bias = bias_of(given.of, given.expert, output),
                               .weight = weight_of(index, output),
                               .steps = is_quantized(given.of.values) ? shape.steps : 1};
    }
}

/* One output of factor * (matrix in) + bias, or 0 past the matrix's end. */
__device__ inline float streamed_value(const streaming &shape, int row, int index, int output)
{
    output_terms terms = shape.terms(index, output);
    const float *next = &shape.step_sum(row, index, 0, output);
    float sum = 0;
#pragma unroll 4
    for (int step = 0; step < terms.steps; step++, next += shape.outputs())
        sum += *next;
    return fmaf(sum, terms.factor, terms.bias);
}

} // namespace moe_cuda
