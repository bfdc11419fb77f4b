/* Messages to tokens, in a chat format that a graph gives in place of the file's template. */
#pragma once

#include "base/chat_format.h"
#include "text/chat/conversation.h"

/* The first of the formats whose mark is in a file's chat template, or NULL. */
const struct moe_chat *moe_chat_recognize(const struct moe_chat *formats, int count,
                                          const char *template);

/* Unless it is given, the first bracketed word of a user's turn; or nothing. */
struct moe_span moe_chat_mark(const struct moe_chat *chat);

/* It takes each turn's role and text, and nothing else. */
bool moe_chat_encode(const struct moe_chat *chat, const struct moe_vocab *vocab,
                     const struct moe_conversation *conversation, struct moe_tokens *tokens,
                     struct moe_error *error);
