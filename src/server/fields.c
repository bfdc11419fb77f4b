#include "server/fields.h"

#include <fnmatch.h>
#include <pthread.h>
#include <string.h>

#include "server/json.h"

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

static json_t *place_named(const char *name)
{
    return json_object_get(table_of("places"), name);
}

static json_t *parent_of(const json_t *place)
{
    return place_named(json_string_value(json_object_get(place, "extends")));
}

static bool lists(const json_t *place, const char *kind, const char *key)
{
    const json_t *names = json_object_get(place, kind);
    for (size_t i = 0; i < json_array_size(names); i++)
        if (server_is(json_array_get(names, i), key))
            return true;
    return false;
}

/* The supported name that `key` is a slip for, or NULL. */
static const char *find_meant(const json_t *place, const char *key)
{
    const char *meant = NULL;
    for (; place; place = parent_of(place)) {
        const json_t *names = json_object_get(place, "supported");
        for (size_t i = 0; i < json_array_size(names); i++) {
            const char *name = json_string_value(json_array_get(names, i));
            if (server_is_slip(key, name, !meant))
                meant = name;
        }
    }
    return meant;
}

/* What to do in place of sending `key`, or NULL. */
static const char *find_advice(const json_t *place, const char *key)
{
    const char *purpose = server_look_up("purposes", key);
    for (; place; place = parent_of(place)) {
        const json_t *advice =
            json_object_get(json_object_get(place, "instead"), purpose ? purpose : key);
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
    return json_is_null(value) || server_is(value, "") ? NULL : value;
}

void server_check_aliases(struct server_reader *reader, const json_t *object, const char *place)
{
    const json_t *groups = json_object_get(place_named(place), "aliases");
    for (size_t group = 0; group < json_array_size(groups); group++) {
        const json_t *names = json_array_get(groups, group);
        const char *first = NULL;
        for (size_t i = 0; i < json_array_size(names); i++) {
            const char *name = json_string_value(json_array_get(names, i));
            const json_t *value = value_at(object, name);
            if (value && !first)
                first = name;
            else if (value && !same_value(value, value_at(object, first)))
                server_refuse_field(reader->failure, name,
                                    "'%s' and '%s' mean the same, but their values differ; give "
                                    "only one",
                                    first, name);
        }
    }
}

/* ---- Judging ---- */

void server_pass_over(struct server_reader *reader, const char *name)
{
    static const char more[] = ", ...";
    char shown[SERVER_NAME_BYTES], *list = reader->ignored;
    server_show_name(name, shown);
    size_t length = strlen(shown), used = strlen(list);
    for (const char *at = list; *at; at += strcspn(at, ","), at += strspn(at, ", "))
        if (strcspn(at, ",") == length && memcmp(at, shown, length) == 0)
            return;
    if (strstr(list, more))
        return;
    if (used + strlen(", ") + length + sizeof more > sizeof reader->ignored)
        memcpy(list + used, more, sizeof more);
    else
        sprintf(list + used, "%s%s", used ? ", " : "", shown);
}

static bool is_neutral(const json_t *value, const json_t *neutrals)
{
    for (size_t i = 0; i < json_array_size(neutrals); i++)
        if (same_value(json_array_get(neutrals, i), value))
            return true;
    return false;
}

static void refuse_unsupported(struct server_reader *reader, const char *key,
                               const json_t *neutrals, const char *advice)
{
    char first[40] = "";
    json_dumpb(json_array_get(neutrals, 0), first, sizeof first - 1, JSON_ENCODE_ANY);
    if (advice)
        server_refuse_field(reader->failure, key, "'%s' is not supported here; %s", key, advice);
    else if (*first)
        server_refuse_field(reader->failure, key, "'%s' is supported only as %s", key, first);
    else
        server_refuse_field(reader->failure, key,
                            "'%s' is not supported here, and would change the result", key);
}

/* A name that only an extended place supports, and that is still there, is not read here. */
static void judge(struct server_reader *reader, const json_t *own, const char *key,
                  const json_t *value)
{
    if (lists(own, "supported", key))
        return;
    for (const json_t *place = own; place; place = parent_of(place)) {
        const json_t *neutrals = json_object_get(json_object_get(place, "unsupported"), key);
        if (lists(place, "labels", key))
            return;
        if (neutrals || lists(place, "supported", key)) {
            if (!is_neutral(value, neutrals))
                refuse_unsupported(reader, key, neutrals, find_advice(own, key));
            return;
        }
    }
    const char *meant = find_meant(own, key);
    if (meant)
        server_refuse_slip(reader->failure, key, meant);
    else
        server_pass_over(reader, key);
}

void server_check_rest(struct server_reader *reader, json_t *object, const char *place)
{
    const json_t *names = place_named(place);
    const char *key;
    json_t *value;
    if (!names)
        (void)server_fail_for_memory(reader->failure);
    if (server_long_integer(object))
        return;
    json_object_foreach (object, key, value)
        if (!reader->failure->status && !json_is_null(value))
            judge(reader, names, key, value);
}
