/* A conversation: the messages and tools of OpenAI's JSON, and then any plain messages that were
 * added. A template gets the JSON as it was written, so that its numbers and order are kept. */
#ifndef MOE_TEXT_CHAT_CONVERSATION_H
#define MOE_TEXT_CHAT_CONVERSATION_H

#include <jansson.h>

#include "base/arena.h"
#include "base/bytes.h"
#include "base/list.h"

/* No number is too large, and no key is lost to another of its name. */
#define MOE_JSON_FLAGS (JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES)

struct moe_turn {
    enum moe_role role; /* a tool's result counts as the user's */
    struct moe_bytes text, reasoning;
};

struct moe_conversation {
    struct moe_arena arena;
    struct moe_span json, variables; /* either may be empty */
    MOE_LIST(struct moe_turn) turns;
    size_t read_count;      /* of the turns, those that `json` holds */
    json_t *tools;          /* a list, or NULL if there are none */
    json_t *variable_names; /* as the keys of an object; from both texts */
    bool has_calls;         /* or results of calls */
};

const char *moe_role_name(enum moe_role role);

/* The JSON Schema of a tool's arguments: null if it has none, and NULL if there is no such tool. */
const json_t *moe_tool_parameters(const json_t *tools, struct moe_span name);

#endif
