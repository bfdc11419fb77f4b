/* Calls that are written as in Python: [f(a="b", n=2), g()]. */
#pragma once

#include "text/chat/calls.h"

/* Whether a name and a parenthesis come next, perhaps after a bracket. The cursor stays. */
bool moe_is_at_python_calls(struct moe_cursor *cursor);

/* Adds each call that it reads, even if it then fails. */
bool moe_read_python_calls(struct moe_call_reader *reader, struct moe_cursor *cursor);
