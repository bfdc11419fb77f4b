/* Finding a scheduling policy by its name. */
#pragma once

#include <starpu.h>

#include "base/error.h"

/* Returns a policy from the library that STARPU_SCHED_LIB names, or else the project's own or one
 * of StarPU's. The policy lasts as long as the process. */
struct starpu_sched_policy *moe_find_policy(const char *name, struct moe_error *error);
