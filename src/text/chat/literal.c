#include "text/chat/literal.h"

#include <strings.h>

#include "base/arith.h"
#include "base/json.h"

enum { MOST_DEPTH = 512 };

json_t *moe_load_json(struct moe_span text)
{
    return moe_json_round(moe_json_parse(text, JSON_DECODE_ANY, NULL), NULL);
}

static void add(struct moe_bytes *json, const char *text)
{
    moe_bytes_add(json, moe_span_of(text));
}

/* ---- Strings ---- */

static void write_byte(struct moe_bytes *json, char byte)
{
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *found = byte ? strchr(special, byte) : NULL;
    if (found)
        moe_put(json, "\\%c", letters[found - special]);
    else if ((uint8_t)byte < ' ')
        moe_put(json, "\\u%04X", (uint8_t)byte);
    else
        moe_bytes_add(json, moe_span_at(&byte, 1));
}

void moe_write_string(struct moe_bytes *json, struct moe_span text)
{
    add(json, "\"");
    for (size_t i = 0; i < text.length; i++)
        write_byte(json, text.text[i]);
    add(json, "\"");
}

/* The code of \xNN, \uNNNN or \UNNNNNNNN, from its letter on; or -1. */
static int64_t read_code(struct moe_cursor *cursor)
{
    static const char digits[] = "0123456789abcdef";
    int letter = moe_cursor_peek(cursor), count = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    if (letter != 'x' && letter != 'u' && letter != 'U')
        return -1;
    size_t start = cursor->at++;
    int64_t code = 0;
    for (int i = 0; i < count; i++, cursor->at++) {
        int byte = moe_cursor_peek(cursor);
        const char *digit = byte >= '0' ? strchr(digits, byte | 0x20) : NULL;
        if (!digit) {
            cursor->at = start;
            return -1;
        }
        code = 16 * code + (digit - digits);
    }
    return code;
}

static bool read_low_surrogate(struct moe_cursor *cursor)
{
    size_t start = cursor->at;
    bool found = moe_cursor_take_byte(cursor, '\\') && moe_cursor_peek(cursor) == 'u' &&
                 read_code(cursor) >> 10 == 0xdc00 >> 10;
    cursor->at = found ? cursor->at : start;
    return found;
}

/* A code that is no character becomes U+FFFD. */
static void write_code(struct moe_bytes *json, int64_t code)
{
    int above = (int)((code - 0x10000) & 0xfffff);
    if (code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
        moe_put(json, "\\ufffd");
    else if (code < 0x10000)
        moe_put(json, "\\u%04x", (uint16_t)code);
    else
        moe_put(json, "\\u%04x\\u%04x", 0xd800 + (above >> 10), 0xdc00 + (above & 0x3ff));
}

/* After a backslash. As in Python, one that begins no escape stands for itself. */
static void read_escape(struct moe_cursor *cursor, struct moe_bytes *json)
{
    size_t start = cursor->at - 1;
    int letter = moe_cursor_peek(cursor);
    int64_t code = read_code(cursor);
    bool is_surrogate = code >= 0xd800 && code < 0xe000;
    if (letter > 0 && strchr("\"\\/bfnrt", letter))
        moe_bytes_add(json, moe_cursor_span(cursor, start, ++cursor->at));
    else if (code >= 0 && letter == 'u' &&
             (!is_surrogate || (code < 0xdc00 && read_low_surrogate(cursor))))
        moe_bytes_add(json, moe_cursor_span(cursor, start, cursor->at));
    else if (code >= 0)
        write_code(json, code);
    else
        write_byte(json, moe_cursor_take_byte(cursor, '\'') ? '\'' : '\\');
}

bool moe_read_escaped(struct moe_literal_reader *reader, char quote)
{
    for (int byte; (byte = moe_cursor_peek(reader->cursor)) >= 0;) {
        reader->cursor->at++;
        if (byte == quote)
            return true;
        if (byte == '\\')
            read_escape(reader->cursor, reader->json);
        else
            write_byte(reader->json, (char)byte);
    }
    return false;
}

/* After the syntax's own quote. */
static bool read_unescaped(struct moe_literal_reader *reader)
{
    struct moe_cursor *cursor = reader->cursor;
    for (int byte; !moe_cursor_take(cursor, reader->quote); cursor->at++) {
        if ((byte = moe_cursor_peek(cursor)) < 0)
            return false;
        write_byte(reader->json, (char)byte);
    }
    return true;
}

static bool is_at_string(const struct moe_literal_reader *reader)
{
    struct moe_cursor *cursor = reader->cursor;
    size_t start = cursor->at;
    bool found = moe_cursor_take(cursor, reader->quote) || moe_cursor_take_byte(cursor, '"') ||
                 moe_cursor_take_byte(cursor, '\'');
    cursor->at = start;
    return found;
}

static bool read_string(struct moe_literal_reader *reader)
{
    struct moe_cursor *cursor = reader->cursor;
    add(reader->json, "\"");
    bool ok = moe_cursor_take(cursor, reader->quote)
                  ? read_unescaped(reader)
                  : moe_read_escaped(reader, cursor->text[cursor->at++]);
    add(reader->json, "\"");
    return ok;
}

/* ---- Words ---- */

static bool is_digit(int byte)
{
    return byte >= '0' && byte <= '9';
}

struct moe_span moe_read_word(struct moe_cursor *cursor)
{
    size_t start = cursor->at;
    for (int byte; (byte = moe_cursor_peek(cursor)) > ' ' && !strchr("\"'(),:<=>[\\]{}", byte);)
        cursor->at++;
    return moe_cursor_span(cursor, start, cursor->at);
}

/* Bare text, which may hold spaces but no tag. */
static struct moe_span read_until(struct moe_cursor *cursor, const char *ends)
{
    size_t start = cursor->at;
    for (int byte; (byte = moe_cursor_peek(cursor)) > 0 && byte != '<' && !strchr(ends, byte);)
        cursor->at++;
    return moe_span_trim(moe_cursor_span(cursor, start, cursor->at));
}

/* Mends what only Python reads: +1, 007, .5 and 5. */
static bool write_number(struct moe_bytes *json, struct moe_span word)
{
    struct moe_bytes number = {0};
    bool has_sign = word.length > 0 && (*word.text == '-' || *word.text == '+');
    add(&number, has_sign && *word.text == '-' ? "-" : "");
    word = moe_span_from(word, has_sign);
    while (word.length > 1 && *word.text == '0' && is_digit(word.text[1]))
        word = moe_span_from(word, 1);
    add(&number, word.length > 1 && *word.text == '.' ? "0" : "");
    moe_bytes_add(&number, word);
    add(&number, moe_span_ends(word, moe_span_of(".")) ? "0" : "");
    json_t *value = moe_load_json(moe_bytes_span(&number));
    bool ok = json_is_number(value);
    moe_bytes_add(json, ok ? moe_bytes_span(&number) : moe_span_of(""));
    json->failed |= number.failed;
    json_decref(value);
    free(number.data);
    return ok;
}

static bool write_scalar(struct moe_bytes *json, struct moe_span word)
{
    static const char *const words[][2] = {
        {"true", "true"}, {"false", "false"}, {"null", "null"}, {"none", "null"}};
    for (int i = 0; i < MOE_COUNT(words); i++)
        if (word.length == strlen(words[i][0]) &&
            strncasecmp(word.text, words[i][0], word.length) == 0) {
            add(json, words[i][1]);
            return true;
        }
    return write_number(json, word);
}

static bool read_scalar(struct moe_literal_reader *reader)
{
    if (!reader->quote)
        return write_scalar(reader->json, moe_read_word(reader->cursor));
    struct moe_span text = read_until(reader->cursor, ",{}[])");
    bool is_string = reader->is_string && reader->depth == 1 && reader->key.length > 0 &&
                     reader->is_string(reader->parameters, reader->key, text);
    if (is_string || !write_scalar(reader->json, text))
        moe_write_string(reader->json, text);
    return text.length > 0;
}

/* ---- Lists and objects ---- */

static struct moe_span read_spaces(struct moe_cursor *cursor)
{
    size_t start = cursor->at;
    moe_cursor_skip_spaces(cursor);
    return moe_cursor_span(cursor, start, cursor->at);
}

/* With the mark after it. Python's keys may be numbers. */
static bool read_key(struct moe_literal_reader *reader, bool is_keyword)
{
    struct moe_cursor *cursor = reader->cursor;
    reader->key = moe_span_of("");
    if (!is_at_string(reader)) {
        reader->key =
            reader->quote && !is_keyword ? read_until(cursor, ":,{}") : moe_read_word(cursor);
        if (reader->key.length == 0)
            return false;
        moe_write_string(reader->json, reader->key);
    } else if (!read_string(reader)) {
        return false;
    }
    moe_bytes_add(reader->json, read_spaces(cursor));
    add(reader->json, ":");
    return moe_cursor_take_byte(cursor, ':') || (is_keyword && moe_cursor_take_byte(cursor, '='));
}

/* From just after the opening bracket. */
static bool read_members(struct moe_literal_reader *reader, char close, bool has_keys)
{
    struct moe_cursor *cursor = reader->cursor;
    add(reader->json, has_keys ? "{" : "[");
    bool ok = ++reader->depth <= MOST_DEPTH;
    for (const char *comma = ""; ok; comma = ",") {
        struct moe_span spaces = read_spaces(cursor);
        bool closes = moe_cursor_peek(cursor) == close;
        add(reader->json, closes ? "" : comma);
        moe_bytes_add(reader->json, spaces);
        if (closes)
            break;
        ok = (!has_keys || read_key(reader, close == ')')) && moe_read_literal(reader);
        moe_bytes_add(reader->json, read_spaces(cursor));
        if (!moe_cursor_take_byte(cursor, ','))
            break;
    }
    reader->depth--;
    add(reader->json, has_keys ? "}" : "]");
    return ok && moe_cursor_take_byte(cursor, close);
}

bool moe_read_keywords(struct moe_literal_reader *reader)
{
    return moe_cursor_take_byte(reader->cursor, '(') && read_members(reader, ')', true);
}

bool moe_read_literal(struct moe_literal_reader *reader)
{
    struct moe_cursor *cursor = reader->cursor;
    moe_bytes_add(reader->json, read_spaces(cursor));
    if (moe_cursor_take_byte(cursor, '{'))
        return read_members(reader, '}', true);
    if (moe_cursor_take_byte(cursor, '['))
        return read_members(reader, ']', false);
    if (moe_cursor_take_byte(cursor, '('))
        return read_members(reader, ')', false);
    return is_at_string(reader) ? read_string(reader) : read_scalar(reader);
}
