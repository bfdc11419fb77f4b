/* The reference code for quantized blocks: plain loops over a layout. */
#pragma once

#include "formats/layout.h"

/* weight = scale * level + offset, with a scale and an offset for each half */
struct moe_unpacked {
    int8_t levels[MOE_QUANT_BLOCK];
    float scales[2], offsets[2];
};

/* The weights of a row from `column`, a multiple of MOE_QUANT_BLOCK. */
void moe_unpack(const struct moe_layout *layout, const uint8_t *row, int column,
                struct moe_unpacked *out);

/* Makes one block. The rounding is plain, for synthetic weights: a real model deserves a
 * quantizer. */
void moe_pack(const struct moe_layout *layout, const float *values, uint8_t *block);

/* ---- The same for the formats that have a codebook, in codebook.c ---- */

/* The weights of a block from `first`, a multiple of MOE_QUANT_BLOCK. */
void moe_codebook_unpack(const struct moe_layout *layout, const uint8_t *block, int first,
                         struct moe_unpacked *out);

/* `block` must be zeros. */
void moe_codebook_pack(const struct moe_layout *layout, const float *values, uint8_t *block);
