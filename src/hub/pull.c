/* From a model's name on Hugging Face to its file in the cache. */
#include "hub/download.h"

enum { LONGEST_NAME = 96 };

struct pull {
    struct moe_arena arena;
    struct moe_hub_settings settings;
    struct moe_hub_cache cache;
    struct moe_http http;
    const char *repository;
    struct moe_wish wish;
    struct moe_listing listing;
};

/* The length of the owner's or the repository's name that a text begins with, or 0. */
static size_t name_length(const char *text)
{
    size_t length =
        strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");
    return length <= LONGEST_NAME && *text != '.' ? length : 0;
}

static bool read_name(struct pull *work, const char *name, struct moe_error *error)
{
    size_t owner = name_length(name), own = name[owner] == '/' ? name_length(name + owner + 1) : 0;
    const char *end = name + owner + (own ? 1 + own : 0);
    if (!owner || !own || (*end && (*end != ':' || !end[1])))
        return moe_fail_usage(
            error,
            "a model on the hub is named OWNER/REPOSITORY or OWNER/REPOSITORY:TAG, not '%.200s'",
            name);
    work->wish.tag = *end && strcmp(end, ":latest") != 0 ? end + 1 : NULL;
    if (work->wish.tag && work->wish.path)
        return moe_fail_usage(error, "name a tag or a file of '%.200s', but not both", name);
    return (work->repository = moe_arena_text(&work->arena, name, end - name, error)) != NULL;
}

/* Adds what a refusal usually means, and returns false. Without a token, the hub gives the same
 * answer for a private repository as for none. */
static bool explain(const struct pull *work, struct moe_error *error)
{
    long status = work->http.status;
    if (strcmp(moe_http_header(&work->http, "X-Error-Code"), "GatedRepo") == 0)
        moe_error_append(error, "; the model is gated: accept its terms there, and set HF_TOKEN");
    else if (status == 401 && work->settings.token)
        moe_error_append(error, "; the token was refused, or there is no such thing there");
    else if (status == 401 || status == 403 || status == 404)
        moe_error_append(error, "; there is no such thing there, or it needs %s",
                         work->settings.token ? "another token" : "a token in HF_TOKEN");
    return false;
}

static bool download_all(struct pull *work, struct moe_error *error)
{
    const struct moe_listing *listing = &work->listing;
    for (size_t i = 0; i < listing->files.count; i++) {
        const struct moe_hub_file *file = &listing->files.items[i];
        const char *path = moe_http_escape(&work->http, file->path, &work->arena, error);
        const char *url = path ? moe_arena_format(&work->arena, error, "%s/%s/resolve/%s/%s",
                                                  work->settings.endpoint, work->repository,
                                                  listing->commit, path)
                               : NULL;
        if (!url || !moe_download(&work->http, &work->cache, url, file, error))
            return explain(work, error) || moe_fail_in(error, "%.200s", file->path);
    }
    return moe_publish(&work->cache, listing, error);
}

static bool find_offline(struct pull *work, struct moe_error *error)
{
    return moe_choose_cached(&work->cache, work->wish, &work->listing, error) ||
           moe_fail_in(error, "offline, and in the cache %s", work->settings.cache);
}

/* If the hub cannot be reached, what the cache has will do. */
static bool find_online(struct pull *work, struct moe_error *error)
{
    if (!moe_http_open(&work->http, &work->settings, error))
        return false;
    if (moe_list_hub(&work->listing, &work->http, work->repository, &work->arena, error))
        return moe_choose_model(&work->listing, work->wish, error) && download_all(work, error);
    if (!work->http.may_pass ||
        !moe_choose_cached(&work->cache, work->wish, &work->listing, &(struct moe_error){0}))
        return explain(work, error);
    moe_warn("%s; using the cache's copy of %s", error->message, work->repository);
    return true;
}

static const char *find(struct pull *work, const char *name, struct moe_error *error)
{
    if (!read_name(work, name, error) ||
        !moe_hub_settings_read(&work->settings, &work->arena, error) ||
        !moe_hub_cache_init(&work->cache, work->settings.cache, work->repository, &work->arena,
                            error))
        return NULL;
    if ((work->settings.offline ? find_offline : find_online)(work, error))
        return moe_snapshot_path(&work->cache, work->listing.commit,
                                 work->listing.files.items->path, error);
    moe_error_prepend(error, "%s", work->repository);
    return NULL;
}

char *moe_pull(const char *name, const char *file, struct moe_error *error)
{
    struct pull work = {.wish.path = file};
    const char *found = find(&work, name, error);
    char *path = found ? strdup(found) : NULL;
    if (found && !path)
        moe_error_set(error, false, "out of memory");
    moe_http_close(&work.http);
    free(work.listing.files.items);
    moe_arena_free(&work.arena);
    return path;
}
