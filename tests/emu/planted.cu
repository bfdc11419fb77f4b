/* Small CUDA programs, each with one fault that can be switched on: `planted NAME sound|faulty`.
 * The exit status is 0 for the right result. test_planted.py runs them. */
#include <cstdio>
#include <cstdlib>

#include "codelets/cuda/warp.cuh"

using namespace moe_cuda;

namespace
{

constexpr int COUNT = 64;
constexpr size_t BYTES = COUNT * sizeof(float);

bool faulty;
moe_cuda_context first, second;

struct arrays {
    const float *in;
    float *out;
    int fault;
};

enum {
    NONE,
    BARRIER,
    COPY_WAIT,
    DIVERGENCE,
    OVERRUN,
    SHARED_OVERRUN,
    MISALIGNMENT,
    EARLY_READ,
    EARLY_WRITE
};

/* out = in + 1, by way of shared memory, a warp and a wide load, any of which can go wrong. */
KERNEL(COUNT, 1) add_one(ARGUMENT arrays work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    float early = work.fault == EARLY_READ ? work.in[0] : 0;
    if (work.fault == EARLY_WRITE)
        work.out[thread()] = 0;
    await_inputs();
    auto *shared = static_cast<float *>(ptx::shared_memory());
    int other = COUNT - 1 - thread();
    ptx::copy_async<4>(&shared[other + (work.fault == SHARED_OVERRUN)], &work.in[other]);
    if (work.fault != COPY_WAIT)
        ptx::wait_for_copies();
    if (work.fault != BARRIER)
        __syncthreads();
    float one = 1.0F / WARP;
    if (work.fault != DIVERGENCE || lane() > 0)
        one = warp_sum(one);
    float4 head = *reinterpret_cast<const float4 *>(work.in + (work.fault == MISALIGNMENT));
    float last = work.in[COUNT - 1 + (work.fault == OVERRUN)];
    work.out[thread()] = shared[thread()] + one + 0 * (head.w + last + early);
}

void check(int status)
{
    if (status == cudaSuccess)
        return;
    fprintf(stderr, "%s\n", cudaGetErrorName((cudaError_t)status));
    exit(1);
}

cudaStream_t stream(const moe_cuda_context &context)
{
    return static_cast<cudaStream_t>(context.stream);
}

float *allocate()
{
    void *memory;
    check(cudaMalloc(&memory, BYTES));
    return static_cast<float *>(memory);
}

float *zeros()
{
    float *memory = allocate();
    check(cudaMemsetAsync(memory, 0, BYTES, stream(first)));
    return memory;
}

float *add(moe_cuda_context *context, const float *in, int fault = NONE, float *out = allocate())
{
    launch(context, add_one, {1, COUNT, BYTES}, arrays{in, out, faulty ? fault : NONE});
    check(context->status);
    return out;
}

void order(const moe_cuda_context &earlier, const moe_cuda_context &later)
{
    cudaEvent_t event;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    check(cudaEventRecord(event, stream(earlier)));
    check(cudaStreamWaitEvent(stream(later), event, 0));
}

void expect(const float *device, float expected)
{
    float values[COUNT];
    check(cudaMemcpyAsync(values, device, BYTES, cudaMemcpyDeviceToHost, stream(first)));
    for (float value : values)
        if (value != expected) {
            fprintf(stderr, "wrong result: %g\n", value);
            exit(1);
        }
}

template <class Body> cudaGraphExec_t capture(Body body)
{
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    check(cudaStreamBeginCapture(stream(first), cudaStreamCaptureModeThreadLocal));
    body();
    check(cudaStreamEndCapture(stream(first), &graph));
    check(cudaGraphInstantiate(&ready, graph, 0));
    return ready;
}

template <int FAULT> void in_kernel()
{
    expect(add(&first, add(&first, zeros()), FAULT), 2);
}

/* Either order is legal without the wait, so there are enough rounds to meet the wrong one. */
void stream_wait()
{
    for (int round = 0; round < 40; round++) {
        float *in = zeros();
        order(first, second);
        float *middle = add(&second, in);
        if (!faulty)
            order(second, first);
        expect(add(&first, middle), 2);
    }
}

void graph_edge()
{
    float *in = zeros(), *middle = allocate(), *out = allocate();
    cudaGraphExec_t graph = capture([&] {
        order(first, second);
        add(&second, in, NONE, middle);
        if (!faulty)
            order(second, first);
        add(&first, middle, NONE, out);
        order(second, first);
    });
    for (int round = 0; round < 40; round++) {
        check(cudaMemsetAsync(middle, 0, BYTES, stream(first)));
        check(cudaGraphLaunch(graph, stream(first)));
        expect(out, 2);
    }
}

void unjoined_capture()
{
    float *in = zeros(), *out = allocate();
    cudaGraphExec_t graph = capture([&] {
        order(first, second);
        add(&second, in, NONE, out);
        if (!faulty)
            order(second, first);
    });
    check(cudaGraphLaunch(graph, stream(first)));
    expect(out, 1);
}

void wait_in_capture()
{
    capture([] { check(faulty ? cudaStreamSynchronize(stream(first)) : cudaSuccess); });
}

void allocation_in_capture()
{
    capture([] { return faulty ? allocate() : nullptr; });
}

void stale_address()
{
    float *in = zeros(), *out = allocate();
    cudaGraphExec_t graph = capture([&] { add(&first, in, NONE, out); });
    check(cudaFree(faulty ? in : nullptr));
    zeros();
    check(cudaGraphLaunch(graph, stream(first)));
    expect(out, 1);
}

void host_pointer()
{
    alignas(16) static float host[COUNT];
    expect(add(&first, faulty ? host : zeros()), 1);
}

void host_access()
{
    float *memory = zeros();
    expect(memory, 0);
    if (faulty)
        printf("%g\n", *memory);
}

void unwritten_memory()
{
    expect(add(&first, faulty ? allocate() : zeros()), 1);
}

void launch_limit()
{
    launch(&first, add_one, {dim3(1, faulty ? 65536 : 1), COUNT, BYTES},
           arrays{zeros(), allocate()});
    check(first.status);
}

const struct {
    const char *name;
    void (*run)();
} programs[] = {
    {"barrier", in_kernel<BARRIER>},
    {"copy-wait", in_kernel<COPY_WAIT>},
    {"divergence", in_kernel<DIVERGENCE>},
    {"overrun", in_kernel<OVERRUN>},
    {"shared-overrun", in_kernel<SHARED_OVERRUN>},
    {"misalignment", in_kernel<MISALIGNMENT>},
    {"early-read", in_kernel<EARLY_READ>},
    {"early-write", in_kernel<EARLY_WRITE>},
    {"stream-wait", stream_wait},
    {"graph-edge", graph_edge},
    {"unjoined-capture", unjoined_capture},
    {"wait-in-capture", wait_in_capture},
    {"allocation-in-capture", allocation_in_capture},
    {"stale-address", stale_address},
    {"host-pointer", host_pointer},
    {"host-access", host_access},
    {"unwritten-memory", unwritten_memory},
    {"launch-limit", launch_limit},
};

} // namespace

int main(int argc, char **argv)
{
    for (const auto &program : programs)
        if (argc == 3 && strcmp(argv[1], program.name) == 0) {
            faulty = strcmp(argv[2], "faulty") == 0;
            check(cudaStreamCreateWithFlags((cudaStream_t *)&first.stream, cudaStreamNonBlocking));
            check(cudaStreamCreateWithFlags((cudaStream_t *)&second.stream, cudaStreamNonBlocking));
            program.run();
            return 0;
        }
    return 2;
}
