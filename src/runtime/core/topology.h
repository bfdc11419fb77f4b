/* hwloc's view of the machine. */
#pragma once

#include <hwloc.h>

#include "base/error.h"

/* The part of the machine that this thread may run on. The caller destroys it. */
struct hwloc_topology *moe_topology_open(struct moe_error *error);
