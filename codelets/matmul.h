/* The one matmul driver, for attention, routers, experts and the output head. The driver cuts a
 * list of products into tiles, spreads them over the team as one parallel loop, and finishes each
 * tile while it is in cache. A tile is a multiple of MOE_TILE_OUTPUTS outputs of one product, for
 * some of its rows. Matrices are read where they are mapped, and are not repacked.
 *
 *     in [rows][depth]        weight [outputs][depth]        out [rows][outputs] */
#pragma once

#include "codelets/op.h"

/* Rows of activations, with their int8 form if a weight that reads them needs it. */
struct moe_operand {
    float *values;
    struct moe_quant *quants;
    int width;
};

/* Room for the int8 form of rows that lie elsewhere, if any of `count` weights needs it. */
struct moe_operand moe_alloc_quants(struct moe_bump *bump, size_t rows,
                                    const struct moe_weight *weights, int count);

/* Room for rows that `weight` will read. */
struct moe_operand moe_alloc_operand(struct moe_bump *bump, size_t rows,
                                     const struct moe_weight *weight);

/* The operand from row `first` on. */
struct moe_operand moe_operand_from(struct moe_operand operand, size_t first);

/* Points an operand at `values`, and makes their int8 form if it has room for one. */
void moe_operand_fill(const struct moe_job *job, struct moe_operand *operand, const float *values,
                      int rows);

/* out = scales * (weight in) + residual, or with an activation f,
 * out = scales * f(weight in) * (up in) + residual. Each product takes its bias first.
 * Everything after `out` may be left out. An `out` with room for int8 gets that form alone. */
struct moe_product {
    const struct moe_weight *weight;
    struct moe_operand in;
    int rows;
    struct moe_operand out;
    int expert;                 /* which matrix of a stacked weight */
    const int32_t *row_indices; /* which rows of `in`; NULL for the first ones */
    const struct moe_activation *activation;
    const struct moe_weight *up;
    const float *scale, *row_scales;
    const struct moe_tensor *column_scales; /* a row for each expert */
    const float *residual;
    size_t out_stride; /* from one row of `out` to the next, if they lie apart */
    int first_tile, tile_rows, tile_outputs; /* the driver's own */
};

void moe_multiply(const struct moe_job *job, struct moe_product *products, int count);
