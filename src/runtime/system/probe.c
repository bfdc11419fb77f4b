#include "runtime/system/probe.h"

#include <errno.h>
#include <hwloc.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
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

struct hwloc_topology *moe_topology_open(struct moe_error *error)
{
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0) {
        moe_error_set(error, false, "hwloc cannot start: %s", strerror(errno));
        return NULL;
    }
    if (hwloc_topology_load(topology) != 0) {
        moe_error_set(error, false, "hwloc cannot read the machine: %s", strerror(errno));
        hwloc_topology_destroy(topology);
        return NULL;
    }
    hwloc_bitmap_t allowed = hwloc_bitmap_alloc();
    if (allowed && hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD) == 0)
        hwloc_topology_restrict(topology, allowed, HWLOC_RESTRICT_FLAG_REMOVE_CPULESS);
    hwloc_bitmap_free(allowed);
    return topology;
}

static void describe_topology(hwloc_topology_t topology, struct moe_system_info *info)
{
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    info->cores = moe_max(1, (int)hwloc_get_nbobjs_by_depth(topology, depth));
    info->numa_nodes = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE);
    hwloc_obj_t cache = hwloc_get_obj_by_type(topology, HWLOC_OBJ_L2CACHE, 0);
    info->l2_bytes = cache && cache->attr->cache.size ? cache->attr->cache.size : 512 << 10;
    hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
    const char *name = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    snprintf(info->processor, sizeof info->processor, "%s", name ? name : "unknown");
}

bool moe_machine_describe(struct moe_system_info *info, struct moe_error *error)
{
    hwloc_topology_t topology = moe_topology_open(error);
    if (!topology)
        return false;
    describe_topology(topology, info);
    hwloc_topology_destroy(topology);

    /* Rounded down: workers spin, so one more than the quota pays for would stall them all. */
    struct moe_cgroup_limits limits = moe_cgroup_limits("/proc/self/cgroup", "/sys/fs/cgroup");
    info->cpu_quota = limits.cores < INT_MAX ? moe_max(1, (int)limits.cores) : 0;
    info->available_bytes = (size_t)fmin(available_bytes(), limits.bytes);
    return true;
}

int moe_machine_usable_cores(const struct moe_system_info *info)
{
    return info->cpu_quota ? moe_min(info->cores, info->cpu_quota) : info->cores;
}

void moe_machine_share(struct moe_system_info *info, int processes, double share, size_t most_bytes)
{
    if (info->cpu_quota)
        info->cpu_quota = moe_max(info->cpu_quota / processes, 1);
    info->available_bytes = (size_t)((double)info->available_bytes * share);
    if (most_bytes && most_bytes < info->available_bytes)
        info->available_bytes = most_bytes;
}
