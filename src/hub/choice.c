/* Which files of a repository are the model that was asked for. The rules are llama.cpp's. */
#include <assert.h>
#include <fnmatch.h>
#include <strings.h>

#include "base/arith.h"
#include "base/names.h"
#include "hub/listing.h"

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"

enum { SHARD_ENDING = sizeof "-00001-of-00002.gguf" - 1 };

struct shard {
    size_t stem; /* the length of the path before its ending */
    long number, count;
};

/* A whole file is shard 1 of 1. */
static struct shard shard_of(const char *path)
{
    if (fnmatch("*-" DIGITS "-of-" DIGITS ".gguf", path, 0) != 0)
        return (struct shard){.stem = strlen(path), .number = 1, .count = 1};
    size_t stem = strlen(path) - SHARD_ENDING;
    return (struct shard){.stem = stem,
                          .number = strtol(path + stem + strlen("-"), NULL, 10),
                          .count = strtol(path + stem + strlen("-00001-of-"), NULL, 10)};
}

/* Projectors, importance matrices and draft heads are GGUF files too. */
static bool is_model(const char *path)
{
    static const char *const others[] = {"mmproj",  "imatrix", "mtp-",  "eagle3-",
                                         "dflash-", "dspark-", "draft-"};
    for (int i = 0; i < MOE_COUNT(others); i++)
        if (strstr(basename(path), others[i]))
            return false;
    return moe_span_ends(moe_span_of(path), moe_span_of(".gguf"));
}

/* Whether the path holds the tag as a whole word: F16 does not match BF16, and Q4_K does not
 * match Q4_K_M. Every path has the empty tag. */
static bool has_tag(const char *path, const char *tag)
{
    size_t length = strlen(tag);
    for (const char *at = path; length && (at = strcasestr(at, tag)); at++)
        if ((at == path || strchr("-./", at[-1])) && (at[length] == '.' || at[length] == '-'))
            return true;
    return length == 0;
}

static const char *find_tagged(const struct moe_listing *listing, const char *tag)
{
    for (size_t i = 0; i < listing->files.count; i++)
        if (is_model(listing->files.items[i].path) && has_tag(listing->files.items[i].path, tag))
            return listing->files.items[i].path;
    return NULL;
}

static const char *find(const struct moe_listing *listing, struct moe_wish wish)
{
    for (size_t i = 0; wish.path && i < listing->files.count; i++)
        if (strcmp(listing->files.items[i].path, wish.path) == 0)
            return wish.path;
    if (wish.path || wish.tag)
        return wish.path ? NULL : find_tagged(listing, wish.tag);
    static const char *const preferred[] = {"Q4_K_M", "Q8_0", ""};
    const char *path = NULL;
    for (int i = 0; !path && i < MOE_COUNT(preferred); i++)
        path = find_tagged(listing, preferred[i]);
    return path;
}

static void report_missing(const struct moe_listing *listing, struct moe_wish wish,
                           struct moe_error *error)
{
    char models[700] = "";
    for (size_t i = 0; i < listing->files.count; i++) {
        const char *path = listing->files.items[i].path;
        assert(path);
        if (is_model(path) && shard_of(path).number == 1)
            moe_list_add(models, sizeof models, path);
    }
    if (wish.path)
        moe_error_set(error, false, "it has no file '%.200s'", wish.path);
    else if (*models)
        moe_error_set(error, false, "it has no model with the tag '%.40s'", wish.tag);
    else
        moe_error_set(error, false,
                      "it has no GGUF model; those are usually in a repository of "
                      "their own, whose name ends in -GGUF");
    if (*models)
        moe_error_append(error, "; its models are %s", models);
}

static int by_path(const void *left, const void *right)
{
    return strcmp(((const struct moe_hub_file *)left)->path,
                  ((const struct moe_hub_file *)right)->path);
}

bool moe_choose_model(struct moe_listing *listing, struct moe_wish wish, struct moe_error *error)
{
    struct moe_hub_file *files = listing->files.items;
    if (listing->files.count > 1)
        qsort(files, listing->files.count, sizeof *files, by_path);
    const char *path = find(listing, wish);
    if (!path) {
        report_missing(listing, wish, error);
        return false;
    }
    if (!moe_stays_inside(path))
        return moe_fail(error, "the path '%.200s' would leave the cache", path);
    struct shard chosen = shard_of(path);
    long kept = 0;
    for (size_t i = 0; i < listing->files.count && kept < chosen.count; i++) {
        struct shard other = shard_of(files[i].path);
        if (other.stem == chosen.stem && strncmp(files[i].path, path, chosen.stem) == 0 &&
            other.count == chosen.count && other.number == kept + 1)
            files[kept++] = files[i];
    }
    listing->files.count = kept;
    return (kept > 0 && kept == chosen.count) ||
           moe_fail(error, "shard %ld of %ld of %.*s is missing", kept + 1, chosen.count,
                    (int)chosen.stem, path);
}
