/* Finds the GPU memory at which a model gets an expert cache of a given size. */
#pragma once

#include "tests/support/testing.h"

static inline bool has_room_for(const struct moe_model *model,
                                const struct moe_session_options *options, int slots)
{
    struct moe_error error;
    struct moe_session_info info;
    assert_ok(moe_session_preview(model, options, &info, &error), error);
    const struct moe_gpu_use *use = &info.gpus[0];
    return info.gpu_count > 0 && use->layers == moe_model_info(model)->layers &&
           (use->slots >= slots || use->resident_experts >= slots);
}

/* The least `gpu_memory` that holds every layer and `slots` experts. It bisects, since each preview
 * queries the driver. */
static inline size_t budget_for_slots(const struct moe_model *model,
                                      struct moe_session_options options, int slots)
{
    enum { PRECISION = 2 << 10, ROOM_FOR_BUFFERS = 1 << 30 };
    size_t too_little = 0, enough = moe_model_info(model)->file_bytes + ROOM_FOR_BUFFERS;
    while (enough - too_little > PRECISION) {
        options.gpu_memory = too_little + (enough - too_little) / 2;
        if (has_room_for(model, &options, slots))
            enough = options.gpu_memory;
        else
            too_little = options.gpu_memory;
    }
    return enough;
}
