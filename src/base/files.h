#ifndef MOE_BASE_FILES_H
#define MOE_BASE_FILES_H

#include <sys/types.h>

#include "base/error.h"

/* Makes the folders that a path lies in, where they are missing. */
bool moe_make_parents(const char *path, mode_t mode, struct moe_error *error);

#endif
