/* A writer holds a flock on the *ledger*, a file with the sum of the entries' sizes. The sum is
 * raised before an entry is written, so after a crash it can only be too high. When it would pass
 * the limit, or fails its checksum, the files are counted anew. */
#include "disk/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/arena.h"
#include "base/arith.h"
#include "base/files.h"
#include "base/timing.h"

#define SUFFIX ".page"
#define LEDGER "ledger"
#define DRAFT "draft"

enum {
    KEY_DIGITS = 2 * sizeof((struct moe_entry){0}.key),
    NAME_BYTES = KEY_DIGITS + sizeof SUFFIX,
    FILE_SYSTEM_BLOCK = 4096,
    LOCK_TRIES = 2000, /* a millisecond apart */
    /* A damaged folder may hold links and pipes. */
    PLAIN_FILE = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
};

struct path {
    char text[PATH_MAX + 2 * NAME_BYTES];
};

static struct path path_in(const struct moe_folder *folder, const char *name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder->path, name);
    return path;
}

static struct path path_of(const struct moe_folder *folder, const struct moe_entry *entry)
{
    char name[NAME_BYTES];
    for (size_t i = 0; i < sizeof entry->key; i++)
        snprintf(name + 2 * i, 3, "%02x", entry->key[i]);
    memcpy(name + KEY_DIGITS, SUFFIX, sizeof SUFFIX);
    return path_in(folder, name);
}

/* The key is the seed, so an entry under another's name is damaged. */
static XXH128_hash_t checksum_of(const struct moe_entry *entry, const void *data)
{
    return XXH3_128bits_withSeed(data, entry->bytes, XXH3_64bits(entry->key, sizeof entry->key));
}

static size_t file_bytes(const struct moe_entry *entry)
{
    return entry->bytes + sizeof(XXH128_hash_t);
}

/* Another user's file is never trusted, since anyone can compute a checksum. */
static bool may_hold(const struct stat *status, const struct moe_entry *entry)
{
    return S_ISREG(status->st_mode) && status->st_uid == geteuid() &&
           (size_t)status->st_size == file_bytes(entry);
}

static FILE *open_plain(const char *path, int flags, const char *mode)
{
    int descriptor = open(path, flags | PLAIN_FILE, 0600);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, mode);
    if (!file && descriptor >= 0)
        close(descriptor);
    return file;
}

/* ---- Reading ---- */

bool moe_folder_has(const struct moe_folder *folder, const struct moe_entry *entry)
{
    struct stat status;
    return lstat(path_of(folder, entry).text, &status) == 0 && may_hold(&status, entry);
}

bool moe_folder_read(const struct moe_folder *folder, const struct moe_entry *entry, void *data)
{
    struct path path = path_of(folder, entry);
    FILE *file = open_plain(path.text, O_RDONLY, "rb");
    if (!file)
        return false;
    struct stat status;
    XXH128_hash_t checksum;
    bool is_whole = fstat(fileno(file), &status) == 0 && may_hold(&status, entry) &&
                    fread(data, 1, entry->bytes, file) == entry->bytes &&
                    fread(&checksum, sizeof checksum, 1, file) == 1 &&
                    XXH128_isEqual(checksum, checksum_of(entry, data));
    fclose(file);
    if (!is_whole)
        unlink(path.text);
    return is_whole;
}

/* ---- Keeping within the size ---- */

struct ledger {
    uint64_t bytes, checksum;
};

struct listed {
    int64_t used;
    size_t bytes;
    char name[NAME_BYTES];
};

static size_t bytes_on_disk(size_t bytes)
{
    return moe_round_up(bytes, FILE_SYSTEM_BLOCK);
}

static int oldest_first(const void *left, const void *right)
{
    const struct listed *a = left, *b = right;
    return (a->used > b->used) - (a->used < b->used);
}

static int is_entry(const struct dirent *file)
{
    return strspn(file->d_name, "0123456789abcdef") == KEY_DIGITS &&
           strcmp(file->d_name + KEY_DIGITS, SUFFIX) == 0;
}

/* Returns the entries, oldest first, for the caller to free; or NULL, with the cause in errno. */
static struct listed *list_entries(const struct moe_folder *folder, int *count)
{
    struct dirent **files;
    if ((*count = scandir(folder->path, &files, is_entry, NULL)) < 0)
        return NULL;
    struct listed *entries = calloc(*count + 1, sizeof *entries);
    for (int i = 0; i < *count; i++) {
        struct stat status;
        if (entries && lstat(path_in(folder, files[i]->d_name).text, &status) == 0) {
            entries[i] = (struct listed){.used = moe_nanoseconds_of(status.st_mtim),
                                         .bytes = bytes_on_disk(status.st_size)};
            memcpy(entries[i].name, files[i]->d_name, NAME_BYTES);
        }
        free(files[i]);
    }
    free((void *)files);
    if (entries)
        qsort(entries, *count, sizeof *entries, oldest_first);
    return entries;
}

/* Sets `bytes` to what the entries take. If that is over `room`, the oldest are first removed. An
 * eighth more go than must, so that counting is rare. */
static bool count_and_evict(const struct moe_folder *folder, size_t room, uint64_t *bytes)
{
    int count;
    struct listed *entries = list_entries(folder, &count);
    if (!entries)
        return false;
    *bytes = 0;
    for (int i = 0; i < count; i++)
        *bytes += entries[i].bytes;
    size_t kept = *bytes > room ? room - room / 8 : room;
    for (int i = 0; i < count && kept < *bytes; i++)
        if (entries[i].bytes &&
            (unlink(path_in(folder, entries[i].name).text) == 0 || errno == ENOENT))
            *bytes -= entries[i].bytes;
    free(entries);
    errno = ENOSPC;
    return *bytes <= room;
}

/* Whoever could list the entries could confirm a guess at a prompt. */
static bool make_private(const struct moe_folder *folder)
{
    struct moe_error ignored;
    struct stat status;
    if (!moe_make_parents(path_in(folder, ".").text, 0700, &ignored) ||
        lstat(folder->path, &status) != 0)
        return false;
    errno = EPERM;
    return S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           ((status.st_mode & ALLPERMS) == 0700 || chmod(folder->path, 0700) == 0);
}

/* Returns the ledger's descriptor, or -1. A process that is stopped must not hang the others. */
static int lock(struct moe_folder *folder)
{
    if (!make_private(folder)) /* a user may have removed it */
        return -1;
    struct path path = path_in(folder, LEDGER);
    struct stat status;
    if (lstat(path.text, &status) == 0 &&
        (!S_ISREG(status.st_mode) || status.st_size > FILE_SYSTEM_BLOCK ||
         access(path.text, R_OK | W_OK) != 0))
        moe_remove_tree(path.text);
    int ledger = open(path.text, O_RDWR | O_CREAT | PLAIN_FILE, 0600);
    for (int tries = folder->is_held_up ? 0 : LOCK_TRIES; ledger >= 0; tries--) {
        folder->is_held_up = flock(ledger, LOCK_EX | LOCK_NB) != 0;
        if (!folder->is_held_up)
            break;
        if (errno != EWOULDBLOCK || tries == 0) {
            close(ledger);
            return -1;
        }
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    return ledger;
}

/* Under the lock: makes room for `more` bytes, and enters them. The ledger takes a block too. */
static bool reserve(const struct moe_folder *folder, int descriptor, size_t more, bool must_count)
{
    unlink(path_in(folder, DRAFT).text);
    size_t room = folder->most_bytes - more;
    room -= room < FILE_SYSTEM_BLOCK ? room : FILE_SYSTEM_BLOCK;
    struct ledger ledger;
    bool is_sound = pread(descriptor, &ledger, sizeof ledger, 0) == sizeof ledger &&
                    ledger.checksum == XXH3_64bits(&ledger.bytes, sizeof ledger.bytes);
    if ((must_count || !is_sound || ledger.bytes > room) &&
        !count_and_evict(folder, room, &ledger.bytes))
        return false;
    ledger.bytes += more;
    ledger.checksum = XXH3_64bits(&ledger.bytes, sizeof ledger.bytes);
    return pwrite(descriptor, &ledger, sizeof ledger, 0) == sizeof ledger;
}

/* ---- Writing ---- */

bool moe_folder_touch(const struct moe_folder *folder, const struct moe_entry *entry,
                      struct timespec used)
{
    struct path path = path_of(folder, entry);
    struct stat status;
    if (lstat(path.text, &status) != 0 || !may_hold(&status, entry))
        return false;
    if (moe_nanoseconds_of(status.st_mtim) < moe_nanoseconds_of(used))
        utimensat(AT_FDCWD, path.text, (struct timespec[]){used, used}, AT_SYMLINK_NOFOLLOW);
    return true;
}

static bool write_draft(const char *path, const struct moe_entry *entry, const void *data,
                        struct timespec used)
{
    FILE *file = open_plain(path, O_WRONLY | O_CREAT | O_EXCL, "wb");
    if (!file)
        return false;
    XXH128_hash_t checksum = checksum_of(entry, data);
    bool ok = fwrite(data, 1, entry->bytes, file) == entry->bytes &&
              fwrite(&checksum, sizeof checksum, 1, file) == 1 && fflush(file) == 0;
    if (ok)
        futimens(fileno(file), (struct timespec[]){used, used});
    return fclose(file) == 0 && ok;
}

bool moe_folder_write(struct moe_folder *folder, const struct moe_entry *entry, const void *data,
                      struct timespec used, struct moe_error *error)
{
    size_t bytes = bytes_on_disk(file_bytes(entry));
    if (bytes + FILE_SYSTEM_BLOCK > folder->most_bytes)
        return moe_fail(error, "a page takes %s, which is more than the cache's size",
                        moe_size_text(bytes + FILE_SYSTEM_BLOCK).text);
    struct path draft = path_in(folder, DRAFT);
    int ledger = lock(folder);
    bool ok = (ledger >= 0 && reserve(folder, ledger, bytes, false) &&
               write_draft(draft.text, entry, data, used) &&
               rename(draft.text, path_of(folder, entry).text) == 0) ||
              moe_fail(error, "cannot write in %s: %s", folder->path,
                       errno == EWOULDBLOCK ? "another process holds its lock" : strerror(errno));
    if (ledger < 0)
        return false;
    if (!ok)
        unlink(draft.text);
    close(ledger);
    return ok;
}

/* ---- Opening ---- */

bool moe_folder_open(struct moe_folder *folder, const char *path, size_t most_bytes,
                     struct moe_error *error)
{
    *folder = (struct moe_folder){.most_bytes = most_bytes};
    if (!moe_make_folder(path, 0700, error))
        return false;
    char parent[PATH_MAX];
    if (!realpath(path, parent) ||
        asprintf(&folder->path, "%s/moe-sched-%u", parent, (unsigned)geteuid()) < 0) {
        folder->path = NULL;
        return moe_fail(error, "cannot open the folder %s: %s", path, strerror(errno));
    }
    if (!make_private(folder))
        return moe_fail(error, "cannot make %s a private folder: %s", folder->path,
                        strerror(errno));
    int ledger = lock(folder);
    if (ledger >= 0) { /* what fails here fails again at the first write, which reports it */
        reserve(folder, ledger, 0, true);
        close(ledger);
    }
    return true;
}

void moe_folder_close(struct moe_folder *folder)
{
    free(folder->path);
}
