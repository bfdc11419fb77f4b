#include "base/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define DRAFT_SUFFIX ".part"
#define TEMPORARY_PREFIX "moe-sched.tmp."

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

bool moe_make_folder(const char *folder, mode_t mode, struct moe_error *error)
{
    char inside[PATH_MAX];
    if (!*folder || snprintf(inside, sizeof inside, "%s/.", folder) >= (int)sizeof inside)
        return moe_fail_usage(error, "a folder's name is empty, or too long");
    if (strncmp(inside, "~/", 2) == 0)
        return moe_fail_usage(error, "the shell has not expanded the ~ in %s; use $HOME", folder);
    return moe_make_parents(inside, mode, error) &&
           (access(inside, W_OK | X_OK) == 0 ||
            moe_fail(error, "cannot write in %s: %s", folder, strerror(errno)));
}

bool moe_is_same_file(const char *one, const char *other)
{
    struct stat first, second;
    return stat(one, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* stdio keeps only a flag of a failed write. The output is spoilt by then, so one more byte is
 * written to learn the cause. */
bool moe_flush(FILE *file)
{
    if (fflush(file) != 0)
        return false;
    if (!ferror(file))
        return true;
    if (fputc('\n', file) != EOF && fflush(file) == 0)
        errno = EIO;
    return false;
}

/* ---- Drafts and temporary folders ----
 *
 * The process that makes one holds a flock on it. The kernel drops that lock however the process
 * ends, so one that can be locked is stale, and the next process removes it. */

void moe_remove_tree(const char *path)
{
    FTS *walk = fts_open((char *[]){(char *)path, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    for (FTSENT *entry; walk && (entry = fts_read(walk));)
        if (entry->fts_info != FTS_D)
            remove(entry->fts_accpath);
    if (walk)
        fts_close(walk);
}

static void remove_if_stale(const char *path, mode_t type)
{
    struct stat status;
    int descriptor = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 && fstat(descriptor, &status) == 0 &&
        (status.st_mode & S_IFMT) == type && status.st_uid == geteuid() && status.st_nlink > 0)
        moe_remove_tree(path);
    close(descriptor);
}

/* Clears the paths of one `type` that are `prefix` and then an ending that `is_ours`. */
static void clear_stale(const char *prefix, bool (*is_ours)(const char *ending), mode_t type)
{
    char path[PATH_MAX];
    const char *name = basename(prefix);
    snprintf(path, sizeof path, "%.*s.", (int)(name - prefix), prefix);
    DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (strncmp(entry->d_name, name, strlen(name)) != 0)
            continue;
        const char *ending = entry->d_name + strlen(name);
        if (is_ours(ending) && snprintf(path, sizeof path, "%s%s", prefix, ending) < PATH_MAX)
            remove_if_stale(path, type);
    }
    if (folder)
        closedir(folder);
}

/* False if another process took the new file for stale before it could be locked. */
static bool lock_new(int descriptor)
{
    struct stat status;
    flock(descriptor, LOCK_EX);
    return fstat(descriptor, &status) != 0 || status.st_nlink > 0;
}

static bool is_draft_ending(const char *ending)
{
    size_t digits = *ending == '.' ? strspn(ending + 1, "0123456789") : 0;
    return digits > 0 && strcmp(ending + 1 + digits, DRAFT_SUFFIX) == 0;
}

bool moe_output_fail(const struct moe_output *output, struct moe_error *error)
{
    return moe_fail(error, "cannot write %s: %s", output->name, strerror(errno));
}

bool moe_output_open(struct moe_output *output, const char *path, struct moe_error *error)
{
    *output = (struct moe_output){.name = path};
    clear_stale(path, is_draft_ending, S_IFREG);
    errno = ENAMETOOLONG;
    if (snprintf(output->draft, PATH_MAX, "%s.%d" DRAFT_SUFFIX, path, (int)getpid()) >= PATH_MAX)
        return moe_output_fail(output, error);
    snprintf(output->path, PATH_MAX, "%s", path);
    while ((output->file = fopen(output->draft, "wbxe")) && !lock_new(fileno(output->file)))
        fclose(output->file);
    return output->file || moe_output_fail(output, error);
}

bool moe_output_close(struct moe_output *output, bool ok, struct moe_error *error)
{
    if (!output->file)
        return ok;
    if (ok && !moe_flush(output->file))
        ok = moe_output_fail(output, error);
    if (fclose(output->file) != 0 && ok)
        ok = moe_output_fail(output, error);
    if (*output->draft && ok && rename(output->draft, output->path) != 0)
        ok = moe_output_fail(output, error);
    if (*output->draft && !ok)
        unlink(output->draft);
    output->file = NULL;
    return ok;
}

static bool is_random_ending(const char *ending)
{
    return strlen(ending) == strlen("XXXXXX");
}

int moe_make_temporary_folder(const char *parent, char *path, size_t size)
{
    if ((size_t)snprintf(path, size, "%s/" TEMPORARY_PREFIX, parent) + strlen("XXXXXX") >= size)
        return -1;
    clear_stale(path, is_random_ending, S_IFDIR);
    size_t length = strlen(path);
    for (;;) {
        snprintf(path + length, size - length, "XXXXXX");
        if (!mkdtemp(path))
            return -1;
        int lock = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (lock < 0 ? errno != ENOENT : lock_new(lock))
            return lock;
        if (lock >= 0)
            close(lock);
    }
}
