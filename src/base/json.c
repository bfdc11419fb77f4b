#include "base/json.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>

static char long_key[17];
static char long_start[32]; /* what precedes a long integer's digits in Jansson's text */
static const char long_end[] = "\"}";

__attribute__((constructor)) static void draw_long_key(void)
{
    uint64_t secret = 0;
    (void)!getrandom(&secret, sizeof secret, 0);
    sprintf(long_key, "%016" PRIx64, secret);
    sprintf(long_start, "{\"%s\":\"", long_key);
}

const char *moe_long_integer(const json_t *value)
{
    return json_string_value(json_object_get(value, long_key));
}

struct moe_span moe_json_token(struct moe_span text)
{
    const char *at = text.text;
    size_t end = 1;
    if (*at == '"') {
        while (end < text.length && at[end] != '"')
            end += 1 + (at[end] == '\\');
        end = end < text.length ? end + 1 : text.length;
    } else if (*at == '-' || isdigit((unsigned char)*at)) {
        while (end < text.length && at[end] && strchr("0123456789+-.eE", at[end]))
            end++;
    }
    return (struct moe_span){.text = at, .length = end};
}

bool moe_is_long_token(struct moe_span token)
{
    bool negative = *token.text == '-';
    const char *limit = negative ? "9223372036854775808" : "9223372036854775807";
    token = moe_span_from(token, negative);
    if (token.length < strlen(limit) || *token.text == '0')
        return false;
    for (size_t i = 0; i < token.length; i++)
        if (!isdigit((unsigned char)token.text[i]))
            return false;
    return token.length > strlen(limit) || memcmp(token.text, limit, token.length) > 0;
}

json_t *moe_json_parse(struct moe_span text, size_t flags, json_error_t *cause)
{
    json_error_t unused;
    cause = cause ? cause : &unused;
    flags |= JSON_ALLOW_NUL;
    json_t *value = json_loadb(text.text, text.length, flags, cause);
    if (value || json_error_code(cause) != json_error_numeric_overflow)
        return value;
    /* Any fault is found in the text as it was given, so that its position is right. */
    if (!(value = json_loadb(text.text, text.length, flags | JSON_DECODE_INT_AS_REAL, cause)))
        return NULL;
    json_decref(value);
    struct moe_bytes wrapped = {0};
    for (struct moe_span token; text.length > 0; text = moe_span_from(text, token.length)) {
        token = moe_json_token(text);
        if (moe_is_long_token(token))
            moe_put(&wrapped, "%s%.*s%s", long_start, (int)token.length, token.text, long_end);
        else
            moe_bytes_add(&wrapped, token);
    }
    *cause = (json_error_t){.text = "out of memory"};
    value = wrapped.failed ? NULL : json_loadb(wrapped.data, wrapped.length, flags, cause);
    free(wrapped.data);
    return value;
}

static int add_dumped(const char *text, size_t length, void *argument)
{
    struct moe_bytes *out = argument;
    moe_bytes_add(out, (struct moe_span){.text = text, .length = length});
    return out->failed ? -1 : 0;
}

void moe_json_write(struct moe_bytes *out, const json_t *value)
{
    size_t first = out->length;
    if (json_dump_callback(value, add_dumped, out, JSON_COMPACT | JSON_ENCODE_ANY) != 0)
        out->failed = true;
    char *to = out->failed ? NULL : strstr(out->data + first, long_start);
    for (const char *at = to; at; out->length -= strlen(long_start) + strlen(long_end)) {
        const char *digits = at + strlen(long_start), *end = strchrnul(digits, '"'),
                   *rest = end + strlen(long_end);
        at = strstr(rest, long_start);
        size_t count = end - digits, between = at ? (size_t)(at - rest) : strlen(rest) + 1;
        memmove(to, digits, count);
        memmove(to + count, rest, between);
        to += count + between;
    }
}

json_t *moe_json_round(json_t *value, json_t *digits)
{
    json_t *own = json_object_get(value, long_key), *member;
    if (own) {
        bool listed = !digits || json_array_append(digits, own) == 0;
        json_t *real = listed ? json_real(strtod(json_string_value(own), NULL)) : NULL;
        json_decref(value);
        return real;
    }
    int status = 0;
    for (size_t i = 0; (member = json_array_get(value, i)); i++)
        status |= json_array_set_new(value, i, moe_json_round(json_incref(member), digits));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        member = moe_json_round(json_incref(json_object_iter_value(at)), digits);
        status |= json_object_iter_set_new(value, at, member);
    }
    if (status == 0)
        return value;
    json_decref(value);
    return NULL;
}
