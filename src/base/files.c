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

FILE *moe_open_draft(const char *path, char **draft)
{
    clear_stale(path, is_draft_ending, S_IFREG);
    FILE *file = NULL;
    if (asprintf(draft, "%s.%d" DRAFT_SUFFIX, path, (int)getpid()) >= 0) {
        while ((file = fopen(*draft, "wbxe")) && !lock_new(fileno(file)))
            fclose(file);
        if (!file)
            free(*draft);
    }
    if (!file)
        *draft = NULL;
    return file;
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
