/* The emulated GPU, as tests see it. doc/gpu.md says what it checks and what it cannot. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

struct emu_counts {
    long kernels;  /* launched, alone or in a graph */
    long launches; /* of single kernels */
    long graph_launches, captures;
    long
        off_path; /* nodes of launched graphs beyond their longest chains, and so free to overlap */
    long host_waits; /* calls that block until the device has done something */
    size_t bytes_to_host, bytes_to_device;
};

/* Since the last call. */
struct emu_counts emu_take_counts(void);

size_t emu_allocated_bytes(void);

#ifdef __cplusplus
}
#endif
