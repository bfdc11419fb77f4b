/* Keeps a reply from opening a tool call, with no grammar. A token is barred if it would complete
 * text that opens one, so the rule holds however the vocabulary spells that text. */
#pragma once

#include "text/chat/syntax.h"

struct moe_barring;

/* The syntax and the vocabulary must outlast the arena. */
struct moe_barring *moe_barring_new(const struct moe_syntax *syntax, const struct moe_vocab *vocab,
                                    const json_t *tools, struct moe_arena *arena,
                                    struct moe_error *error);

/* Whether `token` may not follow `history`. If so, `token` and all others that would complete the
 * same text get a logit of -INFINITY. If not, `token` is taken to be the reply's next. */
bool moe_barring_rejects(struct moe_barring *barring, const struct moe_tokens *history,
                         int32_t token, float *logits, int vocabulary);
