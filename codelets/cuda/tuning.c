#include "codelets/cuda/tuning.h"

#include <string.h>

const struct moe_cuda_constant moe_cuda_constants[MOE_CUDA_CONSTANTS] = {
    [MOE_STREAM_WARPS] = {"stream_warps", "decode", 3, {8, 2, 4}},
    [MOE_STREAM_OUTPUTS] = {"stream_outputs", "decode", 3, {8, 16, 32}},
    [MOE_STREAM_ROWS] = {"stream_rows", "sequences", 3, {8, 1, 64}},
    [MOE_STREAM_EXPERT_ROWS] = {"stream_expert_rows", "sequences", 3, {4, 1, 8}},
    [MOE_PREFETCH_BYTES] = {"prefetch_bytes", "decode", 4, {64, 0, 32, 128}},
    [MOE_TILE_LEAD] = {"tile_lead", "prefill", 3, {2, 1, 4}},
    [MOE_WHOLE_TILES] = {"whole_tiles", "prefill", 4, {1, 0, 2, 4}},
    [MOE_ATTENTION_BLOCKS] = {"attention_blocks", "depth", 3, {384, 32, 64}},
    [MOE_EARLY_START] = {"early_start", "decode", 2, {1, 0}},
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
