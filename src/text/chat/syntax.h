/* How a model writes its replies. It is data: data/replies.yaml explains each key. */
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
    struct moe_call_syntax calls;
};

/* Recognises it from a template, which may be NULL. */
bool moe_syntax_find(struct moe_syntax *syntax, const struct moe_template *template,
                     struct moe_arena *arena, struct moe_error *error);

/* Whether a message with this header is of the preamble's channel, and has no recipient. */
bool moe_is_preamble(const struct moe_syntax *syntax, struct moe_span header);

/* Whether such a message is part of the answer. */
bool moe_is_for_user(const struct moe_syntax *syntax, struct moe_span header);
