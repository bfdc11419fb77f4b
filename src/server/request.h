/* The one kind of request that every protocol is translated to, and the parts of a translation that
 * protocols share. Its JSON belongs to the reader. */
#ifndef MOE_SERVER_REQUEST_H
#define MOE_SERVER_REQUEST_H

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
    json_t *prompts;
    const char *left_out; /* what the model is not offered, for a warning; or NULL */

    enum server_tool_use tool_use;
    const char *tool; /* the one that is required, or NULL */
    bool parallel_calls;
    json_t *schema; /* of the answer */

    struct moe_sampling sampling;
    struct moe_penalties penalties;
    json_t *biases, *stops; /* from ids to numbers; a list of strings */
    int choices;            /* for each prompt */
    int max_tokens;         /* or SERVER_NONE */
    int top_logprobs;       /* or SERVER_NONE for no log-probabilities at all */
    bool ignore_eos, echo;
    bool stream, stream_usage, running_usage;
};

/* Resets a request. It keeps `sampling`, `penalties` and `max_tokens`, which the caller has set to
 * the server's defaults, but it draws a new seed. */
void server_request_begin(struct server_reader *reader, struct server_request *request);

/* The members that mean the same in every protocol: for sampling, streaming and the template. */
void server_read_common(struct server_reader *reader, struct server_request *request);

void server_read_max_tokens(struct server_reader *reader, struct server_request *request,
                            const char *key);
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

/* `content` is a string, a list of blocks of `text_type`, or NULL for none. Returns its parts. */
json_t *server_add_result(struct server_reader *reader, struct server_request *request, json_t *id,
                          json_t *content, const char *text_type);

void server_refuse_block(struct server_reader *reader, const char *type);

#endif
