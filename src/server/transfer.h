/* One request over HTTP, from its headers to the end of its answer. */
#pragma once

#include "base/timing.h"
#include "server/exchange.h"
#include "server/http.h"

struct server_transfer {
    struct server_http *http;
    struct MHD_Connection *connection;
    double start;
    struct moe_bytes body;
    size_t body_bytes, body_values;
    long start_tick;
    struct server_exchange exchange;
    enum server_status status; /* once the request is answered */

    /* The answer is made a buffer at a time, as the client takes it: */
    struct moe_bytes output;
    size_t sent;                 /* of the output's bytes */
    bool ended;                  /* the output has the last of the answer */
    struct server_writer writer; /* unless the job streams */

    /* For the log: */
    char path[84];
    double logged_at; /* when its prefill was last reported */
    int logged_percent;
};

/* Whether the client has hung up, or the server has run out of time. Either is a failure. */
bool server_is_abandoned(void *transfer);

/* Each queues a response. The first waits for the exchange, unless that streams. */
enum MHD_Result server_answer(struct server_transfer *transfer);
enum MHD_Result server_answer_metrics(struct server_transfer *transfer);
enum MHD_Result server_answer_preflight(struct server_transfer *transfer);

/* ---- log.c ---- */

/* Once the route has been looked for. */
void server_log_keep_path(struct server_transfer *transfer, const char *path);

/* Writes a line if a prefill has gone on for long since the last. */
void server_log_progress(struct server_transfer *transfer);
void server_log_end(const struct server_transfer *transfer, enum server_status status);
