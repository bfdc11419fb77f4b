#include "base/files.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

bool moe_make_parents(const char *path, mode_t mode, struct moe_error *error)
{
    for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        if (mkdir(folder, mode) != 0 && errno != EEXIST)
            return moe_fail(error, "cannot make the folder %s: %s", folder, strerror(errno));
    }
    return true;
}
