#include "loader/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "loader/gguf.h"

struct moe_file *moe_file_open(const char *path,
                               bool (*read)(struct moe_file *, struct moe_error *),
                               struct moe_error *error)
{
    struct moe_file *file = moe_calloc(1, sizeof *file, error);
    if (!file)
        return NULL;
    file->path = moe_arena_text(&file->arena, path, strlen(path), error);
    if (file->path && moe_mapping_open(&file->mapping, path, error) && read(file, error))
        return file;
    moe_error_prepend(error, "%s", path);
    moe_file_close(file);
    return NULL;
}

void moe_file_close(struct moe_file *file)
{
    while (file) {
        struct moe_file *next = file->next_shard;
        moe_mapping_close(&file->mapping);
        moe_arena_free(&file->arena);
        free(file);
        file = next;
    }
}

size_t moe_file_bytes(const struct moe_file *file)
{
    size_t bytes = 0;
    for (; file; file = file->next_shard)
        bytes += file->mapping.size;
    return bytes;
}

struct moe_file_place moe_file_locate(const struct moe_file *file, const void *data)
{
    for (int shard = 0; file; file = file->next_shard, shard++) {
        size_t offset = (uintptr_t)data - (uintptr_t)file->mapping.data;
        if (offset < file->mapping.size)
            return (struct moe_file_place){.shard = shard, .offset = offset};
    }
    return (struct moe_file_place){.shard = -1};
}

bool moe_file_holds(const struct moe_file *file, const void *data)
{
    return moe_file_locate(file, data).shard >= 0;
}

bool moe_file_check_unchanged(const struct moe_file *file, struct moe_error *error)
{
    for (; file; file = file->next_shard)
        if (moe_mapping_has_changed(&file->mapping))
            return moe_fail(error,
                            "the model's file %s was overwritten while in use; start again, and "
                            "another time replace it with mv, not cp",
                            basename(file->path));
    return true;
}

static bool add_samples(const struct moe_file *file, uint64_t *hash, struct moe_error *error)
{
    enum { SAMPLES = 256, SAMPLE_BYTES = 16 << 10 };
    size_t size = file->mapping.size, step = size / SAMPLES;
    step = step > SAMPLE_BYTES ? step : SAMPLE_BYTES;
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
    ssize_t count = descriptor < 0 ? -1 : 0;
    if (descriptor >= 0)
        posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
    for (size_t at = 0; count >= 0 && at < size; at += step) {
        char sample[SAMPLE_BYTES];
        if ((count = pread(descriptor, sample, sizeof sample, (off_t)at)) > 0)
            *hash = moe_hash(*hash, sample, count);
    }
    bool ok = count >= 0 || moe_fail(error, "cannot read %s: %s", file->path, strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    return ok;
}

bool moe_file_fingerprint(const struct moe_file *file, uint64_t *hash, struct moe_error *error)
{
    size_t header = file->mapping.size;
    for (size_t i = 0; i < file->tensor_count; i++)
        if ((uintptr_t)file->tensors[i].data - (uintptr_t)file->mapping.data < header)
            header = (uintptr_t)file->tensors[i].data - (uintptr_t)file->mapping.data;
    *hash = moe_hash(MOE_HASH_START, file->mapping.data, header);
    for (; file; file = file->next_shard)
        if (!add_samples(file, hash, error))
            return false;
    return true;
}

const struct moe_gguf_value *moe_file_value(const struct moe_file *file, const char *key)
{
    int32_t index = file->value_count ? moe_table_find(&file->value_index, key, strlen(key)) : -1;
    return index < 0 ? NULL : &file->values[index];
}

const struct moe_tensor *moe_file_tensor(const struct moe_file *file, const char *name)
{
    int32_t index = moe_table_find(&file->tensor_index, name, strlen(name));
    return index < 0 ? NULL : &file->tensors[index];
}

bool moe_file_reserve(struct moe_file *file, size_t most, struct moe_error *error)
{
    if (most > MOE_MAX_ENTRIES)
        return moe_fail(error, "there are %zu tensors; the most is %d", most, MOE_MAX_ENTRIES);
    file->tensor_count = 0;
    file->tensors = moe_new(&file->arena, struct moe_tensor, most, error);
    return file->tensors && moe_table_init(&file->tensor_index, most, &file->arena, error);
}

bool moe_file_add(struct moe_file *file, struct moe_tensor tensor, struct moe_error *error)
{
    if (!moe_table_add(&file->tensor_index, tensor.name, strlen(tensor.name),
                       (int32_t)file->tensor_count))
        return moe_fail(error, "tensor '%.200s' appears twice", tensor.name);
    file->tensors[file->tensor_count++] = tensor;
    return true;
}

bool moe_tensor_set_shape(struct moe_tensor *tensor, const uint64_t *extents, uint64_t rank,
                          struct moe_error *error)
{
    uint64_t all[MOE_MAX_RANK] = {1, 1, 1, 1};
    if (rank > MOE_MAX_RANK)
        return moe_fail(error, "it has %" PRIu64 " dimensions; the most is %d", rank, MOE_MAX_RANK);
    for (uint64_t i = 0; i < rank; i++) {
        all[i] = extents[i];
        if (all[i] == 0 || all[i] > MOE_MAX_DIMENSION)
            return moe_fail(error, "dimension %" PRIu64 " is outside 1 to %d", all[i],
                            MOE_MAX_DIMENSION);
    }
    if (all[2] * all[3] > MOE_MAX_DIMENSION)
        return moe_fail(error, "it stacks more than %d matrices", MOE_MAX_DIMENSION);
    const struct moe_format *format = tensor->format;
    if (all[0] % (uint64_t)format->layout->values)
        return moe_fail(error, "rows of %" PRIu64 " values are not whole %s blocks of %d", all[0],
                        format->name, format->layout->values);
    tensor->rank = (int)rank;
    tensor->columns = (int)all[0];
    tensor->rows = (int)all[1];
    tensor->count = (int)(all[2] * all[3]);
    tensor->bytes = moe_size_mul(moe_format_bytes(format, all[0]), all[1] * all[2] * all[3]);
    return true;
}
