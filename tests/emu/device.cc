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

constexpr int MULTIPROCESSORS = 4; /* so few that small tests get both kinds of tile */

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

int capability()
{
    static const int value = (int)setting("MOE_EMU_CAPABILITY", 80);
    return value;
}

bool has_watchdog()
{
    return setting("MOE_EMU_WATCHDOG", 0);
}

void need_ampere(const char *instruction)
{
    if (capability() < 80)
        fault("%s needs compute capability 8.0", instruction);
}

static int driver_version()
{
    return (int)setting("MOE_EMU_DRIVER", CUDART_VERSION);
}

static cudaError_t check_device(int device)
{
    if (driver_version() / 1000 < CUDART_VERSION / 1000)
        return fail(cudaErrorInsufficientDriver);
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
    *canAccessPeer = 1;
    return check_device(device);
}

cudaError_t cudaDeviceEnablePeerAccess(int /* peerDevice */, unsigned /* flags */)
{
    fault("peer access is not emulated, so it must stay off");
}

cudaError_t cudaGetDevice(int *device)
{
    *device = current_device;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = driver_version();
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void * /* func */)
{
    *attr = {.ptxVersion = capability()};
    bool has_code = capability() >= (int)setting("MOE_EMU_OLDEST_CODE", 0);
    return fail(has_code ? cudaSuccess : cudaErrorNoKernelImageForDevice);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device)
{
    *prop = {.name = "emulated GPU"};
    prop->totalGlobalMem = total_bytes();
    prop->sharedMemPerBlock = MOST_SHARED_BYTES;
    prop->warpSize = WARP;
    prop->maxThreadsPerBlock = MOST_THREADS;
    prop->major = capability() / 10;
    prop->minor = capability() % 10;
    prop->multiProcessorCount = MULTIPROCESSORS;
    prop->integrated = (int)setting("MOE_EMU_INTEGRATED", 0);
    prop->uuid.bytes[0] = (char)(setting("MOE_EMU_FIRST_GPU", 0) + device);
    prop->concurrentKernels = prop->unifiedAddressing = prop->canMapHostMemory = 1;
    prop->pciBusID = device;
    return check_device(device);
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attr, int device)
{
    if (attr == cudaDevAttrComputeMode)
        *value = cudaComputeModeDefault;
    else if (attr == cudaDevAttrMultiProcessorCount)
        *value = MULTIPROCESSORS;
    else if (attr == cudaDevAttrKernelExecTimeout)
        *value = has_watchdog();
    else
        return fail(cudaErrorNotSupported);
    return check_device(device);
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

cudaError_t cudaDeviceReset()
{
    fault("a reset would lose the memory of any program that uses the library");
}
