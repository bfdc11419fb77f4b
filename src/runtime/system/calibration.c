#include "runtime/system/calibration.h"

#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/table.h"

#define FOLDER_VARIABLE "STARPU_PERF_MODEL_DIR"

enum {
    FOLDER_BYTES = 180, /* StarPU cuts its paths at 256 */
    ROOM_BYTES = 1 << 18,
};

/* The folder that lasts from run to run, and this run's private copy of it. */
static char lasting[PATH_MAX], copy[FOLDER_BYTES];
static int copy_lock = -1;
static size_t stated_length; /* of the start of `lasting` that is FOLDER_VARIABLE's value */

static bool choose_lasting(const char *variable, const char *suffix)
{
    const char *parent = getenv(variable);
    *lasting = '\0';
    return parent && *parent && snprintf(lasting, sizeof lasting, "%s%s", parent, suffix) > 0;
}

/* Whether the copy's disk has room for StarPU's files. If it still has room after StarPU has
 * written them, none was cut short. */
static bool has_room(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/room", copy);
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0)
        return false;
    bool room = posix_fallocate(file, 0, ROOM_BYTES) == 0;
    close(file);
    unlink(path);
    return room;
}

/* The target appears whole or not at all, with the source's times. */
static void copy_file(const FTSENT *source, char *target)
{
    char draft[PATH_MAX + 8];
    snprintf(draft, sizeof draft, "%s~XXXXXX", target);
    moe_make_parents(target, 0700, &(struct moe_error){0});
    const struct stat *status = source->fts_statp;
    int in = open(source->fts_accpath, O_RDONLY | O_CLOEXEC), out = mkostemp(draft, O_CLOEXEC);
    bool ok = in >= 0 && out >= 0 &&
              sendfile(out, in, NULL, status->st_size + 1) == status->st_size &&
              futimens(out, (struct timespec[]){status->st_atim, status->st_mtim}) == 0;
    if (in >= 0)
        close(in);
    if (out >= 0 && !(close(out) == 0 && ok && rename(draft, target) == 0))
        unlink(draft);
}

static bool is_ours(const FTSENT *entry)
{
    return entry->fts_info == FTS_F && entry->fts_statp->st_size > 0 &&
           !strchr(entry->fts_name, '~') &&
           (strcmp(entry->fts_parent->fts_name, "bus") == 0 ||
            strncmp(entry->fts_name, "moe_", strlen("moe_")) == 0);
}

static bool is_newer(const struct stat *source, const char *target)
{
    struct stat old;
    if (stat(target, &old) != 0 || old.st_size == 0)
        return true;
    struct timespec a = source->st_mtim, b = old.st_mtim;
    return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

static uint64_t checksum_of(const char *path)
{
    uint64_t checksum = MOE_HASH_START;
    char bytes[4096];
    FILE *file = fopen(path, "re");
    for (size_t length; file && (length = fread(bytes, 1, sizeof bytes, file));)
        checksum = moe_hash(checksum, bytes, length);
    if (file)
        fclose(file);
    return checksum;
}

static FILE *open_checksum(const char *path, const char *mode)
{
    char name[PATH_MAX + 8];
    snprintf(name, sizeof name, "%s~sum", path);
    return fopen(name, mode);
}

static void save_file(const FTSENT *source, char *target)
{
    copy_file(source, target);
    uint64_t checksum = checksum_of(source->fts_accpath);
    FILE *file = open_checksum(target, "we");
    if (!file)
        return;
    fwrite(&checksum, sizeof checksum, 1, file);
    fclose(file);
}

static void load_file(const FTSENT *source, char *target)
{
    FILE *file = open_checksum(source->fts_accpath, "re");
    if (!file)
        return;
    copy_file(source, target);
    uint64_t saved;
    if (fread(&saved, sizeof saved, 1, file) != 1 || saved != checksum_of(target))
        unlink(target);
    fclose(file);
}

/* A file that cannot be copied is only measured again. */
static void copy_newer(char *from, const char *to, void (*copy_one)(const FTSENT *, char *))
{
    enum { DEEPEST = 3 }; /* codelets/VERSION/FILE */
    FTS *walk = fts_open((char *[]){from, NULL}, FTS_LOGICAL, NULL);
    size_t root_length = strlen(from) - (from[strlen(from) - 1] == '/');
    for (FTSENT *entry; walk && (entry = fts_read(walk));) {
        char target[PATH_MAX];
        if (entry->fts_level == DEEPEST)
            fts_set(walk, entry, FTS_SKIP);
        if (is_ours(entry) &&
            snprintf(target, PATH_MAX, "%s%s", to, entry->fts_path + root_length) < PATH_MAX &&
            is_newer(entry->fts_statp, target))
            copy_one(entry, target);
    }
    if (walk)
        fts_close(walk);
}

static void remove_copy(void)
{
    moe_remove_tree(copy);
    close(copy_lock);
    copy_lock = -1;
}

static bool make_copy(const char *parent)
{
    if (!parent || !*parent ||
        (copy_lock = moe_make_temporary_folder(parent, copy, sizeof copy)) < 0)
        return false;
    if (*lasting)
        copy_newer(lasting, copy, load_file);
    if (has_room() && setenv(FOLDER_VARIABLE, copy, 1) == 0)
        return true;
    remove_copy();
    return false;
}

bool moe_calibration_open(int gpus, struct moe_error *error)
{
    stated_length = choose_lasting(FOLDER_VARIABLE, "") ? strlen(lasting) : 0;
    if (!stated_length && !choose_lasting("STARPU_HOME", "/.starpu/sampling") &&
        !choose_lasting("XDG_CACHE_HOME", "/moe-sched"))
        choose_lasting("HOME", "/.cache/moe-sched");
    size_t length = strlen(lasting);
    if (gpus && length)
        snprintf(lasting + length, sizeof lasting - length, "/gpus-%d", gpus);
    return make_copy(getenv("TMPDIR")) || make_copy("/tmp") || make_copy("/dev/shm") ||
           make_copy(lasting) ||
           moe_fail(error, "StarPU needs a temporary folder with %d KiB free; set TMPDIR to one",
                    ROOM_BYTES >> 10);
}

bool moe_calibration_has_bus(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/bus", copy);
    return access(path, F_OK) == 0;
}

void moe_calibration_close(void)
{
    if (*lasting && has_room())
        copy_newer(copy, lasting, save_file);
    remove_copy();
    lasting[stated_length] = '\0';
    if (stated_length)
        setenv(FOLDER_VARIABLE, lasting, 1);
    else
        unsetenv(FOLDER_VARIABLE);
}
