/* A folder of cached entries, which stays within a size and which several processes may share.
 *
 * An entry is a file that is named for its key, and holds its bytes and then their checksum. It is
 * written under another name and then renamed, so a killed process leaves it whole or absent.
 * Nothing is synced: what a power cut damages fails its checksum. A file's time says when it was
 * last used, and the oldest go first. Files with other names are left alone.
 *
 * One thread may write while any others read. */
#pragma once

#include <time.h>

#include "base/error.h"

struct moe_folder {
    char *path;
    size_t most_bytes;
    bool is_held_up; /* another process kept the lock for too long, the last time */
};

struct moe_entry {
    uint8_t key[32];
    size_t bytes;
};

/* The folder is the user's own within `path`, and is made if it is missing. It is brought within
 * its size. */
bool moe_folder_open(struct moe_folder *folder, const char *path, size_t most_bytes,
                     struct moe_error *error);
void moe_folder_close(struct moe_folder *folder);

/* Does not read the entry, which may yet prove damaged. */
bool moe_folder_has(const struct moe_folder *folder, const struct moe_entry *entry);

/* False for an entry that is missing, or that is damaged and is now removed. */
bool moe_folder_read(const struct moe_folder *folder, const struct moe_entry *entry, void *data);

/* Marks an entry as used at a time, unless it has been since. False if it is missing. */
bool moe_folder_touch(const struct moe_folder *folder, const struct moe_entry *entry,
                      struct timespec used);

bool moe_folder_write(struct moe_folder *folder, const struct moe_entry *entry, const void *data,
                      struct timespec used, struct moe_error *error);
