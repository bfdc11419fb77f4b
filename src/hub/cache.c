#include "hub/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"

bool moe_hub_cache_init(struct moe_hub_cache *cache, const char *root, const char *repository,
                        struct moe_arena *arena, struct moe_error *error)
{
    int owner = (int)strcspn(repository, "/");
    const char *name = moe_arena_format(arena, error, "models--%.*s--%s", owner, repository,
                                        repository + owner + 1);
    *cache = (struct moe_hub_cache){.arena = arena};
    return name && (cache->folder = moe_arena_format(arena, error, "%s/%s", root, name)) &&
           (cache->locks = moe_arena_format(arena, error, "%s/.locks/%s", root, name));
}

const char *moe_blob_path(const struct moe_hub_cache *cache, const char *hash,
                          struct moe_error *error)
{
    return moe_arena_format(cache->arena, error, "%s/blobs/%s", cache->folder, hash);
}

const char *moe_snapshot_path(const struct moe_hub_cache *cache, const char *commit,
                              const char *path, struct moe_error *error)
{
    return moe_arena_format(cache->arena, error, "%s/snapshots/%s/%s", cache->folder, commit, path);
}

static bool fail_to_write(const char *path, struct moe_error *error)
{
    return moe_fail(error, "cannot write %s: %s", path, strerror(errno));
}

int moe_lock_blob(const struct moe_hub_cache *cache, const char *hash, struct moe_error *error)
{
    const char *path = moe_arena_format(cache->arena, error, "%s/%s.lock", cache->locks, hash);
    if (!path || !moe_make_parents(path, 0777, error))
        return -1;
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    for (int tries = 0; lock >= 0 && !moe_interrupted(); tries++) {
        if (flock(lock, LOCK_EX | LOCK_NB) == 0)
            return lock;
        if (errno != EWOULDBLOCK)
            break;
        if (tries == 10)
            moe_warn("another program is downloading the same file; waiting for it");
        usleep(100000);
    }
    moe_error_set(error, false, "cannot lock %s: %s", path, strerror(errno));
    if (lock >= 0)
        close(lock);
    return -1;
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static const char *draft_of(const struct moe_hub_cache *cache, const char *path,
                            struct moe_error *error)
{
    return moe_make_parents(path, 0777, error)
               ? moe_arena_format(cache->arena, error, "%s.%d.part", path, (int)getpid())
               : NULL;
}

static bool take_name(const char *draft, bool written, const char *path, struct moe_error *error)
{
    if (written && rename(draft, path) == 0)
        return true;
    fail_to_write(path, error);
    unlink(draft);
    return false;
}

/* The link is relative, so that the cache can be moved. */
static bool link_file(const struct moe_hub_cache *cache, const char *commit,
                      const struct moe_hub_file *file, struct moe_error *error)
{
    const char *path = moe_snapshot_path(cache, commit, file->path, error);
    const char *blob = moe_blob_path(cache, file->hash, error);
    if (!path || !blob || is_same_file(path, blob))
        return path && blob;
    const char *target = moe_arena_format(cache->arena, error, "../../blobs/%s", file->hash);
    for (const char *slash = file->path; target && (slash = strchr(slash, '/')); slash++)
        target = moe_arena_format(cache->arena, error, "../%s", target);
    const char *draft = target ? draft_of(cache, path, error) : NULL;
    return draft && take_name(draft, symlink(target, draft) == 0, path, error);
}

/* Empty if there is none. */
static void read_main(const struct moe_hub_cache *cache, char commit[MOE_SHA1_DIGITS + 1])
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/refs/main", cache->folder);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(commit, MOE_SHA1_DIGITS + 1, file) || !moe_is_hex(commit, MOE_SHA1_DIGITS))
        *commit = '\0';
    if (file)
        fclose(file);
}

static bool write_main(const struct moe_hub_cache *cache, const char *commit,
                       struct moe_error *error)
{
    char present[MOE_SHA1_DIGITS + 1];
    read_main(cache, present);
    if (strcmp(present, commit) == 0)
        return true;
    const char *path = moe_arena_format(cache->arena, error, "%s/refs/main", cache->folder);
    const char *draft = path ? draft_of(cache, path, error) : NULL;
    if (!draft)
        return false;
    FILE *file = fopen(draft, "we");
    bool written = file && fputs(commit, file) >= 0;
    return take_name(draft, file && fclose(file) == 0 && written, path, error);
}

bool moe_publish(const struct moe_hub_cache *cache, const struct moe_listing *listing,
                 struct moe_error *error)
{
    for (size_t i = 0; i < listing->files.count; i++)
        if (!link_file(cache, listing->commit, &listing->files.items[i], error))
            return false;
    return write_main(cache, listing->commit, error);
}

/* A link whose blob is gone is no file. */
static bool list_snapshot(const struct moe_hub_cache *cache, const char *commit,
                          struct moe_listing *listing, struct moe_error *error)
{
    listing->files.count = 0;
    listing->commit = moe_arena_format(cache->arena, error, "%s", commit);
    char *folder = moe_arena_format(cache->arena, error, "%s/snapshots/%s", cache->folder, commit);
    bool ok = folder && listing->commit;
    FTS *walk = ok ? fts_open((char *[]){folder, NULL}, FTS_LOGICAL, NULL) : NULL;
    for (FTSENT *entry; ok && walk && (entry = fts_read(walk));) {
        if (entry->fts_info != FTS_F || entry->fts_level == 0)
            continue;
        const char *path =
            moe_arena_format(cache->arena, error, "%s", entry->fts_path + strlen(folder) + 1);
        ok = path && (moe_append(&listing->files, (struct moe_hub_file){path}) ||
                      moe_fail(error, "out of memory"));
    }
    if (walk)
        fts_close(walk);
    return ok;
}

bool moe_choose_cached(const struct moe_hub_cache *cache, struct moe_wish wish,
                       struct moe_listing *listing, struct moe_error *error)
{
    char main_commit[MOE_SHA1_DIGITS + 1], path[PATH_MAX];
    read_main(cache, main_commit);
    moe_error_set(error, false, "no file of it is there");
    if (*main_commit && list_snapshot(cache, main_commit, listing, error) &&
        moe_choose_model(listing, wish, error))
        return true;
    snprintf(path, sizeof path, "%s/snapshots", cache->folder);
    DIR *snapshots = opendir(path);
    bool found = false;
    struct moe_error passed_over;
    for (const struct dirent *entry; !found && snapshots && (entry = readdir(snapshots));)
        found = moe_is_hex(entry->d_name, MOE_SHA1_DIGITS) &&
                list_snapshot(cache, entry->d_name, listing, &passed_over) &&
                moe_choose_model(listing, wish, &passed_over);
    if (snapshots)
        closedir(snapshots);
    return found;
}
