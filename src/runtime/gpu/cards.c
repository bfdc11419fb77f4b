/* The machine's GPUs, before StarPU starts: which can be used, and what memory they have. */
#include <cuda_runtime_api.h>
#include <string.h>

#include "base/table.h"
#include "runtime/gpu/private.h"

enum { OLDEST_CAPABILITY = 75 }; /* Turing's, the first with int8 tensor cores */

enum verdict { USABLE, ABSENT, UNUSABLE };

static enum verdict explain(cudaError_t status, char *text, size_t size)
{
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0)
        snprintf(text, size, "no CUDA driver is installed");
    else if (status == cudaErrorInsufficientDriver)
        snprintf(text, size, "the driver is for CUDA %d.%d, and this build needs CUDA %d",
                 driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    else
        snprintf(text, size, "%s", cudaGetErrorString(status));
    bool absent = driver == 0 || status == cudaErrorNoDevice || status == cudaErrorInvalidDevice;
    return absent ? ABSENT : UNUSABLE;
}

/* Fills in GPU `number`. One that is not usable gets the reason as its name. */
static enum verdict describe(struct moe_machine *machine, int number)
{
    struct moe_gpus *gpus = &machine->gpus;
    char *name = gpus->items[number].name;
    size_t size = sizeof gpus->items[number].name, free_bytes = 0, total_bytes;
    struct cudaDeviceProp device;
    struct moe_cuda_card card;
    cudaError_t status = cudaGetDeviceProperties(&device, number);
    if (status != cudaSuccess)
        return explain(status, name, size);
    int capability = 10 * device.major + device.minor;
    if (capability < OLDEST_CAPABILITY) {
        snprintf(name, size, "%.80s has compute capability %d.%d; 7.5 is needed", device.name,
                 device.major, device.minor);
        return UNUSABLE;
    }
    if ((status = cudaSetDevice(number)) != cudaSuccess ||
        (status = cudaMemGetInfo(&free_bytes, &total_bytes)) != cudaSuccess)
        return explain(status, name, size);
    status = moe_cuda_describe_card(&card);
    if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
        snprintf(name, size, "this build has no code for %.80s; build it with CUDA_ARCHS=%d",
                 device.name, capability);
        return UNUSABLE;
    }
    if (status != cudaSuccess)
        return explain(status, name, size);
    snprintf(name, size, "%.150s", device.name);
    /* Where it shares the CPU's memory, CUDA counts the page cache as used. */
    gpus->items[number].free_bytes = device.integrated ? machine->available_bytes : free_bytes;
    gpus->share_memory |= device.integrated;
    return USABLE;
}

void moe_gpu_describe(struct moe_machine *machine, int most)
{
    struct moe_gpus *gpus = &machine->gpus;
    int limit = moe_min(most, STARPU_MAXCUDADEVS), present = 0;
    enum verdict verdict = USABLE;
    *gpus = (struct moe_gpus){0};
    while (gpus->count < limit && (verdict = describe(machine, gpus->count)) == USABLE &&
           gpus->items[gpus->count].free_bytes > 0)
        gpus->count++;
    cudaGetDeviceCount(&present);
    cudaGetLastError();
    gpus->next_is_unusable = verdict == UNUSABLE;
    gpus->is_cut_short = gpus->count == limit && present > limit;
}

void moe_gpu_identify(uint64_t identities[MOE_MAX_GPUS])
{
    struct cudaDeviceProp device;
    for (int i = 0; i < MOE_MAX_GPUS && cudaGetDeviceProperties(&device, i) == cudaSuccess; i++)
        identities[i] = moe_hash(MOE_HASH_START, device.uuid.bytes, sizeof device.uuid.bytes);
    cudaGetLastError();
}

bool moe_gpu_can_be_measured(int gpus, struct moe_error *error)
{
    const size_t bytes = 32 << 20;
    cudaError_t status = cudaSuccess;
    for (int number = 0; status == cudaSuccess && number < gpus; number++) {
        void *memory;
        if ((status = cudaSetDevice(number)) == cudaSuccess &&
            (status = cudaMalloc(&memory, bytes)) == cudaSuccess)
            status = cudaFree(memory);
    }
    return moe_cuda_check(status, "making room to measure the bus", error);
}
