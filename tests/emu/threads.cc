/* Kernel launches, and the threads of a block as fibers.
 *
 * A thread runs until it ends, or must meet its warp or its block. Warps run in a seeded order,
 * each as far as it can, so nothing stays in step by luck. */
#include <algorithm>
#include <numeric>
#include <sys/mman.h>
#include <ucontext.h>

#include "tests/emu/internal.h"

namespace emu
{

constinit thread_local running_thread running = {};

namespace
{

enum class state { runnable, at_meeting, at_barrier, ended };

/* swapcontext makes a system call each time, so it only starts a fiber. These then switch. */
using context = void *[5];

struct fiber {
    context saved;
    char *stack;
    state status;
    int line;
    bool vote;
    meeting *meet;
    void *operands;
};

fiber fibers[MOST_THREADS];
context scheduler;
uint3 block_place;
bool any_voted;

/* The lanes that a warp's round has yet to run. Each passes straight to the next. */
const int *next_lane, *lanes_end;

[[noreturn]] void run_next_lane();

void yield(state status, int line)
{
    fiber &self = fibers[running.number];
    self.status = status;
    self.line = line;
    if (!__builtin_setjmp(self.saved))
        run_next_lane();
}

[[noreturn]] void serve()
{
    for (;;) {
        const kernel &kernel = *running.of;
        kernel.call.call(kernel.call.kernel, kernel.argument.data());
        check_waits();
        yield(state::ended, 0);
    }
}

[[noreturn]] __attribute__((noinline)) void start(fiber &fiber)
{
    constexpr size_t GUARD = 4096;
    void *memory =
        mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ucontext_t context;
    if (memory == MAP_FAILED || mprotect(memory, GUARD, PROT_NONE) != 0 ||
        getcontext(&context) != 0)
        fault("cannot make a fiber");
    running.stack = fiber.stack = static_cast<char *>(memory);
    size_t stagger = running.number % 64 * 1088UL; /* or all stacks would share a few cache sets */
    context.uc_stack = {.ss_sp = memory, .ss_size = STACK_BYTES - stagger};
    makecontext(&context, serve, 0);
    setcontext(&context);
    fault("cannot start a fiber");
}

__attribute__((noinline)) void run_next_lane()
{
    if (next_lane == lanes_end)
        __builtin_longjmp(scheduler, 1);
    running.number = *next_lane++;
    fiber &fiber = fibers[running.number];
    running.stack = fiber.stack;
    if (fiber.stack)
        __builtin_longjmp(fiber.saved, 1);
    start(fiber);
}

__attribute__((noinline)) void run_round(const int *numbers, int count)
{
    next_lane = numbers;
    lanes_end = numbers + count;
    if (!__builtin_setjmp(scheduler))
        run_next_lane();
    running.stack = nullptr;
}

/* Until each lane has ended or is at a barrier. */
void run_warp(int first, int lanes)
{
    bool backwards = order() % 2;
    for (;;) {
        void *operands[WARP];
        int numbers[WARP], count = 0, meetings = 0;
        for (int i = 0; i < lanes; i++) {
            numbers[count] = first + (backwards ? lanes - 1 - i : i);
            count += fibers[numbers[count]].status != state::ended;
        }
        run_round(numbers, count);
        for (int lane = 0; lane < lanes; lane++)
            meetings += fibers[first + lane].status == state::at_meeting;
        if (meetings == 0)
            return;
        for (int lane = 0; lane < WARP; lane++) {
            const fiber &it = fibers[first + lane], &leader = fibers[first];
            if (meetings < WARP || it.line != leader.line || it.meet != leader.meet)
                fault("not all lanes of a warp reach the same warp-wide instruction");
            operands[lane] = it.operands;
        }
        fibers[first].meet(operands);
    }
}

uint3 unflatten(size_t index, dim3 size)
{
    return {(unsigned)(index % size.x), (unsigned)(index / size.x % size.y),
            (unsigned)(index / size.x / size.y)};
}

size_t volume(dim3 size)
{
    return (size_t)size.x * size.y * size.z;
}

} // namespace

unsigned thread_number()
{
    return running.number;
}

uint3 block_index()
{
    return block_place;
}

dim3 grid_size()
{
    return running.of->grid;
}

dim3 block_size()
{
    return running.of->block;
}

void converge(unsigned mask, meeting *meet, void *operands, int line)
{
    if (mask != ~0U)
        fault("only the full mask is emulated");
    fibers[running.number].meet = meet;
    fibers[running.number].operands = operands;
    yield(state::at_meeting, line);
}

bool barrier(bool vote, int line)
{
    fibers[running.number].vote = vote;
    yield(state::at_barrier, line);
    return any_voted;
}

void run_block(const kernel &kernel, size_t index)
{
    int threads = (int)volume(kernel.block), warps[MOST_THREADS / WARP];
    int *warps_end = warps + (threads + WARP - 1) / WARP;
    std::iota(warps, warps_end, 0);
    for (int i = 0; i < threads; i++)
        fibers[i].status = state::runnable;
    running.of = &kernel;
    block_place = unflatten(index, kernel.grid);
    begin_shared_memory(kernel.shared_bytes);
    do {
        std::shuffle(warps, warps_end, order);
        for (const int *warp = warps; warp < warps_end; warp++)
            run_warp(*warp * WARP, min(WARP, threads - *warp * WARP));
        any_voted = false;
        for (int i = 0; i < threads; i++) {
            if (fibers[i].status != fibers[0].status || fibers[i].line != fibers[0].line)
                fault("not all threads of a block reach the same barrier");
            any_voted |= fibers[i].vote;
        }
        pass_barrier();
    } while (fibers[0].status == state::at_barrier);
    running.of = nullptr;
}

cudaError_t launch(const kernel_call &call, dim3 grid, dim3 block, size_t shared_bytes,
                   cudaStream_t stream)
{
    if (volume(grid) == 0 || grid.x > INT32_MAX || grid.y > UINT16_MAX || grid.z > UINT16_MAX ||
        volume(block) == 0 || volume(block) > MOST_THREADS)
        return fail(cudaErrorInvalidConfiguration);
    if (volume(block) != block.x)
        fault("only blocks of one dimension are emulated");
    if (shared_bytes > MOST_SHARED_BYTES || call.argument_bytes > MOST_ARGUMENT_BYTES)
        return fail(cudaErrorInvalidValue);
    if (device_of(stream) != current_device)
        return fail(cudaErrorInvalidResourceHandle);
    const char *argument = static_cast<const char *>(call.argument);
    kernel kernel = {call,         {argument, argument + call.argument_bytes},
                     grid,         block,
                     shared_bytes, current_device};
    std::lock_guard guard(lock);
    counts.launches += !frontier_of(stream).capturing;
    return submit(stream,
                  {volume(grid), [kernel](size_t index) { run_block(kernel, index); }, true});
}

} // namespace emu
