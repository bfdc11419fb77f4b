/* A call is a head, then arguments that each open and close, then a tail. A value has no escapes,
 * so it may hold any of those tags. They are therefore paired like brackets, at two levels: calls,
 * and the arguments of one call. A closing tag surely ends its call or its value if
 *
 *   - all that was opened within the value has been closed, and
 *   - each later closing tag has an opening one of its own.
 *
 * If neither holds, the tag is surely within the value. If only one does, see the two callers. */
#include "base/arith.h"
#include "text/chat/arguments.h"
#include "text/chat/calls.h"
#include "text/chat/literal.h"

enum kind { HEAD, OPEN, CLOSE, TAIL, LOOSE_TAIL, END, TEXT };

struct moe_call_tag {
    enum kind kind;
    size_t start, end;
    enum kind next;  /* what follows it, past any spaces */
    int step;        /* at the level being paired: 1 if it opens, -1 if it closes, or 0 */
    bool has_strays; /* at that level, a later tag closes what nothing after this one opened */
};

/* A call, as indices of the reader's tags. Its last value ends at `last`. */
struct extent {
    size_t head, last;
};

static const pcre2_code *pattern_of(const struct moe_call_reader *reader, enum kind kind)
{
    const pcre2_code *const patterns[] = {
        [HEAD] = reader->head, [OPEN] = reader->argument_open,    [CLOSE] = reader->argument_close,
        [TAIL] = reader->tail, [LOOSE_TAIL] = reader->loose_tail,
    };
    return patterns[kind];
}

/* Steps over the tag at the cursor, if there is one. */
static enum kind take_tag(struct moe_call_reader *reader, struct moe_cursor *cursor)
{
    static const enum kind order[] = {HEAD, OPEN, CLOSE, LOOSE_TAIL, TAIL};
    int first = moe_cursor_peek(cursor);
    for (int i = 0; first == '<' && i < MOE_COUNT(order); i++)
        if (moe_cursor_match(cursor, pattern_of(reader, order[i]), reader->match))
            return order[i];
    return first < 0 ? END : TEXT;
}

static struct moe_span group_of(struct moe_call_reader *reader, struct moe_cursor cursor,
                                const struct moe_call_tag *tag, const char *name)
{
    const pcre2_code *pattern = pattern_of(reader, tag->kind);
    cursor.at = tag->start;
    return moe_cursor_match(&cursor, pattern, reader->match)
               ? moe_cursor_group(&cursor, pattern, reader->match, name)
               : (struct moe_span){0};
}

static bool is_tail(enum kind kind)
{
    return kind == TAIL || kind == LOOSE_TAIL;
}

/* ---- Finding and pairing tags ---- */

static void find_strays(struct moe_call_tag *tags, size_t count)
{
    size_t strays = 0;
    for (size_t i = count; i-- > 0;) {
        tags[i].has_strays = strays > 0;
        if (tags[i].step < 0)
            strays++;
        else if (tags[i].step > 0 && strays > 0)
            strays--;
    }
}

/* Only a call with arguments can hold another, so one without counts for nothing. */
static int call_step(const struct moe_call_tag *tag, const struct moe_cursor *cursor)
{
    if (tag->kind == HEAD)
        return tag->next == OPEN;
    if (tag->next == END && cursor->ending == MOE_REPLY_IS_CUT)
        return 0;
    if (tag->kind == CLOSE)
        return -(is_tail(tag->next) || tag->next == HEAD || tag->next == END);
    /* The first tag is a head, so a tail has one before it. */
    return -(tag->kind == LOOSE_TAIL && (tag[-1].next == TEXT || tag[-1].kind == OPEN));
}

/* The last of them is the end of the text. */
static bool find_tags(struct moe_call_reader *reader, struct moe_cursor cursor)
{
    reader->tags.count = reader->next_tag = 0;
    reader->tags_end = cursor.end;
    for (bool follows_tag = false;;) {
        moe_cursor_skip_spaces(&cursor);
        size_t start = cursor.at;
        enum kind kind = take_tag(reader, &cursor);
        if (follows_tag)
            reader->tags.items[reader->tags.count - 1].next = kind;
        follows_tag = kind != TEXT;
        const struct moe_call_tag tag = {
            .kind = kind, .start = start, .end = cursor.at, .next = END};
        if (follows_tag && !moe_append(&reader->tags, tag))
            return false;
        if (kind == END)
            break;
        cursor.at += cursor.at == start;
    }
    struct moe_call_tag *tags = reader->tags.items;
    for (size_t i = 0; i < reader->tags.count; i++)
        tags[i].step = call_step(&tags[i], &cursor);
    find_strays(tags, reader->tags.count);
    return true;
}

/* ---- Where a call ends ---- */

/* The index of the last tag of the call that ends with the tag at `last`. */
static size_t with_tails(const struct moe_call_reader *reader, size_t last)
{
    while (is_tail(reader->tags.items[last].next))
        last++;
    return last;
}

/* A tag in doubt, with another call right after it, may or may not be quoting that call. Neither
 * reading is safe, so the text is no call. */
static enum moe_reading find_end(const struct moe_call_reader *reader,
                                 const struct moe_cursor *cursor, struct extent *call)
{
    const struct moe_call_tag *tags = reader->tags.items;
    bool is_final = cursor->ending == MOE_REPLY_ENDS && !cursor->may_be_draft;
    size_t depth = 0;
    call->last = call->head;
    for (size_t i = call->head + 1; i < reader->tags.count; i++) {
        depth += tags[i].step > 0;
        if (tags[i].step >= 0)
            continue;
        enum kind next = tags[with_tails(reader, i)].next;
        call->last = i;
        if (!tags[i].has_strays && (depth == 0 || (next == END && is_final)))
            return MOE_READ_CALLS;
        if (next == HEAD && (depth == 0 || !tags[i].has_strays))
            return MOE_READ_BROKEN;
        depth -= depth > 0;
    }
    bool runs_to_end = call->last == call->head && depth == 0 && reader->loose_tail && is_final;
    call->last = reader->tags.count - 1;
    return runs_to_end ? MOE_READ_CALLS : MOE_READ_UNFINISHED;
}

/* ---- Where its values end ---- */

struct call_text {
    struct moe_call_reader *reader;
    const struct moe_cursor *cursor;
    const json_t *parameters;
    struct moe_call_tag *tags; /* from the first argument's opening tag, less the last close */
    size_t count;
    size_t end;      /* of the last value */
    json_t *repeats; /* for each key of an opening tag, whether another has it too */
};

static struct moe_span key_of(const struct call_text *call, size_t open)
{
    struct moe_span key = group_of(call->reader, *call->cursor, &call->tags[open], "key");
    return key.text ? moe_span_trim(key) : moe_span_of("");
}

static bool count_keys(struct call_text *call)
{
    for (size_t i = 0; i < call->count; i++) {
        if (call->tags[i].kind != OPEN)
            continue;
        struct moe_span key = key_of(call, i);
        json_t *seen = json_boolean(json_object_getn(call->repeats, key.text, key.length));
        if (json_object_setn_new_nocheck(call->repeats, key.text, key.length, seen) != 0)
            return false;
    }
    return true;
}

/* Whether an opening tag is the only one for a key that the tool has. */
static bool is_expected(const struct call_text *call, size_t open)
{
    struct moe_span key = key_of(call, open);
    return json_is_false(json_object_getn(call->repeats, key.text, key.length)) &&
           moe_declares_argument(call->parameters, key);
}

/* Whether a value whose closing tag is missing ends at a later opening tag. That must stand where
 * the next argument would: at the start of a line, unless the model is leaving out the padding. */
static bool interrupts(const struct call_text *call, size_t open, size_t later)
{
    const char *text = call->cursor->text;
    const struct moe_call_tag *tag = &call->tags[later];
    bool is_laid_out = text[tag->start - 1] == '\n';
    if (call->reader->syntax->calls.padded)
        is_laid_out = text[call->tags[open].end] != '\n' || (is_laid_out && text[tag->end] == '\n');
    return call->reader->loose_tail && is_laid_out && is_expected(call, later);
}

/* The index of the next argument's opening tag, or `count`. `end` gets where the value ends. A tag
 * in doubt ends the value if the tool has the key that follows. */
static size_t find_next(const struct call_text *call, size_t open, size_t *end)
{
    const struct moe_call_tag *tags = call->tags;
    bool quotes_call = false;
    for (size_t i = open + 1, depth = 0; i < call->count; i++) {
        *end = tags[i].start;
        quotes_call |= tags[i].kind == HEAD;
        if (tags[i].kind == OPEN && depth == 0 && !quotes_call && !tags[i - 1].has_strays &&
            interrupts(call, open, i))
            return i;
        depth += tags[i].kind == OPEN;
        if (tags[i].kind != CLOSE)
            continue;
        bool is_likely = !tags[i].has_strays && (depth == 0 || !quotes_call),
             is_possible = !tags[i].has_strays || depth == 0;
        if (tags[i].next == OPEN &&
            (is_likely ||
             (is_possible && moe_declares_argument(call->parameters, key_of(call, i + 1)))))
            return i + 1;
        depth -= depth > 0;
    }
    *end = call->end;
    return call->count;
}

static struct moe_span without_padding(struct moe_span value)
{
    const struct moe_span newline = moe_span_of("\n");
    value = moe_span_from(value, moe_span_begins(value, newline));
    value.length -= moe_span_ends(value, newline);
    return value;
}

/* Of a key that is given twice, the last value counts. `values` holds each as the text of JSON. */
static bool read_values(const struct call_text *call, json_t *values)
{
    bool ok = true;
    for (size_t open = 0, next, end; ok && open < call->count; open = next) {
        const struct moe_call_tag *tag = &call->tags[open];
        next = find_next(call, open, &end);
        struct moe_span text = moe_cursor_span(call->cursor, tag->end, end);
        const struct moe_argument argument = {
            .key = key_of(call, open),
            .text = call->reader->syntax->calls.padded ? without_padding(text) : text,
            .is_string = group_of(call->reader, *call->cursor, tag, "string").text,
            .is_literal = group_of(call->reader, *call->cursor, tag, "literal").text,
        };
        struct moe_bytes json = {0};
        moe_write_argument(&json, &argument, call->reader->types_values ? call->parameters : NULL);
        ok = !json.failed &&
             json_object_setn_new_nocheck(values, argument.key.text, argument.key.length,
                                          json_stringn_nocheck(json.data, json.length)) == 0;
        free(json.data);
    }
    return ok;
}

static void write_object(struct moe_bytes *json, json_t *values)
{
    const char *key;
    size_t length;
    json_t *value;
    json_object_keylen_foreach (values, key, length, value) {
        moe_bytes_add(json, moe_span_of(json->length > 0 ? ", " : "{"));
        moe_write_string(json, moe_span_at(key, length));
        moe_put(json, ": ");
        moe_bytes_add(json, moe_span_of(json_string_value(value)));
    }
    moe_bytes_add(json, moe_span_of(json->length > 0 ? "}" : "{}"));
}

/* A closing tag that no argument follows ends no value, so it counts only against a quoted one. */
static void pair_arguments(struct moe_call_tag *tags, size_t count)
{
    for (size_t i = 0, depth = 0; i < count; i++) {
        bool closes = tags[i].kind == CLOSE && (tags[i].next == OPEN || depth > 1);
        tags[i].step = (tags[i].kind == OPEN) - closes;
        depth += tags[i].kind == OPEN;
        depth -= closes && depth > 0;
    }
    tags[count].step = -1; /* the last value's end, however it was written */
    find_strays(tags, count + 1);
}

static bool add_call(struct call_text *call, struct moe_span name)
{
    pair_arguments(call->tags, call->count);
    json_t *values = json_object();
    call->repeats = json_object();
    struct moe_bytes json = {0};
    bool has_memory = values && call->repeats && count_keys(call) && read_values(call, values);
    write_object(&json, values);
    call->reader->failed |= !has_memory || json.failed;
    bool ok =
        has_memory && moe_add_call(call->reader, name, moe_bytes_span(&json), moe_span_of(""));
    json_decref(values);
    json_decref(call->repeats);
    free(json.data);
    return ok;
}

static enum moe_reading read_arguments(struct moe_call_reader *reader, struct moe_cursor *cursor,
                                       struct moe_span name)
{
    bool is_found = reader->tags_end == cursor->end && reader->next_tag < reader->tags.count;
    while (is_found && reader->tags.items[reader->next_tag].end <= cursor->at)
        is_found = ++reader->next_tag < reader->tags.count;
    if (!is_found && !find_tags(reader, *cursor)) {
        reader->failed = true;
        return MOE_READ_BROKEN;
    }
    struct moe_call_tag *tags = reader->tags.items;
    struct extent extent = {.head = reader->next_tag};
    if (tags[extent.head].kind != HEAD || tags[extent.head].next != OPEN)
        return MOE_READ_BROKEN;
    enum moe_reading reading = find_end(reader, cursor, &extent);
    if (reading != MOE_READ_CALLS)
        return reading;
    struct call_text call = {
        .reader = reader,
        .cursor = cursor,
        .parameters = moe_tool_parameters(reader->tools, name),
        .tags = tags + extent.head + 1,
        .count = extent.last - extent.head - 1,
        .end = tags[extent.last].start,
    };
    cursor->at = tags[with_tails(reader, extent.last)].end;
    return add_call(&call, name) ? MOE_READ_CALLS : MOE_READ_BROKEN;
}

enum moe_reading moe_read_tagged_call(struct moe_call_reader *reader, struct moe_cursor *cursor)
{
    size_t start = cursor->at;
    if (!moe_cursor_match(cursor, reader->head, reader->match))
        return MOE_READ_MENTION;
    struct moe_span name = moe_cursor_group(cursor, reader->head, reader->match, "name");
    moe_cursor_skip_spaces(cursor);
    size_t after_head = cursor->at;
    enum kind next = take_tag(reader, cursor);
    if (next == OPEN) {
        cursor->at = start;
        return cursor->ending == MOE_MORE_TO_COME ? MOE_READ_UNFINISHED
                                                  : read_arguments(reader, cursor, name);
    }
    /* With no tail either, only a tool's name tells a call from prose about the tag. */
    bool ends = next == HEAD || (next == END && cursor->ending != MOE_REPLY_IS_CUT);
    if (!is_tail(next) && !(ends && moe_tool_parameters(reader->tools, name)))
        return MOE_READ_MENTION;
    cursor->at = is_tail(next) ? cursor->at : after_head;
    return moe_add_call(reader, name, moe_span_of("{}"), moe_span_of("")) ? MOE_READ_CALLS
                                                                          : MOE_READ_BROKEN;
}
