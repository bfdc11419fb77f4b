/* One request over HTTP, from its headers to the end of its answer. */
#ifndef MOE_SERVER_CALL_H
#define MOE_SERVER_CALL_H

#include "server/exchange.h"
#include "server/http.h"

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
    size_t body_bytes;
    struct server_exchange exchange;
    enum server_status status; /* once it is answered */

    /* For a stream: */
    struct server_buffer events;
    struct server_stream stream;
    size_t sent; /* of the events' bytes */
    bool ended;
};

double server_seconds(void);

/* Whether the client has hung up, or the server has run out of time. Either is the call's failure.
 */
bool server_call_is_abandoned(void *call);

/* Each queues a response. The first waits for the exchange, unless that streams. */
enum MHD_Result server_answer(struct server_call *call);
enum MHD_Result server_answer_metrics(struct server_call *call);
enum MHD_Result server_answer_preflight(struct server_call *call);

bool server_buffer_open(struct server_buffer *buffer);
void server_buffer_close(struct server_buffer *buffer); /* zeros pass */

#endif
