/* The one matmul driver on a GPU, for attention, routers, experts and the output head.
 *
 * A product of a few rows *streams*, which has nothing to do with CUDA's streams: its kernel is a
 * matrix-vector product, which is bound by reading the weights, and shares that among as many
 * threads as it can. More rows work in *tiles*, on the tensor cores. Both give the same bits,
 * except that F16 and BF16 weights have tiles of their own for prefill, whatever its size. */
#pragma once

#include <initializer_list>

#include "codelets/cuda/matrix.cuh"

namespace moe_cuda
{

/* The rows that a launch covers: a batch's first ones, or the assignments of a range of experts. */
struct span {
    int most;
    const int32_t *end;
    const int32_t *starts; /* for assignments: the experts' starts, from `first_expert` on */
    const int32_t *owners; /* and the expert of each assignment */
    int first_expert, experts;
    const int32_t *slots; /* if not NULL, the span leaves out each expert whose slot is negative */
};

inline span rows_of(const moe_job *job)
{
    return {.most = job->rows, .end = job->cuda->rows};
}

__device__ inline bool leaves_out(const span &rows, int expert)
{
    return rows.slots && rows.slots[expert] < 0;
}

/* Row `index` of a span, or -1 if this batch has no such row. */
__device__ inline int row_at(const span &rows, unsigned index)
{
    int row = (rows.starts ? *rows.starts : 0) + (int)index;
    return row >= *rows.end || (rows.slots && leaves_out(rows, rows.owners[row])) ? -1 : row;
}

/* Rows of activations, with their int8 form if quantized weights read them. */
struct operand {
    float *values;
    quantized_step *quantized; /* [row][step] */
    int width;
    bool is_prepared;           /* quantized already, by the kernel that made the values */
    const int32_t *row_indices; /* if not NULL, row r of a span is row row_indices[r] */
};

__device__ inline size_t source_row(const operand &in, int row)
{
    return in.row_indices ? in.row_indices[row] : row;
}

/* hidden = f(gate) * up * scales. Without an up projection, `up` is 1. */
struct gating {
    moe_activation activation;
    matrix scales; /* a row for each expert, or absent */
};

/* out = scale * sigmoid(row_logits) * (main in) + residual, with its bias added to the product.
 * Everything after `out` may be left out. Only streaming takes a gating, whose gate is `main`. */
struct product {
    weight main;
    float *out;
    const float *residual, *row_logits;
    float scale = 1;
    bool gated;
    gating how;
    weight up;
    quantized_step *quantized; /* if not NULL, a gated result goes here in int8, and not to `out` */
    int first_block;           /* the driver's own */
};

/* Whether a product streams. That of an absent weight does. */
bool streams(const moe_job *job, const span &rows, const weight &weight);

/* Room for the int8 form of rows that lie elsewhere, if any of their readers needs it. */
operand alloc_quantized(moe_bump *bump, size_t rows,
                        std::initializer_list<const moe_weight *> readers);

/* Points an operand at the job's first input, and at any int8 form that came with that. */
operand with_input(const moe_job *job, operand in);

/* Makes the rows' int8 form, if they have room for it and lack it. */
void prepare(const moe_job *job, const operand &in, const span &rows);

/* The same, for rows that are gates and first become hidden rows. `ups` may be NULL. */
void prepare_gated(const moe_job *job, const operand &in, const span &rows, const gating &how,
                   const float *ups);

/* Up to three products of one input, in as few launches as their formats allow. A product with no
 * weight is skipped. */
void multiply(const moe_job *job, const operand &in, const span &rows,
              std::initializer_list<product> products);

/* ---- For the driver's kernels ---- */

struct multiplication {
    operand in;
    span rows;
    product products[3];
    int count;
    int slots;                /* blocks for each range of outputs */
    int prefetch_bytes, lead; /* as tuned */
};

/* Whether the sums of a gate and an up projection fit in shared memory. */
bool is_narrow_enough_to_stream(int width);

/* For tiles, all products have the same arithmetic: see matmul.cu. */
void stream_products(const moe_job *job, multiplication work);
void tile_int8_products(const moe_job *job, multiplication work);
void tile_half_products(const moe_job *job, multiplication work);
void tile_float_products(const moe_job *job, multiplication work);

/* Gives each product `slots` blocks for each `outputs` of its own, and returns how many in all. */
int assign_blocks(multiplication *work, int outputs, int slots);

__device__ inline const product &product_of_block(const multiplication &work)
{
    int index = work.count - 1;
    while (work.products[index].first_block > (int)blockIdx.x)
        index--;
    return work.products[index];
}

__device__ inline float hidden_scale(const gating &how, int expert, int output)
{
    return how.scales.data ? decode_one(how.scales, row_of(how.scales, 0, expert), output) : 1;
}

__device__ inline float row_factor(const product &product, int row)
{
    return product.row_logits ? product.scale / (1 + expf(-product.row_logits[row]))
                              : product.scale;
}

__device__ inline size_t result_index(const product &product, int row, int output)
{
    return (size_t)row * product.main.values.rows + output;
}

/* With no residual, the one number that changes no bit of what it is added to. */
__device__ inline float residual_of(const product &product, int row, int output)
{
    return product.residual ? product.residual[result_index(product, row, output)] : -0.0F;
}

/* `value` has its bias. */
__device__ inline void store_result(const product &product, int row, int output, float value,
                                    float residual)
{
    product.out[result_index(product, row, output)] = value * row_factor(product, row) + residual;
}

} // namespace moe_cuda
