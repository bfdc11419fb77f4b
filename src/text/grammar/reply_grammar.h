/* The grammar of a whole reply, as one of XGrammar's structural tags: any reasoning, which is free,
 * and then an answer or tool calls in the model's own syntax. */
#pragma once

#include "text/chat/syntax.h"
#include "text/grammar/ebnf.h"

struct moe_reply_shape {
    const struct moe_syntax *syntax; /* NULL for plain text */
    const struct moe_vocab *vocab;
    bool may_reason, in_reasoning; /* the last if the prompt has opened it */
    bool in_answer;                /* the prompt has begun it */
    const json_t *schema;          /* of the answer; NULL leaves that free */
    const json_t *tools;           /* may be NULL */
    bool requires_call;
    const char *tool; /* the one that must be called, or NULL */
};

/* Returns JSON, which the caller frees. In outline, with ? for optional and * for repeated:
 *
 *     reply     = reasoning? spaces (answer | calls)
 *     reasoning = open free-text close
 *     answer    = header (JSON that fits the schema | free-text calls?)
 *     calls     = before call (between call)* after
 *
 * `checks` gets new schemas for text/schema/checks.h. The caller frees them, even on failure. */
char *moe_reply_grammar(const struct moe_reply_shape *shape, json_t **checks,
                        struct moe_budget *budget, struct moe_error *error);
