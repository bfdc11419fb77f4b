#include "hub/listing.h"

#include <jansson.h>

#include "base/bytes.h"

enum { MOST_PAGE_BYTES = 32 << 20, MOST_PAGES = 100, LONGEST_PATH = 1024 };

bool moe_is_hex(const char *text, size_t digits)
{
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

bool moe_stays_inside(const char *path)
{
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") >= length)
            return false;
        for (; length > 0; length--, part++)
            if ((unsigned char)*part < ' ')
                return false;
        if (!*part)
            return part - path <= LONGEST_PATH;
    }
}

static bool gather(struct moe_span bytes, void *user, struct moe_error *error)
{
    struct moe_bytes *body = user;
    moe_bytes_add(body, bytes);
    if (body->length > MOST_PAGE_BYTES)
        return moe_fail(error, "the hub's answer has more than %d MiB", MOST_PAGE_BYTES >> 20);
    return !body->failed || moe_fail(error, "out of memory");
}

static json_t *get_json(struct moe_http *http, const char *url, struct moe_error *error)
{
    struct moe_bytes body = {0};
    json_t *value = NULL;
    if (url && moe_http_get(http, url, (struct moe_byte_range){0}, gather, &body, error) &&
        !(value = json_loadb(moe_bytes_span(&body).text, body.length, 0, NULL))) {
        moe_error_set(error, false, "%s does not answer in JSON", http->settings->endpoint);
        http->may_pass = true; /* as behind a network's sign-in page */
    }
    free(body.data);
    return value;
}

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static bool add_file(struct moe_listing *listing, const json_t *entry, struct moe_arena *arena,
                     struct moe_error *error)
{
    const json_t *large = json_object_get(entry, "lfs");
    const char *type = text_of(entry, "type"), *path = text_of(entry, "path");
    const char *hash = text_of(json_is_object(large) ? large : entry, "oid");
    json_int_t size = json_integer_value(json_object_get(entry, "size"));
    if (!type || !path || strcmp(type, "file") != 0)
        return true;
    struct moe_hub_file file = {.path = moe_arena_format(arena, error, "%s", path),
                                .hash = moe_arena_format(arena, error, "%s", hash ? hash : ""),
                                .size = size > 0 ? size : 0};
    return file.path && file.hash &&
           (moe_append(&listing->files, file) || moe_fail(error, "out of memory"));
}

/* The URL in a header such as: <URL>; rel="next". Empty for the last page. */
static const char *next_page(const char *links, struct moe_arena *arena, struct moe_error *error)
{
    const char *next = strstr(links, "rel=\"next\"");
    const char *start = next ? memrchr(links, '<', next - links) : NULL;
    return start ? moe_arena_text(arena, start + 1, strcspn(start + 1, ">"), error) : "";
}

static bool list_files(struct moe_listing *listing, struct moe_http *http, const char *url,
                       struct moe_arena *arena, struct moe_error *error)
{
    for (int pages = 0; url && *url; pages++) {
        if (pages == MOST_PAGES)
            return moe_fail(error, "the list of files has more than %d pages", MOST_PAGES);
        json_t *page = get_json(http, url, error);
        bool ok =
            page && (json_is_array(page) || moe_fail(error, "the hub gives no list of files"));
        for (size_t i = 0; ok && i < json_array_size(page); i++)
            ok = add_file(listing, json_array_get(page, i), arena, error);
        json_decref(page);
        url = ok ? next_page(moe_http_header(http, "Link"), arena, error) : NULL;
    }
    return url != NULL;
}

bool moe_list_hub(struct moe_listing *listing, struct moe_http *http, const char *repository,
                  const char *name, struct moe_arena *arena, struct moe_error *error)
{
    listing->files.count = 0;
    const char *base =
        moe_arena_format(arena, error, "%s/api/models/%s", http->settings->endpoint, repository);
    const char *escaped = base ? moe_http_escape(http, name, "%2F", arena, error) : NULL;
    const char *url =
        escaped ? moe_arena_format(arena, error, "%s/revision/%s", base, escaped) : NULL;
    json_t *revision = get_json(http, url, error);
    const char *commit = text_of(revision, "sha");
    bool ok = revision &&
              (moe_is_hex(commit, MOE_SHA1_DIGITS) || moe_fail(error, "the hub names no commit")) &&
              (listing->commit = moe_arena_format(arena, error, "%s", commit));
    json_decref(revision);
    return ok && list_files(listing, http,
                            moe_arena_format(arena, error, "%s/tree/%s?recursive=true", base,
                                             listing->commit),
                            arena, error);
}
