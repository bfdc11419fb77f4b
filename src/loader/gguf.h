/* GGUF files, of version 2 or 3, and their metadata. */
#pragma once

#include "loader/file.h"

enum { MOE_GGUF_ALIGNMENT = 32 }; /* of tensor data, unless general.alignment says otherwise */

enum moe_gguf_type {
    MOE_GGUF_U8,
    MOE_GGUF_I8,
    MOE_GGUF_U16,
    MOE_GGUF_I16,
    MOE_GGUF_U32,
    MOE_GGUF_I32,
    MOE_GGUF_F32,
    MOE_GGUF_BOOL,
    MOE_GGUF_STRING,
    MOE_GGUF_ARRAY,
    MOE_GGUF_U64,
    MOE_GGUF_I64,
    MOE_GGUF_F64,
    MOE_GGUF_TYPE_COUNT
};

/* A metadata value. A scalar is `count` 1 and not `is_array`. */
struct moe_gguf_value {
    const char *key;
    enum moe_gguf_type type; /* of the elements */
    bool is_array;
    size_t count;
    const uint8_t *data;
    const char *text; /* of a single string, else NULL */
};

/* For moe_file_open. Each reads just the one file. */
bool moe_gguf_read(struct moe_file *file, struct moe_error *error);
bool moe_gguf_read_metadata(struct moe_file *file, struct moe_error *error);

enum moe_gguf_part { MOE_GGUF_WHOLE, MOE_GGUF_METADATA };

/* Opens a model from its one file, or from any of its shards. */
struct moe_file *moe_gguf_open(const char *path, enum moe_gguf_part part, struct moe_error *error);

/* NULL when there is no such string. */
const char *moe_file_text(const struct moe_file *file, const char *key);

/* Element `index` of a value of any numeric or boolean type. NaN if there is no such number. */
double moe_gguf_number(const struct moe_gguf_value *value, size_t index);

/* Reads a string of an array and steps past it. `*at` starts as the array's `data`. */
struct moe_span moe_gguf_next_string(const uint8_t **at);
