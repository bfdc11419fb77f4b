/* One request over HTTP, from its headers to the end of its answer. */
#pragma once

#include "server/exchange.h"
#include "server/http.h"
#include "server/writer.h"

/* Bytes that are written through `file`. */
struct server_buffer {
    FILE *file;
    char *data;
    size_t length;
};

struct server_call {
    struct server_http *http;
    struct MHD_Connection *connection;
    double start;
    struct server_buffer body;
    size_t body_bytes, body_values;
    long start_tick;
    struct server_exchange exchange;
    enum server_status status; /* once it is answered */

    /* The answer is made a block at a time, as the client takes it: */
    struct server_buffer output;
    size_t sent; /* of the output's bytes */
    bool ended;  /* the output has the last of it */
    bool streams;
    struct server_stream stream; /* if it streams */
    struct server_writer writer; /* if not */

    /* For the log: */
    char path[84];
    double logged_at; /* when its prefill was last reported */
    int logged_percent;
};

/* Whether the client has hung up, or the server has run out of time. Either is the call's failure.
 */
bool server_call_is_abandoned(void *call);

/* Each queues a response. The first waits for the exchange, unless that streams. */
enum MHD_Result server_answer(struct server_call *call);
enum MHD_Result server_answer_metrics(struct server_call *call);
enum MHD_Result server_answer_preflight(struct server_call *call);

bool server_buffer_open(struct server_buffer *buffer);
void server_buffer_close(struct server_buffer *buffer); /* zeros pass */

/* ---- log.c ---- */

/* Once the route has been looked for. */
void server_log_keep_path(struct server_call *call, const char *path);

/* Writes a line if a prefill has gone on for long since the last. */
void server_log_progress(struct server_call *call);
void server_log_end(const struct server_call *call, enum server_status status);
