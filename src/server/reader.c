#include "server/reader.h"

#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "server/json.h"

/* A message quotes the request and may be cut anywhere, but JSON takes only whole characters. */
__attribute__((format(printf, 3, 0))) static void set_failure(struct server_failure *failure,
                                                              enum server_status status,
                                                              const char *format, va_list arguments)
{
    if (failure->status)
        return;
    failure->status = status;
    vsnprintf(failure->message, sizeof failure->message, format, arguments);
    for (char *at = failure->message; *at;) {
        int length = moe_utf8_length(at, strnlen(at, 4));
        if (length > 0)
            at += length;
        else
            *at++ = '?';
    }
}

void server_failure_set(struct server_failure *failure, enum server_status status,
                        const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set_failure(failure, status, format, arguments);
    va_end(arguments);
}

void server_refuse_field(struct server_failure *failure, const char *key, const char *format, ...)
{
    if (!failure->status)
        server_show_name(key, failure->param);
    va_list arguments;
    va_start(arguments, format);
    set_failure(failure, SERVER_BAD_REQUEST, format, arguments);
    va_end(arguments);
}

void server_show_name(const char *name, char shown[SERVER_NAME_BYTES])
{
    snprintf(shown, SERVER_NAME_BYTES, "%s", *name ? name : "?");
    for (char *at = shown; *at; at++)
        if (!isascii(*at) || !(isalnum(*at) || strchr("_-.$", *at)))
            *at = '?';
}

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

/* A longer name leaves room for more edits. */
bool server_is_slip(const char *key, const char *name, bool allows_edits)
{
    enum { LETTERS_FOR_ONE_EDIT = 4, LETTERS_FOR_TWO_EDITS = 10 };
    char typed[SERVER_NAME_BYTES], folded[SERVER_NAME_BYTES];
    fold(key, typed);
    fold(name, folded);
    size_t letters = strlen(folded);
    int edits = (letters >= LETTERS_FOR_ONE_EDIT) + (letters >= LETTERS_FOR_TWO_EDITS);
    return within_edits(typed, folded, allows_edits ? edits : 0);
}

void server_refuse_slip(struct server_failure *failure, const char *key, const char *meant)
{
    server_refuse_field(failure, key, "'%.80s' is unknown; did you mean '%s'?", key, meant);
}

static bool check_memory(struct server_reader *reader, int status)
{
    return status == 0 || server_fail_for_memory(reader->failure);
}

json_t *server_keep(struct server_reader *reader, json_t *value)
{
    return check_memory(reader, json_array_append_new(reader->kept, value)) ? value : NULL;
}

void server_append(struct server_reader *reader, json_t *list, json_t *value)
{
    check_memory(reader, json_array_append_new(list, value));
}

void server_set(struct server_reader *reader, json_t *object, const char *key, json_t *value)
{
    check_memory(reader, json_object_set_new(object, key, value));
}

static void refuse_type(struct server_reader *reader, const char *key, unsigned types)
{
    static const struct {
        unsigned type;
        const char *name;
    } names[] = {{.type = SERVER_STRING, .name = "a string"},
                 {.type = SERVER_NUMBER, .name = "a number"},
                 {.type = SERVER_BOOLEAN, .name = "true or false"},
                 {.type = SERVER_LIST, .name = "a list"},
                 {.type = SERVER_OBJECT, .name = "an object"}};
    char list[80] = "", *end = list;
    for (int i = 0; i < MOE_COUNT(names); i++)
        if (types & names[i].type)
            end += sprintf(end, "%s%s", end > list ? " or " : "", names[i].name);
    server_refuse_field(reader->failure, key, "'%s' must be given as %s", key, list);
}

json_t *server_take(struct server_reader *reader, json_t *object, const char *key, unsigned types)
{
    json_t *value = json_object_get(object, key);
    if (reader->failure->status || !value || json_is_null(value))
        return NULL;
    const char *digits = server_long_integer(value);
    if (digits && !(value = server_keep(reader, json_real(strtod(digits, NULL)))))
        return NULL;
    if (!(types & 1U << json_typeof(value))) {
        refuse_type(reader, key, types);
        return NULL;
    }
    value = server_keep(reader, json_incref(value));
    json_object_del(object, key);
    return value;
}

json_t *server_need(struct server_reader *reader, json_t *object, const char *key, unsigned types)
{
    json_t *value = server_take(reader, object, key, types);
    if (value || reader->failure->status)
        return value;
    const char *other;
    json_object_foreach (object, other, value)
        if (strcmp(other, key) != 0 && server_is_slip(other, key, true))
            server_refuse_slip(reader->failure, other, key);
    refuse_type(reader, key, types);
    return NULL;
}

const char *server_need_word(struct server_reader *reader, json_t *object, const char *key)
{
    const json_t *value = server_need(reader, object, key, SERVER_STRING);
    return value ? json_string_value(value) : "";
}

void server_take_flag(struct server_reader *reader, json_t *object, const char *key, bool *value)
{
    const json_t *given = server_take(reader, object, key, SERVER_BOOLEAN);
    *value = given ? json_is_true(given) : *value;
}

void server_take_real(struct server_reader *reader, const char *key, double least, double most,
                      double *value)
{
    const json_t *given = server_take(reader, reader->body, key, SERVER_NUMBER);
    double number = json_number_value(given);
    if (given && number >= least && number <= most)
        *value = number;
    else if (given)
        server_refuse_field(reader->failure, key, "'%s' must be from %.10g to %.10g", key, least,
                            most);
}

void server_take_integer(struct server_reader *reader, const char *key, int least, int most,
                         int *value)
{
    double number = *value;
    server_take_real(reader, key, least, most, &number);
    if (number != floor(number))
        server_refuse_field(reader->failure, key, "'%s' must be a whole number", key);
    *value = (int)number;
}

bool server_is(const json_t *value, const char *word)
{
    return json_is_string(value) && json_string_length(value) == strlen(word) &&
           strcmp(json_string_value(value), word) == 0;
}
