/* Parses a reply as it comes. Stop strings are looked for afterwards, and only in its answer. */
#include "text/chat/parser.h"

#include "text/chat/parser_steps.h"

static bool advance(struct moe_parser *parser, struct moe_error *error)
{
    moe_parser_run(parser);
    bool failed = parser->items.answer.failed || parser->scanner.text.failed ||
                  parser->scanner.control.failed || parser->reader.failed || parser->items.failed;
    bool is_whole =
        parser->scanner.ended && !parser->was_cut && !moe_parser_stop_string(parser).text;
    return failed ? moe_fail(error, "out of memory")
                  : moe_checks_hold(&parser->items.checks, is_whole, error);
}

enum moe_reply_position moe_parser_position(const struct moe_parser *parser)
{
    static const enum moe_reply_position positions[] = {
        [AT_START] = MOE_BETWEEN_PARTS,
        [IN_ANSWER] = MOE_IN_ANSWER,
        [IN_REASONING] = MOE_IN_REASONING,
        [IN_CALL] = MOE_IN_CALL,
        [IN_REASONED_CALL] = MOE_IN_REASONED_CALL,
        [AFTER_REASONED_CALLS] = MOE_IN_REASONED_CALL,
        [IN_HEADER] = MOE_BETWEEN_PARTS,
        [IN_ADDRESSED_CALL] = MOE_IN_CALL,
    };
    return parser->passes_end ? MOE_IN_CALL : positions[parser->state];
}

bool moe_parser_within_character(const struct moe_parser *parser)
{
    return parser->scanner.partial_length > 0;
}

/* A token that ends within a character has a share in the character that comes of it. */
static void scan_token(struct moe_parser *parser, struct moe_span token)
{
    struct moe_scanner *scanner = &parser->scanner;
    size_t start = scanner->text.length;
    moe_scanner_feed(scanner, token);
    size_t end = scanner->text.length + moe_parser_within_character(parser);
    bool has_text = !token.markup && token.length > 0;
    moe_answer_count_token(&parser->items.answer,
                           (struct moe_source_range){.start = has_text ? start : end, .end = end});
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
        moe_items_add_answer(&parser->items, token);
    return !parser->items.failed || moe_fail(error, "out of memory");
}

bool moe_parser_finish(struct moe_parser *parser, bool cut, struct moe_error *error)
{
    enum moe_reply_position position = moe_parser_position(parser);
    if (cut && (position == MOE_IN_REASONING || position == MOE_IN_REASONED_CALL))
        moe_scanner_drop_unfinished(&parser->scanner, MOE_REASONING_CLOSE, parser->at);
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

static enum moe_parser_state first_state(const struct moe_parser_setup *setup)
{
    if (!setup->syntax)
        return IN_ANSWER;
    if (setup->in_reasoning)
        return IN_REASONING;
    return setup->continued ? IN_ANSWER : AT_START;
}

struct moe_parser *moe_parser_open(const struct moe_parser_setup *setup, struct moe_error *error)
{
    struct moe_parser *parser = moe_calloc(1, sizeof *parser, error);
    if (!parser)
        return NULL;
    *parser = (struct moe_parser){
        .syntax = setup->syntax, .items.id_state = setup->seed, .state = first_state(setup)};
    parser->scanner.vocab = setup->vocab;
    parser->items.answer.stop_search.stops = setup->stops;
    parser->items.trims = parser->state == IN_REASONING && !setup->continued;
    parser->answer_is_value = json_object_get(setup->checks, "answer") != NULL;
    parser->answer_has_begun = json_object_get(setup->checks, "beginning") != NULL;
    moe_checks_begin(&parser->items.checks, setup->only_follows ? NULL : setup->checks);
    bool ok = !setup->syntax ||
              (moe_scanner_init(&parser->scanner, setup->syntax, setup->tools, error) &&
               moe_call_reader_init(&parser->reader, setup->syntax, setup->tools, error));
    parser->reader.types_values = !setup->only_follows;
    if (ok)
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
