/* The keys of the convolution op. Its state is the inputs before the present one, oldest first:
 * [taps - 1][channel]. */
#pragma once

#include "codelets/op.h"

enum { WEIGHT };
enum { ACTIVATION };
enum { MOST_TAPS = 8 };

static inline int moe_convolution_taps(const struct moe_stage *stage)
{
    return stage->weights[WEIGHT].matrix.rows;
}

static inline size_t moe_convolution_page_bytes(const struct moe_stage *stage)
{
    return (moe_convolution_taps(stage) - 1) * sizeof(float) * stage->out.width;
}
