#include "server/json.h"

#include <errno.h>
#include <stdlib.h>

enum { MOST_NESTING = 64 };

/* In Jansson 2.14 a number takes 40 bytes, with its entry in a list, and an object 232. */
enum { BYTES_IN_A_VALUE = 60, VALUES_IN_A_LARGE_ONE = 4 };

static bool nests_within(json_t *value, int levels)
{
    const char *key;
    json_t *member;
    if (levels == 0)
        return moe_long_integer(value) || (!json_is_array(value) && !json_is_object(value));
    moe_json_each (item, value)
        if (!nests_within(item, levels - 1))
            return false;
    json_object_foreach (value, key, member)
        if (!nests_within(member, levels - 1))
            return false;
    return true;
}

size_t server_count_values(struct moe_span text)
{
    size_t values = 0;
    while (text.length > 0 && values <= SERVER_MOST_VALUES) {
        struct moe_span token = moe_json_token(text);
        text = moe_span_from(text, token.length);
        char first = *token.text;
        if (first == '"' || first == '[' || first == '{')
            values += VALUES_IN_A_LARGE_ONE;
        else if (moe_is_long_token(token))
            values += (size_t)3 * VALUES_IN_A_LARGE_ONE; /* an object, its key and its digits */
        else if (first && strchr("-0123456789tfn", first))
            values++;
    }
    return values;
}

bool server_check_length(struct server_request *request, size_t bytes)
{
    return bytes <= SERVER_MOST_BYTES ||
           server_fail(request, SERVER_TOO_LARGE, "a request may have %d MiB",
                       SERVER_MOST_BYTES >> 20);
}

/* Jansson's lexer goes on when it cannot grow its buffer, so the room is tried for beforehand. A
 * long string is held up to four times over. */
static bool check_size(struct server_request *request, struct moe_span text)
{
    if (!server_check_length(request, text.length))
        return false;
    size_t values = server_count_values(text);
    if (values > SERVER_MOST_VALUES)
        return server_fail(request, SERVER_TOO_LARGE,
                           "a request may have %d JSON values, where a string, a key, a list or an "
                           "object counts as %d",
                           SERVER_MOST_VALUES, VALUES_IN_A_LARGE_ONE);
    void *volatile room = malloc(4 * text.length + BYTES_IN_A_VALUE * values + 1);
    bool has_room = room != NULL;
    free(room);
    return has_room || server_fail_for_memory(request);
}

json_t *server_parse(struct server_request *request, struct moe_span text)
{
    if (!check_size(request, text))
        return NULL;
    errno = 0;
    struct moe_span mark = moe_span_of("\xef\xbb\xbf"); /* RFC 8259 lets a parser pass over it */
    text = moe_span_from(text, moe_span_begins(text, mark) ? mark.length : 0);
    json_error_t cause;
    json_t *body = moe_json_parse(text, JSON_REJECT_DUPLICATES, &cause);
    if (!body && errno == ENOMEM)
        server_fail_for_memory(request);
    else if (!body && json_error_code(&cause) == json_error_invalid_utf8)
        server_refuse(request, "the request is not in UTF-8, at its byte %d", cause.position);
    else if (!body)
        server_refuse(request, "the request is not valid JSON, at its byte %d: %s", cause.position,
                      cause.text);
    else if (!json_is_object(body))
        server_refuse(request, "the request must be a JSON object");
    else if (!nests_within(body, MOST_NESTING))
        server_refuse(request, "a request may nest %d deep", MOST_NESTING);
    else
        return server_keep(request, body);
    json_decref(body);
    return NULL;
}
