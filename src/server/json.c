#include "server/json.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

enum { MOST_NESTING = 64 };

/* In Jansson 2.14 a number takes 40 bytes, with its place in a list, and an object 232. */
enum { BYTES_IN_A_VALUE = 60, VALUES_IN_A_LARGE_ONE = 4 };

static char long_key[17];
static char long_start[32]; /* what precedes a long integer's digits in Jansson's text */
static const char long_end[] = "\"}";

static void draw_long_key(void)
{
    uint64_t secret = 0;
    (void)!getrandom(&secret, sizeof secret, 0);
    sprintf(long_key, "%016" PRIx64, secret);
    sprintf(long_start, "{\"%s\":\"", long_key);
}

static void prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, draw_long_key);
}

const char *server_long_integer(const json_t *value)
{
    prepare();
    return json_string_value(json_object_get(value, long_key));
}

/* The length of the string, the number or the one other byte that `text` begins with. */
static size_t token_length(const char *text, size_t length)
{
    size_t end = 1;
    if (*text == '"') {
        while (end < length && text[end] != '"')
            end += 1 + (text[end] == '\\');
        return end < length ? end + 1 : length;
    }
    if (*text == '-' || isdigit((unsigned char)*text))
        while (end < length && text[end] && strchr("0123456789+-.eE", text[end]))
            end++;
    return end;
}

static bool is_long_integer(const char *token, size_t length)
{
    bool negative = *token == '-';
    const char *limit = negative ? "9223372036854775808" : "9223372036854775807";
    token += negative, length -= negative;
    if (length < strlen(limit) || *token == '0')
        return false;
    for (size_t i = 0; i < length; i++)
        if (!isdigit((unsigned char)token[i]))
            return false;
    return length > strlen(limit) || memcmp(token, limit, length) > 0;
}

static void write_wrapped(const char *text, size_t length, FILE *out)
{
    size_t written = 0;
    for (size_t at = 0, count; at < length; at += count) {
        count = token_length(text + at, length - at);
        if (!is_long_integer(text + at, count))
            continue;
        fwrite(text + written, 1, at - written, out);
        fprintf(out, "%s%.*s%s", long_start, (int)count, text + at, long_end);
        written = at + count;
    }
    fwrite(text + written, 1, length - written, out);
}

json_t *server_load(const char *text, size_t length, size_t flags, json_error_t *cause)
{
    json_error_t unused;
    cause = cause ? cause : &unused;
    flags |= JSON_ALLOW_NUL;
    json_t *value = json_loadb(text, length, flags, cause);
    if (value || json_error_code(cause) != json_error_numeric_overflow)
        return value;
    /* Any fault is found in the client's own text, so that its position is right. */
    if (!(value = json_loadb(text, length, flags | JSON_DECODE_INT_AS_REAL, cause)))
        return NULL;
    json_decref(value);
    prepare();
    char *wrapped = NULL;
    size_t wrapped_length = 0;
    FILE *out = open_memstream(&wrapped, &wrapped_length);
    if (!out)
        return NULL;
    write_wrapped(text, length, out);
    value = fclose(out) == 0 ? json_loadb(wrapped, wrapped_length, flags, cause) : NULL;
    free(wrapped);
    return value;
}

char *server_dump(const json_t *value)
{
    prepare();
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    char *out = text ? strstr(text, long_start) : NULL;
    for (const char *at = out; at;) {
        const char *digits = at + strlen(long_start), *end = strchrnul(digits, '"'),
                   *rest = end + strlen(long_end);
        at = strstr(rest, long_start);
        size_t count = end - digits, between = at ? (size_t)(at - rest) : strlen(rest) + 1;
        memmove(out, digits, count);
        memmove(out + count, rest, between);
        out += count + between;
    }
    return text;
}

static bool nests_within(json_t *value, int levels)
{
    const char *key;
    json_t *member;
    if (levels == 0)
        return server_long_integer(value) || (!json_is_array(value) && !json_is_object(value));
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!nests_within(json_array_get(value, i), levels - 1))
            return false;
    json_object_foreach (value, key, member)
        if (!nests_within(member, levels - 1))
            return false;
    return true;
}

size_t server_count_values(const char *text, size_t length)
{
    size_t values = 0;
    for (size_t at = 0, count; at < length && values <= SERVER_MOST_VALUES; at += count) {
        count = token_length(text + at, length - at);
        char first = text[at];
        if (first == '"' || first == '[' || first == '{')
            values += VALUES_IN_A_LARGE_ONE;
        else if (is_long_integer(text + at, count))
            values += (size_t)3 * VALUES_IN_A_LARGE_ONE; /* an object, its key and its digits */
        else if (first && strchr("-0123456789tfn", first))
            values++;
    }
    return values;
}

bool server_check_length(size_t bytes, struct server_failure *failure)
{
    return bytes <= SERVER_MOST_BYTES ||
           server_fail(failure, SERVER_TOO_LARGE, "a request may have %d MiB",
                       SERVER_MOST_BYTES >> 20);
}

/* Jansson's lexer goes on when it cannot grow its buffer, so the room is tried for beforehand. A
 * long string is held up to four times over. */
static bool check_size(const char *text, size_t length, struct server_failure *failure)
{
    if (!server_check_length(length, failure))
        return false;
    size_t values = server_count_values(text, length);
    if (values > SERVER_MOST_VALUES)
        return server_fail(failure, SERVER_TOO_LARGE,
                           "a request may have %d JSON values, where a string, a key, a list or an "
                           "object counts as %d",
                           SERVER_MOST_VALUES, VALUES_IN_A_LARGE_ONE);
    void *volatile room = malloc(4 * length + BYTES_IN_A_VALUE * values + 1);
    bool has_room = room != NULL;
    free(room);
    return has_room || server_fail_for_memory(failure);
}

json_t *server_parse(const char *text, size_t length, struct server_failure *failure)
{
    if (!check_size(text, length, failure))
        return NULL;
    errno = 0;
    /* RFC 8259 lets a parser pass over a byte-order mark. */
    static const char mark[] = "\xef\xbb\xbf";
    size_t start =
        length >= strlen(mark) && memcmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
    json_error_t cause;
    json_t *body = server_load(text + start, length - start, JSON_REJECT_DUPLICATES, &cause);
    if (!body && errno == ENOMEM)
        (void)server_fail_for_memory(failure);
    else if (!body && json_error_code(&cause) == json_error_invalid_utf8)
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
