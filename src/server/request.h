/* The one kind of request that every protocol is translated to, its failure, and the steps of a
 * translation that protocols share. */
#pragma once

#include "base/arith.h"
#include "server/service.h"

enum server_status {
    SERVER_OK = 200,
    SERVER_NO_CONTENT = 204,
    SERVER_BAD_REQUEST = 400,
    SERVER_UNAUTHORIZED = 401,
    SERVER_FORBIDDEN = 403,
    SERVER_NOT_FOUND = 404,
    SERVER_WRONG_METHOD = 405,
    SERVER_TOO_LARGE = 413,
    SERVER_BUSY = 429,
    SERVER_HUNG_UP = 499, /* only in the log and the metrics */
    SERVER_FAULT = 500,
    SERVER_STOPPING = 503,
    SERVER_NO_MEMORY = 503,
};

enum { SERVER_NAME_BYTES = 64, SERVER_MOST_CHOICES = 128 };

struct server_failure {
    enum server_status status; /* 0 until there is one */
    const char *code;          /* OpenAI's, or NULL */
    struct moe_error error;
    const char *summary; /* for the log, of a fault whose message may quote a request or a reply */
    char param[SERVER_NAME_BYTES]; /* the refused field, by server_show_name; or "" */
};

/* Each sets the request's failure, unless it has one already, and evaluates to false. */
#define server_fail(request, new_status, ...)                                                      \
    ({                                                                                             \
        if (!(request)->failure.status) {                                                          \
            (request)->failure.status = (new_status);                                              \
            moe_error_set(&(request)->failure.error, false, __VA_ARGS__);                          \
        }                                                                                          \
        false;                                                                                     \
    })
#define server_fail_for_memory(request)                                                            \
    server_fail(request, SERVER_NO_MEMORY, "the server is out of memory")
#define server_refuse(request, ...) server_fail(request, SERVER_BAD_REQUEST, __VA_ARGS__)
#define server_refuse_field(request, key, ...)                                                     \
    (server_blame_field(request, key), server_refuse(request, __VA_ARGS__))

enum server_tool_use { SERVER_TOOLS_AUTO, SERVER_TOOLS_NONE, SERVER_TOOLS_REQUIRED };

/* A request starts as zeros, but for `service`. All of its JSON belongs to `kept`. */
struct server_request {
    struct server_service *service;
    const char *api_key; /* that the request came with, or NULL; a salt of the prefix cache */
    int key_index;       /* among the server's keys */
    struct moe_cancellation cancellation; /* of a compile; sets `failure` if it cancels */
    struct server_failure failure;
    json_t *body;      /* the members that have not been read yet */
    json_t *kept;      /* a list of what has been parsed, taken or made */
    char ignored[512]; /* the names that were passed over, as "a, b" */

    /* A conversation in the form of OpenAI's chat, or else a list of texts and lists of ids. */
    json_t *messages, *tools;
    json_t *variables;  /* for the template */
    json_t *hints;      /* more variables, for a template that reads them */
    json_t *namespaces; /* from a tool's name here to the client's [namespace, name] */
    bool continues;     /* the reply goes on from the last message, which is the assistant's */
    json_t *withdrawn;  /* from a tool's name to whether the conversation has withdrawn it */
    json_t *custom;     /* whose keys name the tools that take one text, as `input` */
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
    bool gives_max_tokens;                      /* or else the limit is the server's default */
    int top_logprobs;                           /* or SERVER_NONE, so a token has 1 + this in all */
    int reasoning_budget;                       /* in tokens, or SERVER_NONE */
    bool ignore_eos, echo;
    bool reuses_cache;
    json_t *cache_salt; /* a string, or NULL */
    bool store;         /* later requests may refer to the output */
    bool stream, stream_usage, running_usage;
};

/* Makes a client's name fit for a header or the log: it is cut, and odd bytes become '?'. */
void server_show_name(const char *name, char shown[SERVER_NAME_BYTES]);
void server_blame_field(struct server_request *request, const char *key);

/* Gives the request the service's defaults, and a new seed. */
void server_request_begin(struct server_request *request);

/* The members that mean the same in every protocol: for sampling, streaming and the template. */
void server_read_common(struct server_request *request);

void server_read_max_tokens(struct server_request *request, const char *key);
/* `key` is a member of `holder`, which may be NULL. A budget of -1 leaves the server's own. */
void server_read_reasoning_budget(struct server_request *request, json_t *holder, const char *key);
void server_read_stops(struct server_request *request, const char *key);

/* "auto", "none" or "required"; NULL past the last. */
const char *server_tool_use_name(int use);
void server_read_tool_use(struct server_request *request, const char *word);

/* `type` is "text", "json_object" or "json_schema", for which `holder` has the schema. */
void server_read_format(struct server_request *request, const char *type, json_t *holder);

/* Reads OpenAI's `tool_choice`. `name_tool` gives the tool that an object of `type` requires, or
 * NULL. */
void server_read_tool_choice(struct server_request *request,
                             const char *(*name_tool)(struct server_request *request,
                                                      json_t *object, const char *type));

/* `effort` may be NULL. */
void server_hint_effort(struct server_request *request, json_t *effort);

/* Takes the name, the description and `strict` from `tool`. Returns the function that it adds. */
json_t *server_add_tool(struct server_request *request, json_t *tool, const char *schema_key);

/* Adds a paragraph to a function's description. */
void server_describe(struct server_request *request, json_t *function, const char *heading,
                     const char *text);

/* ---- left_out.c: what a model of text cannot be given ---- */

/* A hosted tool is one that the maker's own server would run. Agents offer them in every request,
 * so they are left out. A tool of any other `type` is refused. */
void server_leave_out_tool(struct server_request *request, const char *type);

/* Returns the text of a block in a message of `role`. For an image or a file, that is a line which
 * tells the model that it was left out; but with `is_newest`, the request is refused. */
json_t *server_read_text(struct server_request *request, json_t *block, const char *role,
                         bool is_newest);

/* Whether `type` is that of a past call of a hosted tool, or of its result. */
bool server_leave_out_hosted_call(struct server_request *request, const char *type);

/* The index of the last message whose role is "user", or SIZE_MAX. */
size_t server_newest_user_message(const json_t *messages);

/* ---- context_edits.c ---- */

/* For once `messages` is whole. `edits` may be NULL. */
void server_read_context_edits(struct server_request *request, json_t *edits);
bool server_refuse_context_edit(struct server_request *request);

/* Drops all reasoning but that of the turn in progress, and of `kept_turns` turns before it. */
void server_clear_thinking(struct server_request *request, double kept_turns);

/* ---- history.c: builds `messages` from a protocol's blocks. A value may be NULL only after a
 * failure. An assistant's reasoning, texts and calls that follow each other make one message. ----
 */

/* With `continues`, the text is one more part of the last message if that has the role. */
void server_add_text(struct server_request *request, const char *role, json_t *text,
                     bool continues);
void server_add_reasoning(struct server_request *request, json_t *text);
void server_add_call(struct server_request *request, json_t *id, json_t *name, json_t *arguments);

/* `content` is a string, a list of blocks, or NULL for none. Returns the result's parts. */
json_t *server_add_result(struct server_request *request, json_t *id, json_t *content);
