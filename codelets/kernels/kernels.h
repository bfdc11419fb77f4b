/* The CPU kernels, as one table for each instruction set. They take plain pointers.
 *
 * Every kernel keeps the invariance rule: a result depends on the values that define it, never on
 * which other rows or outputs were in the same call. So each sum has one order, and the code is
 * compiled with -ffp-contract=off, lest two copies of a loop round differently. */
#pragma once

#include "codelets/kernels/activation.h"
#include "codelets/kernels/int16.h"
#include "formats/format.h"

enum {
    MOE_MOST_TILE_ROWS = 384,
    MOE_LIFT = 128,       /* makes any int8 weight unsigned */
    MOE_STATE_STRIP = 32, /* columns of a scan's state that go through a step together */
};

/* Activations quantized to int8: value = scale * q, with |q| <= 127. A block is one cache line. */
struct moe_quant {
    int8_t q[MOE_QUANT_BLOCK];
    float scale;
    /* The sums of all of q, of its first half, and of its second. */
    struct moe_quant_sum {
        float sum;    /* for weights that have an offset */
        int32_t lift; /* -MOE_LIFT * sum, for weights that were made unsigned */
    } sums[3];
    int32_t unused;
};

/* out[row][output] = inputs[row] . weights[output] */
struct moe_matmul_tile {
    const struct moe_format *format;
    const uint8_t *weights;
    size_t weight_stride; /* bytes from one output's weights to the next's */
    int outputs;
    int depth; /* at least 1. Only a block of 32 may be cut short, and then counts whole */
    const void *const *inputs; /* moe_quant blocks for an int8 format, else floats */
    int rows;
    float *out;
    size_t out_stride;   /* in floats */
    const uint8_t *next; /* the weights that will be read next, to be prefetched */
};

/* As in codelets/scan/scan.h. */
struct moe_scan_factors {
    float decay, gain, damping, scale, skip;
};

/* One row's step, for a strip of one head's state. */
struct moe_scan_step {
    float *state;       /* [depth][MOE_STATE_STRIP] */
    int depth, columns; /* `value` and `out` have `columns` items */
    const float *key, *query, *value;
    float *out;
    struct moe_scan_factors factors;
    size_t ahead; /* bytes from this row's key, query and value to the next row's */
};

struct moe_kernels {
    const char *name;
    /* A block with a NaN or an infinity gets a scale that is not finite. */
    void (*quantize)(const float *values, struct moe_quant *blocks, int count);
    /* Call these three through moe_multiply_tile. The last is for one row. */
    void (*matmul_floats)(const struct moe_matmul_tile *tile);
    void (*matmul_int8)(const struct moe_matmul_tile *tile);
    void (*matvec_int8)(const struct moe_matmul_tile *tile);
    /* The result replaces `up`. A NaN in either gives a NaN. */
    void (*activate)(const struct moe_activation *activation, const float *gate, float *up,
                     int count);
    /* Rounds values to levels, which are padded with zeros to whole strips. Returns their scale,
     * from moe_levels_scale. */
    float (*round_to_levels)(const float *values, int count, int largest_level, int16_t *levels);
    void (*widen)(const struct moe_widening *widening);
    /* Transposes a block's pair matrix with `width` columns into one with a column for each
     * position. */
    void (*values_to_keys)(const int16_t *values, int width, int16_t *keys);
    void (*pair_product)(const struct moe_pair_product *product);
    void (*weigh)(struct moe_weighing *weighing);
    void (*scan_step)(const struct moe_scan_step *step);
};

/* Fills the table with a named set, or for NULL with MOE_SCHED_ISA's or else the fastest. */
bool moe_kernels_select(struct moe_kernels *kernels, const char *name, struct moe_error *error);

/* The reference fills the whole table; each other set overrides what it does faster. */
void moe_kernels_scalar(struct moe_kernels *kernels);
void moe_kernels_avx2(struct moe_kernels *kernels);
void moe_kernels_avxvnni(struct moe_kernels *kernels);
void moe_kernels_avx512bw(struct moe_kernels *kernels);
void moe_kernels_avx512(struct moe_kernels *kernels);
void moe_kernels_neon(struct moe_kernels *kernels);

static inline void moe_multiply_tile(const struct moe_kernels *kernels,
                                     const struct moe_matmul_tile *tile)
{
    if (!tile->format->int8)
        kernels->matmul_floats(tile);
    else if (tile->rows == 1)
        kernels->matvec_int8(tile);
    else
        kernels->matmul_int8(tile);
}

static inline void moe_quant_set_sums(struct moe_quant *block, int first_half, int second_half)
{
    const int sums[] = {first_half + second_half, first_half, second_half};
    for (int i = 0; i < 3; i++) {
        block->sums[i].sum = (float)sums[i];
        block->sums[i].lift = -MOE_LIFT * sums[i];
    }
}
