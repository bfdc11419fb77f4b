#include "loader/pages.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arith.h"

struct pages {
    char *start;
    size_t bytes, page;
};

static struct pages pages_of(const void *data, size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), into = (uintptr_t)data % page;
    return (struct pages){
        .start = (char *)data - into, .bytes = moe_round_up(into + bytes, page), .page = page};
}

/* The advice only saves faults. Under a hypervisor a page is not really there until it is read. */
void moe_pages_load(const void *data, size_t bytes)
{
    struct pages pages = pages_of(data, bytes);
#ifdef MADV_POPULATE_READ
    madvise(pages.start, pages.bytes, MADV_POPULATE_READ);
#endif
    for (size_t at = 0; at < bytes; at += pages.page)
        (void)((const volatile char *)data)[at];
}

void moe_pages_keep(const void *data, size_t bytes)
{
    struct pages pages = pages_of(data, bytes);
    void *copy =
        mmap(NULL, pages.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED)
        return;
    madvise(copy, pages.bytes, MADV_HUGEPAGE);
    memcpy(copy, pages.start, pages.bytes);
    mprotect(copy, pages.bytes, PROT_READ);
    mlock(copy, pages.bytes); /* against swap, where the limits allow */
    if (mremap(copy, pages.bytes, pages.bytes, MREMAP_MAYMOVE | MREMAP_FIXED, pages.start) ==
        MAP_FAILED)
        munmap(copy, pages.bytes);
}

void moe_pages_release(const void *data, size_t bytes)
{
    struct pages pages = pages_of(data, bytes);
    madvise(pages.start, pages.bytes, MADV_DONTNEED);
}
