/* Streams and events. Work is only queued, until the host waits for some of it. Then everything
 * that is ready runs, a few blocks at a time in a seeded order, until that wait is over. */
#include <atomic>
#include <cstring>
#include <cuda.h>
#include <numeric>
#include <sched.h>
#include <utility>

#include "tests/emu/internal.h"

struct CUstream_st : emu::frontier {
    int device = emu::current_device;
};

struct CUevent_st : emu::frontier {
    int device = emu::current_device;
};

namespace emu
{

struct operation {
    work todo;
    kernel_order order;
    size_t taken = 0, step = 0, stride = 1; /* steps go round by `stride` */
    int blockers = 0;
    std::vector<handle> followers;
    bool done = false, polled = false;
};

namespace
{

constexpr int LONGEST_BURST = 16;

std::vector<handle> ready;
frontier default_stream;
uint32_t queued_kernels;

void advance()
{
    size_t chosen = order() % ready.size();
    handle it = ready[chosen];
    running_order = &it->order;
    for (size_t burst = 1 + order() % LONGEST_BURST; burst && it->taken < it->todo.steps; burst--) {
        it->todo.run(it->step);
        it->step = (it->step + it->stride) % it->todo.steps;
        it->taken++;
    }
    if (it->taken < it->todo.steps)
        return;
    ready[chosen] = ready.back();
    ready.pop_back();
    it->done = true;
    it->todo = {};
    for (handle &follower : std::exchange(it->followers, {}))
        if (--follower->blockers == 0)
            ready.push_back(follower);
}

void run_until(const handle &goal)
{
    if (!goal || goal->done)
        return;
    device_access open;
    while (!goal->done)
        advance();
}

/* The first look finds the work unfinished, so that the host has a chance to queue more. */
cudaError_t poll(const handle &goal)
{
    if (goal && !goal->done && !std::exchange(goal->polled, true))
        return cudaErrorNotReady;
    run_until(goal);
    return cudaSuccess;
}

} // namespace

const kernel_order *running_order;

frontier &frontier_of(cudaStream_t stream)
{
    return stream ? *stream : default_stream;
}

int device_of(cudaStream_t stream)
{
    return stream ? stream->device : current_device;
}

handle enqueue(work work, const std::vector<handle> &after)
{
    handle it = std::make_shared<operation>();
    counts.kernels += work.is_kernel;
    it->order.number = work.is_kernel ? ++queued_kernels : 0;
    for (const handle &earlier : after)
        if (earlier && earlier->order.number)
            it->order.prerequisites.push_back(earlier->order.number);
    if (work.steps > 1) {
        it->step = order() % work.steps;
        do
            it->stride = order() % work.steps;
        while (std::gcd(it->stride, work.steps) != 1);
    }
    it->todo = std::move(work);
    for (const handle &earlier : after)
        if (earlier && !earlier->done) {
            earlier->followers.push_back(it);
            it->blockers++;
        }
    if (it->blockers == 0)
        ready.push_back(it);
    return it;
}

cudaError_t submit(cudaStream_t stream, work work)
{
    frontier &own = frontier_of(stream);
    if (own.capturing)
        return capture_work(own, std::move(work));
    own.last = enqueue(std::move(work), {own.last});
    return cudaSuccess;
}

cudaError_t synchronize(cudaStream_t stream)
{
    frontier &own = frontier_of(stream);
    if (own.capturing)
        return break_capture(*own.capturing, cudaErrorStreamCaptureUnsupported);
    counts.host_waits++;
    run_until(own.last);
    return cudaSuccess;
}

void drain()
{
    while (!ready.empty())
        run_until(handle(ready.back()));
}

} // namespace emu

using namespace emu;

/* A blocking stream would wait for the default one, which is not emulated. */
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    if (flags != cudaStreamNonBlocking)
        return fail(cudaErrorNotSupported);
    *pStream = new CUstream_st;
    return cudaSuccess;
}

/* A priority promises no order, so it is ignored. */
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int /* priority */)
{
    return cudaStreamCreateWithFlags(pStream, flags);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = 0;
    *greatestPriority = -1;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    std::lock_guard guard(lock);
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    std::lock_guard guard(lock);
    return synchronize(stream);
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    std::lock_guard guard(lock);
    frontier &own = frontier_of(stream);
    return own.capturing ? break_capture(*own.capturing, cudaErrorStreamCaptureUnsupported)
                         : poll(own.last);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    std::lock_guard guard(lock);
    frontier &own = frontier_of(stream);
    if (!event || flags)
        return fail(cudaErrorInvalidValue);
    if (own.capturing || event->capturing)
        return capture_wait(stream, *event);
    own.last = enqueue({}, {own.last, event->last});
    return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData)
{
    std::lock_guard guard(lock);
    return submit(stream, {.steps = 1, .run = [=](size_t) { fn(userData); }});
}

/* All of the device waits, so a host that needs any other work of it first will hang. */
static CUresult wait_for_value(CUstream stream, CUdeviceptr address, cuuint32_t value,
                               unsigned flags)
{
    std::lock_guard guard(lock);
    auto *word = reinterpret_cast<uint32_t *>(address); // NOLINT(performance-no-int-to-ptr)
    if (flags != CU_STREAM_WAIT_VALUE_EQ || !is_mapped(word, sizeof *word))
        return CUDA_ERROR_INVALID_VALUE;
    auto wait = [=](size_t) {
        while (std::atomic_ref(*word).load() != value)
            sched_yield();
    };
    return (CUresult)submit(stream, {.steps = 1, .run = wait});
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned /* cudaVersion */,
                                             unsigned long long /* flags */,
                                             cudaDriverEntryPointQueryResult * /* driverStatus */)
{
    bool is_known = strcmp(symbol, "cuStreamWaitValue32") == 0;
    *funcPtr = is_known ? reinterpret_cast<void *>(wait_for_value) : nullptr;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    if (!(flags & cudaEventDisableTiming)) /* this device gives no timing */
        return fail(cudaErrorNotSupported);
    *event = new CUevent_st;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    std::lock_guard guard(lock);
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    std::lock_guard guard(lock);
    if (event->device != device_of(stream))
        return fail(cudaErrorInvalidResourceHandle);
    static_cast<frontier &>(*event) = frontier_of(stream);
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    std::lock_guard guard(lock);
    return event->capturing ? break_capture(*event->capturing, cudaErrorCapturedEvent)
                            : poll(event->last);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    std::lock_guard guard(lock);
    if (event->capturing)
        return break_capture(*event->capturing, cudaErrorCapturedEvent);
    counts.host_waits++;
    run_until(event->last);
    return cudaSuccess;
}
