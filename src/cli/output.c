/* The files that a user names for a command to write. */
#include "cli/cli.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

bool cli_output_open(struct moe_output *output, const char *name, struct moe_error *error)
{
    struct stat status;
    if (stat(name, &status) != 0)
        return moe_output_open(output, name, error);
    *output = (struct moe_output){.name = name};
    if (!S_ISREG(status.st_mode))
        return (output->file = fopen(name, "wb")) || moe_output_fail(output, error);
    char target[PATH_MAX];
    if (!realpath(name, target) || access(target, W_OK) != 0)
        return moe_output_fail(output, error);
    bool ok = moe_output_open(output, target, error);
    output->name = name;
    if (ok)
        fchmod(fileno(output->file), status.st_mode & 0777);
    return ok;
}

bool cli_output_spares(const char *name, const char *input, struct moe_error *error)
{
    return !name || !input || !moe_is_same_file(name, input) ||
           moe_fail_usage(error, "%s is an input of this run, and would be overwritten", name);
}
