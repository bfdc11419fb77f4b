/* A GGUF model in several files, named NAME-00001-of-0000N.gguf and so on. The first holds the
 * metadata, and each holds some of the tensors. */
#include <limits.h>
#include <string.h>

#include "loader/gguf.h"

enum { MAX_SHARDS = 99999 };

#define SUFFIX "-%05d-of-%05d.gguf"

struct shards {
    const char *stem;
    int stem_length, count;
    bool (*read)(struct moe_file *file, struct moe_error *error);
};

static double number_of(const struct moe_file *file, const char *key)
{
    return moe_gguf_number(moe_file_value(file, key), 0);
}

static bool name_shards(struct shards *shards, const struct moe_file *file, struct moe_error *error)
{
    double count = number_of(file, "split.count"), index = number_of(file, "split.no");
    if (!(count <= MAX_SHARDS && index >= 0 && index < count))
        return moe_fail(error, "%s: split.no is %g, but there are %g shards", file->path, index,
                        count);
    char suffix[32];
    int length = snprintf(suffix, sizeof suffix, SUFFIX, (int)index + 1, (int)count);
    shards->count = (int)count;
    shards->stem_length = (int)strlen(file->path) - length;
    return (shards->stem_length >= 0 && strcmp(file->path + shards->stem_length, suffix) == 0) ||
           moe_fail(error,
                    "%s: this is one of %d shards, and its name must end in %s for the "
                    "others to be found",
                    file->path, shards->count, suffix);
}

static struct moe_file *open_shard(const struct shards *shards, int index, struct moe_error *error)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s" SUFFIX, shards->stem_length, shards->stem, index + 1,
             shards->count);
    struct moe_file *file = moe_file_open(path, shards->read, error);
    if (file && number_of(file, "split.no") == index &&
        number_of(file, "split.count") == shards->count)
        return file;
    if (file)
        moe_error_set(error, false, "%s: its metadata says that it is another", path);
    moe_error_prepend(error, "shard %d of %d", index + 1, shards->count);
    moe_file_close(file);
    return NULL;
}

static bool join_shards(const struct shards *shards, struct moe_file *first,
                        struct moe_error *error)
{
    size_t total = first->tensor_count;
    struct moe_file *last = first;
    for (int i = 1; i < shards->count; i++) {
        if (!(last = last->next_shard = open_shard(shards, i, error)))
            return false;
        total += last->tensor_count;
    }
    const struct moe_file own = *first;
    bool ok = moe_file_reserve(first, total, error);
    for (const struct moe_file *shard = &own; shard; shard = shard->next_shard)
        for (size_t i = 0; ok && i < shard->tensor_count; i++)
            ok = moe_file_add(first, shard->tensors[i], error);
    double stated = number_of(first, "split.tensors.count");
    if (ok && stated >= 0 && stated != (double)total)
        ok = moe_fail(error, "the shards hold %zu tensors, but should hold %g", total, stated);
    return ok || moe_fail_in(error, "%s", first->path);
}

struct moe_file *moe_gguf_open(const char *path, enum moe_gguf_part part, struct moe_error *error)
{
    struct shards shards = {
        .stem = path, .read = part == MOE_GGUF_WHOLE ? moe_gguf_read : moe_gguf_read_metadata};
    struct moe_file *file = moe_file_open(path, shards.read, error);
    if (!file || !(number_of(file, "split.count") > 1))
        return file;
    bool named = name_shards(&shards, file, error);
    moe_file_close(file);
    file = named ? open_shard(&shards, 0, error) : NULL;
    if (!file || part == MOE_GGUF_METADATA || join_shards(&shards, file, error))
        return file;
    moe_file_close(file);
    return NULL;
}
