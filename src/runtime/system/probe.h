/* Finds what the process may use of this machine: hwloc's view, narrowed by the control group's
 * limits; the GPUs; and what StarPU allows. */
#pragma once

#include "config/machine.h"

/* Describes a process that runs alone, and looks at no more than `most_gpus`. */
bool moe_probe_machine(struct moe_machine *machine, int most_gpus, struct moe_error *error);

/* Fills in the GPUs again. Looking at a GPU starts CUDA on it, which takes a moment. */
void moe_probe_gpus(struct moe_machine *machine, int most);
