/* A chat template, run by Jinja2 in a child process; worker.py is that side. Any thread may render.
 * If the child is gone, whether for passing a limit or not, the next rendering starts another. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "text/chat/child.h"
#include "text/chat/conversation.h"

/* Starts as zeros but for `name`, the sources and `lock`. */
struct moe_template {
    const char *name; /* for messages */
    struct moe_span source, source_for_tools;
    pthread_mutex_t lock; /* guards the child */
    struct moe_child child;
    atomic_int warnings; /* of variables that the template does not read */
    /* moe_template_prepare sets these, and they never change afterwards. */
    const struct moe_vocab *vocab;
    const struct moe_syntax *syntax;
    int32_t end_of_turn;      /* the control token that follows a reply, or -1 */
    struct moe_error failure; /* why the template cannot be run, or an empty message */
};

/* Starts the child if there is none, and does not wait for it. */
bool moe_template_start(struct moe_template *template, struct moe_error *error);
void moe_template_stop(struct moe_template *template);

/* Waits until the child has compiled the template and found `end_of_turn`, or has failed. */
void moe_template_prepare(struct moe_template *template, const struct moe_vocab *vocab,
                          const struct moe_syntax *syntax);

/* False if `template` is NULL. */
bool moe_template_mentions(const struct moe_template *template, const char *word);

/* For a template that was prepared without a failure. */
bool moe_template_encode(struct moe_template *template, const struct moe_conversation *conversation,
                         struct moe_tokens *tokens, struct moe_error *error);
