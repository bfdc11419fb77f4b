/* Reads the members of a request's JSON. A member is taken out of its object as it is read, so what
 * is left at the end is for fields.h to judge. Only the first failure is kept, and after it every
 * member seems absent; so a caller need only check at its end. */
#pragma once

#include "server/request.h"

/* Whether `key` is `name` but for case and punctuation, or with `allows_edits` a letter or two. */
bool server_is_slip(const char *key, const char *name, bool allows_edits);
void server_refuse_slip(struct server_request *request, const char *key, const char *meant);

/* Each type is a bit, so that a member may be one of several. */
enum server_type {
    SERVER_OBJECT = 1 << JSON_OBJECT,
    SERVER_LIST = 1 << JSON_ARRAY,
    SERVER_STRING = 1 << JSON_STRING,
    SERVER_NUMBER = 1 << JSON_INTEGER | 1 << JSON_REAL,
    SERVER_BOOLEAN = 1 << JSON_TRUE | 1 << JSON_FALSE,
};

/* Each takes over a new value; the first keeps it as long as the request, and returns it. NULL
 * stands for memory that ran out. */
json_t *server_keep(struct server_request *request, json_t *value);
void server_append(struct server_request *request, json_t *list, json_t *value);
void server_set(struct server_request *request, json_t *object, const char *key, json_t *value);

/* Both return NULL if the member is absent or null, and server_need then refuses the request.
 * `object` may be NULL. An integer past 2^63 - 1 is returned as a real. */
json_t *server_take(struct server_request *request, json_t *object, const char *key,
                    unsigned types);
json_t *server_need(struct server_request *request, json_t *object, const char *key,
                    unsigned types);

/* "" after a failure. */
const char *server_need_word(struct server_request *request, json_t *object, const char *key);

/* The next three leave `value` as it is if the member is absent. */
void server_take_flag(struct server_request *request, json_t *object, const char *key, bool *value);
void server_take_real(struct server_request *request, const char *key, double least, double most,
                      double *value);
void server_take_integer(struct server_request *request, const char *key, int least, int most,
                         int *value);
