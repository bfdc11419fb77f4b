/* A model file, mapped read-only. */
#pragma once

#include <sys/types.h>
#include <time.h>

#include "base/error.h"

struct moe_mapping {
    const uint8_t *data;
    size_t size;
    int descriptor;
    /* As they were when the file was mapped: */
    ino_t inode;
    struct timespec modified, status_changed;
};

bool moe_mapping_open(struct moe_mapping *mapping, const char *path, struct moe_error *error);
void moe_mapping_close(struct moe_mapping *mapping);

/* Whether the file has been written to since it was mapped. Linux sets a file's time before it
 * changes any byte, so all that was read before an answer of false is of the old file. Renaming
 * another file over it, or deleting it, changes nothing. */
bool moe_mapping_has_changed(const struct moe_mapping *mapping);

/* Whether the file's last MiB is zeros, as in a download that got its full size but never
 * finished. */
bool moe_mapping_ends_blank(const struct moe_mapping *mapping);

/* Fails with "not a FORMAT file", and adds what the file seems to be, such as "a Git LFS
 * pointer". */
bool moe_mapping_refuse(const struct moe_mapping *mapping, const char *format,
                        struct moe_error *error);
