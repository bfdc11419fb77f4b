/* StarPU aborts the process on some faults of its surroundings, so they are looked for first. */
#pragma once

#include "base/error.h"

/* Checks that those of StarPU's variables that take a number hold one. */
bool moe_check_starpu_variables(struct moe_error *error);

/* Checks that `count` more threads can run at once. */
bool moe_check_threads(int count, struct moe_error *error);
