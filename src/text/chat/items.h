/* What a parser has found in a reply, until its reader takes it. */
#pragma once

#include "text/chat/answer.h"
#include "text/chat/calls.h"
#include "text/schema/checks.h"

struct moe_item_texts {
    enum moe_item_kind kind;
    struct moe_bytes text; /* of an answer or reasoning */
    struct moe_tool_call call;
};

/* Starts as zeros, but for `id_state` and the answer's stop strings. Nothing is added after a stop
 * string. */
struct moe_items {
    MOE_LIST(struct moe_item_texts) queue;
    size_t taken;
    struct moe_item current;
    struct moe_answer answer;
    struct moe_checks checks;
    struct moe_bytes spaces; /* at the end of the text so far; a tag that follows drops them */
    bool trims;              /* the spaces that come next follow a tag, and are dropped */
    uint64_t id_state;       /* draws the ids of calls */
    bool failed;             /* memory ran out */
};

/* `source` is the text's offset in the reply. With `holds_spaces`, those at its end wait to see
 * whether a tag follows. */
void moe_items_add_text(struct moe_items *items, enum moe_item_kind kind, struct moe_span text,
                        size_t source, bool holds_spaces);

/* Adds `text` as it is. A special token within the answer is no text, but may be a stop string. */
void moe_items_add_answer(struct moe_items *items, struct moe_span text);

/* At the end of the reply: releases what may have been the start of a stop string. */
void moe_items_end(struct moe_items *items);

/* Where a tag was. The spaces around it are layout, not text. */
void moe_items_add_break(struct moe_items *items);

/* Takes all the reader's calls, but for any that fail their checks. */
void moe_items_add_calls(struct moe_items *items, struct moe_call_reader *reader);

const struct moe_item *moe_items_next(struct moe_items *items);
void moe_items_free(struct moe_items *items);
