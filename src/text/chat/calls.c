#include "text/chat/calls.h"

#include "text/chat/arguments.h"
#include "text/chat/literal.h"

enum { MOST_GROUPS = 32 };

static bool compile(pcre2_code **code, const struct moe_yaml *node, struct moe_error *error)
{
    return !node || (*code = moe_pattern_compile(node, PCRE2_DOTALL | PCRE2_ANCHORED, error));
}

bool moe_call_reader_init(struct moe_call_reader *reader, const struct moe_syntax *syntax,
                          const json_t *tools, struct moe_error *error)
{
    const struct moe_call_syntax *calls = &syntax->calls;
    *reader = (struct moe_call_reader){
        .syntax = syntax, .tools = tools, .match = pcre2_match_data_create(MOST_GROUPS, NULL)};
    return (reader->match || moe_fail(error, "out of memory")) &&
           compile(&reader->head, calls->head, error) &&
           compile(&reader->tail, calls->tail, error) &&
           compile(&reader->loose_tail, calls->loose_tail, error) &&
           compile(&reader->argument_open, calls->argument_open, error) &&
           compile(&reader->argument_close, calls->argument_close, error) &&
           compile(&reader->header, syntax->call_header, error);
}

void moe_tool_call_free(struct moe_tool_call *call)
{
    free(call->name.data);
    free(call->arguments.data);
    free(call->id.data);
}

void moe_keep_calls(struct moe_call_reader *reader, size_t count)
{
    while (reader->calls.count > count)
        moe_tool_call_free(&reader->calls.items[--reader->calls.count]);
}

void moe_call_reader_free(struct moe_call_reader *reader)
{
    moe_keep_calls(reader, 0);
    free(reader->calls.items);
    free(reader->tags.items);
    pcre2_code_free(reader->head);
    pcre2_code_free(reader->tail);
    pcre2_code_free(reader->loose_tail);
    pcre2_code_free(reader->argument_open);
    pcre2_code_free(reader->argument_close);
    pcre2_code_free(reader->header);
    pcre2_match_data_free(reader->match);
}

static bool is_object(struct moe_span text)
{
    json_t *value = moe_load_json(text);
    bool found = json_is_object(value);
    json_decref(value);
    return found;
}

bool moe_add_call(struct moe_call_reader *reader, struct moe_span name, struct moe_span arguments,
                  struct moe_span id)
{
    if (name.length == 0 || memchr(name.text, '\0', name.length) || !is_object(arguments))
        return false;
    struct moe_tool_call call = {0};
    moe_bytes_add(&call.name, name);
    moe_bytes_add(&call.arguments, moe_span_trim(arguments));
    moe_bytes_add(&call.id, id.text ? id : moe_span_of(""));
    if (!call.name.failed && !call.arguments.failed && !call.id.failed &&
        moe_append(&reader->calls, call))
        return true;
    moe_tool_call_free(&call);
    reader->failed = true;
    return false;
}

/* ---- Calls in JSON that is valid by now, and is walked to find the arguments' own text ---- */

/* Of the JSON value that the text begins with, or 0. */
static size_t json_length(struct moe_span text)
{
    json_error_t ending;
    json_t *parsed = json_loadb(text.text, text.length,
                                JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL |
                                    JSON_DECODE_INT_AS_REAL,
                                &ending);
    size_t length = parsed ? (size_t)ending.position : 0;
    json_decref(parsed);
    return length;
}

/* Steps past the mark that comes first, and past the value after it, which it returns. At the end
 * of an object, that is empty. */
static struct moe_span next_value(struct moe_span *text)
{
    struct moe_span value = moe_span_from(moe_span_trim(*text), 1);
    size_t length = json_length(value);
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
    return moe_span_equals(moe_span_at(quoted.text + 1, quoted.length - 2), moe_span_of(name));
}

/* Some models write the arguments as a string that holds their JSON. */
static bool read_object(struct moe_call_reader *reader, struct moe_span text)
{
    if (!is_object(text))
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
    bool has_none = arguments.length == 0 || moe_span_equals(arguments, moe_span_of("null"));
    if (has_none && !has_other_keys) /* another key might hold the arguments */
        arguments = moe_span_of("{}");
    json_t *inner = json_loadb(arguments.text, arguments.length, JSON_DECODE_ANY, NULL);
    /* With no tag to say so, only a tool's name tells a call from an answer in JSON. */
    bool ok =
        (!reader->syntax->calls.bare || moe_tool_parameters(reader->tools, string_of(name))) &&
        moe_add_call(reader, string_of(name), json_is_string(inner) ? string_of(inner) : arguments,
                     moe_span_of(""));
    json_decref(name);
    json_decref(inner);
    return ok;
}

/* Whether an object comes next, or a list of them. */
static bool is_at_objects(struct moe_cursor *cursor)
{
    size_t start = cursor->at;
    if (moe_cursor_take_byte(cursor, '['))
        moe_cursor_skip_spaces(cursor);
    bool found = moe_cursor_peek(cursor) == '{';
    cursor->at = start;
    return found;
}

static bool read_json_call(struct moe_call_reader *reader, struct moe_cursor *cursor)
{
    struct moe_bytes json = {0};
    bool ok = moe_read_literal(&(struct moe_literal_reader){.cursor = cursor, .json = &json}) &&
              read_object(reader, moe_span_trim(moe_bytes_span(&json)));
    reader->failed |= json.failed;
    free(json.data);
    return ok;
}

/* A list may lack its brackets where a tail, or the model's end of the reply, shows its end. */
static bool read_json_calls(struct moe_call_reader *reader, struct moe_cursor *cursor)
{
    bool is_list = moe_cursor_take_byte(cursor, '[');
    for (bool goes_on = true; goes_on;) {
        if (!read_json_call(reader, cursor))
            return false;
        if (!is_list && !reader->syntax->calls.close)
            return true;
        moe_cursor_skip_spaces(cursor);
        goes_on = moe_cursor_take_byte(cursor, ',');
        moe_cursor_skip_spaces(cursor);
        goes_on &= moe_cursor_peek(cursor) == '{';
    }
    if (moe_cursor_take_byte(cursor, ']') || !is_list)
        return true;
    return moe_cursor_peek(cursor) < 0 ? cursor->ending != MOE_REPLY_IS_CUT : reader->tail != NULL;
}

/* ---- Calls whose name comes before their arguments ---- */

/* Where a family has no tail, a call ends with its arguments. */
static bool take_tail(struct moe_call_reader *reader, struct moe_cursor *cursor)
{
    if (!reader->tail)
        return true;
    moe_cursor_skip_spaces(cursor);
    return moe_cursor_match(cursor, reader->tail, reader->match) || moe_cursor_peek(cursor) < 0;
}

/* A call may have no arguments at all, unless the reply was cut before they came. */
static bool lacks_arguments(struct moe_call_reader *reader, struct moe_cursor *cursor)
{
    size_t start = cursor->at;
    bool lacks = moe_cursor_peek(cursor) < 0
                     ? cursor->ending != MOE_REPLY_IS_CUT
                     : moe_cursor_match(cursor, reader->tail, reader->match);
    cursor->at = start;
    return lacks;
}

static bool read_named_call(struct moe_call_reader *reader, struct moe_cursor *cursor,
                            struct moe_span name, struct moe_span id)
{
    const struct moe_yaml *quote = reader->syntax->calls.quote;
    struct moe_bytes json = {0};
    struct moe_literal_reader literal = {.cursor = cursor,
                                         .json = &json,
                                         .quote = quote ? quote->text : NULL,
                                         .is_string =
                                             reader->types_values ? moe_is_unquoted_string : NULL,
                                         .parameters = moe_tool_parameters(reader->tools, name)};
    bool ok = true;
    moe_cursor_skip_spaces(cursor);
    if (lacks_arguments(reader, cursor))
        moe_put(&json, "{}");
    else if (moe_cursor_peek(cursor) == '(')
        ok = moe_read_keywords(&literal);
    else
        ok = moe_read_literal(&literal);
    ok = ok && moe_add_call(reader, name, moe_bytes_span(&json), id);
    reader->failed |= json.failed;
    free(json.data);
    return ok;
}

struct moe_span moe_called_in_header(struct moe_call_reader *reader, struct moe_span header)
{
    struct moe_cursor cursor = {
        .text = header.text, .end = header.length, .ending = MOE_REPLY_ENDS};
    if (!moe_cursor_match(&cursor, reader->header, reader->match))
        return (struct moe_span){0};
    struct moe_span name = moe_cursor_group(&cursor, reader->header, reader->match, "name");
    bool is_reserved = moe_cursor_group(&cursor, reader->header, reader->match, "reserved").text;
    return name.text && (!is_reserved || moe_tool_parameters(reader->tools, name))
               ? name
               : (struct moe_span){0};
}

bool moe_read_addressed_call(struct moe_call_reader *reader, struct moe_span name,
                             struct moe_cursor *cursor)
{
    size_t before = reader->calls.count;
    bool ok = read_named_call(reader, cursor, name, moe_span_of(""));
    moe_cursor_skip_spaces(cursor);
    if (ok && cursor->at == cursor->end)
        return true;
    moe_keep_calls(reader, before);
    return false;
}

/* ---- Any calls ---- */

static enum moe_reading read_untagged(struct moe_call_reader *reader, struct moe_cursor *cursor,
                                      size_t body)
{
    bool ok;
    if (moe_cursor_match(cursor, reader->head, reader->match)) {
        struct moe_span name = moe_cursor_group(cursor, reader->head, reader->match, "name"),
                        id = moe_cursor_group(cursor, reader->head, reader->match, "id");
        ok = name.text && read_named_call(reader, cursor, name, id);
    } else {
        cursor->at = body;
        moe_cursor_skip_spaces(cursor);
        if (reader->syntax->calls.python && moe_is_at_python_calls(cursor))
            ok = moe_read_python_calls(reader, cursor);
        else if (is_at_objects(cursor))
            ok = read_json_calls(reader, cursor);
        else
            return MOE_READ_MENTION;
    }
    if (ok && take_tail(reader, cursor))
        return MOE_READ_CALLS;
    return cursor->saw_end ? MOE_READ_UNFINISHED : MOE_READ_BROKEN;
}

enum moe_reading moe_read_calls(struct moe_call_reader *reader, struct moe_cursor *cursor,
                                size_t body)
{
    size_t before = reader->calls.count;
    enum moe_reading reading = reader->argument_open ? moe_read_tagged_call(reader, cursor)
                                                     : read_untagged(reader, cursor, body);
    if (cursor->saw_end && cursor->ending == MOE_MORE_TO_COME)
        reading = MOE_READ_UNFINISHED;
    if (reading != MOE_READ_CALLS)
        moe_keep_calls(reader, before);
    return reading;
}
