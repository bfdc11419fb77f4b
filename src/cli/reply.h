/* A reply on its way out. The answer and any tool calls go to standard output, and the reasoning to
 * standard error. All of it is kept too. */
#pragma once

#include "cli/cli.h"

struct cli_reply {
    struct moe_parser *parser;
    bool shown;
    struct cli_reply_text {
        FILE *stream; /* that writes `text` */
        struct moe_bytes text;
        bool in_line; /* what was shown does not end with a newline */
    } answer, reasoning;
    json_t *calls; /* in OpenAI's form */
};

/* Takes the parser, which may be NULL after an error. */
bool cli_reply_open(struct cli_reply *reply, struct moe_parser *parser, bool shown,
                    struct moe_error *error);
bool cli_reply_add(struct cli_reply *reply, struct moe_span token, struct moe_error *error);

/* Completes the texts, and ends any open line, even if the reply was not `ok`. */
bool cli_reply_finish(struct cli_reply *reply, enum moe_finish finish, bool ok,
                      struct moe_error *error);
void cli_reply_close(struct cli_reply *reply); /* zeros pass */

/* Says that a reply has reached --max-tokens. */
void cli_note_cut_reply(int tokens);
