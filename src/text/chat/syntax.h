/* How a model writes its replies. data/replies.yaml holds the syntaxes, and explains each key. */
#pragma once

#include "text/chat/template.h"
#include "yaml/graph.h"

struct moe_call_syntax {
    const struct moe_yaml *open, *close, *bare, *ignore, *value_open, *quote, *python, *padded;
    const struct moe_yaml *head, *tail, *loose_tail, *argument_open, *argument_close; /* patterns */
    /* For writing calls: */
    const struct moe_yaml *form, *other_form, *before, *between, *after;
    const struct moe_yaml *argument_form, *string_form, *separator;
};

/* What a model does not have is NULL. */
struct moe_syntax {
    const struct moe_yaml *end_of_turn;
    const struct moe_yaml *reasoning_open, *reasoning_close, *reasoning_repeats;
    const struct moe_yaml *closes_again, *stray_tags;
    struct moe_channels channels;
    const struct moe_yaml *recipient, *call_header, *preamble;
    const struct moe_yaml *thought, *answer_header; /* for grammars */
    const struct moe_yaml *thought_open,
        *thought_close; /* from `thought`, or the reasoning's tags */
    struct moe_call_syntax calls;
};

/* The text of a scalar, or of a list's first item. Empty for NULL. */
static inline struct moe_span moe_syntax_text(const struct moe_yaml *node)
{
    node = moe_yaml_nth(node, 0);
    return moe_span_of(node ? node->text : NULL);
}

/* Recognises the syntax from a template, which may be NULL. */
bool moe_syntax_find(struct moe_syntax *syntax, const struct moe_template *template,
                     struct moe_arena *arena, struct moe_error *error);

/* Whether a message with this header is of the preamble's channel, and has no recipient. */
bool moe_is_preamble(const struct moe_syntax *syntax, struct moe_span header);

/* Whether a message with this header is part of the answer. */
bool moe_is_for_user(const struct moe_syntax *syntax, struct moe_span header);
