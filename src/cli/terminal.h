/* A line typed on a terminal, with libedit's editing and history. There is one terminal. */
#pragma once

#include <stdbool.h>

/* False where standard input or standard error is no terminal. */
bool cli_terminal_open(void);

/* Returns the line, with its ending and any pasted ones, which lasts until the next call. Returns
 * NULL after Ctrl-D or once the library is interrupted. */
const char *cli_terminal_read(void);

void cli_terminal_close(void);
