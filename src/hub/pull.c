/* From a model's name on Hugging Face to its file in the cache. */
#include "hub/download.h"

enum { LONGEST_NAME = 96 };

struct pull {
    struct moe_arena arena;
    struct moe_hub_settings settings;
    struct moe_hub_cache cache;
    struct moe_http http;
    const char *repository, *revision;
    bool updates; /* a model that the cache has is looked up on the hub too */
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

/* Reads what follows a `mark`, if `*at` begins with that and `*part` is still NULL. Neither a tag
 * nor a revision holds the other's mark. */
static void read_part(struct pull *work, const char **at, char mark, const char **part)
{
    size_t length = **at == mark && !*part ? strcspn(*at + 1, ":@") : 0;
    if (length && (*part = moe_arena_text(&work->arena, *at + 1, length, &(struct moe_error){0})))
        *at += 1 + length;
}

static bool read_name(struct pull *work, const char *name, struct moe_error *error)
{
    size_t owner = name_length(name), own = name[owner] == '/' ? name_length(name + owner + 1) : 0;
    const char *end = name + owner + (own ? 1 + own : 0), *at = end, *tag = NULL;
    read_part(work, &at, ':', &tag);
    read_part(work, &at, '@', &work->revision);
    read_part(work, &at, ':', &tag);
    if (!work->revision)
        work->revision = MOE_MAIN_REVISION;
    if (!owner || !own || *at || !moe_stays_inside(work->revision))
        return moe_fail_usage(
            error, "a model on the hub is named OWNER/REPOSITORY[:TAG][@REVISION], not '%.200s'",
            name);
    work->wish.tag = tag && strcmp(tag, "latest") != 0 ? tag : NULL;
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
        const char *path = moe_http_escape(&work->http, file->path, "/", &work->arena, error);
        const char *url = path ? moe_arena_format(&work->arena, error, "%s/%s/resolve/%s/%s",
                                                  work->settings.endpoint, work->repository,
                                                  listing->commit, path)
                               : NULL;
        if (!url || !moe_download(&work->http, &work->cache, url, file, error))
            return explain(work, error) || moe_fail_in(error, "%.200s", file->path);
    }
    return moe_publish(&work->cache, listing, error);
}

static bool names_no_model(const struct pull *work)
{
    return !work->wish.tag && !work->wish.path;
}

/* Leaves the listing alone unless the cache has the model. */
static bool take_cached(struct pull *work, struct moe_wish wish, struct moe_error *error)
{
    struct moe_listing cached = {0};
    bool found = moe_choose_cached(&work->cache, wish, &cached, error);
    free(found ? work->listing.files.items : cached.files.items);
    if (found)
        work->listing = cached;
    return found;
}

/* Takes the cache's copy only if it is known to be the model that the name stands for. */
static bool take_known(struct pull *work)
{
    struct moe_wish wish = work->wish;
    if (names_no_model(work) && !(wish.path = moe_default_model(&work->cache)))
        return false;
    return take_cached(work, wish, &(struct moe_error){0});
}

/* Without the hub, a name with no tag may stand for any model in the cache. */
static bool take_nearest(struct pull *work, struct moe_error *error)
{
    return take_known(work) || take_cached(work, work->wish, error);
}

static bool get_listed(struct pull *work, struct moe_error *error)
{
    if (!moe_choose_model(&work->listing, work->wish, error))
        return false;
    struct moe_wish chosen = {.path = work->listing.files.items->path};
    bool is_cached = !work->updates && take_cached(work, chosen, &(struct moe_error){0});
    if (!is_cached && !download_all(work, error))
        return false;
    if (names_no_model(work))
        moe_set_default_model(&work->cache, chosen.path);
    return true;
}

/* If the hub cannot be reached, what the cache has will do. With no copy, it tries again. */
static bool find_online(struct pull *work, struct moe_error *error)
{
    if (!moe_http_open(&work->http, &work->settings, error))
        return false;
    for (int failures = 1; !moe_list_hub(&work->listing, &work->http, work->repository,
                                         work->revision, &work->arena, error);
         failures++) {
        if (work->http.may_pass && take_nearest(work, &(struct moe_error){0})) {
            moe_warn("%s; using the cache's copy of %s", error->message, work->repository);
            return true;
        }
        if (!moe_http_back_off(&work->http, failures, error))
            return explain(work, error);
    }
    return get_listed(work, error);
}

static bool find_listing(struct pull *work, struct moe_error *error)
{
    if (work->settings.offline)
        return take_nearest(work, error) ||
               moe_fail_in(error, "offline, and in the cache %s", work->settings.cache);
    return (!work->updates && take_known(work)) || find_online(work, error);
}

static const char *find(struct pull *work, const char *name, struct moe_error *error)
{
    if (!read_name(work, name, error) ||
        !moe_hub_settings_read(&work->settings, &work->arena, error) ||
        !moe_hub_cache_init(&work->cache, work->settings.cache, work->repository, work->revision,
                            &work->arena, error))
        return NULL;
    if (find_listing(work, error))
        return moe_snapshot_path(&work->cache, work->listing.commit,
                                 work->listing.files.items->path, error);
    moe_error_prepend(error, "%s", work->repository);
    return NULL;
}

static char *get_model(struct pull work, const char *name, struct moe_error *error)
{
    const char *found = find(&work, name, error);
    char *path = found ? strdup(found) : NULL;
    if (found && !path)
        moe_error_set(error, false, "out of memory");
    moe_http_close(&work.http);
    free(work.listing.files.items);
    moe_arena_free(&work.arena);
    return path;
}

char *moe_pull(const char *name, const char *file, struct moe_error *error)
{
    return get_model((struct pull){.wish.path = file, .updates = true}, name, error);
}

char *moe_pull_if_missing(const char *name, const char *file, struct moe_error *error)
{
    return get_model((struct pull){.wish.path = file}, name, error);
}
