/* routed_experts: products over the assignments, which are sorted by expert; then each row adds up
 * its own, best first. For a few device-routed rows, the down projection does the adding too. */
#include "codelets/cuda/expert.cuh"
#include "codelets/cuda/stream.cuh"

using namespace moe_cuda;

namespace
{

constexpr int THREADS = 128;
static_assert(MOE_ROUTED_ROWS == 0);

struct mixing {
    expert_work expert;
    float *results; /* a row for each assignment */
    int32_t *slots; /* each expert's in the cache, copied from the host */
    moe_expert_locations locations;
    const int32_t *rows;
    moe_sorted_tokens sorted;
    weight down;
    int top_k;
    float *out;
    streaming shape; /* of down_and_accumulate */
    int prefetch_bytes;
};

struct copying {
    const int32_t *from;
    int32_t *to;
    int count;
};

/* A copy by the bus's engine could queue behind an upload. */
KERNEL(THREADS, 1) copy_slots(ARGUMENT copying work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    for (int i = thread(); i < work.count; i += THREADS)
        work.to[i] = work.from[i];
}

/* The CPU's results are read in the host's memory, for the same reason. */
__device__ const float *results_of(const mixing &work, int assignment)
{
    bool on_cpu = work.locations.slots && work.slots[work.sorted.experts[assignment]] == MOE_ON_CPU;
    return on_cpu ? work.locations.cpu_results : work.results;
}

/* Several results are asked for at once, since each of the CPU's must cross the bus. */
KERNEL(THREADS, 1) accumulate(ARGUMENT mixing work, moe_cuda_stamp *stamp)
{
    constexpr int AT_ONCE = 8;
    stopwatch watch(stamp);
    await_inputs();
    int width = work.down.values.rows, column = ((int)blockIdx.y * THREADS + thread()) * 8;
    size_t row = blockIdx.x;
    if ((int)row >= *work.rows || column >= width)
        return;
    const moe_assignment *of_row = work.sorted.by_row + row * work.top_k;
    eight sum = {};
    for (int first = 0; first < work.top_k; first += AT_ONCE) {
        const float *results[AT_ONCE];
        float weights[AT_ONCE];
        eight values[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            moe_assignment assigned = of_row[min(first + i, work.top_k - 1)];
            results[i] = results_of(work, assigned.index) + (size_t)assigned.index * width + column;
            weights[i] = assigned.weight;
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            values[i] = load_eight(results[i], width - column);
#pragma unroll
        for (int i = 0; i < AT_ONCE && first + i < work.top_k; i++)
#pragma unroll
            for (int j = 0; j < 8; j++)
                sum.at[j] = fmaf(weights[i], values[i].at[j], sum.at[j]);
    }
    store_eight(work.out + row * width + column, width - column, sum);
}

/* A block's matrices are those of one row's experts. The gates' kernel comes just before this one,
 * so the sorted tokens can be read early. */
KERNEL(ONE_ROW_THREADS, STREAM_BLOCKS)
down_and_accumulate(ARGUMENT mixing work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    size_t row = blockIdx.y;
    if ((int)row >= *work.rows) {
        await_inputs();
        return;
    }
    const moe_assignment *of_row = work.sorted.by_row + row * work.top_k;
    auto source = [&](int rank) {
        int assignment = of_row[rank].index;
        return streamed{
            .of = work.down, .expert = work.sorted.experts[assignment], .row = assignment};
    };
    streaming shape = work.shape;
    shape.first_output = (int)blockIdx.x * shape.outputs();
    shape.rows = 1;
    find_terms(shape, source, [&](int rank, int) { return of_row[rank].weight; });
    stream_steps(shape, work.expert.hidden, work.prefetch_bytes, !is_quantized(work.down.values),
                 source);
#pragma unroll 1
    for (int i = thread(); i < work.top_k * shape.outputs(); i += block_threads()) {
        int rank = i >> shape.output_bits, output = i & (shape.outputs() - 1);
        shape.step_sum(0, rank, 0, output) = streamed_value(shape, 0, rank, output);
    }
    __syncthreads();
    int width = work.down.values.rows;
    if (thread() >= min(shape.outputs(), width - shape.first_output))
        return;
    float sum = 0;
#pragma unroll 4
    for (int rank = 0; rank < work.top_k; rank++)
        sum = fmaf(shape.terms(rank, thread()).weight, shape.step_sum(0, rank, 0, thread()), sum);
    work.out[row * width + shape.first_output + thread()] = sum;
}

/* An expert that several rows share is read for each, so this is only for a few. */
bool launch_down_and_accumulate(const moe_job *job, mixing work)
{
    work.shape = streaming_of(work.top_k, work.expert.hidden.width, tuned(job, MOE_STREAM_OUTPUTS));
    work.prefetch_bytes = tuned(job, MOE_PREFETCH_BYTES);
    if (job->limits->routing != MOE_ROUTING_DEVICE || job->part.kind != MOE_WHOLE ||
        !streams(job, rows_of(job), work.down) || work.shape.shared_bytes() > MOST_SHARED_BYTES)
        return false;
    dim3 blocks(ceil_div(job->stage.out.width, work.shape.outputs()), job->rows);
    int threads = stream_threads(job, work.shape, !is_quantized(work.down.values));
    launch(job->cuda, down_and_accumulate,
           {.blocks = blocks, .threads = threads, .shared_bytes = work.shape.shared_bytes()}, work);
    return true;
}

mixing alloc_all(moe_bump *bump, const moe_stage *stage, const moe_limits *limits)
{
    size_t assignments = moe_count_assignments(stage->in[MOE_ROUTED_SORTED], limits, limits->rows);
    return {.expert = alloc_expert(bump, stage, limits, assignments),
            .results = alloc<float>(bump, assignments, stage->out.width),
            .slots = alloc<int32_t>(bump, 1, stage->in[MOE_ROUTED_SORTED].width)};
}

span assignments_of(const moe_job *job, const mixing &work)
{
    const moe_sorted_tokens &sorted = work.sorted;
    moe_shape shape = job->stage.in[MOE_ROUTED_SORTED];
    bool one = job->part.kind == MOE_ONE_EXPERT;
    int first = one ? job->part.expert : 0, experts = one ? 1 : shape.width;
    return {.most = one ? job->part.assignments
                        : (int)moe_count_assignments(shape, job->limits, job->rows),
            .end = sorted.starts + first + experts,
            .starts = sorted.starts + first,
            .owners = sorted.experts,
            .first_expert = first,
            .experts = experts,
            .slots = job->part.kind == MOE_OWN_EXPERTS ? work.slots : nullptr};
}

void launch_all(const moe_job *job)
{
    moe_shape shape = job->stage.in[MOE_ROUTED_SORTED];
    mixing work = alloc_workspace<alloc_all>(job);
    work.expert.in = with_input(job, work.expert.in);
    work.rows = job->cuda->rows;
    work.sorted = moe_sorted_tokens_view(job->in[MOE_ROUTED_SORTED], shape, job->limits);
    work.locations = job->locations;
    work.top_k = shape.top_k;
    work.out = static_cast<float *>(job->out);
    span assignments = assignments_of(job, work);
    work.down = expert_weight(job, assignments, job->stage.weights[MOE_DOWN]);
    bool multiplies = moe_does(job, MOE_ONE_EXPERT) || moe_does(job, MOE_OWN_EXPERTS);
    int width = job->stage.out.width;

    if (moe_does(job, MOE_PROLOGUE))
        prepare(job, work.expert.in, rows_of(job));
    if (moe_does(job, MOE_PROLOGUE) && work.locations.slots)
        launch(job->cuda, copy_slots, {.blocks = 1, .threads = THREADS},
               copying{.from = work.locations.slots, .to = work.slots, .count = shape.width});
    work.expert.in.row_indices = work.sorted.rows;
    if (multiplies)
        make_hidden(job, work.expert, assignments, matrix_of(job->stage.weights[MOE_SCALE].matrix));
    job->cuda->substage = MOE_SUBSTAGE_DOWN;
    if (launch_down_and_accumulate(job, work))
        return;
    if (multiplies)
        multiply(job, work.expert.hidden, assignments, {{.main = work.down, .out = work.results}});
    job->cuda->substage = MOE_SUBSTAGE_SUM;
    if (moe_does(job, MOE_EPILOGUE))
        launch(job->cuda, accumulate,
               {.blocks = dim3(job->rows, ceil_div(width, 8 * THREADS)), .threads = THREADS}, work);
}

} // namespace

extern "C" const moe_cuda_op moe_cuda_routed_experts = {.workspace = measure<alloc_all>,
                                                        .launch = launch_all};
