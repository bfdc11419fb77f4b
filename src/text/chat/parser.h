/* The reply parser's interface is in the public header; this is how a model makes one. */
#pragma once

#include "text/chat/syntax.h"
#include "text/stops.h"

/* All that these fields point to must outlast the parser. */
struct moe_parser_setup {
    const struct moe_syntax *syntax; /* NULL for plain text */
    const struct moe_vocab *vocab;   /* with NULL, no tag is a control token */
    const json_t *tools;             /* with NULL, a call is only text */
    const struct moe_stops *stops;
    bool in_reasoning; /* the prompt has opened the reasoning */
    uint64_t seed;     /* for the ids of calls */
    bool continued;    /* the prompt ends within the reply's answer or reasoning */
    json_t *checks;    /* of the reply's grammar, or NULL: see checks.h */
    /* The parser's items will not be used, so no schema types or checks a value. The reply's parts
     * and stop strings are found all the same. */
    bool only_follows;
};

struct moe_parser *moe_parser_open(const struct moe_parser_setup *setup, struct moe_error *error);

/* Where the tokens so far have left a reply. */
enum moe_reply_position {
    MOE_BETWEEN_PARTS, /* at the start, just after the reasoning, or in a header */
    MOE_IN_ANSWER,
    MOE_IN_REASONING,
    MOE_IN_REASONED_CALL, /* which is a real call only if the reasoning ends with it */
    MOE_IN_CALL,
};

enum moe_reply_position moe_parser_position(const struct moe_parser *parser);

/* Whether the last token ended within a UTF-8 character. */
bool moe_parser_within_character(const struct moe_parser *parser);
