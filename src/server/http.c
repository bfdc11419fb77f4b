/* Takes connections, and reads their requests within the limits. */
#include <errno.h>
#include <unistd.h>

#include "server/transfer.h"

enum {
    MOST_BYTES_OF_ALL_BODIES = 128 << 20,
    MOST_VALUES_OF_ALL_BODIES = 8 * SERVER_MOST_VALUES,
    /* Connections past SERVER_MOST_CONNECTIONS are accepted only to be refused. This limit leaves
     * room within the usual 1,024 open files. */
    MOST_SOCKETS = 768,
    BODY_TICKS = 4 * SERVER_TICKS_IN_TIMEOUT,
};

static bool check_engine(const struct server_http *http, struct server_request *request)
{
    struct moe_error error;
    if (moe_engine_check(http->service->engine, &error))
        return true;
    http->request_stop();
    return server_fail(request, SERVER_STOPPING, "the server is stopping: %s", error.message);
}

/* Checks all that the headers decide. Only a caller with the key learns which paths there are. */
static bool admit(struct server_transfer *transfer, const char *method, const char *path)
{
    struct server_http *http = transfer->http;
    struct server_request *request = &transfer->exchange.request;
    bool preflight = strcmp(method, "OPTIONS") == 0;
    method = strcmp(method, "HEAD") == 0 ? "GET" : method;
    const struct server_route *route = transfer->exchange.route = server_find_route(path);
    if (server_connection_is_excess(transfer->connection))
        return server_fail(request, SERVER_BUSY, "the server has its %d connections",
                           SERVER_MOST_CONNECTIONS);
    if (http->draining)
        return server_fail(request, SERVER_STOPPING, "the server is stopping");
    if (!server_check_browser(&http->access, transfer->connection, request))
        return false;
    if (preflight)
        return true;
    if (!(route && route->needs_no_key) &&
        !server_check_key(&http->access, transfer->connection, request))
        return false;
    const char *length = server_header(transfer->connection, MHD_HTTP_HEADER_CONTENT_LENGTH);
    return server_check_route(request, method, path) && check_engine(http, request) &&
           server_check_length(request, length ? strtoull(length, NULL, 10) : 0);
}

/* No answer can be queued within a body, so one that has passed a limit is dropped as it comes.
 * Returns false if the body goes on too long for that. */
static bool take_body(struct server_transfer *transfer, const char *data, size_t length)
{
    struct server_request *request = &transfer->exchange.request;
    if (!request->failure.status) {
        transfer->body_bytes += length;
        if (atomic_fetch_add(&transfer->http->body_bytes, length) + length >
            MOST_BYTES_OF_ALL_BODIES)
            server_fail(request, SERVER_BUSY, "the server holds all the requests it can");
        else if (server_check_length(request, transfer->body_bytes))
            moe_bytes_add(&transfer->body, (struct moe_span){.text = data, .length = length});
        if (transfer->body.failed)
            server_fail_for_memory(request);
    }
    server_connection_await_client(transfer->connection);
    return transfer->http->connections.ticks - transfer->start_tick <= BODY_TICKS;
}

/* Values take far more room than their text, so the bodies share a limit on those too. */
static json_t *parse_body(struct server_transfer *transfer)
{
    struct server_request *request = &transfer->exchange.request;
    size_t values = server_count_values(moe_bytes_span(&transfer->body));
    transfer->body_values = values <= SERVER_MOST_VALUES ? values : 0;
    if (atomic_fetch_add(&transfer->http->body_values, transfer->body_values) +
            transfer->body_values <=
        MOST_VALUES_OF_ALL_BODIES)
        return server_parse(request, moe_bytes_span(&transfer->body));
    server_fail(request, SERVER_BUSY, "the server holds all the requests it can");
    return NULL;
}

static enum MHD_Result respond(struct server_transfer *transfer, const char *method)
{
    struct server_exchange *exchange = &transfer->exchange;
    server_connection_hold(transfer->connection);
    if (exchange->request.failure.status)
        return server_answer(transfer);
    if (strcmp(method, "OPTIONS") == 0)
        return server_answer_preflight(transfer);
    if (strcmp(exchange->route->path, "/metrics") == 0)
        return server_answer_metrics(transfer);
    exchange->request.body = strcmp(method, "POST") == 0 ? parse_body(transfer) : NULL;
    moe_bytes_free(&transfer->body);
    exchange->request.cancellation =
        (struct moe_cancellation){.is_cancelled = server_is_abandoned, .user = transfer};
    server_exchange_open(exchange);
    return server_answer(transfer);
}

/* libmicrohttpd calls this for the headers, for each piece of the body, and once more at its end.
 * Most clients read no answer until they have sent all, so only one that asks first is refused at
 * once. */
static enum MHD_Result handle(void *argument, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *data,
                              size_t *length, void **state)
{
    struct server_http *http = argument;
    struct server_transfer *transfer = *state;
    (void)version;
    if (transfer && *length > 0) {
        size_t taken = *length;
        *length = 0;
        return take_body(transfer, data, taken) ? MHD_YES : MHD_NO;
    }
    if (transfer)
        return respond(transfer, method);
    if (!(*state = transfer = malloc(sizeof *transfer)))
        return MHD_NO;
    *transfer = (struct server_transfer){.http = http,
                                         .connection = connection,
                                         .start = moe_seconds(),
                                         .start_tick = http->connections.ticks,
                                         .exchange.request.service = http->service};
    http->transfers++;
    server_connection_await_client(connection);
    bool admitted = admit(transfer, method, path);
    server_log_keep_path(transfer, path);
    return !admitted && server_header(connection, MHD_HTTP_HEADER_EXPECT) ? server_answer(transfer)
                                                                          : MHD_YES;
}

static void end_transfer(void *argument, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode ending)
{
    struct server_http *http = argument;
    struct server_transfer *transfer = *state;
    server_connection_await_client(connection);
    if (!transfer)
        return;
    enum server_status status =
        ending == MHD_REQUEST_TERMINATED_COMPLETED_OK ? transfer->status : SERVER_HUNG_UP;
    server_log_end(transfer, status);
    if (transfer->exchange.request.failure.status == SERVER_FAULT)
        check_engine(http, &transfer->exchange.request);
    http->service->metrics.responses[status]++;
    server_writer_close(&transfer->writer);
    server_exchange_close(&transfer->exchange);
    moe_bytes_free(&transfer->body);
    moe_bytes_free(&transfer->output);
    http->body_bytes -= transfer->body_bytes;
    http->body_values -= transfer->body_values;
    http->transfers--;
    free(transfer);
    *state = NULL;
}

static void close_daemon(struct server_http *http)
{
    MHD_stop_daemon(http->daemon);
    server_connections_stop_watching(&http->connections);
}

bool server_http_start(struct server_http *http, int listener, struct moe_error *error)
{
    if (listen(listener, SOMAXCONN) == 0)
        // clang-format off
        http->daemon = MHD_start_daemon(
            MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL,
            handle, http,
            MHD_OPTION_CONNECTION_LIMIT, (unsigned)MOST_SOCKETS,
            MHD_OPTION_NOTIFY_CONNECTION, server_connections_notice, &http->connections,
            MHD_OPTION_NOTIFY_COMPLETED, end_transfer, http,
            MHD_OPTION_END);
    // clang-format on
    int status =
        http->daemon ? server_connections_start(&http->connections, http->daemon, listener) : errno;
    if (http->daemon && status == 0)
        return true;
    if (http->daemon)
        close_daemon(http);
    server_fail_to_listen(&http->access, strerror(status), false, error);
    return false;
}

static void await_transfers(const struct server_http *http, double seconds, bool heeds_interrupt)
{
    const struct timespec moment = {.tv_nsec = 20000000};
    for (double start = moe_seconds(); http->transfers > 0 && moe_seconds() - start < seconds &&
                                       !(heeds_interrupt && moe_interrupted());)
        nanosleep(&moment, NULL);
}

void server_http_stop(struct server_http *http, double seconds)
{
    const double for_last_words = 1;
    http->draining = true;
    server_connections_stop_accepting(&http->connections);
    close(http->connections.listener);
    await_transfers(http, seconds, true);
    http->out_of_time = true;
    await_transfers(http, for_last_words, false);
    close_daemon(http);
}
