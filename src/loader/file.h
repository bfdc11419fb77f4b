/* A file of tensors, mapped and validated: every tensor and value lies within the mapping. */
#pragma once

#include "base/table.h"
#include "formats/tensor.h"
#include "loader/mapping.h"

enum { MOE_MAX_ENTRIES = 1 << 20, MOE_MAX_DIMENSION = 1 << 24, MOE_MAX_RANK = 4 };

struct moe_file {
    const char *path;
    struct moe_mapping mapping;
    struct moe_gguf_value *values; /* only GGUF has any */
    struct moe_tensor *tensors;    /* with those of later shards */
    size_t value_count, tensor_count;
    struct moe_table value_index, tensor_index;
    struct moe_file *next_shard;
    struct moe_arena arena;
};

/* Maps a file, and reads it with `read`. An error gets the path. */
struct moe_file *moe_file_open(const char *path,
                               bool (*read)(struct moe_file *, struct moe_error *),
                               struct moe_error *error);
void moe_file_close(struct moe_file *file);

/* These three cover all shards. The last fails if one has been written to since it was opened. */
size_t moe_file_bytes(const struct moe_file *file);
bool moe_file_holds(const struct moe_file *file, const void *data);
bool moe_file_check_unchanged(const struct moe_file *file, struct moe_error *error);

struct moe_file_place {
    int shard; /* from 0; or -1 for memory that is in none */
    size_t offset;
};

struct moe_file_place moe_file_locate(const struct moe_file *file, const void *data);

/* A hash of the first shard's header, and of samples of all shards. The samples are read from the
 * files, so no page of weights enters the mapping. */
bool moe_file_fingerprint(const struct moe_file *file, uint64_t *hash, struct moe_error *error);

/* These return NULL when there is no such value or tensor. */
const struct moe_gguf_value *moe_file_value(const struct moe_file *file, const char *key);
const struct moe_tensor *moe_file_tensor(const struct moe_file *file, const char *name);

/* ---- For readers ---- */

/* Empties the list of tensors, and makes room for `most`. */
bool moe_file_reserve(struct moe_file *file, size_t most, struct moe_error *error);
bool moe_file_add(struct moe_file *file, struct moe_tensor tensor, struct moe_error *error);

/* Checks the extents, of which the columns come first, and sizes a tensor that has its format. */
bool moe_tensor_set_shape(struct moe_tensor *tensor, const uint64_t *extents, uint64_t rank,
                          struct moe_error *error);
