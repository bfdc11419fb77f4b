#include "cli/cli.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool cli_output_fail(const struct cli_output *output, struct moe_error *error)
{
    return moe_fail(error, "cannot write %s: %s", output->name, strerror(errno));
}

/* The draft lies beside the real file, past any link, so that renaming it is atomic. */
static FILE *open_draft(struct cli_output *output, const struct stat *existing)
{
    output->path = existing ? realpath(output->name, NULL) : strdup(output->name);
    if (!output->path || (existing && access(output->path, W_OK) != 0))
        return NULL;
    FILE *file = moe_open_draft(output->path, &output->draft);
    if (file && existing)
        fchmod(fileno(file), existing->st_mode & 0777);
    return file;
}

bool cli_output_open(struct cli_output *output, const char *name, struct moe_error *error)
{
    *output = (struct cli_output){.name = name};
    struct stat status;
    bool exists = stat(name, &status) == 0;
    output->file = exists && !S_ISREG(status.st_mode) ? fopen(name, "wb")
                                                      : open_draft(output, exists ? &status : NULL);
    return output->file || cli_output_fail(output, error);
}

bool cli_output_close(struct cli_output *output, bool ok, struct moe_error *error)
{
    if (output->file && ok && !moe_flush(output->file))
        ok = cli_output_fail(output, error);
    if (output->file && fclose(output->file) != 0 && ok)
        ok = cli_output_fail(output, error);
    if (output->draft && ok && rename(output->draft, output->path) != 0)
        ok = cli_output_fail(output, error);
    if (output->draft && !ok)
        unlink(output->draft);
    free(output->path);
    free(output->draft);
    *output = (struct cli_output){0};
    return ok;
}

bool cli_output_spares(const char *name, const char *input, struct moe_error *error)
{
    struct stat written, read;
    return !name || !input || stat(name, &written) != 0 || stat(input, &read) != 0 ||
           written.st_dev != read.st_dev || written.st_ino != read.st_ino ||
           moe_fail_usage(error, "%s is an input of this run, and would be overwritten", name);
}
