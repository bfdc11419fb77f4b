#include "codelets/matmul.h"

enum {
    TILE_OUTPUTS = MOE_QUANT_BLOCK, /* so a tile can quantize its own results */
    LEAST_TILE_ROWS = 96,           /* fewer would not repay packing the weights again */
    MOST_TILE_ROWS = 384,
};

struct moe_operand moe_carve_quants(struct moe_carver *carver, size_t rows,
                                    const struct moe_weight *weights, int count)
{
    struct moe_operand operand = {.width = weights[0].matrix.columns};
    bool needed = false;
    for (int i = 0; i < count; i++)
        needed |= weights[i].matrix.format && weights[i].matrix.format->int8;
    if (needed)
        operand.quants =
            moe_carve(carver, rows, operand.width / MOE_QUANT_BLOCK * sizeof(struct moe_quant));
    return operand;
}

struct moe_operand moe_carve_operand(struct moe_carver *carver, size_t rows,
                                     const struct moe_weight *weight)
{
    struct moe_operand operand = moe_carve_quants(carver, rows, weight, 1);
    operand.values = moe_carve(carver, rows, operand.width * sizeof(float));
    return operand;
}

struct moe_operand moe_operand_from(struct moe_operand operand, size_t first)
{
    operand.values += first * operand.width;
    if (operand.quants)
        operand.quants += first * (operand.width / MOE_QUANT_BLOCK);
    return operand;
}

struct filling {
    const struct moe_kernels *kernels;
    struct moe_operand operand;
};

static void quantize_row(void *context, int row)
{
    const struct filling *filling = context;
    struct moe_operand operand = moe_operand_from(filling->operand, row);
    filling->kernels->quantize(operand.values, operand.quants, operand.width);
}

void moe_operand_fill(const struct moe_job *job, struct moe_operand *operand, const float *values,
                      int rows)
{
    operand->values = (float *)values;
    struct filling filling = {job->kernels, *operand};
    if (operand->quants)
        moe_spread(job,
                   (struct moe_step){rows, 0.3 * rows * operand->width, quantize_row, &filling});
}

struct multiplication {
    const struct moe_kernels *kernels;
    const struct moe_product *products;
    int count;
};

struct tile {
    const struct moe_kernels *kernels;
    const struct moe_product *product;
    int row, rows, output, outputs;
};

/* Tiles run through a matrix in order, so that one tile's prefetching serves the next. */
static struct tile locate(const struct multiplication *work, int index)
{
    int low = 0, high = work->count - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (work->products[middle].first_tile <= index)
            low = middle;
        else
            high = middle - 1;
    }
    const struct moe_product *product = &work->products[low];
    int outputs = product->weight->matrix.rows, across = moe_ceil_div(outputs, TILE_OUTPUTS);
    struct tile tile = {work->kernels, product,
                        .row = (index - product->first_tile) / across * product->tile_rows,
                        .output = (index - product->first_tile) % across * TILE_OUTPUTS};
    tile.rows = moe_min(product->tile_rows, product->rows - tile.row);
    tile.outputs = moe_min(TILE_OUTPUTS, outputs - tile.output);
    return tile;
}

/* out[row][0 .. outputs) = weight in + bias, with rows of TILE_OUTPUTS floats */
static void project(const struct tile *tile, const struct moe_weight *weight, float *out)
{
    const struct moe_product *product = tile->product;
    const struct moe_tensor *matrix = &weight->matrix, *bias = &weight->bias;
    const void *inputs[MOST_TILE_ROWS];
    for (int r = 0; r < tile->rows; r++) {
        int row = product->pick ? product->pick[tile->row + r] : tile->row + r;
        struct moe_operand in = moe_operand_from(product->in, row);
        inputs[r] = matrix->format->int8 ? (const void *)in.quants : in.values;
    }
    tile->kernels->matmul[matrix->format->id](&(struct moe_matmul_tile){
        .weights = moe_tensor_row(matrix, (size_t)product->expert * matrix->rows + tile->output),
        .weight_stride = moe_format_bytes(matrix->format, matrix->columns),
        .outputs = tile->outputs,
        .depth = matrix->columns,
        .inputs = inputs,
        .rows = tile->rows,
        .out = out,
        .out_stride = TILE_OUTPUTS,
    });
    if (!bias->format)
        return;
    float offsets[TILE_OUTPUTS];
    bias->format->decode(moe_tensor_row(bias, product->expert) +
                             moe_format_bytes(bias->format, tile->output),
                         offsets, tile->outputs);
    for (int r = 0; r < tile->rows; r++)
        for (int i = 0; i < tile->outputs; i++)
            out[r * TILE_OUTPUTS + i] += offsets[i];
}

static void finish_row(const struct tile *tile, int row, float *values)
{
    const struct moe_product *product = tile->product;
    if (product->row_scale)
        for (int i = 0; i < tile->outputs; i++)
            values[i] *= product->row_scale[row];
    if (product->residual)
        for (int i = 0; i < tile->outputs; i++)
            values[i] += product->residual[(size_t)row * product->out.width + tile->output + i];
    struct moe_operand out = moe_operand_from(product->out, row);
    if (out.quants)
        tile->kernels->quantize(values, out.quants + tile->output / MOE_QUANT_BLOCK, tile->outputs);
    else
        for (int i = 0; i < tile->outputs; i++)
            out.values[tile->output + i] = values[i];
}

static void run_tile(void *context, int index)
{
    struct tile tile = locate(context, index);
    _Alignas(MOE_CACHE_LINE) float values[MOST_TILE_ROWS][TILE_OUTPUTS];
    _Alignas(MOE_CACHE_LINE) float gates[MOST_TILE_ROWS][TILE_OUTPUTS];
    if (tile.product->gate)
        project(&tile, tile.product->gate, gates[0]);
    project(&tile, tile.product->weight, values[0]);
    for (int r = 0; r < tile.rows; r++) {
        if (tile.product->gate)
            tile.kernels->swiglu(gates[r], values[r], tile.outputs);
        finish_row(&tile, tile.row + r, values[r]);
    }
}

/* Equal runs of rows, each of which fits in half of L2 if that leaves it long enough. */
static int choose_tile_rows(const struct moe_product *product, size_t cache_bytes)
{
    size_t row_bytes = product->in.width * (product->in.quants ? sizeof(int16_t) : sizeof(float));
    int fitting = (int)(cache_bytes / 2 / row_bytes);
    int most = moe_min(moe_max(fitting, LEAST_TILE_ROWS), MOST_TILE_ROWS);
    return product->rows ? moe_ceil_div(product->rows, moe_ceil_div(product->rows, most)) : 1;
}

void moe_multiply(const struct moe_job *job, struct moe_product *products, int count)
{
    const double bytes_a_nanosecond = 16, multiplies_a_nanosecond = 64;
    struct multiplication work = {job->kernels, products, count};
    struct moe_step step = {.run = run_tile, .context = &work};
    for (struct moe_product *product = products; product < products + count; product++) {
        const struct moe_tensor *matrix = &product->weight->matrix;
        product->out.width = matrix->rows;
        product->tile_rows = choose_tile_rows(product, job->crew->cache_bytes);
        product->first_tile = step.tiles;
        step.tiles += moe_ceil_div(product->rows, product->tile_rows) *
                      moe_ceil_div(matrix->rows, TILE_OUTPUTS);
        step.nanoseconds +=
            (product->gate ? 2 : 1) *
            ((double)matrix->bytes / matrix->count / bytes_a_nanosecond +
             moe_weight_values(product->weight) * product->rows / multiplies_a_nanosecond);
    }
    moe_spread(job, step);
}
