/* Device memory, pinned host memory, and copies.
 *
 * Device addresses are never reused, and allocations lie far apart, so a stale or stray one is in
 * none. A table gives the valid bytes of each granule, and its device. */
#include <cstring>
#include <map>
#include <sys/mman.h>

#include "tests/emu/internal.h"

namespace emu
{
namespace
{

constexpr size_t RANGE = 64ULL << 30, GRANULE = 256, GAP = 1 << 20, PAGE = 4096;

char *reserve(size_t bytes, int protection)
{
    void *memory =
        mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        fault("cannot reserve %zu bytes of address space", bytes);
    return static_cast<char *>(memory);
}

char *const base = reserve(RANGE, PROT_NONE);
auto *const valid = reinterpret_cast<uint16_t *>(
    reserve(RANGE / GRANULE * sizeof(uint16_t), PROT_READ | PROT_WRITE));
auto *const writers = reinterpret_cast<uint32_t *>(
    reserve(RANGE / GRANULE * sizeof(uint32_t), PROT_READ | PROT_WRITE));
constexpr int DEVICE_SHIFT = 12;
size_t used = GAP, allocated[MOST_DEVICES];

struct region {
    size_t bytes;
    bool mapped;
    int device;
};

using regions = std::map<const char *, region, std::greater<>>;
regions device, pinned;

const region *find(const regions &among, const void *address, size_t bytes)
{
    const char *start = static_cast<const char *>(address);
    auto found = among.lower_bound(start);
    bool inside = found != among.end() && start + bytes <= found->first + found->second.bytes;
    return inside ? &found->second : nullptr;
}

void mark(const char *start, size_t bytes, bool live)
{
    for (size_t at = 0; at < bytes; at += GRANULE)
        valid[(start - base + at) / GRANULE] =
            live ? min(GRANULE, bytes - at) | current_device << DEVICE_SHIFT : 0;
}

/* A copy from pageable memory reads it at once, and one to it returns when it is done. */
cudaError_t copy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream)
{
    bool from_host = kind == cudaMemcpyHostToDevice, to_host = kind == cudaMemcpyDeviceToHost;
    if (!(from_host ? !is_in_device_range(from) : find(device, from, bytes) != nullptr) ||
        !(to_host ? !is_in_device_range(to) : find(device, to, bytes) != nullptr))
        return fail(cudaErrorInvalidValue);
    bool staged = from_host && !is_pinned(from, bytes), blocks = to_host && !is_pinned(to, bytes);
    if (auto &capture = frontier_of(stream).capturing; capture && (staged || blocks))
        return break_capture(*capture, cudaErrorStreamCaptureUnsupported);
    const char *source = static_cast<const char *>(from);
    std::vector<char> stage(source, source + (staged ? bytes : 0));
    cudaError_t error = submit(stream, {1, [=, stage = std::move(stage)](size_t) {
                                            memmove(to, staged ? stage.data() : from, bytes);
                                            counts.bytes_to_host += to_host ? bytes : 0;
                                            counts.bytes_to_device += from_host ? bytes : 0;
                                        }});
    return error || !blocks ? error : synchronize(stream);
}

int protect_all(int protection)
{
    char *lowest = device.empty() ? base + used : const_cast<char *>(device.rbegin()->first);
    return mprotect(lowest, base + used - lowest, protection);
}

cudaError_t pin(void *memory, size_t bytes, bool mapped)
{
    std::lock_guard guard(lock);
    if (cudaError_t error = refuse_in_capture())
        return error;
    bool fresh = pinned.emplace(static_cast<char *>(memory), region{bytes, mapped}).second;
    return fresh ? cudaSuccess : fail(cudaErrorHostMemoryAlreadyRegistered);
}

} // namespace

bool is_in_device_range(const void *address)
{
    return (uintptr_t)address - (uintptr_t)base < RANGE;
}

bool is_device(const void *address, size_t bytes, int device)
{
    size_t first = (uintptr_t)address - (uintptr_t)base, last = first + bytes - 1;
    auto is_valid = [=](size_t at) {
        size_t length = valid[at / GRANULE] ^ device << DEVICE_SHIFT;
        return at % GRANULE < length && length <= GRANULE;
    };
    return first < RANGE && is_valid(first) && is_valid(last);
}

uint32_t &last_writer(const void *address)
{
    return writers[((uintptr_t)address - (uintptr_t)base) / GRANULE];
}

size_t allocated_on(int device)
{
    std::lock_guard guard(lock);
    return allocated[device];
}

bool is_pinned(const void *address, size_t bytes)
{
    return find(pinned, address, bytes);
}

bool is_mapped(const void *address, size_t bytes)
{
    const region *found = find(pinned, address, bytes);
    return found && found->mapped;
}

device_access::device_access()
{
    if (protect_all(PROT_READ | PROT_WRITE) != 0)
        fault("cannot open device memory");
}

device_access::~device_access()
{
    protect_all(PROT_NONE);
}

} // namespace emu

using namespace emu;

size_t emu_allocated_bytes()
{
    size_t total = 0;
    for (int i = 0; i < MOST_DEVICES; i++)
        total += allocated_on(i);
    return total;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    *total = total_bytes();
    *free = *total - allocated_on(current_device);
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    std::lock_guard guard(lock);
    if (cudaError_t error = refuse_in_capture())
        return error;
    if (size > usable_bytes() || allocated[current_device] > usable_bytes() - size ||
        used + size + 2 * GAP > RANGE)
        return fail(cudaErrorMemoryAllocation);
    char *start = base + used;
    used += (size + PAGE - 1) / PAGE * PAGE + GAP;
    allocated[current_device] += size;
    device[start] = {size, false, current_device};
    mark(start, size, true);
    mprotect(start, size, PROT_READ | PROT_WRITE);
    memset(start, POISON, size);
    mprotect(start, size, PROT_NONE);
    *devPtr = start;
    return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr)
{
    if (cudaError_t error = cudaDeviceSynchronize(); error || !devPtr)
        return error;
    std::lock_guard guard(lock);
    auto freed = device.extract(static_cast<char *>(devPtr));
    if (!freed)
        return fail(cudaErrorInvalidValue);
    mark(freed.key(), freed.mapped().bytes, false);
    madvise(devPtr, freed.mapped().bytes, MADV_DONTNEED);
    allocated[freed.mapped().device] -= freed.mapped().bytes;
    return cudaSuccess;
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned flags)
{
    return pin(ptr, size, flags & cudaHostRegisterMapped);
}

cudaError_t cudaHostUnregister(void *ptr)
{
    if (cudaError_t error = cudaDeviceSynchronize())
        return error;
    std::lock_guard guard(lock);
    return pinned.erase(static_cast<char *>(ptr)) ? cudaSuccess : fail(cudaErrorInvalidValue);
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags)
{
    void *memory = aligned_alloc(PAGE, (size / PAGE + 1) * PAGE);
    if (!memory)
        return fail(cudaErrorMemoryAllocation);
    if (cudaError_t error = pin(memory, size, flags & cudaHostAllocMapped)) {
        free(memory);
        return error;
    }
    *pHost = memset(memory, POISON, size);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr)
{
    cudaError_t error = cudaHostUnregister(ptr);
    if (!error)
        free(ptr);
    return error;
}

cudaError_t cudaHostGetDevicePointer(void **pDevice, void *pHost, unsigned flags)
{
    std::lock_guard guard(lock);
    *pDevice = pHost;
    return is_mapped(pHost, 1) && !flags ? cudaSuccess : fail(cudaErrorInvalidValue);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *ptr)
{
    std::lock_guard guard(lock);
    *attributes = {is_pinned(ptr, 1) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered};
    if (find(device, ptr, 1))
        attributes->type = cudaMemoryTypeDevice;
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    std::lock_guard guard(lock);
    return copy(dst, src, count, kind, stream);
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, cudaMemcpyKind kind)
{
    std::lock_guard guard(lock);
    cudaError_t error = refuse_in_capture();
    if (!error)
        error = copy(dst, src, count, kind, nullptr);
    return error ? error : synchronize(nullptr);
}

cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice,
                                size_t count, cudaStream_t stream)
{
    std::lock_guard guard(lock);
    if (!is_device(dst, count, dstDevice) || !is_device(src, count, srcDevice))
        return fail(cudaErrorInvalidValue);
    return copy(dst, src, count, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemcpyPeer(void *dst, int dstDevice, const void *src, int srcDevice, size_t count)
{
    cudaError_t error = cudaMemcpyPeerAsync(dst, dstDevice, src, srcDevice, count, nullptr);
    return error ? error : cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    std::lock_guard guard(lock);
    if (!find(device, devPtr, count))
        return fail(cudaErrorInvalidValue);
    return submit(stream, {1, [=](size_t) { memset(devPtr, value, count); }});
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count)
{
    return cudaMemsetAsync(devPtr, value, count, nullptr);
}
