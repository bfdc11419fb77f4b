/* Drawing StarPU's own trace with StarVZ. */
#pragma once

#include "base/arena.h"

/* A line for the shell that draws the FxT trace in `folder`. */
const char *moe_starvz_command(const char *folder, struct moe_arena *arena,
                               struct moe_error *error);
