/* A chat template, run by Jinja2 in a child process; render.py is that side. Any thread may render.
 * A child that has passed a limit is gone, and the next rendering starts another. */
#ifndef MOE_TEXT_CHAT_TEMPLATE_H
#define MOE_TEXT_CHAT_TEMPLATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "text/chat/child.h"
#include "text/chat/conversation.h"

/* It starts as zeros but for the first three, and for `lock`. */
struct moe_template {
    const char *name; /* for messages */
    struct moe_span source, source_for_tools;
    pthread_mutex_t lock; /* guards the child */
    struct moe_child child;
    bool knows_vocabulary;
    atomic_bool drops[MOE_ROLE_ASSISTANT + 1]; /* it leaves out the text of such a message */
    atomic_int turn_end; /* 1 + the control token that it puts after a reply; 0 if none is known */
};

/* Starts the child if there is none, and does not wait for it. */
bool moe_template_start(struct moe_template *template, struct moe_error *error);
void moe_template_stop(struct moe_template *template);

bool moe_template_mentions(const struct moe_template *template, const char *word);

bool moe_template_encode(struct moe_template *template, const struct moe_vocab *vocab,
                         const struct moe_conversation *conversation, struct moe_tokens *tokens,
                         struct moe_error *error);

#endif
