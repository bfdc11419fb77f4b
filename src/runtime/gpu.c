#include "runtime/gpu.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "codelets/cuda/cuda.h"

enum {
    OLDEST_MAJOR = 8,         /* for cp.async, and the tensor cores' int8 shape */
    STAGING_BYTES = 64 << 20, /* holds the longest row that a file may have */
    PAGE_BYTES = 2 << 20,     /* cudaMalloc rounds all but small sizes up to this */
};

struct moe_allocation {
    void *memory;
    bool pinned;
    struct moe_allocation *next;
};

bool moe_cuda_check(int status, const char *doing, struct moe_error *error)
{
    if (status == cudaSuccess)
        return true;
    cudaGetLastError(); /* or StarPU's next check would take it for its own */
    return moe_fail(error, "the GPU failed while %s: %s", doing, cudaGetErrorString(status));
}

void moe_gpu_describe(struct moe_system_info *info)
{
    int driver = 0;
    struct cudaDeviceProp device;
    size_t free_bytes = 0, total_bytes;
    cudaError_t status = cudaGetDeviceProperties(&device, 0);
    if (status == cudaSuccess && device.major >= OLDEST_MAJOR)
        status = cudaMemGetInfo(&free_bytes, &total_bytes);
    info->gpu_free_bytes = status == cudaSuccess ? free_bytes : 0;
    if (status != cudaSuccess && cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0)
        snprintf(info->gpu, sizeof info->gpu, "no CUDA driver is installed");
    else if (status != cudaSuccess)
        snprintf(info->gpu, sizeof info->gpu, "%s", cudaGetErrorString(status));
    else if (device.major < OLDEST_MAJOR)
        snprintf(info->gpu, sizeof info->gpu, "%.80s has compute capability %d.%d; %d.0 is needed",
                 device.name, device.major, device.minor, OLDEST_MAJOR);
    else
        snprintf(info->gpu, sizeof info->gpu, "%.150s", device.name);
    cudaGetLastError();
}

static size_t device_bytes(const struct moe_tensor *tensor)
{
    return moe_cuda_row_bytes(tensor) * tensor->rows * tensor->count;
}

size_t moe_gpu_weight_bytes(const struct moe_network *network)
{
    size_t total = 0;
    for (int i = 0; i < network->tensor_count; i++) {
        size_t bytes = network->tensors[i] ? device_bytes(network->tensors[i]) : 0;
        total += bytes > PAGE_BYTES / 2 ? moe_round_up(bytes, PAGE_BYTES) : bytes;
    }
    return total;
}

static bool finish(struct moe_gpu *gpu, cudaError_t status, const char *doing,
                   struct moe_error *error)
{
    return moe_cuda_check(status, doing, error) &&
           moe_cuda_check(cudaStreamSynchronize(gpu->streams[0]), doing, error);
}

void *moe_gpu_allocate(struct moe_gpu *gpu, size_t bytes, bool zeroed, struct moe_error *error)
{
    struct moe_allocation *made = moe_new(gpu->arena, struct moe_allocation, 1, error);
    if (!made || !moe_cuda_check(cudaMalloc(&made->memory, bytes), "allocating", error))
        return NULL;
    made->next = gpu->allocations;
    gpu->allocations = made;
    if (zeroed &&
        !finish(gpu, cudaMemsetAsync(made->memory, 0, bytes, gpu->streams[0]), "clearing", error))
        return NULL;
    return made->memory;
}

void *moe_gpu_pin(struct moe_gpu *gpu, size_t bytes, struct moe_error *error)
{
    struct moe_allocation *made = moe_new(gpu->arena, struct moe_allocation, 1, error);
    if (!made || !moe_cuda_check(cudaHostAlloc(&made->memory, bytes, cudaHostAllocMapped),
                                 "pinning memory", error))
        return NULL;
    made->pinned = true;
    made->next = gpu->allocations;
    gpu->allocations = made;
    return made->memory;
}

static bool copy_in(struct moe_gpu *gpu, void *device, const void *host, size_t bytes,
                    struct moe_error *error)
{
    return finish(gpu,
                  cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, gpu->streams[0]),
                  "uploading", error);
}

static bool stage_rows(struct moe_gpu *gpu, const struct moe_tensor *tensor, size_t first,
                       size_t rows, struct moe_error *error)
{
    size_t row_bytes = moe_format_bytes(tensor->format, tensor->columns);
    if (!tensor->matrices && !tensor->scaled)
        return copy_in(gpu, gpu->staging, moe_tensor_row(tensor, first), rows * row_bytes, error);
    uint8_t *gathered = moe_calloc(rows, row_bytes, error);
    for (size_t row = 0; gathered && row < rows; row++)
        moe_tensor_gather(tensor, first + row, gathered + row * row_bytes);
    bool ok = gathered && copy_in(gpu, gpu->staging, gathered, rows * row_bytes, error);
    free(gathered);
    return ok;
}

void *moe_gpu_upload(struct moe_gpu *gpu, const struct moe_tensor *tensor, struct moe_error *error)
{
    size_t row_bytes = moe_format_bytes(tensor->format, tensor->columns);
    size_t rows = (size_t)tensor->rows * tensor->count, at_once = STAGING_BYTES / row_bytes;
    char *memory = moe_gpu_allocate(gpu, device_bytes(tensor), false, error);
    struct moe_cuda_context context = {gpu->streams[0]};
    for (size_t row = 0; memory && row < rows; row += at_once) {
        struct moe_tensor piece = *tensor;
        piece.rows = (int)(rows - row < at_once ? rows - row : at_once);
        piece.count = 1;
        piece.data = gpu->staging;
        if (!stage_rows(gpu, tensor, row, piece.rows, error))
            return NULL;
        moe_cuda_repack(&context, &piece, memory + row * moe_cuda_row_bytes(tensor));
        if (!finish(gpu, context.status, "repacking weights", error))
            return NULL;
    }
    return memory;
}

static size_t tally_bytes(const struct moe_node *node)
{
    bool counts = node->stage.out.kind == MOE_GROUPS;
    return counts ? (node->stage.out.width + 2) * sizeof(unsigned long long) : 0;
}

static bool add_node(struct moe_gpu *gpu, const struct moe_node *node, struct moe_gpu_node *own,
                     struct moe_error *error)
{
    if (tally_bytes(node) && !(own->tally = moe_gpu_allocate(gpu, tally_bytes(node), true, error)))
        return false;
    const struct moe_cuda_op *op = node->source->op->cuda;
    if (!op || !op->table)
        return true;
    size_t bytes = op->table(&node->stage, NULL);
    void *table = moe_arena_array(gpu->arena, 1, bytes, error);
    if (!table || !(own->table = moe_gpu_allocate(gpu, bytes, false, error)))
        return false;
    op->table(&node->stage, table);
    return copy_in(gpu, own->table, table, bytes, error);
}

/* The forked stream ranks lower, so that a shared expert does not hold up the router. */
static bool make_streams(struct moe_gpu *gpu, struct moe_error *error)
{
    int priorities[MOE_STREAMS];
    cudaError_t status = cudaDeviceGetStreamPriorityRange(&priorities[1], &priorities[0]);
    for (int i = 0; status == cudaSuccess && i < MOE_STREAMS; i++)
        status =
            cudaStreamCreateWithPriority(&gpu->streams[i], cudaStreamNonBlocking, priorities[i]);
    return moe_cuda_check(status, "making streams", error);
}

bool moe_gpu_open(struct moe_runtime *runtime, struct moe_error *error)
{
    const struct moe_network *network = runtime->setup.plan->network;
    int worker = starpu_worker_get_by_type(STARPU_CUDA_WORKER, 0);
    if (worker < 0 || starpu_worker_get_devid(worker) != 0)
        return moe_fail(error, "StarPU did not start on the first GPU; choose one with "
                               "CUDA_VISIBLE_DEVICES, not with StarPU's variables");
    struct moe_gpu *gpu = runtime->gpu = moe_new(&runtime->arena, struct moe_gpu, 1, error);
    if (!gpu)
        return false;
    gpu->arena = &runtime->arena;
    gpu->memory_node = (int)starpu_worker_get_memory_node(worker);
    size_t all_bytes = moe_gpu_weight_bytes(network) + 1;
    size_t staging_bytes = all_bytes < STAGING_BYTES ? all_bytes : STAGING_BYTES;
    bool ok = (gpu->nodes = moe_new(gpu->arena, struct moe_gpu_node, network->count, error)) &&
              make_streams(gpu, error) &&
              (gpu->staging = moe_gpu_allocate(gpu, staging_bytes, false, error));
    for (int i = 0; ok && i < network->count; i++)
        ok = add_node(gpu, &network->nodes[i], &gpu->nodes[i], error);
    return ok;
}

/* Nothing can be done about a failure here, so none is checked. */
void moe_gpu_close(struct moe_gpu *gpu)
{
    if (!gpu)
        return;
    for (const struct moe_allocation *made = gpu->allocations; made; made = made->next)
        (made->pinned ? cudaFreeHost : cudaFree)(made->memory);
    for (int i = 0; i < MOE_STREAMS; i++)
        if (gpu->streams[i])
            cudaStreamDestroy(gpu->streams[i]);
}

void moe_gpu_take_tallies(struct moe_runtime *runtime)
{
    const struct moe_network *network = runtime->setup.plan->network;
    struct moe_gpu *gpu = runtime->gpu;
    for (int i = 0; i < network->count; i++) {
        unsigned long long counts[MOE_MAX_EXPERTS + 2], *tally = gpu->nodes[i].tally;
        size_t bytes = tally_bytes(&network->nodes[i]);
        struct moe_error error;
        if (!tally)
            continue;
        cudaError_t status =
            cudaMemcpyAsync(counts, tally, bytes, cudaMemcpyDeviceToHost, gpu->streams[0]);
        if (status == cudaSuccess)
            status = cudaMemsetAsync(tally, 0, bytes, gpu->streams[0]);
        if (!finish(gpu, status, "counting tokens", &error)) {
            moe_warn("%s", error.message);
            return;
        }
        moe_tally_merge(&runtime->tallies[i], counts);
    }
}
