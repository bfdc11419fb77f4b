/* A GPU: its memory, its streams, and the weights that it keeps. */
#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "runtime/core/scheduler.h"
#include "runtime/gpu/private.h"

enum { PACKET_BYTES = 8 << 20 }; /* of a tensor, that are laid out at once */

struct moe_allocation {
    void *memory;
    bool pinned;
    struct moe_allocation *next;
};

bool moe_cuda_check(int status, const char *doing, struct moe_error *error)
{
    if (status == cudaSuccess)
        return true;
    cudaGetLastError(); /* where StarPU shares our runtime, it would take that for its own */
    return moe_fail(error, "the GPU failed while %s: %s", doing, cudaGetErrorString(status));
}

bool moe_gpu_select(const struct moe_gpu *gpu, struct moe_error *error)
{
    return moe_cuda_check(cudaSetDevice(gpu->number), "being selected", error);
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
    if (!made || !moe_gpu_select(gpu, error) ||
        !moe_cuda_check(cudaMalloc(&made->memory, bytes), "allocating", error))
        return NULL;
    made->next = gpu->allocations;
    gpu->allocations = made;
    if (zeroed &&
        !finish(gpu, cudaMemsetAsync(made->memory, 0, bytes, gpu->streams[0]), "clearing", error))
        return NULL;
    return made->memory;
}

/* CUDA's unified addressing, which 64-bit Linux always has, makes the addresses equal. */
void *moe_gpu_pin(struct moe_runtime *runtime, size_t bytes, struct moe_error *error)
{
    struct moe_gpu *gpu = runtime->gpus[MOE_FIRST_GPU];
    struct moe_allocation *made = moe_new(gpu->arena, struct moe_allocation, 1, error);
    if (!made || !moe_gpu_select(gpu, error) ||
        !moe_cuda_check(
            cudaHostAlloc(&made->memory, bytes, cudaHostAllocMapped | cudaHostAllocPortable),
            "pinning memory", error))
        return NULL;
    made->pinned = true;
    made->next = gpu->allocations;
    gpu->allocations = made;
    return made->memory;
}

bool moe_gpu_copy_in(struct moe_gpu *gpu, void *device, const void *host, size_t bytes,
                     struct moe_error *error)
{
    return moe_gpu_select(gpu, error) &&
           finish(gpu,
                  cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, gpu->streams[0]),
                  "uploading", error);
}

bool moe_gpu_copy_out(struct moe_gpu *gpu, void *host, const void *device, size_t bytes,
                      struct moe_error *error)
{
    return moe_gpu_select(gpu, error) &&
           finish(gpu,
                  cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, gpu->streams[0]),
                  "downloading", error);
}

static void *upload(struct moe_gpu *gpu, const struct moe_tensor *tensor, struct moe_error *error)
{
    size_t stride = moe_cuda_band_bytes(tensor),
           bands = (size_t)moe_cuda_bands(tensor) * tensor->count;
    size_t at_once = bands * stride <= PACKET_BYTES ? bands : PACKET_BYTES / stride + 1;
    char *memory = moe_gpu_allocate(gpu, moe_gpu_tensor_bytes(tensor), false, error);
    uint8_t *packet = memory ? moe_calloc(at_once, stride, error) : NULL;
    bool ok = packet != NULL;
    for (size_t band = 0; ok && band < bands; band += at_once) {
        size_t count = bands - band < at_once ? bands - band : at_once;
        moe_cuda_lay_out(tensor, band, count, packet);
        ok = moe_gpu_copy_in(gpu, memory + band * stride, packet, count * stride, error);
    }
    free(packet);
    return ok ? memory : NULL;
}

static bool add_node(struct moe_gpu *gpu, const struct moe_plan *plan, int index,
                     struct moe_error *error)
{
    const struct moe_node *node = &plan->network->nodes[index];
    struct moe_gpu_node *own = &gpu->nodes[index];
    for (int i = 0; i < MOE_MAX_WEIGHTS * MOE_WEIGHT_TENSORS; i++) {
        int tensor = moe_kept_tensor(plan, index, i / MOE_WEIGHT_TENSORS, i % MOE_WEIGHT_TENSORS);
        if (tensor >= 0 && !gpu->tensors[tensor] &&
            !(gpu->tensors[tensor] = upload(gpu, plan->network->tensors[tensor], error)))
            return false;
    }
    size_t tally_bytes = moe_gpu_tally_bytes(node), table_bytes = moe_gpu_table_bytes(node);
    if (tally_bytes && !(own->tally = moe_gpu_allocate(gpu, tally_bytes, true, error)))
        return false;
    if (table_bytes == 0)
        return true;
    void *table = moe_arena_array(gpu->arena, 1, table_bytes, error);
    if (!table || !(own->table = moe_gpu_allocate(gpu, table_bytes, false, error)))
        return false;
    node->source->op->cuda->table(&node->stage, table);
    return moe_gpu_copy_in(gpu, own->table, table, table_bytes, error);
}

void moe_gpu_find_weights(const struct moe_call *call, struct moe_job *job)
{
    const struct moe_gpu *gpu = call->set->runtime->gpus[moe_call_device(call).id];
    for (int i = 0; i < MOE_MAX_WEIGHTS * MOE_WEIGHT_TENSORS; i++) {
        int tensor = moe_kept_tensor(call->set->plan, call->node, i / MOE_WEIGHT_TENSORS,
                                     i % MOE_WEIGHT_TENSORS);
        struct moe_weight *weight = &job->stage.weights[i / MOE_WEIGHT_TENSORS];
        weight->tensors[i % MOE_WEIGHT_TENSORS].data = tensor < 0 ? NULL : gpu->tensors[tensor];
    }
    if (moe_call_device(call).cached)
        moe_hybrid_find_experts(call, job);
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

bool moe_gpu_open(struct moe_runtime *runtime, int device, struct moe_error *error)
{
    const struct moe_plan *plan = runtime->config->plans;
    const struct moe_network *network = plan->network;
    int worker = moe_scheduler_worker(moe_queue_of(device, MOE_COMPUTING), 0);
    if (worker < 0)
        return moe_fail(error,
                        "StarPU did not start on GPU %d; choose GPUs with "
                        "CUDA_VISIBLE_DEVICES, not with StarPU's variables",
                        device - MOE_FIRST_GPU);
    struct moe_gpu *gpu = runtime->gpus[device] =
        moe_new(&runtime->arena, struct moe_gpu, 1, error);
    if (!gpu)
        return false;
    *gpu = (struct moe_gpu){.arena = &runtime->arena, .number = device - MOE_FIRST_GPU};
    runtime->memory_nodes[device] = (int)starpu_worker_get_memory_node(worker);
    bool ok = (gpu->nodes = moe_new(gpu->arena, struct moe_gpu_node, network->count, error)) &&
              (gpu->tensors = moe_new(gpu->arena, void *, network->tensor_count, error)) &&
              moe_gpu_select(gpu, error) && make_streams(gpu, error) &&
              moe_cuda_check(moe_cuda_describe_card(&gpu->card), "being described", error) &&
              moe_cuda_read_tuning(getenv("MOE_CUDA_TUNING"), gpu->card.tuning, error);
    for (int i = 0; ok && i < network->count; i++)
        ok = (plan->nodes[i].device.id != device || add_node(gpu, plan, i, error)) &&
             moe_keep_going("uploading", (i + 1.0) / network->count, error);
    return ok;
}

/* Nothing can be done about a failure here, so none is checked. */
void moe_gpu_close(struct moe_gpu *gpu)
{
    if (!gpu)
        return;
    cudaSetDevice(gpu->number);
    for (const struct moe_allocation *made = gpu->allocations; made; made = made->next)
        (made->pinned ? cudaFreeHost : cudaFree)(made->memory);
    for (int i = 0; i < MOE_STREAMS; i++)
        if (gpu->streams[i])
            cudaStreamDestroy(gpu->streams[i]);
}

void moe_gpu_take_tallies(struct moe_runtime *runtime, int device)
{
    const struct moe_network *network = runtime->config->network;
    struct moe_gpu *gpu = runtime->gpus[device];
    for (int i = 0; i < network->count; i++) {
        unsigned long long counts[MOE_MAX_EXPERTS + MOE_TALLY_TOTALS], *tally = gpu->nodes[i].tally;
        size_t bytes = moe_gpu_tally_bytes(&network->nodes[i]);
        struct moe_error error;
        if (!tally)
            continue;
        cudaError_t status = cudaSetDevice(gpu->number);
        if (status == cudaSuccess)
            status = cudaMemcpyAsync(counts, tally, bytes, cudaMemcpyDeviceToHost, gpu->streams[0]);
        if (status == cudaSuccess)
            status = cudaMemsetAsync(tally, 0, bytes, gpu->streams[0]);
        if (!finish(gpu, status, "counting tokens", &error)) {
            moe_warn("%s", error.message);
            return;
        }
        moe_tally_merge(&runtime->tallies[i], counts);
    }
}
