#include "text/chat/arguments.h"

#include "base/arith.h"

/* -1 for what is not JSON. */
static int type_of(struct moe_span text)
{
    json_t *value = json_loadb(text.text, text.length,
                               JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    int type = value ? (int)json_typeof(value) : -1;
    json_decref(value);
    return type;
}

bool moe_is_json(struct moe_span text, json_type type)
{
    return type_of(text) == (int)type;
}

size_t moe_json_length(struct moe_span text)
{
    json_error_t place;
    json_t *parsed = json_loadb(text.text, text.length,
                                JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL |
                                    JSON_DECODE_INT_AS_REAL,
                                &place);
    size_t length = parsed ? (size_t)place.position : 0;
    json_decref(parsed);
    return length;
}

static int add_dumped(const char *text, size_t length, void *out)
{
    moe_bytes_add(out, (struct moe_span){text, length});
    return 0;
}

static void write_string(struct moe_bytes *out, struct moe_span text)
{
    json_t *string = json_stringn(text.text, text.length);
    json_dump_callback(string, add_dumped, out, JSON_ENCODE_ANY);
    json_decref(string);
}

static bool is_word(const json_t *value, const char *word)
{
    return json_is_string(value) && strcmp(json_string_value(value), word) == 0;
}

/* Whether a JSON Schema names a type, alone or as one of several. */
static bool allows(const json_t *schema, const char *type)
{
    static const char *const lists[] = {"type", "anyOf", "oneOf"};
    for (int i = 0; i < MOE_COUNT(lists); i++) {
        const json_t *list = json_object_get(schema, lists[i]);
        for (size_t at = 0; at < json_array_size(list); at++)
            if (is_word(json_array_get(list, at), type) || allows(json_array_get(list, at), type))
                return true;
    }
    return is_word(json_object_get(schema, "type"), type);
}

/* Whether the text stands for its value in JSON, and not for a string. */
static bool is_literal(struct moe_span text, const json_t *schema)
{
    if (allows(schema, "string") ||
        json_is_string(json_array_get(json_object_get(schema, "enum"), 0)))
        return allows(schema, "null") && type_of(text) == JSON_NULL;
    return schema && type_of(text) >= 0;
}

/* Templates print some values as Python does, and models learn that. */
static struct moe_span without_python(struct moe_span value)
{
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (int i = 0; i < MOE_COUNT(words); i++)
        if (moe_span_equals(value, moe_span_of(words[i][0])))
            return moe_span_of(words[i][1]);
    return value;
}

void moe_write_argument(struct moe_bytes *object, struct moe_span key, struct moe_span value,
                        const json_t *parameters)
{
    moe_bytes_add(object, moe_span_of(object->length ? ", " : "{"));
    write_string(object, key);
    moe_bytes_add(object, moe_span_of(": "));
    const json_t *schema =
        json_object_getn(json_object_get(parameters, "properties"), key.text, key.length);
    struct moe_span literal = without_python(moe_span_trim(value));
    if (is_literal(literal, schema))
        moe_bytes_add(object, literal);
    else
        write_string(object, value);
}

static bool is_punctuation(char byte)
{
    return byte && strchr("{}[],:", byte);
}

/* Each of these two returns how much of the text it has written. */
static size_t write_quoted(struct moe_bytes *json, struct moe_span text, struct moe_span quote)
{
    struct moe_span inside = moe_span_from(text, quote.length);
    const char *end = memmem(inside.text, inside.length, quote.text, quote.length);
    if (!end)
        return text.length;
    inside.length = end - inside.text;
    write_string(json, inside);
    return inside.length + 2 * quote.length;
}

static size_t write_word(struct moe_bytes *json, struct moe_span text, struct moe_span quote)
{
    size_t end = 1;
    while (!is_punctuation(*text.text) && end < text.length && !is_punctuation(text.text[end]) &&
           !moe_span_begins(moe_span_from(text, end), quote))
        end++;
    struct moe_span word = moe_span_trim((struct moe_span){text.text, end});
    if (word.length > 0 && end < text.length && text.text[end] == ':')
        write_string(json, word);
    else
        moe_bytes_add(json, without_python(word));
    return end;
}

void moe_write_requoted(struct moe_bytes *json, struct moe_span text, struct moe_span quote)
{
    while (text.length > 0)
        text = moe_span_from(text, moe_span_begins(text, quote) ? write_quoted(json, text, quote)
                                                                : write_word(json, text, quote));
}
