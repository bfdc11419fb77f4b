#include "tests/support/gpu_trial.h"

#include <cuda_runtime_api.h>

#include "yaml/params.h"

#define assert_cuda(call) assert_string_equal(cudaGetErrorString(call), cudaGetErrorString(0))

enum { MOST_ALLOCATIONS = 1 << 14 };

static struct moe_arena arena;
static void *allocations[MOST_ALLOCATIONS];
static int allocation_count;
static cudaStream_t stream;
static uint64_t seed;
static struct moe_cuda_card card;

bool trial_has_gpu(void)
{
    struct cudaDeviceProp device;
    return cudaGetDeviceProperties(&device, 0) == cudaSuccess &&
           10 * device.major + device.minor >= 75;
}

void trial_tune(const char *settings)
{
    struct moe_error error;
    assert_ok(moe_cuda_read_tuning(settings, card.tuning, &error), error);
}

int trial_setup(void **state)
{
    (void)state;
    seed = 0;
    trial_tune(NULL);
    assert_cuda(moe_cuda_describe_card(&card));
    return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) != cudaSuccess;
}

int trial_teardown(void **state)
{
    (void)state;
    while (allocation_count > 0)
        cudaFree(allocations[--allocation_count]);
    moe_arena_free(&arena);
    return cudaStreamDestroy(stream) != cudaSuccess;
}

float *trial_floats(size_t count)
{
    return random_floats(&arena, count, ++seed);
}

static void *allocate(size_t bytes)
{
    assert_true(allocation_count < MOST_ALLOCATIONS);
    assert_cuda(cudaMalloc(&allocations[allocation_count], bytes ? bytes : 1));
    return allocations[allocation_count++];
}

static void *allocate_zeros(size_t bytes)
{
    void *memory = allocate(bytes);
    assert_cuda(cudaMemsetAsync(memory, 0, bytes, stream));
    return memory;
}

void *trial_upload(const void *host, size_t bytes)
{
    void *memory = allocate(bytes);
    assert_cuda(cudaMemcpyAsync(memory, host, bytes, cudaMemcpyHostToDevice, stream));
    assert_cuda(cudaStreamSynchronize(stream));
    return memory;
}

void *trial_download(const void *device, size_t bytes)
{
    void *host = test_array(&arena, 1, bytes);
    assert_cuda(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream));
    assert_cuda(cudaStreamSynchronize(stream));
    return host;
}

struct moe_cuda_context trial_context(int rows)
{
    return (struct moe_cuda_context){
        .stream = stream,
        .rows = trial_upload(&rows, sizeof rows),
        .counters = allocate_zeros(MOE_CUDA_COUNTERS * sizeof(unsigned)),
        .tally = allocate_zeros((MOE_MAX_EXPERTS + 2) * sizeof(unsigned long long)),
        .card = &card,
    };
}

struct moe_tensor trial_tensor(enum moe_format_id format, struct moe_extent extent)
{
    size_t count = (size_t)extent.columns * extent.rows * extent.count;
    struct moe_tensor tensor = {.name = "w",
                                .format = &moe_formats[format],
                                .columns = extent.columns,
                                .rows = extent.rows,
                                .count = extent.count};
    float *values = trial_floats(count);
    for (size_t i = 0; i < count; i++)
        values[i] *= 3 / sqrtf((float)extent.columns);
    tensor.bytes = moe_format_bytes(tensor.format, count);
    void *data = test_array(&arena, 1, tensor.bytes);
    moe_format_encode(tensor.format, values, (int)count, data);
    if (format > MOE_Q8_0)
        scramble_blocks(tensor.format->layout, data, tensor.bytes, seed);
    tensor.data = data;
    return tensor;
}

struct moe_weight trial_weight(enum moe_format_id format, struct moe_extent extent, bool biased)
{
    struct moe_weight weight = {.matrix = trial_tensor(format, extent)};
    if (biased)
        weight.bias = trial_tensor(
            format >= MOE_Q8_0 ? MOE_F32 : format,
            (struct moe_extent){.columns = extent.rows, .rows = extent.count, .count = 1});
    return weight;
}

/* Segment s has pages s, s + TRIAL_SEGMENTS and so on, from the last to the first. */
struct moe_batch *trial_batch(int count, int output_count, int first)
{
    enum { BLOCKS = TRIAL_PAGES / TRIAL_SEGMENTS };
    struct moe_batch *batch = test_batch(&arena, &(struct moe_batch){.count = count,
                                                                     .output_count = output_count,
                                                                     .segments = TRIAL_SEGMENTS,
                                                                     .pages = TRIAL_PAGES});
    for (int row = 0; row < count; row++)
        batch->rows[row] = (struct moe_row){.position = first + row};
    for (int i = 0; i < output_count; i++)
        moe_batch_outputs(batch)[i] = count - output_count + i;
    for (int segment = 0; segment < TRIAL_SEGMENTS; segment++)
        for (int kind = 0; kind < MOE_STATE_KINDS; kind++)
            moe_batch_segments(batch)[segment].tables[kind] = segment * BLOCKS;
    for (int i = 0; i < TRIAL_PAGES; i++)
        moe_batch_pages(batch)[i] = (BLOCKS - 1 - i % BLOCKS) * TRIAL_SEGMENTS + i / BLOCKS;
    return batch;
}

static void place(struct moe_tensor *tensor)
{
    if (!tensor->format)
        return;
    size_t bands = (size_t)moe_cuda_bands(tensor) * tensor->count,
           stride = moe_cuda_band_bytes(tensor);
    uint8_t *laid_out = test_array(&arena, bands, stride);
    moe_cuda_lay_out(tensor, 0, bands, memset(laid_out, 0xff, bands * stride));
    tensor->data = trial_upload(laid_out, bands * stride);
}

static size_t size_of(moe_size_fn *measure, const struct trial *trial)
{
    return measure ? measure(&trial->stage, &trial->limits) : 0;
}

static void start(struct trial *trial, const struct moe_op *op)
{
    struct moe_error error;
    trial->stage.out.kind = op->result;
    assert_ok(op->shape(&trial->stage, &error), error);
    trial->gpu_stage = trial->stage;
    for (int i = 0; i < MOE_MAX_WEIGHTS; i++) {
        place(&trial->gpu_stage.weights[i].matrix);
        place(&trial->gpu_stage.weights[i].bias);
        place(&trial->gpu_stage.weights[i].factor);
    }
    trial->cpu_state =
        test_array(&arena, TRIAL_PAGES, op->state ? op->state(&trial->stage).page_bytes : 0);
    trial->gpu_state =
        allocate_zeros(op->state ? TRIAL_PAGES * op->cuda->page_bytes(&trial->stage) : 0);
}

static void run_alone(struct moe_team *team, const struct moe_loop *loop)
{
    (void)team;
    for (int tile = 0; tile < loop->tiles; tile++)
        loop->run(loop->context, tile);
}

static unsigned as_bits(const uint8_t *faults)
{
    unsigned bits = 0;
    for (int segment = 0; segment < TRIAL_SEGMENTS; segment++)
        bits |= (unsigned)faults[segment] << segment;
    return bits;
}

static void run_on_cpu(struct trial *trial, const struct moe_op *op, struct moe_job job)
{
    struct moe_kernels kernels;
    struct moe_error error;
    assert_ok(moe_kernels_select(&kernels, NULL, &error), error);
    job.kernels = &kernels;
    job.team = &(struct moe_team){.parallel_for = run_alone, .workers = 1, .cache_bytes = 1 << 18};
    job.state = trial->cpu_state;
    job.workspace = test_array(&arena, 1, size_of(op->workspace, trial));
    job.out = trial->cpu_out =
        test_array(&arena, 1, moe_value_bytes(job.stage.out, job.limits, job.rows));
    job.faults = test_array(&arena, TRIAL_SEGMENTS, 1);
    op->cpu(&job);
    trial->cpu_faults = as_bits(job.faults);
}

/* The grid is for a whole batch, as in a graph, but the buffers end with the rows that exist. */
static void run_on_gpu(struct trial *trial, const struct moe_op *op, struct moe_job job)
{
    int count = job.batch->count;
    size_t out_bytes = moe_value_bytes(job.stage.out, job.limits, job.rows);
    struct moe_cuda_context context = trial_context(job.rows);
    if (op->cuda->table) {
        size_t bytes = op->cuda->table(&job.stage, NULL);
        void *table = test_array(&arena, 1, bytes);
        op->cuda->table(&job.stage, table);
        context.table = trial_upload(table, bytes);
    }
    for (int i = 0; i < MOE_MAX_INPUTS && job.in[i]; i++)
        job.in[i] = trial_upload(job.in[i], moe_value_bytes(job.stage.in[i], job.limits, count));
    job.batch = trial_upload(job.batch, moe_batch_bytes(job.batch));
    job.faults = allocate_zeros(TRIAL_SEGMENTS);
    job.stage = trial->gpu_stage;
    job.rows = job.limits->rows;
    job.state = trial->gpu_state;
    job.workspace = allocate(size_of(op->cuda->workspace, trial));
    job.out = allocate(out_bytes);
    job.cuda = &context;
    op->cuda->launch(&job);
    assert_cuda(context.status);
    trial->gpu_out = trial_download(job.out, out_bytes);
    trial->gpu_faults = as_bits(trial_download(job.faults, TRIAL_SEGMENTS));
    static const unsigned zeros[MOE_CUDA_COUNTERS];
    assert_memory_equal(trial_download(context.counters, sizeof zeros), zeros, sizeof zeros);
}

static const struct moe_op *op_named(const char *name)
{
    const struct moe_op *const *op = moe_ops;
    while (strcmp((*op)->name, name) != 0)
        op++;
    return *op;
}

void trial_default_options(struct trial *trial)
{
    const struct moe_option *options = op_named(trial->op)->options;
    struct moe_error error;
    for (int i = 0; options[i].key; i++)
        if (options[i].fallback)
            assert_ok(moe_params_value(NULL, NULL, &options[i], &trial->stage.options[i], &error),
                      error);
}

void trial_set_option(struct trial *trial, const char *key, double value)
{
    const struct moe_option *options = op_named(trial->op)->options;
    int index = 0;
    while (options[index].key && strcmp(options[index].key, key) != 0)
        index++;
    assert_non_null(options[index].key);
    trial->stage.options[index] = value;
}

void trial_run(struct trial *trial, const struct moe_batch *batch, const void *const *inputs)
{
    const struct moe_op *op = op_named(trial->op);
    if (!trial->gpu_state)
        start(trial, op);
    struct moe_job job = {.stage = trial->stage,
                          .limits = &trial->limits,
                          .batch = batch,
                          .rows = batch->output_count,
                          .outputs_only = true};
    for (int i = 0; i < MOE_MAX_INPUTS && job.stage.in[i].kind; i++)
        job.in[i] = inputs[i];
    run_on_cpu(trial, op, job);
    run_on_gpu(trial, op, job);
}

double trial_error(const struct trial *trial, int rows)
{
    const float *ours = trial->gpu_out, *reference = trial->cpu_out;
    size_t width = trial->stage.out.width;
    double worst = 0;
    assert_false(trial->cpu_faults || trial->gpu_faults);
    for (int row = 0; row < rows && !isnan(worst); row++) {
        double error = row_error(ours + row * width, reference + row * width, width);
        worst = error <= worst ? worst : error;
    }
    return worst;
}
