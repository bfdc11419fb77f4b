/* Reads tool calls from left to right, so that what is within a value is never taken for markup. */
#pragma once

#include "text/chat/cursor.h"
#include "text/chat/syntax.h"

struct moe_tool_call {
    struct moe_bytes name, arguments, id; /* the id is empty unless the model wrote one */
};

void moe_tool_call_free(struct moe_tool_call *call);

struct moe_call_reader {
    const struct moe_syntax *syntax;
    const json_t *tools;
    bool types_values; /* by their schemas, where they are bare text */
    pcre2_code *head, *tail, *loose_tail, *argument_open, *argument_close, *header;
    pcre2_match_data *match;
    MOE_LIST(struct moe_tool_call) calls; /* that have been read */
    bool failed;                          /* memory ran out */
    /* For tagged arguments: all tags up to `tags_end`, and the first that is still to be read. */
    MOE_LIST(struct moe_call_tag) tags;
    size_t tags_end, next_tag;
};

bool moe_call_reader_init(struct moe_call_reader *reader, const struct moe_syntax *syntax,
                          const json_t *tools, struct moe_error *error);
void moe_call_reader_free(struct moe_call_reader *reader); /* zeros pass */

enum moe_reading {
    MOE_READ_CALLS,      /* they were added to `calls`, and the cursor is after them */
    MOE_READ_MENTION,    /* nothing like a call follows the tag */
    MOE_READ_BROKEN,     /* it began as a call, so what follows may be within one of its values */
    MOE_READ_UNFINISHED, /* the text up to the cursor's end does not decide */
};

/* The cursor is at a tag that opens calls, and `body` is where that tag ends. */
enum moe_reading moe_read_calls(struct moe_call_reader *reader, struct moe_cursor *cursor,
                                size_t body);

/* The tool that a channel's header addresses; its `text` is NULL if there is none. */
struct moe_span moe_called_in_header(struct moe_call_reader *reader, struct moe_span header);

/* Adds a call whose arguments are all the rest of the cursor's text. */
bool moe_read_addressed_call(struct moe_call_reader *reader, struct moe_span name,
                             struct moe_cursor *cursor);

/* Adds a call, unless its name is empty or `arguments` are not a JSON object. `id` may be zeros. */
bool moe_add_call(struct moe_call_reader *reader, struct moe_span name, struct moe_span arguments,
                  struct moe_span id);

/* Forgets all calls but the first `count`. */
void moe_keep_calls(struct moe_call_reader *reader, size_t count);

/* ---- python_calls.c: calls that are written as in Python, [f(a="b", n=2), g()] ---- */

/* Whether a name and a parenthesis come next, perhaps after a bracket. The cursor stays. */
bool moe_is_at_python_calls(struct moe_cursor *cursor);

/* Adds each call that it reads, even if it then fails. */
bool moe_read_python_calls(struct moe_call_reader *reader, struct moe_cursor *cursor);

/* ---- tagged_calls.c: values that are bare text, as in <parameter=k>v</parameter> ---- */

/* Reads the call whose head is at the cursor. Any later text may move the end of a value, so this
 * gives no call while more is to come. */
enum moe_reading moe_read_tagged_call(struct moe_call_reader *reader, struct moe_cursor *cursor);
