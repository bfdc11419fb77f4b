/* One request and its answer, whether they go by HTTP or through a batch's files.
 *
 *     http.c ──► a protocol reads ──► request ──► job: prompts, a grammar, a generation a choice
 *     transfer.c ◄── the protocol writes ◄── each choice's transcript ◄── events
 *
 * A stream's status is sent before its first token, so all that can be refused is checked as the
 * exchange opens. */
#pragma once

#include "server/protocol.h"

struct server_route {
    const char *method, *path;                         /* a last `*` stands for any rest */
    const struct server_protocol *protocol;            /* that reads the body, or NULL */
    json_t *(*answer)(struct server_request *request); /* for a route that generates nothing */
    bool needs_no_key;
};

/* In routes.c. The first gives NULL if there is no route, and the second fails for that or for the
 * wrong method. */
const struct server_route *server_find_route(const char *path);
bool server_check_route(struct server_request *request, const char *method, const char *path);

/* The caller fills in `route`, and the request's service, key and body. The rest starts as
 * zeros. An exchange must not move once it is open. */
struct server_exchange {
    const struct server_route *route; /* NULL only with a failure */
    struct server_request request;
    struct server_job job;
    json_t *answer; /* of a route that generates nothing */
};

/* Reads the request, and answers it or starts its job. Does nothing after a failure. */
void server_exchange_open(struct server_exchange *exchange);

/* The result or the error, as a new value. */
json_t *server_exchange_result(const struct server_exchange *exchange);

static inline enum server_status server_exchange_status(const struct server_exchange *exchange)
{
    return exchange->request.failure.status ? exchange->request.failure.status : SERVER_OK;
}

void server_exchange_close(struct server_exchange *exchange);
