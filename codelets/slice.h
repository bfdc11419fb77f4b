/* What the slice op's CPU and CUDA code work out from its keys. */
#pragma once

#include "codelets/op.h"

/* A row is `groups` groups of `stride` columns. Of each, `count` are kept, from `first` on. */
struct moe_columns {
    int groups, stride, first, count;
};

struct moe_columns moe_sliced_columns(const struct moe_stage *stage);
