#include "runtime/system/probe.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/core/topology.h"
#include "runtime/gpu/gpu.h"
#include "runtime/system/cgroup.h"

static double available_bytes(void)
{
    static const char label[] = "MemAvailable:";
    double bytes = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    FILE *file = fopen("/proc/meminfo", "r");
    if (!file)
        return bytes;
    char line[128];
    while (fgets(line, sizeof line, file))
        if (strncmp(line, label, strlen(label)) == 0)
            bytes = 1024 * (double)strtoll(line + strlen(label), NULL, 10);
    fclose(file);
    return bytes;
}

static bool has_equal_nodes(hwloc_topology_t topology, const struct moe_machine *machine)
{
    bool equal = machine->numa_nodes > 0;
    for (int i = 0; i < machine->numa_nodes; i++) {
        hwloc_cpuset_t near = hwloc_get_obj_by_type(topology, HWLOC_OBJ_NUMANODE, i)->cpuset;
        int cores = hwloc_get_nbobjs_inside_cpuset_by_type(topology, near, HWLOC_OBJ_CORE);
        equal &= cores * machine->numa_nodes == machine->cores;
    }
    return equal;
}

static void describe_topology(hwloc_topology_t topology, struct moe_machine *machine)
{
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    machine->cores = moe_max(1, (int)hwloc_get_nbobjs_by_depth(topology, depth));
    machine->numa_nodes = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE);
    machine->has_equal_nodes = has_equal_nodes(topology, machine);
    hwloc_obj_t cache = hwloc_get_obj_by_type(topology, HWLOC_OBJ_L2CACHE, 0);
    machine->l2_bytes = cache && cache->attr->cache.size ? cache->attr->cache.size : 512 << 10;
    hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
    const char *name = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    snprintf(machine->processor, sizeof machine->processor, "%s", name ? name : "unknown");
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static void describe_starpu(struct moe_machine *machine)
{
    machine->starpu.most_workers = STARPU_MAXCPUS;
#ifdef STARPU_USE_FXT
    machine->starpu.has_fxt = true;
#endif
    machine->starpu.workers =
        variable("STARPU_NCPU") ? variable("STARPU_NCPU") : variable("STARPU_NCPUS");
    machine->starpu.policy = variable("STARPU_SCHED");
}

void moe_probe_gpus(struct moe_machine *machine, int most)
{
    if (MOE_WITH_CUDA)
        moe_gpu_describe(machine, most);
    else
        snprintf(machine->gpus.items->name, sizeof machine->gpus.items->name,
                 "this build has no CUDA");
}

bool moe_probe_machine(struct moe_machine *machine, int most_gpus, struct moe_error *error)
{
    *machine = (struct moe_machine){0};
    if (!moe_kernels_select(&machine->kernels, NULL, error))
        return false;
    hwloc_topology_t topology = moe_topology_open(error);
    if (!topology)
        return false;
    describe_topology(topology, machine);
    hwloc_topology_destroy(topology);

    /* Rounded down: workers spin, so one more than the quota pays for would stall them all. */
    struct moe_cgroup_limits limits = moe_cgroup_limits("/proc/self/cgroup", "/sys/fs/cgroup");
    machine->cpu_quota = limits.cores < INT_MAX ? moe_max(1, (int)limits.cores) : 0;
    machine->available_bytes = (size_t)fmin(available_bytes(), limits.bytes);
    describe_starpu(machine);
    if (most_gpus > 0)
        moe_probe_gpus(machine, most_gpus);
    return true;
}
