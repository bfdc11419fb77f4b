#include "codelets/cuda/matmul.cuh"

namespace moe_cuda
{
namespace
{

constexpr int THREADS = 128;

struct preparation {
    operand in;
    span rows;
    bool gated;
    gating how;
    const float *ups;
};

KERNEL(THREADS, 1) prepare_rows(ARGUMENT preparation work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    const operand &in = work.in;
    int row = row_at(work.rows, blockIdx.x), column = ((int)blockIdx.y * THREADS + thread()) * 8;
    if (row < 0)
        return;
    size_t at = (size_t)row * in.width + column;
    eight values = load_eight(in.values + at, in.width - column);
    if (work.gated) {
        eight ups = load_eight(work.ups + at, work.ups ? in.width - column : 0);
        int expert = work.rows.owners ? work.rows.owners[row] : 0;
#pragma unroll
        for (int i = 0; i < 8; i++)
            if (column + i < in.width)
                values.at[i] =
                    moe_activate(&work.how.activation, values.at[i], work.ups ? ups.at[i] : 1) *
                    hidden_scale(work.how, expert, column + i);
    }
    if (in.quantized)
        quantize_values(values.at, column, quantized_steps_of(in.quantized, row, in.width, column));
    else
        store_eight(in.values + at, in.width - column, values);
}

void launch_preparation(const moe_job *job, const preparation &work)
{
    launch(
        job->cuda, prepare_rows,
        {.blocks = dim3(work.rows.most, ceil_div(work.in.width, 8 * THREADS)), .threads = THREADS},
        work);
}

/* Turing's tensor cores have no BF16. */
bool takes_half_tiles(const moe_job *job, const matrix &matrix)
{
    bool has_bf16 = job->cuda->card->capability >= 80;
    return !job->limits->decode &&
           (matrix.format == MOE_F16 || (matrix.format == MOE_BF16 && has_bf16));
}

/* The int8 form of a result has zeros to the end of its last step. */
int count_outputs(const product &product)
{
    int rows = product.main.values.rows;
    return product.quantized ? round_up(rows, STEP) : rows;
}

/* How a product is computed. Products with equal ways share a launch. */
struct way {
    void (*launch)(const moe_job *job, multiplication work);
    int arithmetic;

    bool operator==(const way &other) const = default;
};

way way_of(const moe_job *job, const span &rows, const weight &weight)
{
    const matrix &matrix = weight.values;
    const moe_layout *layout = &moe_layouts[matrix.format];
    if (streams(job, rows, weight))
        return {.launch = stream_products};
    if (is_quantized(matrix))
        return {.launch = tile_int8_products,
                .arithmetic = 2 * layout->span + moe_has_offsets(layout)};
    return takes_half_tiles(job, matrix)
               ? way{.launch = tile_half_products, .arithmetic = matrix.format}
               : way{.launch = tile_float_products};
}

} // namespace

bool streams(const moe_job *job, const span &rows, const weight &weight)
{
    const matrix &matrix = weight.values;
    int most = rows.experts > 1 ? rows.experts * tuned(job, MOE_STREAM_EXPERT_ROWS)
                                : tuned(job, MOE_STREAM_ROWS);
    return !matrix.data || (rows.most <= most && is_narrow_enough_to_stream(matrix.columns) &&
                            !takes_half_tiles(job, matrix));
}

operand alloc_quantized(moe_bump *bump, size_t rows,
                        std::initializer_list<const moe_weight *> readers)
{
    operand in = {.width = (*readers.begin())->matrix.columns};
    bool needed = false;
    for (const moe_weight *reader : readers)
        needed |= reader->matrix.format && reader->matrix.format->int8;
    if (needed)
        in.quantized = alloc<quantized_step>(bump, rows, count_steps(in.width));
    return in;
}

operand with_input(const moe_job *job, operand in)
{
    in.values = const_cast<float *>(static_cast<const float *>(job->in[0]));
    in.is_prepared = job->cuda->quantized_input != nullptr;
    if (in.is_prepared)
        in.quantized = static_cast<quantized_step *>(job->cuda->quantized_input);
    return in;
}

void prepare(const moe_job *job, const operand &in, const span &rows)
{
    if (in.quantized && !in.is_prepared)
        launch_preparation(job, {.in = in, .rows = rows});
}

void prepare_gated(const moe_job *job, const operand &in, const span &rows, const gating &how,
                   const float *ups)
{
    launch_preparation(job, {.in = in, .rows = rows, .gated = true, .how = how, .ups = ups});
}

int assign_blocks(multiplication *work, int outputs, int slots)
{
    int blocks = 0;
    for (int i = 0; i < work->count; i++) {
        work->products[i].first_block = blocks;
        blocks += ceil_div(count_outputs(work->products[i]), outputs) * slots;
    }
    work->slots = slots;
    return blocks;
}

void multiply(const moe_job *job, const operand &in, const span &rows,
              std::initializer_list<product> products)
{
    const product *all = products.begin();
    unsigned done = 0; /* a bit for each */
    for (size_t first = 0; first < products.size(); first++) {
        multiplication work = {.in = in,
                               .rows = rows,
                               .prefetch_bytes = tuned(job, MOE_PREFETCH_BYTES),
                               .lead = tuned(job, MOE_TILE_LEAD)};
        way own = way_of(job, rows, all[first].main);
        for (size_t i = first; i < products.size(); i++)
            if (!(done >> i & 1) && all[i].main.values.data &&
                way_of(job, rows, all[i].main) == own) {
                work.products[work.count++] = all[i];
                done |= 1U << i;
            }
        if (work.count)
            own.launch(job, work);
    }
}

} // namespace moe_cuda
