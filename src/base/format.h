/* The table of weight formats, and tensors stored in them. */
#ifndef MOE_BASE_FORMAT_H
#define MOE_BASE_FORMAT_H

#include "base/error.h"

enum moe_format_id { MOE_F32, MOE_F16, MOE_BF16, MOE_Q8_0, MOE_FORMAT_COUNT };

struct moe_format {
    enum moe_format_id id;
    const char *name;
    uint32_t gguf_type;
    int block_values, block_bytes;
    bool int8; /* multiplied with int8 activations, not with floats */
    /* Both take a whole number of blocks. */
    void (*decode)(const void *blocks, float *values, int count);
    void (*encode)(const float *values, void *blocks, int count);
};

extern const struct moe_format moe_formats[MOE_FORMAT_COUNT];

/* value = scale * q */
struct moe_q8_0 {
    uint16_t scale; /* f16 */
    int8_t q[32];
};

const struct moe_format *moe_format_named(const char *name, struct moe_error *error);
const struct moe_format *moe_format_of_gguf(uint32_t type, struct moe_error *error);

static inline size_t moe_format_bytes(const struct moe_format *format, size_t values)
{
    return values / (size_t)format->block_values * (size_t)format->block_bytes;
}

/* `count` matrices of `rows` rows of `columns` values. A vector is one row. */
struct moe_tensor {
    const char *name;
    const struct moe_format *format;
    int columns, rows, count;
    const void *data;
    size_t bytes;
};

static inline const uint8_t *moe_tensor_row(const struct moe_tensor *tensor, size_t row)
{
    return (const uint8_t *)tensor->data +
           row * moe_format_bytes(tensor->format, (size_t)tensor->columns);
}

#endif
