/* Calls whose values are bare text between tags, as in <parameter=k>v</parameter>. */
#pragma once

#include "text/chat/calls.h"

/* Reads the call whose head is at the cursor. Any later text may move the end of a value, so this
 * gives no call while more is to come. */
enum moe_reading moe_read_tagged_call(struct moe_call_reader *reader, struct moe_cursor *cursor);
