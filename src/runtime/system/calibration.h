/* The folder of StarPU's performance models and bus measurements.
 *
 * StarPU writes these files in place and aborts on one that is cut short, so a full disk, or two
 * runs at once, would break every later run. StarPU therefore works in a private copy, and what it
 * has changed goes back a whole file at a time. A saved file is used only if it matches the
 * checksum in NAME~sum beside it. */
#pragma once

#include "base/error.h"

/* Makes the private copy, and points StarPU at it. Each number of GPUs has a subfolder, since
 * StarPU measures the bus again whenever the number of GPUs differs from the last time. */
bool moe_calibration_open(int gpus, struct moe_error *error);

/* Whether StarPU will not have to measure the bus, as far as can be told. */
bool moe_calibration_has_bus(void);

/* Saves what it can, and removes the copy. To be called once StarPU has stopped. */
void moe_calibration_close(void);
