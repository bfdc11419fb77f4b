/* Some templates put quotes around a string and escape nothing in it, and models learn that. So a
 * quote ends an argument only where the call can go on from it. */
#include "text/chat/arguments.h"
#include "text/chat/calls.h"
#include "text/chat/literal.h"

static bool take_mark(struct moe_cursor *cursor, char mark)
{
    moe_cursor_skip_spaces(cursor);
    return moe_cursor_take_byte(cursor, mark);
}

/* A word and then a mark, as `f(` or `key=`. Returns the word, which is empty if there is none. */
static struct moe_span take_word_before(struct moe_cursor *cursor, char mark)
{
    moe_cursor_skip_spaces(cursor);
    struct moe_span word = moe_read_word(cursor);
    return word.length > 0 && take_mark(cursor, mark) ? word : moe_span_of("");
}

bool moe_is_at_python_calls(struct moe_cursor *cursor)
{
    size_t start = cursor->at;
    moe_cursor_take_byte(cursor, '[');
    bool found = take_word_before(cursor, '(').length > 0;
    cursor->at = start;
    return found;
}

enum sequel { MORE_OF_THE_STRING, AN_ARGUMENT, ANOTHER_CALL, THE_END };

/* What follows a quote. `key` gets that of an argument. */
static enum sequel read_sequel(struct moe_call_reader *reader, struct moe_cursor *cursor,
                               struct moe_span *key)
{
    bool has_comma = take_mark(cursor, ',');
    if (!take_mark(cursor, ')')) {
        *key = take_word_before(cursor, '=');
        return has_comma && key->length > 0 ? AN_ARGUMENT : MORE_OF_THE_STRING;
    }
    has_comma = take_mark(cursor, ',');
    if (!take_mark(cursor, ']') && has_comma)
        return take_word_before(cursor, '(').length > 0 ? ANOTHER_CALL : MORE_OF_THE_STRING;
    moe_cursor_skip_spaces(cursor);
    return moe_cursor_peek(cursor) < 0 || moe_cursor_match(cursor, reader->tail, reader->match)
               ? THE_END
               : MORE_OF_THE_STRING;
}

/* A string that has held =' may be quoting calls. Then only one of the tool's own
 * keys begins the next argument, and what looks like a further call leaves the text in doubt. */
static bool read_string(struct moe_call_reader *reader, struct moe_literal_reader *literal,
                        const json_t *parameters)
{
    struct moe_cursor *cursor = literal->cursor;
    char quote = cursor->text[cursor->at++];
    moe_put(literal->json, "\"");
    for (bool quotes_call = false; moe_read_escaped(literal, quote);) {
        size_t end = cursor->at;
        struct moe_span key;
        enum sequel sequel = read_sequel(reader, cursor, &key);
        cursor->at = end;
        if (sequel == ANOTHER_CALL && quotes_call)
            return false;
        if (sequel == AN_ARGUMENT ? !quotes_call || moe_declares_argument(parameters, key)
                                  : sequel != MORE_OF_THE_STRING) {
            moe_put(literal->json, "\"");
            return true;
        }
        quotes_call |= cursor->text[end - 2] == '=';
        moe_bytes_add(literal->json, moe_span_of(quote == '"' ? "\\\"" : "'"));
    }
    return false;
}

/* From just after the opening parenthesis. */
static bool read_arguments(struct moe_call_reader *reader, struct moe_literal_reader *literal,
                           const json_t *parameters)
{
    struct moe_cursor *cursor = literal->cursor;
    for (const char *before = "{"; !take_mark(cursor, ')'); before = ", ") {
        struct moe_span key = take_word_before(cursor, '=');
        if (key.length == 0)
            return false;
        moe_bytes_add(literal->json, moe_span_of(before));
        moe_write_string(literal->json, key);
        moe_put(literal->json, ": ");
        moe_cursor_skip_spaces(cursor);
        bool is_string = moe_cursor_peek(cursor) == '"' || moe_cursor_peek(cursor) == '\'';
        if (!(is_string ? read_string(reader, literal, parameters) : moe_read_literal(literal)) ||
            (!take_mark(cursor, ',') && moe_cursor_peek(cursor) != ')'))
            return false;
    }
    moe_bytes_add(literal->json, moe_span_of(literal->json->length > 0 ? "}" : "{}"));
    return true;
}

static bool read_call(struct moe_call_reader *reader, struct moe_cursor *cursor)
{
    struct moe_span name = take_word_before(cursor, '(');
    struct moe_bytes json = {0};
    bool ok = name.length > 0 &&
              read_arguments(reader, &(struct moe_literal_reader){.cursor = cursor, .json = &json},
                             moe_tool_parameters(reader->tools, name)) &&
              moe_add_call(reader, name, moe_bytes_span(&json), moe_span_of(""));
    reader->failed |= json.failed;
    free(json.data);
    return ok;
}

bool moe_read_python_calls(struct moe_call_reader *reader, struct moe_cursor *cursor)
{
    bool is_list = moe_cursor_take_byte(cursor, '[');
    while (read_call(reader, cursor)) {
        bool has_comma = take_mark(cursor, ',');
        if (is_list && take_mark(cursor, ']'))
            return true;
        if (!has_comma)
            return !is_list;
    }
    return false;
}
