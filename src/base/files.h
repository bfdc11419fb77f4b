#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Makes the folders that a path lies in, where they are missing. */
bool moe_make_parents(const char *path, mode_t mode, struct moe_error *error);

/* Makes a new folder in `parent`, and writes its name to `path`. Returns a descriptor to keep open
 * while the folder is in use, or -1. The folders that killed processes left there are removed. */
int moe_make_temporary_folder(const char *parent, char *path, size_t size);

/* Removes a file, or a folder with all that it holds. Links are not followed. */
void moe_remove_tree(const char *path);
