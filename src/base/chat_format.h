/* A chat format, as a graph gives it to the tokenizer. */
#pragma once

#include "moe_sched.h"

enum { MOE_ROLE_COUNT = MOE_ROLE_ASSISTANT + 1 };

#define MOE_CHAT_TEXT "$text"

/* What the graph leaves out is NULL. */
struct moe_chat {
    const char *mark;                  /* text that its chat templates hold */
    const char *begin, *reply;         /* markup before all turns, and before a reply */
    const char *turns[MOE_ROLE_COUNT]; /* each holds MOE_CHAT_TEXT */
};
