/* The server, on libmicrohttpd. Each connection has a thread, which reads a request, waits for its
 * generations and writes its answer. The same thread has the template rendered and
 * compiles any grammar. So a slow client holds up only itself, and never the engine. */
#pragma once

#include "server/access.h"
#include "server/connections.h"

/* The caller fills in the first six, and the rest starts as zeros. */
struct server_http {
    struct server_service *service;
    struct server_access access;
    double ping_seconds; /* of silence in a stream, and between reports of a prefill */
    MOE_PRINTF(1) void (*log)(const char *format, ...);
    void (*request_stop)(void); /* for when the engine can no longer serve */
    struct server_connections connections;

    struct MHD_Daemon *daemon;
    atomic_int transfers;                   /* now */
    _Atomic size_t body_bytes, body_values; /* of the transfers, now */
    atomic_bool draining;                   /* no request is taken */
    atomic_bool out_of_time;                /* running ones are to end */
};

/* Takes over a socket from server_bind, unless this fails. */
bool server_http_start(struct server_http *http, int listener, struct moe_error *error);

/* Takes no more requests, gives running ones `seconds` or until an interrupt, and ends the rest. */
void server_http_stop(struct server_http *http, double seconds);
