/* A reply on its way out. The answer and any tool calls go to standard output, and the reasoning to
 * standard error. */
#pragma once

#include "cli/cli.h"
#include "text/chat/transcript.h"

struct cli_reply {
    struct moe_transcript transcript;
    bool answer_in_line, reasoning_in_line; /* what was shown does not end with a newline */
};

/* Takes over the parser, which may be NULL after an error. Close the transcript even then. */
bool cli_reply_open(struct cli_reply *reply, struct moe_parser *parser, bool shown);
bool cli_reply_add(struct cli_reply *reply, const struct moe_event *event, struct moe_span text,
                   struct moe_error *error);

/* Completes the transcript, and ends any open line, even if the reply was not `ok`. */
bool cli_reply_finish(struct cli_reply *reply, enum moe_finish finish, bool ok,
                      struct moe_error *error);

/* Says that a reply has reached --max-tokens. */
void cli_note_cut_reply(int tokens);
