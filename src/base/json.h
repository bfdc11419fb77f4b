/* JSON that keeps every digit of an integer.
 *
 * Jansson has no integer past 2^63 - 1, and a real would change its digits. So such a *long
 * integer* is held as an object of one member, whose key no input can know and whose value is the
 * digits. */
#pragma once

#include <jansson.h>

#include "base/bytes.h"

/* As json_loadb, with JSON_ALLOW_NUL added to `flags`. `cause` may be NULL. */
json_t *moe_json_parse(struct moe_span text, size_t flags, json_error_t *cause);

/* Appends compact JSON. A NULL `value` stands for memory that ran out. */
void moe_json_write(struct moe_bytes *out, const json_t *value);

/* The digits of a long integer, with any sign. NULL for any other value. */
const char *moe_long_integer(const json_t *value);

/* Takes over `value`, and returns it with a real in place of each long integer. The integers'
 * digits are added to the list `digits`, unless that is NULL. Returns NULL if memory has run out.
 */
json_t *moe_json_round(json_t *value, json_t *digits);

/* The string, the number or the one other byte that `text` begins with. */
struct moe_span moe_json_token(struct moe_span text);
bool moe_is_long_token(struct moe_span token);

/* Any value but a string is empty. */
static inline struct moe_span moe_json_span(const json_t *string)
{
    return json_is_string(string) ? (struct moe_span){.text = json_string_value(string),
                                                      .length = json_string_length(string)}
                                  : moe_span_of("");
}

static inline json_t *moe_json_string(struct moe_span text)
{
    return json_stringn(text.text, text.length);
}

static inline bool moe_json_is(const json_t *value, const char *word)
{
    return json_is_string(value) && moe_span_equals(moe_json_span(value), moe_span_of(word));
}

/* Takes over both, and returns the list, or NULL if either is NULL or memory has run out. */
static inline json_t *moe_json_with(json_t *list, json_t *item)
{
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}

/* Loops over Jansson's lists and objects that declare their own variables. Any other value, or
 * NULL, has no items. The outer loops run once, to declare variables of several types. */
#define moe_json_each(item, list)                                                                  \
    for (size_t item##_index = 0, item##_once = 1; item##_once;)                                   \
        for (const json_t *item##_list = (list); item##_once; item##_once = 0)                     \
            for (json_t * (item); ((item) = json_array_get(item##_list, item##_index));            \
                 item##_index++)

#define moe_json_each_member(key, value, object)                                                   \
    for (json_t * (value), *key##_object = (json_t *)(object); key##_object; key##_object = NULL)  \
        for (const char *(key) = json_object_iter_key(json_object_iter(key##_object));             \
             (key) && ((value) = json_object_iter_value(json_object_key_to_iter(key)));            \
             (key) = json_object_iter_key(                                                         \
                 json_object_iter_next(key##_object, json_object_key_to_iter(key))))
