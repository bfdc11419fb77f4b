#include "hub/settings.h"

#include <stdlib.h>
#include <strings.h>

#include "base/arith.h"
#include "base/span.h"

enum { USUAL_PATIENCE = 30, LONGEST_TOKEN = 4096 };

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_on(const char *name)
{
    static const char *const words[] = {"1", "on", "yes", "true"};
    for (int i = 0; variable(name) && i < MOE_COUNT(words); i++)
        if (strcasecmp(variable(name), words[i]) == 0)
            return true;
    return false;
}

/* An environment variable that holds a path, and what to append to that path. */
struct path_rule {
    const char *variable, *rest;
};

/* The path from the first variable that is set. A path that begins with ~/ is in the home folder.
 */
static const char *first_path(const struct path_rule *rules, struct moe_arena *arena,
                              struct moe_error *error)
{
    for (; rules->variable; rules++) {
        const char *path = variable(rules->variable), *home = variable("HOME");
        bool in_home = path && home && strncmp(path, "~/", 2) == 0;
        if (path)
            return moe_arena_format(arena, error, "%s%s%s", in_home ? home : "", path + in_home,
                                    rules->rest);
    }
    moe_error_set(error, false, "there is no folder for downloads; set HF_HOME or HOME");
    return NULL;
}

static bool read_token(struct moe_hub_settings *settings, struct moe_arena *arena,
                       struct moe_error *error)
{
    static const struct path_rule rules[] = {
        {.variable = "HF_TOKEN_PATH", .rest = ""},
        {.variable = "HF_HOME", .rest = "/token"},
        {.variable = "XDG_CACHE_HOME", .rest = "/huggingface/token"},
        {.variable = "HOME", .rest = "/.cache/huggingface/token"},
        {0}};
    char saved[LONGEST_TOKEN];
    struct moe_span token = moe_span_of(variable("HF_TOKEN") ? variable("HF_TOKEN")
                                                             : variable("HUGGING_FACE_HUB_TOKEN"));
    const char *path = token.length ? NULL : first_path(rules, arena, &(struct moe_error){0});
    FILE *file = path ? fopen(path, "re") : NULL;
    if (file) {
        token = (struct moe_span){.text = saved, .length = fread(saved, 1, sizeof saved, file)};
        fclose(file);
    }
    token = moe_span_trim(token);
    if (token.length == 0 || is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return true;
    for (size_t i = 0; i < token.length; i++)
        if (token.text[i] <= ' ' || token.text[i] > '~')
            return moe_fail(error, "the token in %s holds a space, or a character outside ASCII",
                            path ? path : "HF_TOKEN");
    return (settings->token = moe_arena_text(arena, token.text, token.length, error)) != NULL;
}

bool moe_hub_settings_read(struct moe_hub_settings *settings, struct moe_arena *arena,
                           struct moe_error *error)
{
    static const struct path_rule caches[] = {
        {.variable = "HF_HUB_CACHE", .rest = ""},
        {.variable = "HUGGINGFACE_HUB_CACHE", .rest = ""},
        {.variable = "HF_HOME", .rest = "/hub"},
        {.variable = "XDG_CACHE_HOME", .rest = "/huggingface/hub"},
        {.variable = "HOME", .rest = "/.cache/huggingface/hub"},
        {0}};
    struct moe_span endpoint =
        moe_span_of(variable("HF_ENDPOINT") ? variable("HF_ENDPOINT") : "https://huggingface.co");
    while (moe_span_ends(endpoint, moe_span_of("/")))
        endpoint.length--;
    const char *timeout = variable("HF_HUB_DOWNLOAD_TIMEOUT");
    long patience = timeout ? strtol(timeout, NULL, 10) : 0;
    *settings = (struct moe_hub_settings){
        .endpoint = moe_arena_text(arena, endpoint.text, endpoint.length, error),
        .cache = first_path(caches, arena, error),
        .patience = patience > 0 && patience < 1000000 ? patience : USUAL_PATIENCE,
        .offline = is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE"),
        .quiet = is_on("HF_HUB_DISABLE_PROGRESS_BARS"),
    };
    return settings->endpoint && settings->cache &&
           (settings->offline || read_token(settings, arena, error));
}
