/* Each state has a step, which returns whether there may be more to do without more text. A step
 * decides nothing that later text could change, so a reply parses alike however it is cut. */
#include "text/chat/parser_steps.h"

#include "base/arith.h"

/* A call that is not whole is read again only when its text has grown by this fraction of itself,
 * which keeps the time linear. */
enum { GROWTH_DIVISOR = 16 };

static struct moe_span span_of(const struct moe_parser *parser, size_t start, size_t end)
{
    return moe_span_at(moe_bytes_span(&parser->scanner.text).text + start, end - start);
}

static bool enter(struct moe_parser *parser, enum moe_parser_state state, size_t at)
{
    parser->state = state;
    parser->at = parser->searched = at;
    return true;
}

static bool enter_call(struct moe_parser *parser, enum moe_parser_state state, struct moe_found tag)
{
    enter(parser, state, tag.start);
    parser->body = parser->searched = tag.end;
    parser->next_reading = 0;
    return true;
}

/* Hands on text, less any control tokens in it. */
static void emit(struct moe_parser *parser, enum moe_item_kind kind, size_t start, size_t end)
{
    bool tag_may_follow = kind == MOE_ITEM_REASONING || parser->reader.tools;
    const char *control = parser->scanner.control.data;
    parser->answer_has_begun |=
        kind == MOE_ITEM_ANSWER && moe_span_trim(span_of(parser, start, end)).length > 0;
    for (size_t at = start; at < end; start = at) {
        while (at < end && control[at] == control[start])
            at++;
        if (!control[start])
            moe_items_add_text(&parser->items, kind, span_of(parser, start, at), start,
                               tag_may_follow);
    }
}

/* No tag follows the spaces at the end of the answer so far, so they are text. */
static void keep_spaces(struct moe_parser *parser)
{
    moe_items_add_text(&parser->items, MOE_ITEM_ANSWER, moe_span_of(""), 0, false);
}

/* Whether the search has found a tag or the end of the reply. If not, it is to go on later. */
static bool search(struct moe_parser *parser, unsigned kinds, struct moe_found *found)
{
    *found = moe_scanner_find(&parser->scanner, kinds, parser->searched);
    parser->searched = found->end;
    return found->kind || parser->scanner.ended;
}

/* Whether it is known what comes after any spaces. `tag` has no kind if that is text or the end. */
static bool look_past_spaces(struct moe_parser *parser, unsigned kinds, struct moe_found *tag)
{
    struct moe_span text = moe_bytes_span(&parser->scanner.text);
    while (parser->searched < text.length && moe_is_space(text.text[parser->searched]))
        parser->searched++;
    *tag = moe_scanner_look(&parser->scanner, kinds, parser->searched);
    return tag->kind || tag->end < text.length || parser->scanner.ended;
}

/* ---- Text ---- */

static bool step_at_start(struct moe_parser *parser)
{
    struct moe_found tag;
    unsigned kinds = MOE_REASONING_OPEN | MOE_REASONING_CLOSE | MOE_STRAY_TAG | MOE_AROUND_CALLS |
                     MOE_RECIPIENT | (parser->trust == TRUSTS_TAGS ? MOE_BARE_CALL : 0);
    if (!look_past_spaces(parser, kinds, &tag))
        return false;
    if (!tag.kind)
        return enter(parser, IN_ANSWER, parser->at);
    if (tag.kind == MOE_BARE_CALL)
        return enter_call(
            parser, IN_CALL,
            (struct moe_found){.kind = tag.kind, .start = tag.start, .end = tag.start});
    moe_items_add_break(&parser->items);
    if (tag.kind == MOE_RECIPIENT)
        return enter(parser, IN_HEADER, tag.start);
    return enter(parser, tag.kind == MOE_REASONING_OPEN ? IN_REASONING : AT_START, tag.end);
}

/* An answer that must fit a schema is one value, so once it has begun, a tag in it is text. */
static unsigned tags_in_text(const struct moe_parser *parser)
{
    if (parser->state == IN_ANSWER && parser->answer_is_value && parser->answer_has_begun)
        return MOE_HEADER_OPEN;
    unsigned kinds = MOE_AROUND_CALLS | MOE_HEADER_OPEN | MOE_STRAY_TAG;
    if (parser->state == IN_REASONING)
        kinds |= MOE_REASONING_CLOSE;
    if (parser->syntax && (parser->syntax->reasoning_repeats ||
                           (parser->syntax->closes_again && parser->state == IN_ANSWER)))
        kinds |= MOE_REASONING_OPEN | MOE_REASONING_CLOSE;
    if (parser->trust <= AFTER_MENTION)
        kinds |= MOE_CALL_OPEN;
    if (parser->trust == AFTER_MENTION)
        kinds |= MOE_VALUE_OPEN | MOE_CALL_CLOSE;
    return kinds;
}

static bool end_reasoning(struct moe_parser *parser, size_t at)
{
    moe_items_add_break(&parser->items);
    parser->trust = parser->trust == NOT_IN_REPLY ? NOT_IN_REPLY : TRUSTS_TAGS;
    return enter(parser, AT_START, at);
}

/* A tag of reasoning in an answer that cannot reason again. A model may write about its tags, so
 * only one that closes nothing, and stands where a thought could end, is dropped. */
static bool pass_tag_in_answer(struct moe_parser *parser, struct moe_found tag)
{
    static const char *const ends[] = {"\n", ".", "!", "?", "。"};
    bool may_end_thought = false;
    for (int i = 0; i < MOE_COUNT(ends); i++)
        may_end_thought |= moe_span_ends(span_of(parser, 0, tag.start), moe_span_of(ends[i]));
    if (tag.kind == MOE_REASONING_OPEN || parser->quotes_thought || !may_end_thought)
        emit(parser, MOE_ITEM_ANSWER, tag.start, tag.end);
    parser->quotes_thought = tag.kind == MOE_REASONING_OPEN;
    return enter(parser, IN_ANSWER, tag.end);
}

/* In the answer or the reasoning. */
static bool step_in_text(struct moe_parser *parser)
{
    bool reasons = parser->state == IN_REASONING;
    enum moe_item_kind kind = reasons ? MOE_ITEM_REASONING : MOE_ITEM_ANSWER;
    struct moe_found tag = moe_scanner_find(&parser->scanner, tags_in_text(parser), parser->at);
    emit(parser, kind, parser->at, tag.start);
    if (tag.kind == MOE_CALL_OPEN) {
        parser->held = tag.start;
        return enter_call(parser, reasons ? IN_REASONED_CALL : IN_CALL, tag);
    }
    if (tag.kind == MOE_VALUE_OPEN || tag.kind == MOE_CALL_CLOSE) {
        enum moe_parser_trust none = reasons ? NOT_IN_REASONING : NOT_IN_REPLY;
        parser->trust = tag.kind == MOE_VALUE_OPEN ? none : TRUSTS_TAGS;
        return enter(parser, parser->state, tag.start);
    }
    if (tag.kind == MOE_REASONING_CLOSE && reasons)
        return end_reasoning(parser, tag.end);
    if (tag.kind & (MOE_REASONING_OPEN | MOE_REASONING_CLOSE) && !parser->syntax->reasoning_repeats)
        return pass_tag_in_answer(parser, tag);
    if (tag.kind == MOE_REASONING_OPEN && !reasons)
        keep_spaces(parser);
    if (tag.kind == MOE_HEADER_OPEN || (tag.kind == MOE_REASONING_OPEN && !reasons)) {
        moe_items_add_break(&parser->items);
        return enter(parser, tag.kind == MOE_HEADER_OPEN ? IN_HEADER : IN_REASONING, tag.end);
    }
    if (tag.kind == MOE_AROUND_CALLS && !reasons && parser->syntax->calls.bare)
        return enter(parser, AT_START, tag.end);
    return enter(parser, parser->state, tag.end) && tag.kind;
}

/* ---- Calls ---- */

static struct moe_cursor cursor_to_end(const struct moe_parser *parser)
{
    const struct moe_scanner *scanner = &parser->scanner;
    enum moe_ending ending = parser->was_cut ? MOE_REPLY_IS_CUT : MOE_REPLY_ENDS;
    return (struct moe_cursor){
        .text = moe_bytes_span(&scanner->text).text,
        .at = parser->at,
        .end = scanner->text.length,
        .ending = scanner->ended ? ending : MOE_MORE_TO_COME,
        .control = scanner->control.data,
        .vocab = scanner->vocab,
    };
}

/* Returns false if the call must wait for more text. */
static bool read_calls(struct moe_parser *parser, struct moe_cursor *cursor,
                       enum moe_reading *reading)
{
    bool may_wait = cursor->ending == MOE_MORE_TO_COME;
    if (may_wait && cursor->end < parser->next_reading)
        return false;
    *reading = moe_read_calls(&parser->reader, cursor, parser->body);
    parser->next_reading = cursor->end + (cursor->end - parser->at) / GROWTH_DIVISOR;
    return !may_wait || *reading != MOE_READ_UNFINISHED;
}

static bool step_in_call(struct moe_parser *parser)
{
    struct moe_cursor cursor = cursor_to_end(parser);
    enum moe_reading reading;
    if (!read_calls(parser, &cursor, &reading))
        return false;
    if (reading == MOE_READ_CALLS) {
        moe_items_add_calls(&parser->items, &parser->reader);
        parser->trust = TRUSTS_TAGS;
        return enter(parser, parser->syntax->calls.bare ? AT_START : IN_ANSWER, cursor.at);
    }
    parser->trust = reading == MOE_READ_MENTION ? AFTER_MENTION : NOT_IN_REPLY;
    emit(parser, MOE_ITEM_ANSWER, parser->at, parser->body);
    return enter(parser, IN_ANSWER, parser->body);
}

/* The model was only thinking about the calls that are held, so they are reasoning. */
static bool release_calls(struct moe_parser *parser, size_t end)
{
    moe_keep_calls(&parser->reader, 0);
    emit(parser, MOE_ITEM_REASONING, parser->held, end);
    return enter(parser, IN_REASONING, end);
}

static struct moe_cursor cursor_in_reasoning(struct moe_parser *parser)
{
    struct moe_cursor cursor = cursor_to_end(parser);
    size_t from = parser->reasoning_end > parser->body ? parser->reasoning_end : parser->body;
    struct moe_found close = moe_scanner_find(&parser->scanner, MOE_REASONING_CLOSE, from);
    cursor.end = parser->reasoning_end = close.start;
    cursor.ending = close.kind ? MOE_REASONING_ENDS : cursor.ending;
    return cursor;
}

/* A call that is unfinished at the end of the reasoning is a draft, unless that end is only quoted
 * in one of its values. */
static bool step_in_reasoned_call(struct moe_parser *parser)
{
    struct moe_cursor cursor =
        parser->passes_end ? cursor_to_end(parser) : cursor_in_reasoning(parser);
    cursor.may_be_draft = parser->passes_end;
    enum moe_reading reading;
    if (!read_calls(parser, &cursor, &reading))
        return false;
    bool may_be_cut_in_value =
        parser->passes_end && reading == MOE_READ_UNFINISHED && parser->was_cut;
    parser->passes_end = reading == MOE_READ_UNFINISHED && cursor.ending == MOE_REASONING_ENDS &&
                         !parser->has_passed_end;
    parser->has_passed_end |= parser->passes_end;
    if (parser->passes_end)
        return true;
    if (reading == MOE_READ_CALLS) {
        parser->trust = TRUSTS_TAGS;
        return enter(parser, AFTER_REASONED_CALLS, cursor.at);
    }
    parser->trust = reading == MOE_READ_MENTION ? AFTER_MENTION : NOT_IN_REASONING;
    parser->trust = may_be_cut_in_value ? NOT_IN_REPLY : parser->trust;
    return release_calls(parser, parser->body);
}

/* Calls are real only if they are the last thing in the reasoning. Those of a reply that was cut
 * there are not, since more might have followed. */
static bool step_after_reasoned_calls(struct moe_parser *parser)
{
    struct moe_found tag;
    if (!look_past_spaces(parser, MOE_CALL_OPEN | MOE_AROUND_CALLS | MOE_REASONING_CLOSE, &tag))
        return false;
    if (tag.kind == MOE_CALL_OPEN)
        return enter_call(parser, IN_REASONED_CALL, tag);
    if (tag.kind == MOE_AROUND_CALLS)
        return enter(parser, AFTER_REASONED_CALLS, tag.end);
    if (!tag.kind && (tag.start < parser->scanner.text.length || parser->was_cut))
        return release_calls(parser, parser->at);
    moe_items_add_calls(&parser->items, &parser->reader);
    return enter(parser, IN_ANSWER, tag.end);
}

/* ---- Channels ---- */

/* A header may name several channels, and then the last one counts. */
static bool enter_message(struct moe_parser *parser, struct moe_found close)
{
    const struct moe_syntax *syntax = parser->syntax;
    struct moe_span header = span_of(parser, parser->at, close.start),
                    channel = span_of(parser, parser->body, close.start);
    bool is_preamble = moe_is_preamble(syntax, channel);
    if (!moe_is_for_user(syntax, channel) || (is_preamble && !moe_is_preamble(syntax, header)))
        return enter(parser, IN_REASONING, close.end);
    if (parser->has_preamble) {
        parser->items.trims = false;
        moe_items_add_text(&parser->items, MOE_ITEM_ANSWER, moe_span_of("\n"), close.start, true);
        parser->items.trims = true;
    }
    parser->has_preamble = is_preamble;
    return enter(parser, IN_ANSWER, close.end);
}

/* A call's header may lack its closing tag. Then any arguments are at its end. */
static bool step_in_header(struct moe_parser *parser)
{
    struct moe_found tag;
    parser->body = parser->body > parser->at ? parser->body : parser->at;
    if (!search(parser, MOE_HEADER_OPEN | MOE_HEADER_CLOSE, &tag))
        return false;
    struct moe_span header = span_of(parser, parser->at, tag.start);
    if (tag.kind == MOE_HEADER_OPEN &&
        !moe_yaml_holds(parser->syntax->channels.close, span_of(parser, tag.start, tag.end))) {
        parser->body = tag.end;
        return true;
    }
    if (tag.kind != MOE_HEADER_CLOSE) {
        const char *arguments = memchr(header.text, '{', header.length);
        header.length = arguments ? (size_t)(arguments - header.text) : header.length;
    }
    size_t body = tag.kind == MOE_HEADER_CLOSE ? tag.end : parser->at + header.length;
    if (parser->reader.tools && moe_called_in_header(&parser->reader, header).text)
        return enter_call(parser, IN_ADDRESSED_CALL,
                          (struct moe_found){.start = parser->at, .end = body});
    if (tag.kind == MOE_HEADER_CLOSE)
        return enter_message(parser, tag);
    return enter(parser, IN_HEADER, tag.end) && tag.kind;
}

static bool step_in_addressed_call(struct moe_parser *parser)
{
    struct moe_found next;
    if (!search(parser, MOE_HEADER_OPEN, &next))
        return false;
    struct moe_cursor cursor = cursor_to_end(parser);
    cursor.at = parser->body;
    cursor.end = next.start;
    cursor.ending = next.kind ? MOE_REPLY_ENDS : cursor.ending;
    while (cursor.end > parser->body && cursor.control[cursor.end - 1])
        cursor.end--;
    struct moe_span name =
        moe_called_in_header(&parser->reader, span_of(parser, parser->at, parser->body));
    if (moe_read_addressed_call(&parser->reader, name, &cursor))
        moe_items_add_calls(&parser->items, &parser->reader);
    else
        emit(parser, MOE_ITEM_ANSWER, parser->body, cursor.end);
    return enter(parser, IN_HEADER, next.end);
}

void moe_parser_run(struct moe_parser *parser)
{
    static bool (*const steps[])(struct moe_parser *) = {
        [AT_START] = step_at_start,
        [IN_ANSWER] = step_in_text,
        [IN_REASONING] = step_in_text,
        [IN_CALL] = step_in_call,
        [IN_REASONED_CALL] = step_in_reasoned_call,
        [AFTER_REASONED_CALLS] = step_after_reasoned_calls,
        [IN_HEADER] = step_in_header,
        [IN_ADDRESSED_CALL] = step_in_addressed_call,
    };
    while (steps[parser->state](parser))
        continue;
    if (parser->scanner.ended && parser->state == IN_ANSWER)
        keep_spaces(parser);
    if (parser->scanner.ended)
        moe_items_end(&parser->items);
}
