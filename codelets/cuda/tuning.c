#include "codelets/cuda/tuning.h"

#include <string.h>

// clang-format off
#define CONSTANT(text, shown_by, ...) {.name = (text), .load = (shown_by), \
    .count = sizeof((int[]){__VA_ARGS__}) / sizeof(int), .values = {__VA_ARGS__}}
// clang-format on

const struct moe_cuda_constant moe_cuda_constants[MOE_CUDA_CONSTANTS] = {
    [MOE_STREAM_WARPS] = CONSTANT("stream_warps", "decode", 8, 2, 4),
    [MOE_STREAM_OUTPUTS] = CONSTANT("stream_outputs", "decode", 8, 16, 32),
    [MOE_STREAM_ROWS] = CONSTANT("stream_rows", "sequences", 8, 1, 64),
    [MOE_STREAM_EXPERT_ROWS] = CONSTANT("stream_expert_rows", "sequences", 4, 1, 8),
    [MOE_PREFETCH_BYTES] = CONSTANT("prefetch_bytes", "decode", 64, 0, 32, 128),
    [MOE_TILE_LEAD] = CONSTANT("tile_lead", "prefill", 2, 1, 4),
    [MOE_WHOLE_TILES] = CONSTANT("whole_tiles", "prefill", 1, 0, 2, 4),
    [MOE_ATTENTION_BLOCKS] = CONSTANT("attention_blocks", "depth", 384, 32, 64),
    [MOE_EARLY_START] = CONSTANT("early_start", "decode", 1, 0),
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
