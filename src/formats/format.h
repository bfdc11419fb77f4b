/* The table of weight formats. */
#pragma once

#include "base/error.h"
#include "formats/layout.h"

struct moe_format {
    enum moe_format_id id;
    const char *name;
    int gguf_type; /* -1 if it has none */
    bool int8;     /* quantized, and so multiplied with int8 activations, not with floats */
    const struct moe_layout *layout;
};

extern const struct moe_format moe_formats[MOE_FORMAT_COUNT];

/* Bytes that mean nothing until a graph gives them scales. No op takes them. */
extern const struct moe_format moe_raw_bytes;

/* These two find only formats that GGUF has. */
const struct moe_format *moe_format_named(const char *name, struct moe_error *error);
const struct moe_format *moe_format_of_gguf(uint32_t type, struct moe_error *error);

/* The size of the blocks that hold `values` values. A last one that is not full counts whole. */
static inline size_t moe_format_bytes(const struct moe_format *format, size_t values)
{
    size_t block = (size_t)format->layout->values;
    return (values + block - 1) / block * (size_t)format->layout->bytes;
}

/* Reads `count` values of a row, from any column on. */
void moe_format_decode(const struct moe_format *format, const void *row, int column, int count,
                       float *values);

/* Writes whole blocks. */
void moe_format_encode(const struct moe_format *format, const float *values, int count, void *row);
