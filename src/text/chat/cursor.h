/* An offset in a reply that may be unfinished. The readers of calls move it from left to right. */
#pragma once

#include "base/span.h"
#include "text/pattern.h"

/* What comes at a cursor's `end`. */
enum moe_ending {
    MOE_MORE_TO_COME,
    MOE_REASONING_ENDS,
    MOE_REPLY_ENDS, /* by the model's choice */
    MOE_REPLY_IS_CUT,
};

struct moe_cursor {
    const char *text;
    size_t at, end;
    enum moe_ending ending;
    const char *control;           /* for each byte, 1 if it is a control token's; may be NULL */
    const struct moe_vocab *vocab; /* with NULL, no tag is a control token */
    bool may_be_draft;             /* the call began in the reasoning, so it must close in full */
    bool saw_end;                  /* so more text might have changed what was read */
};

/* The next byte, or -1 at the end. */
int moe_cursor_peek(struct moe_cursor *cursor);
void moe_cursor_skip_spaces(struct moe_cursor *cursor);

/* The cursor steps over what is found, and otherwise stays. Markup that spells a control token
 * counts only where it came as that token. `markup` and `pattern` may be NULL. */
bool moe_cursor_take_byte(struct moe_cursor *cursor, char byte);
bool moe_cursor_take(struct moe_cursor *cursor, const char *markup);
bool moe_cursor_match(struct moe_cursor *cursor, const pcre2_code *pattern,
                      pcre2_match_data *match);

/* A named group of the last match. `text` is NULL if the group did not match. */
struct moe_span moe_cursor_group(const struct moe_cursor *cursor, const pcre2_code *pattern,
                                 pcre2_match_data *match, const char *name);

static inline struct moe_span moe_cursor_span(const struct moe_cursor *cursor, size_t start,
                                              size_t end)
{
    return moe_span_at(cursor->text + start, end - start);
}
