#include "text/chat/calls.h"

#include "text/chat/arguments.h"

enum { MOST_GROUPS = 32 };

static bool compile(pcre2_code **code, const struct moe_yaml *node, uint32_t options,
                    struct moe_error *error)
{
    return !node ||
           (*code = moe_pattern_compile(node, PCRE2_DOTALL | PCRE2_ANCHORED | options, error));
}

bool moe_call_reader_init(struct moe_call_reader *reader, const struct moe_syntax *syntax,
                          const json_t *tools, struct moe_error *error)
{
    *reader = (struct moe_call_reader){syntax, tools,
                                       .match = pcre2_match_data_create(MOST_GROUPS, NULL)};
    return (reader->match || moe_fail(error, "out of memory")) &&
           compile(&reader->pattern, syntax->calls.pattern, PCRE2_ENDANCHORED, error) &&
           compile(&reader->argument, syntax->calls.argument, 0, error) &&
           compile(&reader->header, syntax->call_header, PCRE2_ENDANCHORED, error);
}

void moe_call_free(struct moe_call *call)
{
    free(call->name.data);
    free(call->arguments.data);
    free(call->id.data);
}

void moe_keep_calls(struct moe_call_reader *reader, size_t count)
{
    while (reader->calls.count > count)
        moe_call_free(&reader->calls.items[--reader->calls.count]);
}

void moe_call_reader_free(struct moe_call_reader *reader)
{
    moe_keep_calls(reader, 0);
    free(reader->calls.items);
    pcre2_code_free(reader->pattern);
    pcre2_code_free(reader->argument);
    pcre2_code_free(reader->header);
    pcre2_match_data_free(reader->match);
}

static bool add_call(struct moe_call_reader *reader, struct moe_span name,
                     struct moe_span arguments, struct moe_span id)
{
    if (name.length == 0 || !moe_is_json(arguments, JSON_OBJECT))
        return false;
    struct moe_call call = {0};
    moe_bytes_add(&call.name, name);
    moe_bytes_add(&call.arguments, moe_span_trim(arguments));
    moe_bytes_add(&call.id, id);
    if (!call.name.failed && !call.arguments.failed && !call.id.failed &&
        moe_append(&reader->calls, call))
        return true;
    moe_call_free(&call);
    reader->failed = true;
    return false;
}

bool moe_read_call(struct moe_call_reader *reader, struct moe_span name, struct moe_span arguments)
{
    return add_call(reader, name, arguments, moe_span_of(""));
}

/* ---- Calls that a pattern describes ---- */

static bool matches(struct moe_call_reader *reader, const pcre2_code *code, struct moe_span text)
{
    return pcre2_match(code, (PCRE2_SPTR)text.text, text.length, 0, PCRE2_NOTEMPTY, reader->match,
                       NULL) > 0;
}

/* Of the last match. One that the pattern lacks, or that took no part, is empty. */
static struct moe_span group(const struct moe_call_reader *reader, const pcre2_code *code,
                             struct moe_span text, const char *name)
{
    int number = pcre2_substring_number_from_name(code, (PCRE2_SPTR)name);
    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(reader->match);
    if (number < 0 || number >= MOST_GROUPS || ends[2 * (size_t)number] == PCRE2_UNSET)
        return moe_span_of("");
    ends += 2 * (size_t)number;
    return (struct moe_span){text.text + ends[0], ends[1] - ends[0]};
}

struct moe_span moe_called_in_header(struct moe_call_reader *reader, struct moe_span header)
{
    return reader->header && matches(reader, reader->header, header)
               ? group(reader, reader->header, header, "name")
               : moe_span_of("");
}

/* If any of the text is no argument, the object is left open, and so is not JSON. */
static void write_tagged(struct moe_call_reader *reader, struct moe_span name, struct moe_span text,
                         struct moe_bytes *object)
{
    const json_t *parameters = moe_tool_parameters(reader->tools, name);
    while ((text = moe_span_trim(text)).length > 0) {
        if (!matches(reader, reader->argument, text))
            return;
        moe_write_argument(object, group(reader, reader->argument, text, "key"),
                           group(reader, reader->argument, text, "value"), parameters);
        text = moe_span_from(text, pcre2_get_ovector_pointer(reader->match)[1]);
    }
    moe_bytes_add(object, moe_span_of(object->length ? "}" : "{}"));
}

static bool read_by_pattern(struct moe_call_reader *reader, struct moe_span body)
{
    if (!matches(reader, reader->pattern, body))
        return false;
    const struct moe_yaml *quote = reader->syntax->calls.quote;
    struct moe_span name = group(reader, reader->pattern, body, "name"),
                    arguments = group(reader, reader->pattern, body, "arguments"),
                    id = group(reader, reader->pattern, body, "id");
    struct moe_bytes json = {0};
    if (reader->argument)
        write_tagged(reader, name, arguments, &json);
    else if (quote && *quote->text)
        moe_write_requoted(&json, arguments, moe_span_of(quote->text));
    else
        moe_bytes_add(&json, arguments);
    reader->failed |= json.failed;
    bool ok = add_call(reader, name, moe_bytes_span(&json), id);
    free(json.data);
    return ok;
}

/* ---- Calls in JSON. It is valid by now, and is walked to find the arguments' own text. ---- */

/* Steps past the mark that comes first, and past the value after it, which it returns. At the end
 * of a list or an object, that is empty. */
static struct moe_span next_value(struct moe_span *text)
{
    struct moe_span value = moe_span_from(moe_span_trim(*text), 1);
    size_t length = moe_json_length(value);
    *text = moe_span_from(value, length);
    value.length = length;
    return moe_span_trim(value);
}

static struct moe_span string_of(const json_t *value)
{
    return moe_span_of(json_string_value(value));
}

static bool is_key(struct moe_span quoted, const char *name)
{
    return moe_span_equals((struct moe_span){quoted.text + 1, quoted.length - 2},
                           moe_span_of(name));
}

/* Some models write the arguments as a string that holds their JSON. */
static bool read_object(struct moe_call_reader *reader, struct moe_span text)
{
    if (!moe_is_json(text, JSON_OBJECT))
        return false;
    json_t *name = NULL;
    struct moe_span arguments = moe_span_of("");
    bool has_other_keys = false;
    for (struct moe_span key; (key = next_value(&text)).length > 0;) {
        struct moe_span value = next_value(&text);
        if (!name && is_key(key, "name"))
            name = json_loadb(value.text, value.length, JSON_DECODE_ANY, NULL);
        else if (is_key(key, "arguments") || is_key(key, "parameters"))
            arguments = value;
        else
            has_other_keys |= !is_key(key, "type") && !is_key(key, "id");
    }
    if (arguments.length == 0 && !has_other_keys) /* another key might hold the arguments */
        arguments = moe_span_of("{}");
    json_t *inner = json_loadb(arguments.text, arguments.length, JSON_DECODE_ANY, NULL);
    /* With no tag to say so, only a tool's name tells a call from an answer in JSON. */
    bool ok =
        (!reader->syntax->calls.bare || moe_tool_parameters(reader->tools, string_of(name))) &&
        moe_read_call(reader, string_of(name),
                      json_is_string(inner) ? string_of(inner) : arguments);
    json_decref(name);
    json_decref(inner);
    return ok;
}

static bool read_list(struct moe_call_reader *reader, struct moe_span text)
{
    size_t before = reader->calls.count;
    for (struct moe_span item; (item = next_value(&text)).length > 0;)
        if (!read_object(reader, item)) {
            moe_keep_calls(reader, before);
            break;
        }
    return reader->calls.count > before;
}

bool moe_read_calls(struct moe_call_reader *reader, struct moe_span body)
{
    body = moe_span_trim(body);
    if (reader->pattern)
        return read_by_pattern(reader, body);
    return moe_is_json(body, JSON_ARRAY) ? read_list(reader, body) : read_object(reader, body);
}
