#include "text/chat/answer.h"

void moe_answer_count_token(struct moe_answer *answer, struct moe_source_range source)
{
    answer->failed |= !moe_append(&answer->sources, source);
}

static const struct moe_answer_token *last_token(const struct moe_answer *answer)
{
    return answer->tokens.count ? &answer->tokens.items[answer->tokens.count - 1] : NULL;
}

void moe_answer_expect(struct moe_answer *answer, struct moe_source_range source, size_t held)
{
    const struct moe_source_range *tokens = answer->sources.items;
    size_t count = answer->sources.count;
    if (source.start == source.end)
        return;
    while (answer->sources_passed < count && tokens[answer->sources_passed].end <= source.start)
        answer->sources_passed++;
    for (size_t i = answer->sources_passed; i < count && tokens[i].start < source.end; i++) {
        const struct moe_answer_token *last = last_token(answer);
        if (tokens[i].start == tokens[i].end || (last && last->index >= i))
            continue;
        size_t within = tokens[i].start > source.start ? tokens[i].start - source.start : 0;
        answer->failed |= !moe_append(
            &answer->tokens,
            (struct moe_answer_token){.index = i, .offset = answer->length + held + within});
    }
}

void moe_answer_drop_expected(struct moe_answer *answer)
{
    while (last_token(answer) && last_token(answer)->offset >= answer->length)
        answer->tokens.count--;
}

struct moe_span moe_answer_add(struct moe_answer *answer, struct moe_span text)
{
    struct moe_span released = moe_stop_search_feed(&answer->stop_search, text);
    answer->length += text.markup ? 0 : text.length;
    answer->released += released.length;
    answer->failed |= answer->stop_search.text.failed;
    return released;
}

bool moe_answer_next_token(struct moe_answer *answer, size_t *index)
{
    if (answer->tokens_taken == answer->tokens.count ||
        answer->tokens.items[answer->tokens_taken].offset >= answer->released)
        return false;
    *index = answer->tokens.items[answer->tokens_taken++].index;
    return true;
}

void moe_answer_free(struct moe_answer *answer)
{
    free(answer->stop_search.text.data);
    free(answer->sources.items);
    free(answer->tokens.items);
}
