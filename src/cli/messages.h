/* The user's side of a conversation, from a terminal, a pipe or a file. */
#pragma once

#include "cli/cli.h"

struct cli_messages {
    FILE *lines;            /* NULL on a terminal */
    struct moe_bytes whole; /* the input, where it was read at once to be decoded */
};

bool cli_messages_open(struct cli_messages *messages, struct moe_error *error);

/* Reads a line, and the next too wherever one ends with a backslash. The message's `data` is NULL
 * at the end of the input, and after a signal. */
bool cli_messages_read(struct cli_messages *messages, struct moe_bytes *message,
                       struct moe_error *error);

void cli_messages_close(struct cli_messages *messages); /* zeros pass */
