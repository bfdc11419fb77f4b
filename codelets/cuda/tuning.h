/* The launch constants that only a real card can settle. doc/gpu.md says what an H100 made of them.
 * MOE_CUDA_TUNING=name=value,... overrides them, and `check-gpu sweep` tries every value. */
#pragma once

#include "base/error.h"

enum moe_cuda_constant_id {
    MOE_STREAM_WARPS,       /* the most in a block that streams */
    MOE_STREAM_OUTPUTS,     /* of such a block, unless it quantizes them or has many neighbours */
    MOE_STREAM_ROWS,        /* the most for which a dense matrix streams */
    MOE_STREAM_EXPERT_ROWS, /* the same for experts, as a mean over them all */
    MOE_PREFETCH_BYTES,     /* that one prefetch is taken to bring; 0 for no prefetches */
    MOE_TILE_LEAD,          /* steps by which a tile's prefetch leads */
    MOE_WHOLE_TILES,        /* with fewer for each multiprocessor, a product has split tiles */
    MOE_ATTENTION_BLOCKS,   /* among which a row's context is shared; this alone changes bits */
    MOE_EARLY_START,        /* 1 for programmatic dependent launch, on a card that has it */
    MOE_CUDA_CONSTANTS,
};

struct moe_cuda_constant {
    const char *name;
    const char *load;     /* of check-gpu's, the one that shows it best */
    int count, values[4]; /* all that it may be; the first is the default */
};

extern const struct moe_cuda_constant moe_cuda_constants[MOE_CUDA_CONSTANTS];

/* Fills `values` with the defaults, and then with the settings in `text`, which may be NULL. */
bool moe_cuda_read_tuning(const char *text, int values[MOE_CUDA_CONSTANTS],
                          struct moe_error *error);
