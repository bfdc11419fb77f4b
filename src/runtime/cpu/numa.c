#include "runtime/cpu/numa.h"

#include <errno.h>
#include <hwloc.h>
#include <string.h>

#include "runtime/core/topology.h"

enum { LEAST_SHARE_BYTES = 64 << 10 };

void moe_each_numa_share(const struct moe_tensor *tensor, int numa_nodes, moe_numa_share_fn *visit,
                         void *user)
{
    size_t row_bytes = moe_format_bytes(tensor->format, tensor->columns);
    if (tensor->scaled || row_bytes * tensor->rows / numa_nodes < LEAST_SHARE_BYTES)
        return;
    for (size_t matrix = 0; matrix < (size_t)tensor->count; matrix++)
        for (int numa_node = 0; numa_node < numa_nodes; numa_node++) {
            int first = moe_numa_row(tensor->rows, numa_node, numa_nodes);
            int rows = moe_numa_row(tensor->rows, numa_node + 1, numa_nodes) - first;
            if (rows > 0)
                visit(moe_tensor_row(tensor, matrix * tensor->rows + first), rows * row_bytes,
                      numa_node, user);
        }
}

struct moving {
    hwloc_topology_t topology;
    int refusal; /* the first errno */
};

/* The binding is undone at once, since each would take an entry of the process's limited map. The
 * pages stay where they have gone. */
static void move(const void *data, size_t bytes, int numa_node, void *user)
{
    struct moving *work = user;
    hwloc_topology_t topology = work->topology;
    hwloc_nodeset_t node = hwloc_get_obj_by_type(topology, HWLOC_OBJ_NUMANODE, numa_node)->nodeset;
    if (work->refusal || moe_interrupted())
        return;
    if (hwloc_set_area_membind(topology, data, bytes, node, HWLOC_MEMBIND_BIND,
                               HWLOC_MEMBIND_BYNODESET | HWLOC_MEMBIND_MIGRATE) != 0)
        work->refusal = errno;
    hwloc_set_area_membind(topology, data, bytes, hwloc_topology_get_topology_nodeset(topology),
                           HWLOC_MEMBIND_DEFAULT, HWLOC_MEMBIND_BYNODESET);
}

void moe_move_weights(const struct moe_network *network, int numa_nodes)
{
    struct moe_error error;
    struct moving work = {.topology = moe_topology_open(&error)};
    if (!work.topology)
        return;
    for (int i = 0; i < network->tensor_count; i++) {
        if (network->tensors[i])
            moe_each_numa_share(network->tensors[i], numa_nodes, move, &work);
        moe_progress("placing", (i + 1.0) / network->tensor_count);
    }
    if (work.refusal)
        moe_warn("the weights cannot be moved to their NUMA nodes: %s", strerror(work.refusal));
    hwloc_topology_destroy(work.topology);
}
