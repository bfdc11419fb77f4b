/* Calls whose values are bare text between tags, as in <parameter=k>v</parameter>. */
#ifndef MOE_TEXT_CHAT_TAGGED_CALLS_H
#define MOE_TEXT_CHAT_TAGGED_CALLS_H

#include "text/chat/calls.h"

/* Reads the call whose head is at the cursor. Any later text may move the end of a value, so this
 * gives no call while more is to come. */
enum moe_reading moe_read_tagged_call(struct moe_call_reader *reader, struct moe_cursor *cursor);

#endif
