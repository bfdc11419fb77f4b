#include "generate/tracker.h"

#include <stdlib.h>

#include "text/chat/parser.h"
#include "text/tokenizer/vocab.h"

/* Tokens past the budget in which a UTF-8 character may be completed. */
enum { CHARACTER_GRACE = 3 };

struct moe_tracker {
    struct moe_tracker_setup setup;
    size_t spent;              /* tokens of reasoning, in all of the reply's thoughts */
    struct moe_tokens closing; /* the markup that is being forced, or was last */
    size_t written;            /* tokens of `closing` */
    bool has_closed;           /* a whole closing has been written */
    bool swallowed;            /* the last closing became a part of a call's arguments */
};

static bool is_reasoning(enum moe_reply_position position)
{
    return position == MOE_IN_REASONING || position == MOE_IN_REASONED_CALL;
}

static void add_markup(struct moe_bytes *text, const struct moe_yaml *node)
{
    moe_bytes_add(text, moe_span_of(node ? node->text : NULL));
}

static const struct moe_yaml *last_of(const struct moe_yaml *list)
{
    int last = 0;
    while (moe_yaml_nth(list, last + 1))
        last++;
    return moe_yaml_nth(list, last);
}

/* A call that ends the reasoning is a real one, so an ellipsis follows a call that the budget cuts.
 * With channels, a model that has tools chooses its next channel, but not to think a second time.
 */
static bool encode_closing(struct moe_tracker *tracker, bool in_call, struct moe_error *error)
{
    const struct moe_syntax *syntax = tracker->setup.syntax;
    const struct moe_channels *channels = &syntax->channels;
    struct moe_bytes text = {0};
    moe_bytes_add(&text, moe_span_of(in_call ? "..." : ""));
    if (syntax->thought) {
        add_markup(&text, moe_yaml_nth(syntax->thought, 1));
        if (!tracker->setup.may_call || tracker->has_closed)
            add_markup(&text, syntax->answer_header);
    } else if (channels->open) {
        add_markup(&text, moe_yaml_nth(channels->close, 0));
        add_markup(&text, last_of(channels->open));
        add_markup(&text, channels->answer);
        add_markup(&text, moe_yaml_nth(channels->body, 0));
    } else {
        add_markup(&text, moe_yaml_nth(syntax->reasoning_close, 0));
    }
    tracker->closing.count = tracker->written = 0;
    struct moe_span markup = moe_bytes_span(&text);
    markup.markup = true;
    bool ok = text.failed ? moe_fail(error, "out of memory")
                          : moe_encode_rendered(tracker->setup.vocab, markup, markup.text,
                                                &tracker->closing, error);
    free(text.data);
    return ok;
}

static bool close_if_due(struct moe_tracker *tracker, struct moe_error *error)
{
    const struct moe_parser *parser = tracker->setup.parser;
    enum moe_reply_position position = moe_parser_position(parser);
    size_t budget = tracker->setup.reasoning_budget;
    tracker->swallowed &= position == MOE_IN_REASONED_CALL;
    if (!is_reasoning(position) || tracker->spent < budget || tracker->swallowed ||
        moe_tracker_forced_token(tracker) >= 0)
        return true;
    if (moe_parser_within_character(parser) && tracker->spent - budget < CHARACTER_GRACE)
        return true;
    return encode_closing(tracker, position == MOE_IN_REASONED_CALL, error);
}

struct moe_tracker *moe_tracker_new(const struct moe_tracker_setup *setup, struct moe_error *error)
{
    struct moe_tracker *tracker = setup->parser ? moe_calloc(1, sizeof *tracker, error) : NULL;
    if (!tracker) {
        moe_parser_close(setup->parser);
        return NULL;
    }
    tracker->setup = *setup;
    if (close_if_due(tracker, error))
        return tracker;
    moe_tracker_close(tracker);
    return NULL;
}

void moe_tracker_close(struct moe_tracker *tracker)
{
    if (!tracker)
        return;
    moe_parser_close(tracker->setup.parser);
    free(tracker->closing.ids);
    free(tracker);
}

int32_t moe_tracker_forced_token(const struct moe_tracker *tracker)
{
    bool is_closing = tracker && tracker->written < tracker->closing.count;
    return is_closing ? tracker->closing.ids[tracker->written] : -1;
}

/* Without this, a model that wants to think on would open one empty thought after another. */
int32_t moe_tracker_barred_token(const struct moe_tracker *tracker)
{
    if (!tracker || !tracker->has_closed || !tracker->setup.syntax->reasoning_open)
        return -1;
    const struct moe_syntax *syntax = tracker->setup.syntax;
    enum moe_reply_position position = moe_parser_position(tracker->setup.parser);
    struct moe_span tag = moe_span_of(syntax->reasoning_open->text);
    tag.markup = true;
    bool may_open =
        position == MOE_BETWEEN_PARTS || (position == MOE_IN_ANSWER && syntax->reasoning_repeats);
    return may_open ? moe_match_whole(tracker->setup.vocab, tag, 0) : -1;
}

bool moe_tracker_take(struct moe_tracker *tracker, int32_t token, struct moe_error *error)
{
    struct moe_parser *parser = tracker->setup.parser;
    bool was_reasoning = is_reasoning(moe_parser_position(parser));
    if (!moe_parser_feed(parser, moe_decode(tracker->setup.vocab, token), error))
        return false;
    while (moe_parser_next(parser)) /* the reader's own parser gives the items */
        continue;
    bool still_reasoning = is_reasoning(moe_parser_position(parser));
    tracker->spent += was_reasoning && still_reasoning;
    if (token != moe_tracker_forced_token(tracker)) {
        tracker->written = tracker->closing.count;
    } else if (++tracker->written == tracker->closing.count) {
        tracker->has_closed = true;
        tracker->swallowed = still_reasoning;
    }
    return close_if_due(tracker, error);
}

bool moe_tracker_check_stop(struct moe_tracker *tracker, enum moe_finish *finish,
                            struct moe_error *error)
{
    if (!tracker)
        return true;
    if (*finish && !moe_parser_finish(tracker->setup.parser, *finish != MOE_FINISH_STOP, error))
        return false;
    if (moe_parser_stop_string(tracker->setup.parser).text)
        *finish = MOE_FINISH_STOP_STRING;
    return true;
}
