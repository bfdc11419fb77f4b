/* How weights lie on a GPU, and the host's code that lays them out so.
 *
 * A GGUF block is not aligned for wide loads, so a quantized row holds the bodies of all its blocks
 * and then the rest of each. Neighbouring threads read neighbouring rows, so eight rows make a
 * *band*, in which their quads of 16 bytes are interleaved:
 *
 *     quad 0 of rows 0 to 7 | quad 1 of rows 0 to 7 | ...
 *
 * A band of floats is one row. Rows are padded with zeros, and a matrix with rows of zeros. */
#pragma once

#include "codelets/op.h"

enum {
    MOE_CUDA_STEP = 128, /* quantized rows are padded to whole steps: see step.cuh */
    MOE_CUDA_BAND = 8,
};

/* Both are 0 for an absent tensor. The bands are counted in one matrix. */
size_t moe_cuda_band_bytes(const struct moe_tensor *tensor);
int moe_cuda_bands(const struct moe_tensor *tensor);

/* Bands are numbered through all of a tensor's matrices. */
void moe_cuda_lay_out(const struct moe_tensor *tensor, size_t first, size_t bands, uint8_t *out);

/* One expert of a stage is its matrix of each `per_expert` weight, end to end. Their bands are
 * numbered together. */
int moe_cuda_expert_bands(const struct moe_stage *stage);
size_t moe_cuda_expert_offset(const struct moe_stage *stage, int band);
size_t moe_cuda_expert_bytes(const struct moe_stage *stage);

struct moe_expert_bands {
    int expert, first, end;
};

/* As many bands from `first` on as fit in `bytes`, but at least one. */
struct moe_expert_bands moe_cuda_expert_packet(const struct moe_stage *stage, int expert, int first,
                                               size_t bytes);

void moe_cuda_lay_out_expert(const struct moe_stage *stage, struct moe_expert_bands bands,
                             uint8_t *out);
