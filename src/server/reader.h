/* Reads the members of a request's JSON. A member is taken out of its object as it is read, so what
 * is left at the end is for fields.h to judge. Only the first failure is kept, and after it every
 * member seems absent; so a caller need only check at its end. */
#pragma once

#include <jansson.h>

#include "base/arith.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/timing.h"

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

enum { SERVER_NAME_BYTES = 64, SERVER_IGNORED_BYTES = 512 };

struct server_failure {
    enum server_status status; /* 0 until there is one */
    const char *code;          /* OpenAI's, or NULL */
    char message[1200];
    const char *summary; /* for the log, of a fault whose message may quote a request or a reply */
    char param[SERVER_NAME_BYTES]; /* the refused field, by server_show_name; or "" */
};

__attribute__((format(printf, 3, 4))) void server_failure_set(struct server_failure *failure,
                                                              enum server_status status,
                                                              const char *format, ...);

/* Each sets the failure, and evaluates to false. */
#define server_fail(failure, ...) (server_failure_set(failure, __VA_ARGS__), false)
#define server_refuse(failure, ...) server_fail(failure, SERVER_BAD_REQUEST, __VA_ARGS__)
#define server_fail_for_memory(failure)                                                            \
    server_fail(failure, SERVER_NO_MEMORY, "the server is out of memory")

/* Refuses a request because of the field `key`. */
__attribute__((format(printf, 3, 4))) void
server_refuse_field(struct server_failure *failure, const char *key, const char *format, ...);

/* Makes a client's name fit for a header or the log: it is cut, and odd bytes become '?'. */
void server_show_name(const char *name, char shown[SERVER_NAME_BYTES]);

/* Whether `key` is `name` but for case and punctuation, or with `allows_edits` a letter or two. */
bool server_is_slip(const char *key, const char *name, bool allows_edits);
void server_refuse_slip(struct server_failure *failure, const char *key, const char *meant);

/* Each is a bit, so that a member may be one of several. */
enum server_type {
    SERVER_OBJECT = 1 << JSON_OBJECT,
    SERVER_LIST = 1 << JSON_ARRAY,
    SERVER_STRING = 1 << JSON_STRING,
    SERVER_NUMBER = 1 << JSON_INTEGER | 1 << JSON_REAL,
    SERVER_BOOLEAN = 1 << JSON_TRUE | 1 << JSON_FALSE,
};

struct server_reader {
    json_t *body;
    json_t *kept; /* a list that owns what has been taken or made */
    struct server_failure *failure;
    struct server_items *items;         /* that the body may refer to */
    int owner;                          /* of those items */
    char ignored[SERVER_IGNORED_BYTES]; /* the names that were passed over, as "a, b" */
};

/* Takes over a new value, and returns it. NULL stands for memory that ran out. */
json_t *server_keep(struct server_reader *reader, json_t *value);
void server_append(struct server_reader *reader, json_t *list, json_t *value);
void server_set(struct server_reader *reader, json_t *object, const char *key, json_t *value);

/* Both return NULL if the member is absent or null, and server_need then refuses the request.
 * `object` may be NULL. An integer past 2^63 - 1 is returned as a real. */
json_t *server_take(struct server_reader *reader, json_t *object, const char *key, unsigned types);
json_t *server_need(struct server_reader *reader, json_t *object, const char *key, unsigned types);

/* "" after a failure. */
const char *server_need_word(struct server_reader *reader, json_t *object, const char *key);

/* These three leave `value` as it is if the member is absent. */
void server_take_flag(struct server_reader *reader, json_t *object, const char *key, bool *value);
void server_take_real(struct server_reader *reader, const char *key, double least, double most,
                      double *value);
void server_take_integer(struct server_reader *reader, const char *key, int least, int most,
                         int *value);

bool server_is(const json_t *value, const char *word);
