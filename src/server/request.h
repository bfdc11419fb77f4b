/* The one kind of request that every protocol is translated to, and the parts of a translation that
 * protocols share. Its JSON belongs to the reader. */
#pragma once

#include "server/reader.h"

enum { SERVER_MOST_CHOICES = 128, SERVER_NONE = -1 };

enum server_tool_use { SERVER_TOOLS_AUTO, SERVER_TOOLS_NONE, SERVER_TOOLS_REQUIRED };

struct server_request {
    /* A conversation in the form of OpenAI's chat, or else a list of texts and lists of ids. */
    json_t *messages, *tools;
    json_t *variables;  /* for the template */
    json_t *hints;      /* more of them, for a template that reads them */
    json_t *namespaces; /* from a tool's name here to the client's [namespace, name] */
    bool continues;     /* the reply goes on from the last message, which is the assistant's */
    json_t *withdrawn;  /* from a tool's name to whether the conversation has withdrawn it */
    json_t *custom;     /* its keys name the tools that take one text, as `input` */
    json_t *prompts;
    double edit_trigger;  /* a longer prompt, in tokens, is refused; see context_edits.c */
    const char *left_out; /* a hosted tool, for a warning; or NULL */

    enum server_tool_use tool_use;
    const char *tool; /* the one that is required, or NULL */
    bool parallel_calls;
    json_t *schema; /* of the answer */

    struct moe_sampling sampling;
    struct moe_penalties penalties;
    double presence_penalty, frequency_penalty; /* in OpenAI's sense: of the reply alone */
    json_t *biases, *stops;                     /* from ids to numbers; a list of strings */
    int choices;                                /* for each prompt */
    int max_tokens;                             /* or SERVER_NONE */
    bool gives_max_tokens;                      /* or else that is the server's default */
    int top_logprobs;                           /* or SERVER_NONE for no log-probabilities at all */
    int reasoning_budget;                       /* in tokens, or SERVER_NONE */
    bool ignore_eos, echo;
    bool reuses_cache;
    const char *api_key; /* that the request came with, or NULL; a salt of the prefix cache */
    json_t *cache_salt;  /* another; a string, or NULL */
    int owner;           /* tells the callers' API keys apart */
    bool store;          /* later requests may refer to the output */
    bool stream, stream_usage, running_usage;
};

/* Resets a request. It keeps `sampling`, `penalties`, `max_tokens` and `reasoning_budget`, which
 * the caller has set to the server's defaults, but it draws a new seed. */
void server_request_begin(struct server_reader *reader, struct server_request *request);

/* The members that mean the same in every protocol: for sampling, streaming and the template. */
void server_read_common(struct server_reader *reader, struct server_request *request);

void server_read_max_tokens(struct server_reader *reader, struct server_request *request,
                            const char *key);
/* `key` is a member of `holder`, which may be NULL. A budget of -1 leaves the server's own. */
void server_read_reasoning_budget(struct server_reader *reader, struct server_request *request,
                                  json_t *holder, const char *key);
void server_read_stops(struct server_reader *reader, struct server_request *request,
                       const char *key);

/* "auto", "none" or "required"; NULL past the last. */
const char *server_tool_use_name(int use);
void server_read_tool_use(struct server_reader *reader, struct server_request *request,
                          const char *word);

/* `type` is "text", "json_object" or "json_schema", for which `holder` has the schema. */
void server_read_format(struct server_reader *reader, struct server_request *request,
                        const char *type, json_t *holder);

/* `effort` may be NULL. */
void server_hint_effort(struct server_reader *reader, struct server_request *request,
                        json_t *effort);

/* Takes the name, the description and `strict` from `tool`. Returns the function that it adds. */
json_t *server_add_tool(struct server_reader *reader, struct server_request *request, json_t *tool,
                        const char *schema_key);

/* Adds a paragraph to a function's description. */
void server_describe(struct server_reader *reader, json_t *function, const char *heading,
                     const char *text);

/* ---- left_out.c: what a model of text cannot be given ---- */

/* A hosted tool is one that the maker's own server would run. Agents offer them in every request,
 * so they are left out. A tool of any other `type` is refused. */
void server_leave_out_tool(struct server_reader *reader, struct server_request *request,
                           const char *type);

/* Returns the text of a block in a message of `role`. For an image or a file, that is a line which
 * tells the model that it was left out; but with `is_newest`, the request is refused. */
json_t *server_read_text(struct server_reader *reader, json_t *block, const char *role,
                         bool is_newest);

/* Whether `type` is that of a past call of a hosted tool, or of its result. */
bool server_leave_out_hosted_call(struct server_reader *reader, const char *type);

/* The index of the last message whose role is "user", or SIZE_MAX. */
size_t server_newest_user_message(const json_t *messages);

/* ---- context_edits.c ---- */

/* Call it once `messages` is whole. `edits` may be NULL. */
void server_read_context_edits(struct server_reader *reader, struct server_request *request,
                               json_t *edits);
void server_refuse_context_edit(struct server_failure *failure);

/* Drops all reasoning but that of the turn in progress, and of `kept_turns` turns before it. */
void server_clear_thinking(struct server_request *request, double kept_turns);

/* ---- history.c: builds `messages` from a protocol's blocks. A value may be NULL only after a
 * failure. An assistant's reasoning, texts and calls that follow each other make one message. ----
 */

/* With `continues`, it is one more part of the last message if that has the role. */
void server_add_text(struct server_reader *reader, struct server_request *request, const char *role,
                     json_t *text, bool continues);
void server_add_reasoning(struct server_reader *reader, struct server_request *request,
                          json_t *text);
void server_add_call(struct server_reader *reader, struct server_request *request, json_t *id,
                     json_t *name, json_t *arguments);

/* `content` is a string, a list of blocks, or NULL for none. Returns its parts. */
json_t *server_add_result(struct server_reader *reader, struct server_request *request, json_t *id,
                          json_t *content);
