#include "hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"

bool moe_hub_cache_init(struct moe_hub_cache *cache, const char *root, const char *repository,
                        const char *revision, struct moe_arena *arena, struct moe_error *error)
{
    int owner = (int)strcspn(repository, "/");
    const char *name = moe_arena_format(arena, error, "models--%.*s--%s", owner, repository,
                                        repository + owner + 1);
    *cache = (struct moe_hub_cache){.revision = revision, .arena = arena};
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

/* The link is relative, so that the cache can be moved. */
static bool link_file(const struct moe_hub_cache *cache, const char *commit,
                      const struct moe_hub_file *file, struct moe_error *error)
{
    const char *path = moe_snapshot_path(cache, commit, file->path, error);
    const char *blob = moe_blob_path(cache, file->hash, error);
    if (!path || !blob || moe_is_same_file(path, blob))
        return path && blob;
    const char *target = moe_arena_format(cache->arena, error, "../../blobs/%s", file->hash);
    for (const char *slash = file->path; target && (slash = strchr(slash, '/')); slash++)
        target = moe_arena_format(cache->arena, error, "../%s", target);
    const char *draft = target && moe_make_parents(path, 0777, error)
                            ? moe_arena_format(cache->arena, error, "%s.part", path)
                            : NULL;
    int lock = draft ? moe_lock_blob(cache, file->hash, error) : -1;
    if (lock < 0)
        return false;
    unlink(draft); /* as a killed process leaves it */
    bool ok = (symlink(target, draft) == 0 && rename(draft, path) == 0) ||
              moe_fail(error, "cannot write %s: %s", path, strerror(errno));
    if (!ok)
        unlink(draft);
    close(lock);
    return ok;
}

/* The one line of a small file. `text` is empty if there is no file. */
struct line {
    char text[PATH_MAX];
};

static struct line read_line(const char *path)
{
    struct line line = {.text = ""};
    FILE *file = path ? fopen(path, "re") : NULL;
    if (file && fgets(line.text, sizeof line.text, file))
        line.text[strcspn(line.text, "\n")] = '\0';
    if (file)
        fclose(file);
    return line;
}

static bool write_line(const char *path, const char *text, struct moe_error *error)
{
    if (!path || strcmp(read_line(path).text, text) == 0)
        return path != NULL;
    struct moe_output output;
    if (!moe_make_parents(path, 0777, error) || !moe_output_open(&output, path, error))
        return false;
    fputs(text, output.file);
    return moe_output_close(&output, true, error);
}

static const char *ref_path(const struct moe_hub_cache *cache, struct moe_error *error)
{
    return moe_arena_format(cache->arena, error, "%s/refs/%s", cache->folder, cache->revision);
}

static const char *default_model_path(const struct moe_hub_cache *cache, struct moe_error *error)
{
    return moe_arena_format(cache->arena, error, "%s/default-models/%s", cache->folder,
                            cache->revision);
}

const char *moe_default_model(const struct moe_hub_cache *cache)
{
    struct moe_error ignored;
    struct line path = read_line(default_model_path(cache, &ignored));
    return *path.text ? moe_arena_format(cache->arena, &ignored, "%s", path.text) : NULL;
}

/* In a cache that is read-only, the hub is asked each time. */
void moe_set_default_model(const struct moe_hub_cache *cache, const char *path)
{
    struct moe_error ignored;
    write_line(default_model_path(cache, &ignored), path, &ignored);
}

bool moe_publish(const struct moe_hub_cache *cache, const struct moe_listing *listing,
                 struct moe_error *error)
{
    for (size_t i = 0; i < listing->files.count; i++)
        if (!link_file(cache, listing->commit, &listing->files.items[i], error))
            return false;
    return write_line(ref_path(cache, error), listing->commit, error);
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

static bool choose_at(const struct moe_hub_cache *cache, const char *commit, struct moe_wish wish,
                      struct moe_listing *listing, struct moe_error *error)
{
    return moe_is_hex(commit, MOE_SHA1_DIGITS) && list_snapshot(cache, commit, listing, error) &&
           moe_choose_model(listing, wish, error);
}

static bool has_ref(const struct moe_hub_cache *cache, const char *commit)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/refs", cache->folder);
    FTS *walk = fts_open((char *[]){folder, NULL}, FTS_LOGICAL, NULL);
    bool found = false;
    for (FTSENT *entry; !found && walk && (entry = fts_read(walk));)
        found = entry->fts_info == FTS_F && strcmp(read_line(entry->fts_path).text, commit) == 0;
    if (walk)
        fts_close(walk);
    return found;
}

static int newest_first(const FTSENT **left, const FTSENT **right)
{
    struct timespec a = (*left)->fts_statp->st_mtim, b = (*right)->fts_statp->st_mtim;
    if (a.tv_sec != b.tv_sec)
        return a.tv_sec > b.tv_sec ? -1 : 1;
    return (a.tv_nsec < b.tv_nsec) - (a.tv_nsec > b.tv_nsec);
}

static bool choose_in_older(const struct moe_hub_cache *cache, struct moe_wish wish,
                            struct moe_listing *listing)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/snapshots", cache->folder);
    FTS *walk = fts_open((char *[]){folder, NULL}, FTS_LOGICAL, newest_first);
    const FTSENT *entry = walk && fts_read(walk) ? fts_children(walk, 0) : NULL;
    struct moe_error passed_over;
    while (entry && (has_ref(cache, entry->fts_name) ||
                     !choose_at(cache, entry->fts_name, wish, listing, &passed_over)))
        entry = entry->fts_link;
    bool found = entry != NULL;
    if (walk)
        fts_close(walk);
    return found;
}

bool moe_choose_cached(const struct moe_hub_cache *cache, struct moe_wish wish,
                       struct moe_listing *listing, struct moe_error *error)
{
    moe_error_set(error, false, "no file of it is there");
    if (moe_is_hex(cache->revision, MOE_SHA1_DIGITS))
        return choose_at(cache, cache->revision, wish, listing, error);
    return choose_at(cache, read_line(ref_path(cache, error)).text, wish, listing, error) ||
           (strcmp(cache->revision, MOE_MAIN_REVISION) == 0 &&
            choose_in_older(cache, wish, listing));
}
