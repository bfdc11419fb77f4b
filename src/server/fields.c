#include "server/fields.h"

#include <fnmatch.h>
#include <pthread.h>

#include "base/names.h"

__asm__(".pushsection .rodata\n"
        "known_text: .incbin \"" MOE_SOURCE_FOLDER "/src/server/fields.json\"\n"
        ".byte 0\n"
        ".popsection");
extern __attribute__((visibility("hidden"))) char known_text[];

static json_t *known;

static void load_known(void)
{
    known = json_loads(known_text, 0, NULL);
}

static json_t *table_of(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_known);
    return json_object_get(known, name);
}

const char *server_look_up(const char *table, const char *type)
{
    json_t *rows = table_of(table), *text;
    const char *pattern;
    json_object_foreach (rows, pattern, text)
        if (fnmatch(pattern, type, 0) == 0)
            return json_string_value(text);
    return NULL;
}

static json_t *scope_named(const char *name)
{
    return json_object_get(table_of("scopes"), name);
}

static json_t *parent_of(const json_t *scope)
{
    return scope_named(json_string_value(json_object_get(scope, "extends")));
}

static bool lists(const json_t *scope, const char *kind, const char *key)
{
    const json_t *names = json_object_get(scope, kind);
    moe_json_each (listed, names)
        if (moe_json_is(listed, key))
            return true;
    return false;
}

/* The supported name that `key` is a slip for, or NULL. */
static const char *find_meant(const json_t *scope, const char *key)
{
    const char *meant = NULL;
    for (; scope; scope = parent_of(scope)) {
        const json_t *names = json_object_get(scope, "supported");
        moe_json_each (listed, names) {
            const char *name = json_string_value(listed);
            if (server_is_slip(key, name, !meant))
                meant = name;
        }
    }
    return meant;
}

/* What to do in place of sending `key`, or NULL. */
static const char *find_advice(const json_t *scope, const char *key)
{
    const char *purpose = server_look_up("purposes", key);
    for (; scope; scope = parent_of(scope)) {
        const json_t *advice =
            json_object_get(json_object_get(scope, "instead"), purpose ? purpose : key);
        if (advice)
            return json_string_value(advice);
    }
    return NULL;
}

static bool same_value(const json_t *a, const json_t *b)
{
    return json_is_number(a) && json_is_number(b) ? json_number_value(a) == json_number_value(b)
                                                  : json_equal(a, b);
}

/* ---- Aliases ---- */

/* Follows a path such as "a.b". Null and an empty string count as absent. */
static const json_t *value_at(const json_t *value, const char *path)
{
    for (; *path; path += *path == '.') {
        size_t length = strcspn(path, ".");
        value = json_object_getn(value, path, length);
        path += length;
    }
    return json_is_null(value) || moe_json_is(value, "") ? NULL : value;
}

void server_check_aliases(struct server_request *request, const json_t *object, const char *scope)
{
    const json_t *groups = json_object_get(scope_named(scope), "aliases");
    for (size_t group = 0; group < json_array_size(groups); group++) {
        const json_t *names = json_array_get(groups, group);
        const char *first = NULL;
        moe_json_each (listed, names) {
            const char *name = json_string_value(listed);
            const json_t *value = value_at(object, name);
            if (value && !first)
                first = name;
            else if (value && !same_value(value, value_at(object, first)))
                server_refuse_field(request, name,
                                    "'%s' and '%s' mean the same, but their values differ; give "
                                    "only one",
                                    first, name);
        }
    }
}

/* ---- Judging ---- */

void server_pass_over(struct server_request *request, const char *name)
{
    char shown[SERVER_NAME_BYTES], *list = request->ignored;
    server_show_name(name, shown);
    size_t length = strlen(shown);
    for (const char *at = list; *at; at += strcspn(at, ","), at += strspn(at, ", "))
        if (strcspn(at, ",") == length && memcmp(at, shown, length) == 0)
            return;
    moe_list_add(list, sizeof request->ignored, shown);
}

static bool is_neutral(const json_t *value, const json_t *neutrals)
{
    moe_json_each (neutral, neutrals)
        if (same_value(neutral, value))
            return true;
    return false;
}

static void refuse_unsupported(struct server_request *request, const char *key,
                               const json_t *neutrals, const char *advice)
{
    char first[40] = "";
    json_dumpb(json_array_get(neutrals, 0), first, sizeof first - 1, JSON_ENCODE_ANY);
    if (advice)
        server_refuse_field(request, key, "'%s' is not supported here; %s", key, advice);
    else if (*first)
        server_refuse_field(request, key, "'%s' is supported only as %s", key, first);
    else
        server_refuse_field(request, key, "'%s' is not supported here, and would change the result",
                            key);
}

/* A name that only an extended scope supports, and that is still there, is not read here. */
static void judge(struct server_request *request, const json_t *own, const char *key,
                  const json_t *value)
{
    if (lists(own, "supported", key))
        return;
    for (const json_t *scope = own; scope; scope = parent_of(scope)) {
        const json_t *neutrals = json_object_get(json_object_get(scope, "unsupported"), key);
        if (lists(scope, "labels", key))
            return;
        if (neutrals || lists(scope, "supported", key)) {
            if (!is_neutral(value, neutrals))
                refuse_unsupported(request, key, neutrals, find_advice(own, key));
            return;
        }
    }
    const char *meant = find_meant(own, key);
    if (meant)
        server_refuse_slip(request, key, meant);
    else
        server_pass_over(request, key);
}

void server_check_rest(struct server_request *request, json_t *object, const char *scope)
{
    const json_t *names = scope_named(scope);
    const char *key;
    json_t *value;
    if (!names)
        server_fail_for_memory(request);
    if (moe_long_integer(object))
        return;
    json_object_foreach (object, key, value)
        if (!request->failure.status && !json_is_null(value))
            judge(request, names, key, value);
}
