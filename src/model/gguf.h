/* A GGUF file (version 2 or 3), mapped and validated: what it hands out lies within the file. */
#ifndef MOE_MODEL_GGUF_H
#define MOE_MODEL_GGUF_H

#include "base/format.h"
#include "base/table.h"
#include "model/mapping.h"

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

struct moe_gguf {
    const char *path;
    struct moe_mapping mapping;
    struct moe_gguf_value *values;
    struct moe_tensor *tensors;
    size_t value_count, tensor_count;
    struct moe_table value_index, tensor_index;
    struct moe_arena arena;
};

enum moe_gguf_part { MOE_GGUF_WHOLE, MOE_GGUF_METADATA };

struct moe_gguf *moe_gguf_open(const char *path, enum moe_gguf_part part, struct moe_error *error);
void moe_gguf_close(struct moe_gguf *file);

/* These return NULL when there is no such value, string or tensor. */
const struct moe_gguf_value *moe_gguf_value(const struct moe_gguf *file, const char *key);
const char *moe_gguf_text(const struct moe_gguf *file, const char *key);
const struct moe_tensor *moe_gguf_tensor(const struct moe_gguf *file, const char *name);

/* Element `index` of a value of any numeric or boolean type. NaN if there is no such number. */
double moe_gguf_number(const struct moe_gguf_value *value, size_t index);

/* Reads a string of an array and steps past it. `*at` starts as the array's `data`. */
struct moe_span moe_gguf_next_string(const uint8_t **at);

#endif
