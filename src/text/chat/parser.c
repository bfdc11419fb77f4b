/* Parses a reply as it comes. Stop strings are looked for afterwards, and only in its answer.
 *
 * Each state has a step, which returns whether there may be more to do without more text. A step
 * decides nothing that later text could change, so a reply parses alike however it is cut. */
#include "text/chat/parser.h"

#include "text/chat/arguments.h"
#include "text/chat/items.h"
#include "text/chat/scanner.h"

enum state {
    AT_START, /* or just after the reasoning */
    IN_ANSWER,
    IN_REASONING,
    IN_CALL,           /* the text begins with its tag */
    IN_REASONED_CALLS, /* the same, within the reasoning */
    IN_HEADER,         /* of a channel's message */
    IN_ADDRESSED_CALL, /* the text begins with its header */
};

struct moe_parser {
    const struct moe_syntax *syntax;
    struct moe_scanner scanner;
    struct moe_call_reader reader;
    struct moe_items items;
    enum state state;
    size_t body;     /* in the states of calls, where the opening tag or the header ends */
    size_t searched; /* the state's search for a tag goes on from here */
    bool was_cut;    /* the reply has ended, and not by the model's choice */
};

static struct moe_span part(const struct moe_parser *parser, size_t start, size_t end)
{
    return (struct moe_span){moe_bytes_span(&parser->scanner.text).text + start, end - start};
}

/* Drops the text before `end`, and goes on in a state. */
static bool enter(struct moe_parser *parser, enum state state, size_t end)
{
    moe_scanner_drop_first(&parser->scanner, end);
    parser->state = state;
    parser->body = parser->searched = 0;
    return true;
}

static bool enter_call(struct moe_parser *parser, enum state state, struct moe_found tag)
{
    enter(parser, state, tag.start);
    parser->body = parser->searched = tag.end - tag.start;
    return true;
}

/* Hands on text, less any control tokens in it. */
static void emit(struct moe_parser *parser, enum moe_item_kind kind, size_t start, size_t end)
{
    bool tag_may_follow = kind == MOE_ITEM_REASONING || parser->reader.tools;
    const char *control = parser->scanner.control.data;
    for (size_t at = start; at < end; start = at) {
        while (at < end && control[at] == control[start])
            at++;
        if (!control[start])
            moe_items_add_text(&parser->items, kind, part(parser, start, at),
                               parser->scanner.dropped + start, tag_may_follow);
    }
}

/* Whether the search has found a tag or the end of the reply. If not, it is to go on later. */
static bool search(struct moe_parser *parser, unsigned kinds, struct moe_found *found)
{
    *found = moe_scanner_find(&parser->scanner, kinds, parser->searched);
    parser->searched = found->end;
    return found->kind || parser->scanner.ended;
}

static bool step_at_start(struct moe_parser *parser)
{
    struct moe_span text = moe_bytes_span(&parser->scanner.text), words = moe_span_trim(text);
    size_t first = words.text - text.text;
    struct moe_found tag = moe_scanner_find(&parser->scanner,
                                            MOE_REASONING_OPEN | MOE_REASONING_CLOSE |
                                                MOE_AROUND_CALLS | MOE_BARE_CALL | MOE_RECIPIENT,
                                            first);
    if (tag.start > first || (!tag.kind && parser->scanner.ended))
        return enter(parser, IN_ANSWER, 0);
    if (!tag.kind)
        return false;
    if (tag.kind == MOE_BARE_CALL)
        return enter_call(parser, IN_CALL, (struct moe_found){tag.kind, first, first});
    moe_items_add_break(&parser->items);
    if (tag.kind == MOE_RECIPIENT)
        return enter(parser, IN_HEADER, first);
    return enter(parser, tag.kind == MOE_REASONING_OPEN ? IN_REASONING : AT_START, tag.end);
}

/* In the answer or the reasoning. */
static bool step_in_text(struct moe_parser *parser)
{
    bool reasons = parser->state == IN_REASONING;
    struct moe_found tag = moe_scanner_find(&parser->scanner,
                                            MOE_CALL_OPEN | MOE_AROUND_CALLS | MOE_HEADER_OPEN |
                                                (reasons ? MOE_REASONING_CLOSE : 0),
                                            0);
    emit(parser, reasons ? MOE_ITEM_REASONING : MOE_ITEM_ANSWER, 0, tag.start);
    if (tag.kind == MOE_CALL_OPEN)
        return enter_call(parser, reasons ? IN_REASONED_CALLS : IN_CALL, tag);
    if (!tag.kind || tag.kind == MOE_AROUND_CALLS)
        return enter(parser, parser->state, tag.end) && tag.kind;
    moe_items_add_break(&parser->items);
    return enter(parser, tag.kind == MOE_HEADER_OPEN ? IN_HEADER : AT_START, tag.end);
}

static unsigned call_ending(const struct moe_parser *parser)
{
    return parser->syntax->calls.close ? MOE_CALL_CLOSE : MOE_CALL_OPEN;
}

/* Tries the text up to a tag or an end as a call, and returns where that ends; or 0. A closing tag
 * may be missing only where the arguments are JSON, since otherwise they may have been cut short.
 */
static size_t try_call(struct moe_parser *parser, size_t body, struct moe_found ending)
{
    bool closed = ending.kind == MOE_CALL_CLOSE;
    struct moe_span text = part(parser, body, ending.start);
    if (!closed && !parser->syntax->calls.pattern)
        text.length = moe_json_length(text);
    if ((!closed && parser->syntax->calls.argument) || !moe_read_calls(&parser->reader, text))
        return 0;
    return closed ? ending.end : body + text.length;
}

/* A string in the arguments may hold a closing tag, so each is tried in turn. What never reads as a
 * call is text after all. */
static bool step_in_call(struct moe_parser *parser)
{
    struct moe_found ending;
    if (!search(parser, call_ending(parser), &ending))
        return false;
    size_t end = try_call(parser, parser->body, ending);
    if (end > 0) {
        moe_items_add_calls(&parser->items, &parser->reader);
        return enter(parser, IN_ANSWER, end);
    }
    if (ending.kind)
        return true;
    emit(parser, MOE_ITEM_ANSWER, 0, parser->body);
    return enter(parser, IN_ANSWER, parser->body);
}

/* The first such tag that ends by `limit`; else that limit. */
static struct moe_found find_before(const struct moe_parser *parser, unsigned kinds, size_t from,
                                    size_t limit)
{
    struct moe_found tag = moe_scanner_find(&parser->scanner, kinds, from);
    return tag.kind && tag.end <= limit ? tag : (struct moe_found){MOE_NO_TAG, limit, limit};
}

/* Whether the text before `limit` is nothing but calls. */
static bool read_only_calls(struct moe_parser *parser, size_t limit)
{
    for (size_t at = 0;;) {
        struct moe_found tag = find_before(parser, MOE_CALL_OPEN | MOE_AROUND_CALLS, at, limit);
        if (moe_span_trim(part(parser, at, tag.start)).length > 0)
            return false;
        if (!tag.kind)
            return true;
        at = tag.kind == MOE_AROUND_CALLS ? tag.end : 0;
        for (struct moe_found ending = tag; at == 0;) {
            if (!ending.kind)
                return false;
            ending = find_before(parser, call_ending(parser), ending.end, limit);
            at = try_call(parser, tag.end, ending);
        }
    }
}

/* Calls are real only if they are the last thing in the reasoning. If more reasoning follows, the
 * model was only thinking about them, so they stay text. So do those of a reply that was cut there,
 * since more might have followed. */
static bool step_in_reasoned_calls(struct moe_parser *parser)
{
    struct moe_found close;
    if (!search(parser, MOE_REASONING_CLOSE, &close))
        return false;
    if ((close.kind || !parser->was_cut) && read_only_calls(parser, close.start)) {
        moe_items_add_calls(&parser->items, &parser->reader);
        return enter(parser, IN_ANSWER, close.end);
    }
    moe_keep_calls(&parser->reader, 0);
    emit(parser, MOE_ITEM_REASONING, 0, parser->body);
    return enter(parser, IN_REASONING, parser->body);
}

static bool step_in_header(struct moe_parser *parser)
{
    struct moe_found close;
    if (!search(parser, MOE_HEADER_CLOSE, &close) || !close.kind)
        return false;
    struct moe_span header = part(parser, 0, close.start);
    if (parser->reader.tools && moe_called_in_header(&parser->reader, header).length > 0)
        return enter_call(parser, IN_ADDRESSED_CALL, (struct moe_found){close.kind, 0, close.end});
    const char *word = parser->syntax->channels.answer->text;
    bool answers = header.length == 0 || memmem(header.text, header.length, word, strlen(word));
    return enter(parser, answers ? IN_ANSWER : IN_REASONING, close.end);
}

static bool step_in_addressed_call(struct moe_parser *parser)
{
    struct moe_found next;
    if (!search(parser, MOE_HEADER_OPEN, &next))
        return false;
    struct moe_span name = moe_called_in_header(&parser->reader, part(parser, 0, parser->body));
    size_t end = next.start;
    while (end > parser->body && parser->scanner.control.data[end - 1])
        end--;
    if (moe_read_call(&parser->reader, name, part(parser, parser->body, end)))
        moe_items_add_calls(&parser->items, &parser->reader);
    else
        emit(parser, MOE_ITEM_ANSWER, parser->body, end);
    return enter(parser, IN_HEADER, next.end);
}

static bool advance(struct moe_parser *parser, struct moe_error *error)
{
    static bool (*const steps[])(struct moe_parser *) = {
        [AT_START] = step_at_start,
        [IN_ANSWER] = step_in_text,
        [IN_REASONING] = step_in_text,
        [IN_CALL] = step_in_call,
        [IN_REASONED_CALLS] = step_in_reasoned_calls,
        [IN_HEADER] = step_in_header,
        [IN_ADDRESSED_CALL] = step_in_addressed_call,
    };
    while (steps[parser->state](parser))
        continue;
    if (parser->scanner.ended && parser->state == IN_ANSWER)
        moe_items_add_text(&parser->items, MOE_ITEM_ANSWER, moe_span_of(""), 0, false);
    if (parser->scanner.ended)
        moe_items_end(&parser->items);
    bool failed = parser->items.answer.failed || parser->scanner.text.failed ||
                  parser->scanner.control.failed || parser->reader.failed || parser->items.failed;
    return !failed || moe_fail(error, "out of memory");
}

enum moe_reply_position moe_parser_position(const struct moe_parser *parser)
{
    static const enum moe_reply_position positions[] = {
        [AT_START] = MOE_BETWEEN_PARTS,
        [IN_ANSWER] = MOE_IN_ANSWER,
        [IN_REASONING] = MOE_IN_REASONING,
        [IN_CALL] = MOE_IN_CALL,
        [IN_REASONED_CALLS] = MOE_IN_REASONED_CALL,
        [IN_HEADER] = MOE_BETWEEN_PARTS,
        [IN_ADDRESSED_CALL] = MOE_IN_CALL,
    };
    return positions[parser->state];
}

bool moe_parser_within_character(const struct moe_parser *parser)
{
    return parser->scanner.partial_length > 0;
}

/* A token that ends within a character has a share in the character that comes of it. */
static void scan_token(struct moe_parser *parser, struct moe_span token)
{
    struct moe_scanner *scanner = &parser->scanner;
    size_t start = scanner->dropped + scanner->text.length;
    moe_scanner_feed(scanner, token);
    size_t end = scanner->dropped + scanner->text.length + moe_parser_within_character(parser);
    bool has_text = !token.markup && token.length > 0;
    moe_answer_count_token(&parser->items.answer,
                           (struct moe_source_range){has_text ? start : end, end});
}

bool moe_parser_feed(struct moe_parser *parser, struct moe_span token, struct moe_error *error)
{
    if (parser->scanner.ended)
        return moe_fail_usage(error, "the reply has already been finished");
    enum moe_reply_position before = moe_parser_position(parser);
    scan_token(parser, token);
    if (!advance(parser, error))
        return false;
    enum moe_reply_position after = moe_parser_position(parser);
    bool in_answer = (before == MOE_IN_ANSWER && after != MOE_IN_CALL) ||
                     (before == MOE_BETWEEN_PARTS && after == MOE_IN_ANSWER);
    if (token.markup && in_answer)
        moe_items_add_special(&parser->items, token);
    return !parser->items.failed || moe_fail(error, "out of memory");
}

bool moe_parser_finish(struct moe_parser *parser, bool cut, struct moe_error *error)
{
    parser->was_cut = cut;
    moe_scanner_end(&parser->scanner);
    return advance(parser, error);
}

struct moe_span moe_parser_stop_string(const struct moe_parser *parser)
{
    const struct moe_span *found = parser->items.answer.stop_search.found;
    return found ? *found : (struct moe_span){0};
}

bool moe_parser_next_answer_token(struct moe_parser *parser, size_t *index)
{
    return moe_answer_next_token(&parser->items.answer, index);
}

const struct moe_item *moe_parser_next(struct moe_parser *parser)
{
    return moe_items_next(&parser->items);
}

static bool add_tags(struct moe_parser *parser, const struct moe_parser_setup *setup,
                     struct moe_error *error)
{
    const struct moe_syntax *syntax = setup->syntax;
    const struct moe_call_syntax calls = setup->tools ? syntax->calls : (struct moe_call_syntax){0};
    const struct {
        enum moe_tag_kind kind;
        const struct moe_yaml *node;
    } tags[] = {
        {MOE_REASONING_OPEN, syntax->reasoning_open},
        {MOE_REASONING_CLOSE, syntax->reasoning_close},
        {calls.bare ? MOE_BARE_CALL : MOE_CALL_OPEN, calls.open},
        {MOE_CALL_CLOSE, calls.close},
        {MOE_AROUND_CALLS, calls.ignore},
        {MOE_HEADER_OPEN, syntax->channels.open},
        {MOE_HEADER_OPEN, syntax->channels.close},
        {MOE_HEADER_CLOSE, syntax->channels.body},
        {MOE_RECIPIENT, syntax->recipient},
    };
    for (size_t i = 0; i < sizeof tags / sizeof *tags; i++)
        if (!moe_scanner_add_tags(&parser->scanner, tags[i].kind, tags[i].node, setup->vocab,
                                  error))
            return false;
    return true;
}

static enum state first_state(const struct moe_parser_setup *setup)
{
    if (!setup->syntax)
        return IN_ANSWER;
    return setup->in_reasoning ? IN_REASONING : AT_START;
}

struct moe_parser *moe_parser_open(const struct moe_parser_setup *setup, struct moe_error *error)
{
    struct moe_parser *parser = moe_calloc(1, sizeof *parser, error);
    if (!parser)
        return NULL;
    *parser = (struct moe_parser){setup->syntax, .items.id_state = setup->seed,
                                  .state = first_state(setup)};
    parser->items.answer.stop_search.stops = setup->stops;
    parser->items.trims = parser->state == IN_REASONING;
    if (!setup->syntax ||
        (add_tags(parser, setup, error) &&
         moe_call_reader_init(&parser->reader, setup->syntax, setup->tools, error)))
        return parser;
    moe_parser_close(parser);
    return NULL;
}

void moe_parser_close(struct moe_parser *parser)
{
    if (!parser)
        return;
    moe_scanner_free(&parser->scanner);
    moe_call_reader_free(&parser->reader);
    moe_items_free(&parser->items);
    free(parser);
}
