#include "loader/mapping.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"

static bool map_descriptor(struct moe_mapping *mapping, int descriptor, struct moe_error *error)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return moe_fail(error, "%s", strerror(errno));
    if (S_ISDIR(status.st_mode))
        return moe_fail(error,
                        "this is a folder, not a file; a model that is a folder of safetensors "
                        "must be converted to GGUF first");
    if (!S_ISREG(status.st_mode))
        return moe_fail(error, "this is a pipe or a device; a model must be a regular file");
    if (status.st_size == 0)
        return moe_fail(error, "the file is empty");
    void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (data == MAP_FAILED)
        return moe_fail(error, "cannot map its %s: %s", moe_size_text(status.st_size).text,
                        strerror(errno));
    /* A hint, for pages that are not yet cached. The hint must come before any of them is read. */
    madvise(data, (size_t)status.st_size, MADV_HUGEPAGE);
    *mapping = (struct moe_mapping){.data = data,
                                    .size = (size_t)status.st_size,
                                    .descriptor = descriptor,
                                    .inode = status.st_ino,
                                    .modified = status.st_mtim,
                                    .status_changed = status.st_ctim};
    return true;
}

bool moe_mapping_open(struct moe_mapping *mapping, const char *path, struct moe_error *error)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return moe_fail(error, "%s", strerror(errno));
    bool ok = map_descriptor(mapping, descriptor, error);
    if (!ok)
        close(descriptor);
    return ok;
}

void moe_mapping_close(struct moe_mapping *mapping)
{
    if (mapping->data) {
        munmap((void *)mapping->data, mapping->size);
        close(mapping->descriptor);
    }
    *mapping = (struct moe_mapping){0};
}

/* A network's file system refuses the question once the file has been replaced there. */
bool moe_mapping_has_changed(const struct moe_mapping *mapping)
{
    struct stat status;
    return fstat(mapping->descriptor, &status) != 0 || (size_t)status.st_size != mapping->size ||
           status.st_mtim.tv_sec != mapping->modified.tv_sec ||
           status.st_mtim.tv_nsec != mapping->modified.tv_nsec;
}

/* NULL if the file has none of these signs. A sign at offset 0 may follow white space. */
static const char *guess_contents(const struct moe_mapping *mapping)
{
    static const struct {
        size_t offset;
        const char *start, *guess;
    } signs[] = {
        {.offset = 0,
         .start = "version https://git-lfs",
         .guess = "a Git LFS pointer; fetch the real file with git lfs pull"},
        {.offset = 8, .start = "{\"", .guess = "a safetensors file; convert it to GGUF first"},
        {.offset = 0, .start = "<", .guess = "an HTML page, as a failed download leaves"},
        {.offset = 0, .start = "{", .guess = "JSON text, as a failed download leaves"},
        {.offset = 0, .start = "GGUF", .guess = "a GGUF file"},
        {.offset = 0, .start = "PK", .guess = "a zip archive or a PyTorch checkpoint"},
        {.offset = 0, .start = "\x1f\x8b", .guess = "compressed with gzip"},
        {.offset = 0, .start = "tjgg", .guess = "in GGML's old format"},
        {.offset = 0, .start = "lmgg", .guess = "in GGML's old format"},
    };
    size_t blank = 0;
    while (blank < mapping->size && blank < 64 && isspace(mapping->data[blank]))
        blank++;
    for (int i = 0; i < MOE_COUNT(signs); i++) {
        size_t at = signs[i].offset ? signs[i].offset : blank, length = strlen(signs[i].start);
        if (at + length <= mapping->size && memcmp(mapping->data + at, signs[i].start, length) == 0)
            return signs[i].guess;
    }
    return NULL;
}

bool moe_mapping_refuse(const struct moe_mapping *mapping, const char *format,
                        struct moe_error *error)
{
    const char *guess = guess_contents(mapping);
    return guess ? moe_fail(error, "not a %s file: it seems to be %s", format, guess)
                 : moe_fail(error, "not a %s file", format);
}

bool moe_mapping_ends_blank(const struct moe_mapping *mapping)
{
    const size_t enough = 1 << 20;
    size_t zeros = 0;
    while (zeros < enough && zeros < mapping->size && !mapping->data[mapping->size - 1 - zeros])
        zeros++;
    return zeros == enough;
}
