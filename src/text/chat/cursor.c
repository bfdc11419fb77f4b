#include "text/chat/cursor.h"

#include "text/tokenizer/vocab.h"

int moe_cursor_peek(struct moe_cursor *cursor)
{
    cursor->saw_end |= cursor->at == cursor->end;
    return cursor->at < cursor->end ? (uint8_t)cursor->text[cursor->at] : -1;
}

void moe_cursor_skip_spaces(struct moe_cursor *cursor)
{
    while (moe_is_space((char)moe_cursor_peek(cursor)))
        cursor->at++;
}

bool moe_cursor_take_byte(struct moe_cursor *cursor, char byte)
{
    bool found = moe_cursor_peek(cursor) == (uint8_t)byte;
    cursor->at += found;
    return found;
}

/* The first offset from the cursor on where text only spells a control token, or else `end`. */
static size_t find_imitation(const struct moe_cursor *cursor, size_t end)
{
    for (size_t at = cursor->at; cursor->vocab && at < end; at++)
        if (!cursor->control[at] &&
            moe_control_token_at(cursor->vocab, moe_span_at(cursor->text, end), at) >= 0)
            return at;
    return end;
}

bool moe_cursor_take(struct moe_cursor *cursor, const char *markup)
{
    struct moe_span rest = moe_cursor_span(cursor, cursor->at, cursor->end),
                    wanted = moe_span_of(markup);
    size_t end = cursor->at + wanted.length;
    cursor->saw_end |= rest.length < wanted.length && moe_span_begins(wanted, rest);
    if (wanted.length == 0 || !moe_span_begins(rest, wanted) || find_imitation(cursor, end) < end)
        return false;
    cursor->at = end;
    return true;
}

/* A match that holds an imitation is tried again on the text before that. */
bool moe_cursor_match(struct moe_cursor *cursor, const pcre2_code *pattern, pcre2_match_data *match)
{
    uint32_t options = cursor->ending == MOE_MORE_TO_COME ? PCRE2_PARTIAL_HARD : 0;
    for (size_t limit = cursor->end; pattern; options = PCRE2_NOTEOL) {
        int status =
            pcre2_match(pattern, (PCRE2_SPTR)cursor->text, limit, cursor->at, options, match, NULL);
        cursor->saw_end |= status == PCRE2_ERROR_PARTIAL || cursor->at == cursor->end;
        if (status <= 0)
            break;
        size_t end = pcre2_get_ovector_pointer(match)[1];
        if ((limit = find_imitation(cursor, end)) == end) {
            cursor->at = end;
            return true;
        }
    }
    return false;
}

struct moe_span moe_cursor_group(const struct moe_cursor *cursor, const pcre2_code *pattern,
                                 pcre2_match_data *match, const char *name)
{
    int number = pcre2_substring_number_from_name(pattern, (PCRE2_SPTR)name);
    if (number < 0 || (uint32_t)number >= pcre2_get_ovector_count(match))
        return (struct moe_span){0};
    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(match) + 2 * (size_t)number;
    return ends[0] == PCRE2_UNSET ? (struct moe_span){0}
                                  : moe_cursor_span(cursor, ends[0], ends[1]);
}
