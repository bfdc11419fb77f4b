/* What a process may use of a machine, as plain data. runtime/system/probe.h fills it in for this
 * machine; a test may describe one that is not here. */
#pragma once

#include "base/arith.h"
#include "codelets/kernels/kernels.h"
#include "plan/plan.h"

enum { MOE_MAX_RANKS = 256 };

struct moe_gpus {
    int count; /* that can be used */
    struct {
        char name[160]; /* after the last usable GPU: why the next is not */
        size_t free_bytes;
    } items[MOE_MAX_GPUS];
    bool share_memory;     /* a GPU has none but the CPU's */
    bool next_is_unusable; /* a GPU follows the list, and cannot be used */
    bool is_cut_short;     /* there are more than were looked for, or than StarPU can take */
};

/* A process's place among the ranks of a run. Zeros describe a process that runs alone. */
struct moe_ranks {
    int count, own;
    int neighbours;                 /* the ranks on this host, with this one */
    int gpu_sharers[MOE_MAX_GPUS];  /* the neighbours that see each of this rank's GPUs */
    int hosts[MOE_MAX_RANKS];       /* for each rank, the first rank on its host */
    double memories[MOE_MAX_RANKS]; /* the bytes of RAM that each may count on */
};

struct moe_machine {
    char processor[96];
    struct moe_kernels kernels;
    int cores;     /* that the process may run on */
    int cpu_quota; /* in cores, or 0 for none */
    int numa_nodes;
    bool has_equal_nodes; /* every NUMA node has as many cores */
    size_t l2_bytes, available_bytes;
    struct moe_gpus gpus;
    struct moe_ranks ranks;
    struct {
        int most_workers;
        bool has_fxt;
        const char *workers, *policy; /* as its variables give them, or NULL */
    } starpu;
};

static inline int moe_machine_usable_cores(const struct moe_machine *machine)
{
    return machine->cpu_quota ? moe_min(machine->cores, machine->cpu_quota) : machine->cores;
}
