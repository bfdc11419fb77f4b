#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/error.h"

/* Makes the folders that a path lies in, where they are missing. */
bool moe_make_parents(const char *path, mode_t mode, struct moe_error *error);

/* Makes a folder and its parents, and checks that files can be made in it. */
bool moe_make_folder(const char *folder, mode_t mode, struct moe_error *error);

/* Whether both paths exist, and lead to one file. */
bool moe_is_same_file(const char *one, const char *other);

/* As fflush, but it also fails if an earlier write to `file` did. Leaves the cause in errno. */
bool moe_flush(FILE *file);

/* A file that is written under a temporary name, and takes its own only when it is complete. */
struct moe_output {
    FILE *file;
    const char *name;                     /* for messages */
    char path[PATH_MAX], draft[PATH_MAX]; /* `draft` is empty for a file that is written directly */
};

/* Also removes the drafts of `path` that killed processes left. */
bool moe_output_open(struct moe_output *output, const char *path, struct moe_error *error);
bool moe_output_fail(const struct moe_output *output, struct moe_error *error); /* from errno */

/* Keeps the file if `ok`, else discards it. Returns whether all went well. An output that is still
 * zeros may be closed too. */
bool moe_output_close(struct moe_output *output, bool ok, struct moe_error *error);

/* Makes a new folder in `parent`, and writes its name to `path`. Returns a descriptor to keep open
 * while the folder is in use, or -1. The folders that killed processes left there are removed. */
int moe_make_temporary_folder(const char *parent, char *path, size_t size);

/* Removes a file, or a folder with all that it holds. Links are not followed. */
void moe_remove_tree(const char *path);
