/* A conversation: the messages and tools of OpenAI's JSON, and then any plain messages that were
 * added. The JSON is parsed once, and written out for the template's process. */
#pragma once

#include "base/json.h"
#include "base/list.h"

struct moe_turn {
    enum moe_role role; /* a tool's result counts as the user's */
    struct moe_bytes text, reasoning;
};

struct moe_conversation {
    struct moe_bytes json, variables; /* either may be empty */
    MOE_LIST(struct moe_turn) turns;
    size_t read_count;    /* of the turns, those that `json` holds */
    json_t *tools;        /* that the reply may call: a list, or NULL if there are none */
    json_t *exact_tools;  /* the same, with its long integers not rounded */
    json_t *barred_tools; /* the list, if the prompt has it but `tool_choice` is "none" */
    bool has_variables;   /* in either text */
    bool has_calls;       /* or results of calls */
    bool continues;       /* the reply goes on from the last turn */
};

/* As moe_conversation_new, from what moe_json_parse gives. The tools must not change afterwards. */
struct moe_conversation *moe_conversation_of(json_t *request, struct moe_error *error);

/* Returns a template's variables as a new object, if `json` is valid as those. */
json_t *moe_parse_variables(const char *json, struct moe_error *error);

/* The part of the last turn that the reply goes on from. */
enum moe_continued {
    MOE_NEW_TURN,
    MOE_EMPTY_TURN, /* which is left out of the prompt */
    MOE_CONTINUED_REASONING,
    MOE_CONTINUED_ANSWER,
};

struct moe_syntax;

enum moe_continued moe_continued_part(const struct moe_conversation *conversation,
                                      const struct moe_syntax *syntax);

/* The last turn's text, less any reasoning and spaces at its start. */
struct moe_span moe_continued_answer(const struct moe_conversation *conversation,
                                     const struct moe_syntax *syntax);

const char *moe_role_name(enum moe_role role);

/* The JSON Schema of a tool's arguments: null if it has none, and NULL if there is no such tool. */
const json_t *moe_tool_parameters(const json_t *tools, struct moe_span name);
