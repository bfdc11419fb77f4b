/* One request and its answer, whether they go by HTTP or through a batch's files. */
#pragma once

#include "server/routes.h"

/* The API key that a request came with, and its index among the server's. */
struct server_caller {
    const char *key;
    int index;
};

/* It starts as zeros but for the first four, and must not move once it is open. */
struct server_exchange {
    struct server_service *service;
    const struct server_route *route;     /* NULL only with a failure */
    struct moe_cancellation cancellation; /* of the opening; it sets `failure` if it cancels */
    struct server_caller caller;          /* zeros without API keys */
    struct server_failure failure;
    struct server_reader reader;
    struct server_request request;
    struct server_job job; /* with no `service` if the route generates nothing */
    json_t *answer;        /* of such a route */
};

/* Takes over the body, which is NULL for a GET. It does no more once there is a failure. */
void server_exchange_open(struct server_exchange *exchange, json_t *body);

/* Takes what has come, after waiting for up to so long. Returns whether more is to come. */
bool server_exchange_advance(struct server_exchange *exchange, double seconds);

/* The result or the error, as a new value. */
json_t *server_exchange_result(const struct server_exchange *exchange);

static inline enum server_status server_exchange_status(const struct server_exchange *exchange)
{
    return exchange->failure.status ? exchange->failure.status : SERVER_OK;
}

void server_exchange_close(struct server_exchange *exchange);
