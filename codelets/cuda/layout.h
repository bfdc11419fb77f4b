/* How weights lie on a GPU, and the host's code that lays them out so. A row holds the bodies of
 * all its blocks and then the rest of each, since a GGUF block is not aligned for wide loads. */
#ifndef MOE_CODELETS_CUDA_LAYOUT_H
#define MOE_CODELETS_CUDA_LAYOUT_H

#include "codelets/op.h"

enum { MOE_CUDA_STEP = 128 }; /* rows of int8 are padded with zeros to a multiple of this */

/* From one row to the next; 0 for an absent tensor. */
size_t moe_cuda_row_bytes(const struct moe_tensor *tensor);

void moe_cuda_lay_out(const struct moe_tensor *tensor, size_t first, size_t rows, uint8_t *out);

/* One expert of a stage is its matrix of each `per_expert` weight, end to end. Their rows are
 * numbered together. */
int moe_cuda_expert_rows(const struct moe_stage *stage);
size_t moe_cuda_expert_offset(const struct moe_stage *stage, int row);
size_t moe_cuda_expert_bytes(const struct moe_stage *stage);

struct moe_expert_rows {
    int expert, first, end;
};

/* As many rows from `first` on as fit in `bytes`, but at least one. */
struct moe_expert_rows moe_cuda_expert_packet(const struct moe_stage *stage, int expert, int first,
                                              size_t bytes);

void moe_cuda_lay_out_expert(const struct moe_stage *stage, struct moe_expert_rows rows,
                             uint8_t *out);

#endif
