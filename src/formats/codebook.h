/* The reference code for the formats that have a codebook. blocks.h has the rest. */
#pragma once

#include "formats/blocks.h"

/* The weights of a block from `first`, a multiple of MOE_QUANT_BLOCK. */
void moe_codebook_unpack(const struct moe_layout *layout, const uint8_t *block, int first,
                         struct moe_unpacked *out);

/* Into a block of zeros. */
void moe_codebook_pack(const struct moe_layout *layout, const float *values, uint8_t *block);
