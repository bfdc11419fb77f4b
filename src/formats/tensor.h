/* Tensors, as a file holds them or as they are assembled from several that it holds. */
#pragma once

#include "formats/format.h"

enum { MOE_MOST_SCALED_COLUMNS = 1 << 17, MOE_MOST_GATHERED_BYTES = 2 * MOE_MOST_SCALED_COLUMNS };

/* `count` matrices of `rows` rows of `columns` values. A vector is one row. Functions number the
 * rows of all matrices together. */
struct moe_tensor {
    const char *name;
    const struct moe_format *format;
    int columns, rows, count;
    const void *data;
    size_t bytes;
    int rank;                        /* as the file states it */
    const void *const *matrices;     /* where each begins, if they lie apart; else NULL */
    const struct moe_scaled *scaled; /* for INT4 and INT8; else NULL */
};

/* Integers whose scales lie in other tensors: weight = (code - zero point) * scale. At 4 bits, the
 * low half of a byte comes first, in codes and in zero points. Kernels never see this form: a few
 * rows at a time are gathered into blocks of the tensor's format. */
struct moe_scaled {
    const uint8_t *codes;
    const struct moe_tensor *scales;
    const uint8_t *zero_points; /* NULL for the middle code */
    int bits;
    int block; /* columns that share a scale: a multiple of MOE_HALF_BLOCK, or all of a row */
    /* The zero points from one row to the next. Where a row has one zero point, two rows may share
     * a byte. */
    size_t zero_point_stride;
    int zero_points_padded; /* unused ones that end each matrix */
};

/* Where a row begins. The tensor must not be `scaled`. */
static inline const uint8_t *moe_tensor_row(const struct moe_tensor *tensor, size_t row)
{
    size_t row_bytes = moe_format_bytes(tensor->format, (size_t)tensor->columns);
    if (tensor->matrices)
        return (const uint8_t *)tensor->matrices[row / tensor->rows] +
               row % tensor->rows * row_bytes;
    return (const uint8_t *)tensor->data + row * row_bytes;
}

/* Writes a row of a `scaled` tensor as blocks of its format. */
void moe_tensor_gather(const struct moe_tensor *tensor, size_t index, uint8_t *out);

/* Reads `count` values of a row of any tensor, from any column on. */
void moe_tensor_read(const struct moe_tensor *tensor, size_t row, int column, int count,
                     float *values);
