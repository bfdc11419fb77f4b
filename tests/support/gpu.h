/* For the programs that test the engine on a GPU, real or emulated. */
#pragma once

#include "runtime/system/probe.h"
#include "tests/support/testing.h"

/* Ends the program as skipped, with the driver's reason, unless there is a GPU to use. */
static inline void require_gpu(void)
{
    struct moe_machine machine;
    struct moe_error error;
    if (!moe_probe_machine(&machine, 1, &error)) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
    if (machine.gpus.count == 0)
        exit(skip_all(machine.gpus.items->name));
}
