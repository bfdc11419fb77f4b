/* Finds the GPU memory at which a model gets an expert cache of a given size. */
#pragma once

#include "engine/engine.h"
#include "tests/support/testing.h"

/* What the first GPU would hold for a session; zeros if none would be used. */
static inline struct moe_gpu_use preview_gpu(const struct moe_model *model,
                                             const struct moe_session_options *options)
{
    struct moe_error error;
    struct moe_settings settings = moe_settings_of(model, options);
    struct moe_config *config = moe_preview(model, &settings, NULL, &error);
    assert_ok(config, error);
    struct moe_gpu_use use = config->placement.gpus[0];
    moe_config_free(config);
    return use;
}

static inline bool has_room_for(const struct moe_model *model,
                                const struct moe_session_options *options, int slots)
{
    struct moe_gpu_use use = preview_gpu(model, options);
    return use.layers == moe_model_info(model)->layers &&
           (use.slots >= slots || use.resident_experts >= slots);
}

/* The least `gpu_memory` that holds every layer and `slots` experts, by bisection, since each
 * preview queries the driver. */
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
