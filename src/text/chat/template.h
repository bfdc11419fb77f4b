/* A chat template, run by Jinja2 in a child process; worker.py is that side. Any thread may render.
 * If the child is gone, whether for passing a limit or not, the next rendering starts another. */
#pragma once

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
    atomic_int warnings; /* of variables that it does not read */
    atomic_int turn_end; /* 1 + the control token that it puts after a reply; 0 if none is known */
};

/* Starts the child if there is none, and does not wait for it. */
bool moe_template_start(struct moe_template *template, struct moe_error *error);
void moe_template_stop(struct moe_template *template);

bool moe_template_mentions(const struct moe_template *template, const char *word);

bool moe_template_encode(struct moe_template *template, const struct moe_vocab *vocab,
                         const struct moe_syntax *syntax,
                         const struct moe_conversation *conversation, struct moe_tokens *tokens,
                         struct moe_error *error);
