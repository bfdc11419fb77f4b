#include "server/reader.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

enum { MOST_NESTING = 64 };

/* A message quotes the request and may be cut anywhere, but JSON takes only whole characters. */
void server_failure_set(struct server_failure *failure, enum server_status status,
                        const char *format, ...)
{
    if (failure->status)
        return;
    failure->status = status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure->message, sizeof failure->message, format, arguments);
    va_end(arguments);
    for (char *at = failure->message; *at;) {
        int length = moe_utf8_length(at, strnlen(at, 4));
        if (length > 0)
            at += length;
        else
            *at++ = '?';
    }
}

static bool nests_within(json_t *value, int levels)
{
    const char *key;
    json_t *member;
    if (levels == 0)
        return !json_is_array(value) && !json_is_object(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!nests_within(json_array_get(value, i), levels - 1))
            return false;
    json_object_foreach (value, key, member)
        if (!nests_within(member, levels - 1))
            return false;
    return true;
}

json_t *server_parse(const char *text, size_t length, struct server_failure *failure)
{
    /* RFC 8259 lets a parser pass over a byte-order mark. */
    static const char mark[] = "\xef\xbb\xbf";
    size_t start =
        length >= strlen(mark) && memcmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
    json_error_t cause;
    json_t *body =
        json_loadb(text + start, length - start, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &cause);
    if (!body && json_error_code(&cause) == json_error_invalid_utf8)
        server_failure_set(failure, SERVER_BAD_REQUEST,
                           "the request is not in UTF-8, at its byte %d", cause.position);
    else if (!body)
        server_failure_set(failure, SERVER_BAD_REQUEST,
                           "the request is not valid JSON, at its byte %d: %s", cause.position,
                           cause.text);
    else if (!json_is_object(body))
        server_failure_set(failure, SERVER_BAD_REQUEST, "the request must be a JSON object");
    else if (!nests_within(body, MOST_NESTING))
        server_failure_set(failure, SERVER_BAD_REQUEST, "a request may nest %d deep", MOST_NESTING);
    else
        return body;
    json_decref(body);
    return NULL;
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
    } names[] = {{SERVER_STRING, "a string"},
                 {SERVER_NUMBER, "a number"},
                 {SERVER_BOOLEAN, "true or false"},
                 {SERVER_LIST, "a list"},
                 {SERVER_OBJECT, "an object"}};
    char list[80] = "", *end = list;
    for (int i = 0; i < SERVER_COUNT(names); i++)
        if (types & names[i].type)
            end += sprintf(end, "%s%s", end > list ? " or " : "", names[i].name);
    server_failure_set(reader->failure, SERVER_BAD_REQUEST, "'%s' must be given as %s", key, list);
}

json_t *server_take(struct server_reader *reader, json_t *object, const char *key, unsigned types)
{
    json_t *value = json_object_get(object, key);
    if (reader->failure->status || !value || json_is_null(value))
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
    if (!value)
        refuse_type(reader, key, types);
    return value;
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
        server_failure_set(reader->failure, SERVER_BAD_REQUEST, "'%s' must be from %.10g to %.10g",
                           key, least, most);
}

void server_take_integer(struct server_reader *reader, const char *key, int least, int most,
                         int *value)
{
    double number = *value;
    server_take_real(reader, key, least, most, &number);
    if (number != floor(number))
        server_failure_set(reader->failure, SERVER_BAD_REQUEST, "'%s' must be a whole number", key);
    *value = (int)number;
}

/* What follows the key in the list: nothing, or "=VALUE". NULL if it is not listed. */
static const char *find_listed(const char *list, const char *key)
{
    size_t named = strlen(key);
    for (; *list; list += strcspn(list, " "), list += *list == ' ')
        if (strcspn(list, " =") == named && strncmp(list, key, named) == 0)
            return list + named;
    return NULL;
}

static bool equals_text(const json_t *value, const char *text, size_t length)
{
    json_t *other = json_loadb(text, length, JSON_DECODE_ANY, NULL);
    bool equal = json_is_number(other) && json_is_number(value)
                     ? json_number_value(other) == json_number_value(value)
                     : json_equal(other, value);
    json_decref(other);
    return equal;
}

void server_refuse_rest(struct server_reader *reader, json_t *object, const char *harmless)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        const char *rest = json_is_null(value) ? "" : find_listed(harmless, key);
        if (!rest)
            server_failure_set(reader->failure, SERVER_BAD_REQUEST,
                               "'%.80s' is unknown or not supported, and could change the result",
                               key);
        else if (*rest++ == '=' && !equals_text(value, rest, strcspn(rest, " ")))
            server_failure_set(reader->failure, SERVER_BAD_REQUEST,
                               "'%s' is supported only as %.*s", key, (int)strcspn(rest, " "),
                               rest);
    }
}

bool server_is(const json_t *value, const char *word)
{
    return json_is_string(value) && json_string_length(value) == strlen(word) &&
           strcmp(json_string_value(value), word) == 0;
}
