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

static bool is_named_string(const json_t *type)
{
    return json_is_string(type) && strcmp(json_string_value(type), "string") == 0;
}

static bool any_of(const json_t *list, bool (*holds)(const json_t *))
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (holds(json_array_get(list, i)))
            return true;
    return false;
}

static bool allows_string(const json_t *schema)
{
    const json_t *type = json_object_get(schema, "type");
    return is_named_string(type) || any_of(type, is_named_string) ||
           json_is_string(json_array_get(json_object_get(schema, "enum"), 0)) ||
           any_of(json_object_get(schema, "anyOf"), allows_string) ||
           any_of(json_object_get(schema, "oneOf"), allows_string);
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
    if (schema && !allows_string(schema) && type_of(literal) >= 0)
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
