/* What the emulator's own files share. One lock covers all of it, and work runs on whichever host
 * thread waits for it. */
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

#include "tests/emu/emu.h"
#include "tests/emu/include/cuda_runtime.h"

namespace emu
{

/* The limits of compute capability 7.5 and later. */
constexpr int WARP = 32, MOST_THREADS = 1024;
constexpr size_t MOST_SHARED_BYTES = 48 << 10, MOST_ARGUMENT_BYTES = 4 << 10;

/* As a float it is a NaN, and as an index it is out of range. */
constexpr int POISON = 0xff;

/* ---- device.cc ---- */

extern std::mutex lock;
extern std::mt19937 order;
extern emu_counts counts;

/* Records an error for cudaGetLastError, and returns it. */
cudaError_t fail(cudaError_t error);

/* For what would kill a real context, or silently go wrong on it. Ends the process. */
[[noreturn]] __attribute__((format(printf, 1, 2))) void fault(const char *format, ...);

/* As a card that drives a display has. */
bool has_watchdog();

/* Faults on Turing. */
void need_ampere(const char *instruction);

constexpr int MOST_DEVICES = 9;
extern constinit thread_local int current_device;

int count_devices();

/* Of each device: what it reports, and what can in fact be allocated. */
size_t total_bytes();
size_t usable_bytes();

/* ---- memory.cc ---- */

/* Whether all the bytes are in one allocation of that kind. */
bool is_device(const void *address, size_t bytes, int device);
bool is_pinned(const void *address, size_t bytes);
bool is_mapped(const void *address, size_t bytes);
bool is_in_device_range(const void *address);

size_t allocated_on(int device);

/* The number of the last kernel that wrote near an address in device memory. */
uint32_t &last_writer(const void *address);

/* Device memory can be touched only while one of these lives, so the host faults on it. */
struct device_access {
    device_access();
    ~device_access();
};

/* ---- threads.cc ---- */

struct kernel {
    kernel_call call;
    std::vector<char> argument;
    dim3 grid, block;
    size_t shared_bytes;
    int device;
};

void run_block(const kernel &kernel, size_t index);

/* The thread that is running; `stack` is NULL outside a kernel. */
struct running_thread {
    const char *stack;
    int number;
    const kernel *of;
};

constexpr size_t STACK_BYTES = 256 << 10;
extern constinit thread_local running_thread running;

/* Holds the lane until its whole warp has come, and has `meet` run once on all their operands. */
using meeting = void(void *const *operands);
void converge(unsigned mask, meeting *meet, void *operands, int line);

/* ---- access.cc ---- */

void begin_shared_memory(size_t bytes);
void pass_barrier();
uint4 read_shared_quad(const void *address);

/* As a thread ends: it must have waited for its copies, and for the kernels before its own. */
void check_waits();

/* ---- streams.cc ---- */

/* Steps may run in any order, and between those of other streams. */
struct work {
    size_t steps = 0;
    std::function<void(size_t step)> run;
    bool is_kernel = false;
};

/* Kernels are numbered as they are queued. One may start before its prerequisites have ended. */
struct kernel_order {
    uint32_t number = 0;
    std::vector<uint32_t> prerequisites;
};

extern const kernel_order *running_order;

struct operation;
using handle = std::shared_ptr<operation>;

handle enqueue(work work, const std::vector<handle> &after);

/* Queues the work on a stream, or adds it to the stream's capture. */
cudaError_t submit(cudaStream_t stream, work work);

cudaError_t synchronize(cudaStream_t stream);
void drain();

/* ---- graphs.cc ---- */

struct capture;

/* What a stream's next work follows, or what an event stands for. */
struct frontier {
    handle last;
    std::shared_ptr<capture> capturing; /* if so, `nodes` takes the place of `last` */
    std::vector<int> nodes;
};

/* The device that was current when it was made; for the default stream, the current one. */
int device_of(cudaStream_t stream);

frontier &frontier_of(cudaStream_t stream);
cudaError_t capture_work(frontier &stream, work work);
cudaError_t capture_wait(cudaStream_t stream, const frontier &event);

/* Spoils the capture, and returns the error. */
cudaError_t break_capture(capture &capture, cudaError_t error);

/* For a call that cannot be captured: fails it, and the capture, if this thread is making one. */
cudaError_t refuse_in_capture();

} // namespace emu
