/* The lines that a user types: edited and with a history on a terminal, and as they come elsewhere.
 */
#ifndef MOE_CLI_EDITOR_H
#define MOE_CLI_EDITOR_H

#include "cli/cli.h"

/* Starts as zeros. */
struct cli_editor {
    struct editline *terminal;
    struct history *history;
};

/* Reads a message: a line, and the next too wherever one ends with a backslash. Its `data` is NULL
 * at the end of the input, and after a signal. */
bool cli_editor_read(struct cli_editor *editor, struct cli_text *message, struct moe_error *error);

void cli_editor_close(struct cli_editor *editor);

#endif
