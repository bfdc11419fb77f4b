#include "codelets/matmul.h"

#include <string.h>

enum {
    MOST_TILE_OUTPUTS = 8 * MOE_TILE_OUTPUTS,
    TILE_VALUES = MOE_MOST_TILE_ROWS * MOE_TILE_OUTPUTS,
    LEAST_TILE_ROWS = 96, /* fewer would not repay unpacking the weights again */
    TILES_A_WORKER = 16,  /* so the last is a short wait; tried on two Zen 3 cores */
};

static size_t count_blocks(int width)
{
    return moe_ceil_div(width, MOE_QUANT_BLOCK);
}

/* A last block that is not full is padded with zeros. */
static void quantize(const struct moe_kernels *kernels, const float *values,
                     struct moe_quant *blocks, int count)
{
    int rest = count % MOE_QUANT_BLOCK;
    kernels->quantize(values, blocks, count - rest);
    if (rest == 0)
        return;
    float padded[MOE_QUANT_BLOCK] = {0};
    memcpy(padded, values + count - rest, rest * sizeof(float));
    kernels->quantize(padded, blocks + count / MOE_QUANT_BLOCK, MOE_QUANT_BLOCK);
}

struct moe_operand moe_alloc_quants(struct moe_bump *bump, size_t rows,
                                    const struct moe_weight *weights, int count)
{
    struct moe_operand operand = {.width = weights[0].matrix.columns};
    bool needed = false;
    for (int i = 0; i < count; i++)
        needed |= weights[i].matrix.format && weights[i].matrix.format->int8;
    if (needed)
        operand.quants =
            moe_bump_alloc(bump, rows, count_blocks(operand.width) * sizeof(struct moe_quant));
    return operand;
}

struct moe_operand moe_alloc_operand(struct moe_bump *bump, size_t rows,
                                     const struct moe_weight *weight)
{
    struct moe_operand operand = moe_alloc_quants(bump, rows, weight, 1);
    operand.values = moe_bump_alloc(bump, rows, operand.width * sizeof(float));
    return operand;
}

struct moe_operand moe_operand_from(struct moe_operand operand, size_t first)
{
    operand.values += first * operand.width;
    if (operand.quants)
        operand.quants += first * count_blocks(operand.width);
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
    quantize(filling->kernels, operand.values, operand.quants, operand.width);
}

void moe_operand_fill(const struct moe_job *job, struct moe_operand *operand, const float *values,
                      int rows)
{
    operand->values = (float *)values;
    struct filling filling = {.kernels = job->kernels, .operand = *operand};
    if (operand->quants)
        moe_parallel_for(job, (struct moe_loop){.tiles = rows,
                                                .nanoseconds = 0.3 * rows * operand->width,
                                                .run = quantize_row,
                                                .context = &filling});
}

struct multiplication {
    const struct moe_kernels *kernels;
    const struct moe_product *products;
    int count, numa_nodes;
    int numa_tiles; /* room for those of any NUMA node */
};

struct tile {
    const struct moe_kernels *kernels;
    const struct moe_product *product;
    int row, rows;       /* the first, and how many */
    int output, outputs; /* likewise; none where a NUMA node has fewer tiles than the others */
    const uint8_t *next; /* the weights of the following tile */
};

static int count_across(const struct moe_product *product, int numa_nodes)
{
    return moe_ceil_div(moe_ceil_div(product->out.width, product->tile_outputs), numa_nodes);
}

/* Tiles are numbered by NUMA node, then by product, then by range of rows, and last by outputs.
 * Each NUMA node has its share of every product's outputs. */
static struct tile locate(const struct multiplication *work, int index)
{
    int numa_node = index / work->numa_tiles, low = 0, high = work->count - 1;
    index %= work->numa_tiles;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (work->products[middle].first_tile <= index)
            low = middle;
        else
            high = middle - 1;
    }
    const struct moe_product *product = &work->products[low];
    int outputs = product->out.width, across = count_across(product, work->numa_nodes);
    struct tile tile = {.kernels = work->kernels,
                        .product = product,
                        .row = (index - product->first_tile) / across * product->tile_rows,
                        .output = moe_numa_row(outputs, numa_node, work->numa_nodes) +
                                  (index - product->first_tile) % across * product->tile_outputs};
    tile.rows = moe_min(product->tile_rows, product->rows - tile.row);
    tile.outputs = moe_min(product->tile_outputs,
                           moe_numa_row(outputs, numa_node + 1, work->numa_nodes) - tile.output);
    return tile;
}

/* The weights of a tile's first output. NULL if it has no outputs, or if they must be gathered. */
static const uint8_t *weights_of(const struct tile *tile, const struct moe_weight *weight)
{
    struct moe_strided_rows selected = moe_selected_rows(weight);
    size_t row = (size_t)tile->product->expert * weight->matrix.rows + selected.first +
                 tile->output * selected.step;
    return weight->matrix.scaled || tile->outputs <= 0 ? NULL
                                                       : moe_tensor_row(&weight->matrix, row);
}

/* `first` and `step` give the rows of the matrix that are the outputs of `work`. */
static void multiply_gathered(const struct moe_kernels *kernels, const struct moe_tensor *matrix,
                              size_t first, int step, struct moe_matmul_tile work)
{
    uint8_t gathered[MOE_MOST_GATHERED_BYTES];
    work.weights = work.next = gathered;
    work.weight_stride = moe_format_bytes(matrix->format, matrix->columns);
    for (int left = work.outputs; left > 0; left -= work.outputs, work.out += work.outputs) {
        work.outputs = moe_min(left, (int)(sizeof gathered / work.weight_stride));
        for (int i = 0; i < work.outputs; i++, first += step)
            moe_tensor_gather(matrix, first, gathered + i * work.weight_stride);
        moe_multiply_tile(kernels, &work);
    }
}

/* Where a tile's values lie. */
struct values {
    float *first;
    size_t stride;
};

static float *row_of(struct values values, int row)
{
    return values.first + row * values.stride;
}

/* out = factor * (matrix in) + bias */
static void project(const struct tile *tile, const struct moe_weight *weight, struct values out)
{
    const struct moe_product *product = tile->product;
    const struct moe_tensor *matrix = &weight->matrix;
    const void *inputs[MOE_MOST_TILE_ROWS];
    for (int r = 0; r < tile->rows; r++) {
        int row = product->row_indices ? product->row_indices[tile->row + r] : tile->row + r;
        struct moe_operand in = moe_operand_from(product->in, row);
        inputs[r] = matrix->format->int8 ? (const void *)in.quants : in.values;
    }
    struct moe_strided_rows selected = moe_selected_rows(weight);
    int output = selected.first + tile->output * selected.step;
    size_t first = (size_t)product->expert * matrix->rows + output;
    struct moe_matmul_tile work = {
        .format = matrix->format,
        .weights = weights_of(tile, weight),
        .weight_stride = selected.step * moe_format_bytes(matrix->format, matrix->columns),
        .outputs = tile->outputs,
        .depth = matrix->columns,
        .inputs = inputs,
        .rows = tile->rows,
        .out = out.first,
        .out_stride = out.stride,
        .next = product->up && weight != product->up ? weights_of(tile, product->up) : tile->next,
    };
    if (!work.next) /* a prefetch of no page at all is slow */
        work.next = work.weights;
    if (matrix->scaled)
        multiply_gathered(tile->kernels, matrix, first, selected.step, work);
    else
        moe_multiply_tile(tile->kernels, &work);
    float factor = moe_factor_of(weight, product->expert);
    for (int r = 0; factor != 1 && r < tile->rows; r++)
        for (int i = 0; i < tile->outputs; i++)
            row_of(out, r)[i] *= factor;
    if (!weight->bias.format)
        return;
    float biases[2 * MOST_TILE_OUTPUTS];
    moe_tensor_read(&weight->bias, product->expert, output, (tile->outputs - 1) * selected.step + 1,
                    biases);
    for (int i = 0; selected.step > 1 && i < tile->outputs; i++)
        biases[i] = biases[i * selected.step];
    for (int r = 0; r < tile->rows; r++)
        for (int i = 0; i < tile->outputs; i++)
            row_of(out, r)[i] += biases[i];
}

/* The rows of `out` follow one another. */
static void project_and_activate(const struct tile *tile, struct values out)
{
    const struct moe_product *product = tile->product;
    const int count = tile->rows * tile->outputs;
    _Alignas(MOE_CACHE_LINE) float gates[TILE_VALUES];
    project(tile, product->weight, (struct values){.first = gates, .stride = out.stride});
    if (product->up)
        project(tile, product->up, out);
    for (int i = 0; !product->up && i < count; i++)
        out.first[i] = 1;
    tile->kernels->activate(product->activation, gates, out.first, count);
}

static void scale_columns(const struct tile *tile, struct values values)
{
    float scales[MOST_TILE_OUTPUTS];
    moe_tensor_read(tile->product->column_scales, tile->product->expert, tile->output,
                    tile->outputs, scales);
    for (int r = 0; r < tile->rows; r++)
        for (int i = 0; i < tile->outputs; i++)
            row_of(values, r)[i] *= scales[i];
}

/* The tile's place among the product's floats. */
static struct values destination_of(const struct tile *tile)
{
    const struct moe_product *product = tile->product;
    size_t stride = product->out_stride ? product->out_stride : (size_t)product->out.width;
    return (struct values){.first = product->out.values + tile->row * stride + tile->output,
                           .stride = stride};
}

/* Scales row `r` of the tile, adds any residual, and puts it in its place unless it lies there. */
static void finish_row(const struct tile *tile, int r, float *values)
{
    const struct moe_product *product = tile->product;
    const int row = tile->row + r;
    float scale = (product->scale ? *product->scale : 1) *
                  (product->row_scales ? product->row_scales[row] : 1);
    for (int i = 0; scale != 1 && i < tile->outputs; i++)
        values[i] *= scale;
    if (product->residual)
        for (int i = 0; i < tile->outputs; i++)
            values[i] += product->residual[(size_t)row * product->out.width + tile->output + i];
    if (product->out.quants)
        quantize(tile->kernels, values,
                 moe_operand_from(product->out, row).quants + tile->output / MOE_QUANT_BLOCK,
                 tile->outputs);
    else if (values != row_of(destination_of(tile), r))
        memcpy(row_of(destination_of(tile), r), values, tile->outputs * sizeof(float));
}

static void run_tile(void *context, int index)
{
    const struct multiplication *work = context;
    struct tile tile = locate(work, index);
    const struct moe_product *product = tile.product;
    if (tile.outputs <= 0)
        return;
    if (index + 1 < work->numa_nodes * work->numa_tiles) {
        struct tile following = locate(work, index + 1);
        tile.next = weights_of(&following, following.product->weight);
    }
    _Alignas(MOE_CACHE_LINE) float buffer[TILE_VALUES];
    struct values values = {.first = buffer, .stride = tile.outputs};
    if (!product->activation && !product->residual && !product->out.quants)
        values = destination_of(&tile);
    if (product->activation)
        project_and_activate(&tile, values);
    else
        project(&tile, product->weight, values);
    if (product->column_scales)
        scale_columns(&tile, values);
    for (int r = 0; r < tile.rows; r++)
        finish_row(&tile, r, row_of(values, r));
}

/* Equal ranges of rows, each of which fits in half of L2 if that leaves it long enough. */
static int choose_tile_rows(const struct moe_product *product, size_t cache_bytes)
{
    size_t row_bytes = product->in.quants
                           ? count_blocks(product->in.width) * sizeof(struct moe_quant)
                           : product->in.width * sizeof(float);
    int fitting = (int)(cache_bytes / 2 / row_bytes);
    int most = moe_min(moe_max(fitting, LEAST_TILE_ROWS), MOE_MOST_TILE_ROWS);
    return product->rows ? moe_ceil_div(product->rows, moe_ceil_div(product->rows, most)) : 1;
}

/* Of one output, for `rows` rows. */
static double nanoseconds_of(const struct moe_product *product, int rows)
{
    const double bytes_a_nanosecond = 16, multiplies_a_nanosecond = 64;
    const struct moe_tensor *matrix = &product->weight->matrix;
    return (product->up ? 2 : 1) *
           ((double)moe_format_bytes(matrix->format, matrix->columns) / bytes_a_nanosecond +
            (double)matrix->columns * rows / multiplies_a_nanosecond);
}

/* A wider tile is taken and placed less often, and writes longer runs of each row. */
static int choose_tile_outputs(const struct moe_product *product, double most_nanoseconds)
{
    double each = nanoseconds_of(product, product->tile_rows);
    int outputs = MOST_TILE_OUTPUTS;
    while (outputs > MOE_TILE_OUTPUTS &&
           (outputs * product->tile_rows > TILE_VALUES || outputs * each > most_nanoseconds))
        outputs /= 2;
    return outputs;
}

void moe_multiply(const struct moe_job *job, struct moe_product *products, int count)
{
    struct multiplication work = {.kernels = job->kernels,
                                  .products = products,
                                  .count = count,
                                  .numa_nodes = moe_max(job->team->numa_nodes, 1)};
    struct moe_loop loop = {.run = run_tile, .context = &work};
    for (struct moe_product *product = products; product < products + count; product++) {
        product->out.width = moe_selected_rows(product->weight).count;
        loop.nanoseconds += product->out.width * nanoseconds_of(product, product->rows);
    }
    double tile_nanoseconds = loop.nanoseconds / (TILES_A_WORKER * job->team->workers);
    for (struct moe_product *product = products; product < products + count; product++) {
        product->tile_rows = choose_tile_rows(product, job->team->cache_bytes);
        product->tile_outputs = choose_tile_outputs(product, tile_nanoseconds);
        product->first_tile = work.numa_tiles;
        work.numa_tiles += moe_ceil_div(product->rows, product->tile_rows) *
                           count_across(product, work.numa_nodes);
    }
    loop.tiles = work.numa_nodes * work.numa_tiles;
    moe_parallel_for(job, loop);
}
