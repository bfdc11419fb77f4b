#include "runtime/core/topology.h"

#include <errno.h>
#include <string.h>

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
