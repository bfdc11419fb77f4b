#include "server/fields.h"

#include <ctype.h>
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

/* ---- Near misses ---- */

/* Keeps only the letters and digits, in lower case, so that maxTokens equals max_tokens. */
static void fold(const char *name, char folded[SERVER_NAME_BYTES])
{
    int length = 0;
    for (; *name && length < SERVER_NAME_BYTES - 1; name++)
        if (isalnum((unsigned char)*name))
            folded[length++] = (char)tolower((unsigned char)*name);
    folded[length] = '\0';
}

/* An edit adds, drops or changes a letter, or swaps two. */
static bool within_edits(const char *a, const char *b, int edits)
{
    while (*a && *a == *b)
        a++, b++;
    if (*a == *b || edits == 0)
        return *a == *b;
    if ((*a && within_edits(a + 1, b, edits - 1)) || (*b && within_edits(a, b + 1, edits - 1)))
        return true;
    return *a && *b &&
           (within_edits(a + 1, b + 1, edits - 1) ||
            (a[0] == b[1] && a[1] == b[0] && within_edits(a + 2, b + 2, edits - 1)));
}

/* The supported name that `key` is a slip for, or NULL. A longer name leaves room for more edits.
 */
static const char *find_meant(const json_t *place, const char *key)
{
    enum { LETTERS_FOR_ONE_EDIT = 4, LETTERS_FOR_TWO_EDITS = 10 };
    char typed[SERVER_NAME_BYTES], folded[SERVER_NAME_BYTES];
    const char *meant = NULL;
    fold(key, typed);
    for (; place; place = parent_of(place)) {
        const json_t *names = json_object_get(place, "supported");
        for (size_t i = 0; i < json_array_size(names); i++) {
            const char *name = json_string_value(json_array_get(names, i));
            fold(name, folded);
            size_t letters = strlen(folded);
            int edits = (letters >= LETTERS_FOR_ONE_EDIT) + (letters >= LETTERS_FOR_TWO_EDITS);
            if (within_edits(typed, folded, meant ? 0 : edits))
                meant = name;
        }
    }
    return meant;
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

static void check_neutral(struct server_reader *reader, const char *key, const json_t *value,
                          const json_t *neutrals)
{
    for (size_t i = 0; i < json_array_size(neutrals); i++) {
        const json_t *neutral = json_array_get(neutrals, i);
        if (json_is_number(neutral) && json_is_number(value)
                ? json_number_value(neutral) == json_number_value(value)
                : json_equal(neutral, value))
            return;
    }
    char first[40] = "";
    json_dumpb(json_array_get(neutrals, 0), first, sizeof first - 1, JSON_ENCODE_ANY);
    if (*first)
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
            check_neutral(reader, key, value, neutrals);
            return;
        }
    }
    const char *meant = find_meant(own, key);
    if (meant)
        server_refuse_field(reader->failure, key, "'%.80s' is unknown; did you mean '%s'?", key,
                            meant);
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
