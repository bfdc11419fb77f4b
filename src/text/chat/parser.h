/* The reply parser's interface is in the public header; this is how a model makes one. */
#ifndef MOE_TEXT_CHAT_PARSER_H
#define MOE_TEXT_CHAT_PARSER_H

#include "text/chat/syntax.h"
#include "text/stops.h"

/* All of it must outlast the parser. */
struct moe_parser_setup {
    const struct moe_syntax *syntax; /* NULL for plain text */
    const struct moe_vocab *vocab;   /* with NULL, no tag is a control token */
    const json_t *tools;             /* with NULL, a call is only text */
    const struct moe_stops *stops;
    bool in_reasoning; /* the prompt has opened it */
    uint64_t seed;     /* for the ids of calls */
};

struct moe_parser *moe_parser_open(const struct moe_parser_setup *setup, struct moe_error *error);

#endif
