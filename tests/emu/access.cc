/* Checks every load and store of a kernel.
 *
 * Kernels are compiled with -fsanitize=thread,alignment, and linked with the hooks below in place
 * of those sanitizers' libraries. Shared memory remembers who touched each two bytes since which
 * barrier, so a race is found whichever thread happens to run first. */
#include <atomic>
#include <cstring>
#include <sched.h>
#include <utility>

#include "tests/emu/internal.h"

namespace emu
{
namespace
{

constexpr size_t CELL = 2, SLACK = 64 << 10;
constexpr int16_t SEVERAL = -1;

/* An epoch is the stretch between two barriers. */
struct cell {
    uint64_t written, read;
    int16_t writer, reader;
};

struct pending_copy {
    void *to;
    const void *from;
    size_t bytes;
};

/* With room on both sides, so that a stray access is known for what it is. */
alignas(16) char surroundings[SLACK + MOST_SHARED_BYTES + SLACK];
char *const shared = surroundings + SLACK;
cell cells[MOST_SHARED_BYTES / CELL];
size_t shared_bytes;
uint64_t epoch, first_epoch;
std::vector<pending_copy> copies[MOST_THREADS];
bool has_awaited[MOST_THREADS];

void touch_shared(size_t offset, size_t bytes, bool writes)
{
    if (offset >= shared_bytes || bytes > shared_bytes - offset)
        fault("an access at %zd is outside the %zu bytes of shared memory", offset, shared_bytes);
    auto self = (int16_t)running.number;
    for (cell *it = cells + offset / CELL; it <= cells + (offset + bytes - 1) / CELL; it++) {
        if ((it->written == epoch && it->writer != self) ||
            (writes && it->read == epoch && it->reader != self))
            fault("a race on shared memory at %zu: a barrier is missing", offset);
        if (writes) {
            it->written = epoch;
            it->writer = self;
        } else if (it->written < first_epoch) {
            fault("shared memory at %zu is read before it is written: a barrier or a wait may be "
                  "missing",
                  offset);
        } else {
            it->reader = it->read == epoch && it->reader != self ? SEVERAL : self;
            it->read = epoch;
        }
    }
}

void check_address(const void *address, size_t bytes)
{
    if (is_device(address, bytes, running.of->device) || is_mapped(address, bytes))
        return;
    if (is_in_device_range(address))
        fault("an access of %zu bytes at %p is outside every allocation of its GPU", bytes,
              address);
    fault("an access of %zu bytes is through the host pointer %p", bytes, address);
}

/* Kernels never overlap here, so an early access is checked against what it could have met. */
void check_early_access(const void *address, bool writes)
{
    if (writes)
        fault("a thread writes global memory before await_inputs");
    for (uint32_t earlier : running_order->prerequisites)
        if (is_in_device_range(address) && last_writer(address) == earlier)
            fault("a thread reads the results of the kernel before its own, before await_inputs");
}

void touch_global(const void *address, size_t bytes, bool writes)
{
    check_address(address, bytes);
    if (!has_awaited[running.number])
        check_early_access(address, writes);
    if (writes && is_in_device_range(address))
        last_writer(address) = running_order->number;
}

inline void touch(const void *address, size_t bytes, bool writes)
{
    auto at = (uintptr_t)address;
    if (!running.stack || at - (uintptr_t)running.stack < STACK_BYTES)
        return;
    if (at - (uintptr_t)surroundings < sizeof surroundings)
        touch_shared(at - (uintptr_t)shared, bytes, writes);
    else
        touch_global(address, bytes, writes);
}

[[noreturn]] void misaligned(const void *address)
{
    fault("a misaligned access at %p", address);
}

} // namespace

void begin_shared_memory(size_t bytes)
{
    shared_bytes = bytes;
    first_epoch = ++epoch;
}

void pass_barrier()
{
    epoch++;
}

/* From here until the wait, the target holds nothing that may be read. */
void copy_async(void *to, const void *from, size_t bytes)
{
    need_ampere("cp.async");
    if ((uintptr_t)to % bytes || (uintptr_t)from % bytes)
        misaligned((uintptr_t)to % bytes ? to : from);
    size_t offset = (uintptr_t)to - (uintptr_t)shared;
    touch_global(from, bytes, false);
    touch_shared(offset, bytes, true);
    for (size_t at = offset; at < offset + bytes; at += CELL)
        cells[at / CELL].written = 0;
    copies[running.number].push_back({to, from, bytes});
}

uint4 read_shared_quad(const void *address)
{
    if ((uintptr_t)address % sizeof(uint4))
        misaligned(address);
    touch_shared((uintptr_t)address - (uintptr_t)shared, sizeof(uint4), false);
    return *static_cast<const uint4 *>(address);
}

void check_waits()
{
    if (!copies[running.number].empty())
        fault("a thread ended without waiting for its copies");
    if (!std::exchange(has_awaited[running.number], false))
        fault("a thread ended without await_inputs");
}

} // namespace emu

void ptx::await_prerequisites()
{
    emu::has_awaited[emu::running.number] = true;
}

void ptx::wait_for_copies()
{
    emu::need_ampere("cp.async");
    for (auto [to, from, bytes] : emu::copies[emu::running.number]) {
        emu::touch(to, bytes, true);
        memcpy(to, from, bytes);
    }
    emu::copies[emu::running.number].clear();
}

void ptx::publish_to_host(unsigned *word, unsigned value)
{
    emu::touch(word, sizeof *word, true);
    std::atomic_ref(*word).store(value);
}

/* The caller is spinning, and the thread that it waits for may need this core. */
unsigned ptx::read_from_host(const unsigned *word)
{
    emu::touch(word, sizeof *word, false);
    if (emu::has_watchdog())
        emu::fault("a kernel waits for the host, on a card whose watchdog might kill it");
    sched_yield();
    return std::atomic_ref(*const_cast<unsigned *>(word)).load();
}

/* A GPU would ignore a stray prefetch, but it would still be a mistake. */
void ptx::prefetch_to_l2(const void *global)
{
    emu::check_address(global, 1);
}

void ptx::prefetch_quads(const void *global, unsigned bytes)
{
    if (((uintptr_t)global | bytes) % sizeof(uint4))
        emu::misaligned(global);
    emu::check_address(global, bytes);
}

void *ptx::shared_memory()
{
    return emu::shared;
}

#define HOOKS(bytes)                                                                               \
    void __tsan_read##bytes(const void *address)                                                   \
    {                                                                                              \
        emu::touch(address, bytes, false);                                                         \
    }                                                                                              \
    void __tsan_write##bytes(const void *address)                                                  \
    {                                                                                              \
        emu::touch(address, bytes, true);                                                          \
    }

extern "C" {

HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

void __tsan_read_range(const void *address, size_t bytes)
{
    emu::touch(address, bytes, false);
}

void __tsan_write_range(const void *address, size_t bytes)
{
    emu::touch(address, bytes, true);
}

void __tsan_init()
{
}

void __ubsan_handle_type_mismatch_v1(const void * /* place */, const void *address)
{
    emu::misaligned(address);
}
}
