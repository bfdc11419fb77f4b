/* Reads tool calls from the text between their tags. */
#ifndef MOE_TEXT_CHAT_CALLS_H
#define MOE_TEXT_CHAT_CALLS_H

#include "text/chat/syntax.h"
#include "text/pattern.h"

struct moe_call {
    struct moe_bytes name, arguments, id; /* the id is empty unless the model wrote one */
};

void moe_call_free(struct moe_call *call);

struct moe_call_reader {
    const struct moe_syntax *syntax;
    const json_t *tools;
    pcre2_code *pattern, *argument, *header;
    pcre2_match_data *match;
    MOE_LIST(struct moe_call) calls; /* that have been read */
    bool failed;                     /* memory ran out */
};

bool moe_call_reader_init(struct moe_call_reader *reader, const struct moe_syntax *syntax,
                          const json_t *tools, struct moe_error *error);
void moe_call_reader_free(struct moe_call_reader *reader); /* zeros pass */

/* These two add to `calls`, or return false and add nothing. */
bool moe_read_calls(struct moe_call_reader *reader, struct moe_span body);
bool moe_read_call(struct moe_call_reader *reader, struct moe_span name, struct moe_span arguments);

/* The tool that a channel's header addresses; empty if none. */
struct moe_span moe_called_in_header(struct moe_call_reader *reader, struct moe_span header);

/* Forgets all calls but the first `count`. */
void moe_keep_calls(struct moe_call_reader *reader, size_t count);

#endif
