/* What a GPU's speed is judged against: its copy bandwidth, and the time that grouping takes.
 * Prints a line of "name value" for each. With --constants, it only lists the launch constants. */
#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "codelets/cuda/cuda.h"

enum { COPIED_BYTES = 1 << 30, COPIES = 20, GROUPINGS = 1000 };

/* Qwen1.5-MoE's. */
enum { LAYERS = 24, EXPERTS = 60, TOP_K = 4, MOST_ROWS = 512 };

static cudaStream_t stream;

static void check(cudaError_t status)
{
    if (status == cudaSuccess)
        return;
    fprintf(stderr, "gpu_limits: %s\n", cudaGetErrorString(status));
    exit(EXIT_FAILURE);
}

/* Once the stream is idle. */
static double seconds(void)
{
    check(cudaStreamSynchronize(stream));
    return 1e-9 * (double)moe_nanoseconds();
}

static void *on_device(const void *host, size_t bytes)
{
    void *memory;
    check(cudaMalloc(&memory, bytes));
    check(host ? cudaMemcpyAsync(memory, host, bytes, cudaMemcpyHostToDevice, stream)
               : cudaMemsetAsync(memory, 0, bytes, stream));
    return memory;
}

/* Counts the bytes read and those written. */
static double copy_gigabytes_a_second(void)
{
    void *from = on_device(NULL, COPIED_BYTES), *to = on_device(NULL, COPIED_BYTES);
    double start = seconds();
    for (int i = 0; i < COPIES; i++)
        check(cudaMemcpyAsync(to, from, COPIED_BYTES, cudaMemcpyDeviceToDevice, stream));
    return 2e-9 * COPIES * COPIED_BYTES / (seconds() - start);
}

/* For all layers of one chunk, launches included. */
static double grouping_milliseconds(int rows)
{
    static struct moe_assignment routing[MOST_ROWS][TOP_K];
    uint64_t seed = 1;
    for (int row = 0; row < rows; row++)
        for (int rank = 0; rank < TOP_K; rank++)
            routing[row][rank].index = (int)((rank + moe_random_unit(&seed)) * EXPERTS / TOP_K);
    struct moe_limits limits = {.rows = rows, .routing = MOE_ROUTING_DEVICE};
    struct moe_shape groups = {.kind = MOE_GROUPS, .width = EXPERTS, .top_k = TOP_K};
    const struct moe_batch *batch = on_device(&(struct moe_batch){.count = rows}, sizeof *batch);
    struct moe_cuda_context context = {
        .stream = stream,
        .rows = &batch->count,
        .tally = on_device(NULL, (EXPERTS + MOE_TALLY_TOTALS) * sizeof *context.tally)};
    struct moe_job job = {.stage.out = groups,
                          .limits = &limits,
                          .batch = batch,
                          .rows = rows,
                          .in = {on_device(routing, sizeof routing)},
                          .out = on_device(NULL, moe_value_bytes(groups, &limits, rows)),
                          .cuda = &context};
    moe_cuda_group.launch(&job); /* loads the kernel */
    double start = seconds();
    for (int i = 0; i < GROUPINGS; i++)
        moe_cuda_group.launch(&job);
    check(context.status);
    return 1e3 * LAYERS * (seconds() - start) / GROUPINGS;
}

/* A line of "name load default other..." for each. */
static void list_constants(void)
{
    for (int id = 0; id < MOE_CUDA_CONSTANTS; id++) {
        const struct moe_cuda_constant *constant = &moe_cuda_constants[id];
        printf("%s %s", constant->name, constant->load);
        for (int i = 0; i < constant->count; i++)
            printf(" %d", constant->values[i]);
        printf("\n");
    }
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "--constants") == 0) {
        list_constants();
        return EXIT_SUCCESS;
    }
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    printf("copy %.0f\n", copy_gigabytes_a_second());
    printf("group16 %.3f\n", grouping_milliseconds(16));
    printf("group512 %.3f\n", grouping_milliseconds(MOST_ROWS));
    return EXIT_SUCCESS;
}
