/* The devices: their properties, their errors, and what tests can ask of them. */
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "tests/emu/internal.h"

namespace emu
{
namespace
{

thread_local cudaError_t last_error;

unsigned long long setting(const char *variable, unsigned long long fallback)
{
    const char *text = getenv(variable);
    return text && *text ? strtoull(text, nullptr, 10) : fallback;
}

/* StarPU files its measurements by host name, and these must never pass for a real GPU's. */
__attribute__((constructor)) void keep_calibration_apart()
{
    setenv("STARPU_HOSTNAME", "emulated-gpu", 1);
}

} // namespace

std::mutex lock;
std::mt19937 order(setting("MOE_EMU_SEED", 1));
emu_counts counts;
constinit thread_local int current_device;

cudaError_t fail(cudaError_t error)
{
    if (error != cudaSuccess)
        last_error = error;
    return error;
}

void fault(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("emulated GPU: ", stderr);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    if (running.of)
        fprintf(stderr, "\n  in thread %d of block (%u, %u, %u), launched by %s", running.number,
                blockIdx.x, blockIdx.y, blockIdx.z, running.of->call.name);
    fputc('\n', stderr);
    abort();
}

size_t total_bytes()
{
    static const size_t bytes = setting("MOE_EMU_MEGABYTES", 8 << 10) << 20;
    return bytes;
}

size_t usable_bytes()
{
    return setting("MOE_EMU_USABLE_BYTES", total_bytes());
}

int count_devices()
{
    return (int)min<unsigned long long>(setting("MOE_EMU_GPUS", 1), MOST_DEVICES);
}

static cudaError_t check_device(int device)
{
    return fail(device >= 0 && device < count_devices() ? cudaSuccess : cudaErrorInvalidDevice);
}

} // namespace emu

using namespace emu;

emu_counts emu_take_counts()
{
    std::lock_guard guard(lock);
    return std::exchange(counts, {});
}

cudaError_t cudaGetLastError()
{
    return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = count_devices();
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    cudaError_t error = check_device(device);
    current_device = error ? current_device : device;
    return error;
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int /* peerDevice */)
{
    *canAccessPeer = 0;
    return check_device(device);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device)
{
    *prop = {.name = "emulated GPU"};
    prop->totalGlobalMem = total_bytes();
    prop->sharedMemPerBlock = MOST_SHARED_BYTES;
    prop->warpSize = WARP;
    prop->maxThreadsPerBlock = MOST_THREADS;
    prop->major = 8;
    prop->multiProcessorCount = 1;
    prop->concurrentKernels = prop->unifiedAddressing = prop->canMapHostMemory = 1;
    prop->pciBusID = device;
    return check_device(device);
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attr, int device)
{
    *value = cudaComputeModeDefault;
    return attr == cudaDevAttrComputeMode ? check_device(device) : fail(cudaErrorNotSupported);
}

cudaError_t cudaDeviceSynchronize()
{
    std::lock_guard guard(lock);
    if (cudaError_t error = refuse_in_capture())
        return error;
    counts.host_waits++;
    drain();
    return cudaSuccess;
}

/* StarPU resets the device after it has measured the bus. A real one would lose its memory. */
cudaError_t cudaDeviceReset()
{
    if (allocated_on(current_device) > 0)
        fault("the device was reset while it held memory");
    return cudaDeviceSynchronize();
}
