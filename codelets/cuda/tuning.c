#include "codelets/cuda/tuning.h"

#include <string.h>

const struct moe_cuda_constant moe_cuda_constants[MOE_CUDA_CONSTANTS] = {
    [MOE_STREAM_WARPS] = {.name = "stream_warps",
                          .load = "decode",
                          .count = 3,
                          .values = {8, 2, 4}},
    [MOE_STREAM_OUTPUTS] = {.name = "stream_outputs",
                            .load = "decode",
                            .count = 3,
                            .values = {8, 16, 32}},
    [MOE_STREAM_ROWS] = {.name = "stream_rows",
                         .load = "sequences",
                         .count = 3,
                         .values = {8, 1, 64}},
    [MOE_STREAM_EXPERT_ROWS] = {.name = "stream_expert_rows",
                                .load = "sequences",
                                .count = 3,
                                .values = {4, 1, 8}},
    [MOE_PREFETCH_BYTES] = {.name = "prefetch_bytes",
                            .load = "decode",
                            .count = 4,
                            .values = {64, 0, 32, 128}},
    [MOE_TILE_LEAD] = {.name = "tile_lead", .load = "prefill", .count = 3, .values = {2, 1, 4}},
    [MOE_WHOLE_TILES] = {.name = "whole_tiles",
                         .load = "prefill",
                         .count = 4,
                         .values = {1, 0, 2, 4}},
    [MOE_ATTENTION_BLOCKS] = {.name = "attention_blocks",
                              .load = "depth",
                              .count = 3,
                              .values = {384, 32, 64}},
    [MOE_EARLY_START] = {.name = "early_start", .load = "decode", .count = 2, .values = {1, 0}},
};

static bool read_setting(const char *text, int length, int *values, struct moe_error *error)
{
    for (int id = 0; id < MOE_CUDA_CONSTANTS; id++) {
        const struct moe_cuda_constant *constant = &moe_cuda_constants[id];
        for (const int *value = constant->values; value < constant->values + constant->count;
             value++) {
            char setting[64];
            if (snprintf(setting, sizeof setting, "%s=%d", constant->name, *value) == length &&
                memcmp(setting, text, length) == 0) {
                values[id] = *value;
                return true;
            }
        }
    }
    return moe_fail_usage(error,
                          "MOE_CUDA_TUNING has '%.*s'; the names and the values that each takes "
                          "are under \"Launch constants\" in doc/gpu.md",
                          length, text);
}

bool moe_cuda_read_tuning(const char *text, int values[MOE_CUDA_CONSTANTS], struct moe_error *error)
{
    for (int id = 0; id < MOE_CUDA_CONSTANTS; id++)
        values[id] = moe_cuda_constants[id].values[0];
    while (text && *(text += strspn(text, ", "))) {
        int length = (int)strcspn(text, ", ");
        if (!read_setting(text, length, values, error))
            return false;
        text += length;
    }
    return true;
}
