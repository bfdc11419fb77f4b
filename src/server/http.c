/* Takes connections, and reads their requests within the limits. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

static bool check_engine(const struct server_http *http, struct server_failure *failure)
{
    struct moe_error error;
    if (moe_engine_check(http->service->engine, &error))
        return true;
    http->request_stop();
    return server_fail(failure, SERVER_STOPPING, "the server is stopping: %s", error.message);
}

/* Checks all that the headers decide. Only a caller with the key learns which paths there are. */
static bool admit(struct server_call *call, const char *method, const char *path)
{
    struct server_http *http = call->http;
    struct server_failure *failure = &call->exchange.failure, of_route = {0};
    bool preflight = strcmp(method, "OPTIONS") == 0;
    method = strcmp(method, "HEAD") == 0 ? "GET" : method;
    const struct server_route *route = call->exchange.route =
        server_find_route(method, path, &of_route);
    if (server_connection_is_excess(call->connection))
        return server_fail(failure, SERVER_BUSY, "the server has its %d connections",
                           SERVER_MOST_CONNECTIONS);
    if (http->draining)
        return server_fail(failure, SERVER_STOPPING, "the server is stopping");
    if (!server_check_browser(&http->access, call->connection, failure))
        return false;
    if (preflight)
        return true;
    if (!(route && route->needs_no_key) &&
        !server_check_key(&http->access, call->connection, &call->exchange.caller, failure))
        return false;
    *failure = of_route;
    const char *length = server_header(call->connection, MHD_HTTP_HEADER_CONTENT_LENGTH);
    return !failure->status && check_engine(http, failure) &&
           server_check_length(length ? strtoull(length, NULL, 10) : 0, failure);
}

/* No answer can be queued within a body, so one that has passed a limit is dropped as it comes.
 * Returns false if it goes on too long for that. */
static bool take_body(struct server_call *call, const char *data, size_t length)
{
    struct server_failure *failure = &call->exchange.failure;
    if (!failure->status) {
        call->body_bytes += length;
        if (atomic_fetch_add(&call->http->body_bytes, length) + length > MOST_BYTES_OF_ALL_BODIES)
            server_failure_set(failure, SERVER_BUSY, "the server holds all the requests it can");
        else if (server_check_length(call->body_bytes, failure) &&
                 fwrite(data, 1, length, call->body.file) != length)
            (void)server_fail_for_memory(failure);
    }
    server_connection_await_client(call->connection);
    return call->http->connections.ticks - call->start_tick <= BODY_TICKS;
}

/* Values take far more room than their text, so the bodies share a limit on those too. */
static json_t *parse_body(struct server_call *call)
{
    struct server_failure *failure = &call->exchange.failure;
    if (fflush(call->body.file) != 0) {
        (void)server_fail_for_memory(failure);
        return NULL;
    }
    size_t values = server_count_values(call->body.data, call->body.length);
    call->body_values = values <= SERVER_MOST_VALUES ? values : 0;
    if (atomic_fetch_add(&call->http->body_values, call->body_values) + call->body_values <=
        MOST_VALUES_OF_ALL_BODIES)
        return server_parse(call->body.data, call->body.length, failure);
    server_failure_set(failure, SERVER_BUSY, "the server holds all the requests it can");
    return NULL;
}

static enum MHD_Result respond(struct server_call *call, const char *method)
{
    struct server_exchange *exchange = &call->exchange;
    server_connection_hold(call->connection);
    if (exchange->failure.status)
        return server_answer(call);
    if (strcmp(method, "OPTIONS") == 0)
        return server_answer_preflight(call);
    if (strcmp(exchange->route->path, "/metrics") == 0)
        return server_answer_metrics(call);
    json_t *body = strcmp(method, "POST") == 0 ? parse_body(call) : NULL;
    server_buffer_close(&call->body);
    exchange->cancellation =
        (struct moe_cancellation){.is_cancelled = server_call_is_abandoned, .user = call};
    server_exchange_open(exchange, body);
    return server_answer(call);
}

/* It is called for the headers, for each part of the body, and once more at its end. Most clients
 * read no answer until they have sent all, so only one that asks first is refused at once. */
static enum MHD_Result handle(void *argument, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *data,
                              size_t *length, void **state)
{
    struct server_http *http = argument;
    struct server_call *call = *state;
    (void)version;
    if (call && *length > 0) {
        size_t taken = *length;
        *length = 0;
        return take_body(call, data, taken) ? MHD_YES : MHD_NO;
    }
    if (call)
        return respond(call, method);
    if (!(*state = call = malloc(sizeof *call)))
        return MHD_NO;
    *call = (struct server_call){.http = http,
                                 .connection = connection,
                                 .start = moe_seconds(),
                                 .exchange = {.service = http->service}};
    call->start_tick = http->connections.ticks;
    http->calls++;
    server_connection_await_client(connection);
    bool admitted = admit(call, method, path);
    server_log_keep_path(call, path);
    if (!admitted)
        return server_header(connection, MHD_HTTP_HEADER_EXPECT) ? server_answer(call) : MHD_YES;
    return server_buffer_open(&call->body) ? MHD_YES : MHD_NO;
}

static void end_call(void *argument, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode ending)
{
    struct server_http *http = argument;
    struct server_call *call = *state;
    server_connection_await_client(connection);
    if (!call)
        return;
    enum server_status status =
        ending == MHD_REQUEST_TERMINATED_COMPLETED_OK ? call->status : SERVER_HUNG_UP;
    server_log_end(call, status);
    if (call->exchange.failure.status == SERVER_FAULT)
        check_engine(http, &call->exchange.failure);
    http->service->metrics.responses[status]++;
    server_writer_close(&call->writer);
    server_exchange_close(&call->exchange);
    server_buffer_close(&call->body);
    server_buffer_close(&call->output);
    http->body_bytes -= call->body_bytes;
    http->body_values -= call->body_values;
    http->calls--;
    free(call);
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
            MHD_OPTION_NOTIFY_COMPLETED, end_call, http,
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

static void await_calls(const struct server_http *http, double seconds, bool heeds_interrupt)
{
    const struct timespec moment = {.tv_nsec = 20000000};
    for (double start = moe_seconds(); http->calls > 0 && moe_seconds() - start < seconds &&
                                       !(heeds_interrupt && moe_interrupted());)
        nanosleep(&moment, NULL);
}

void server_http_stop(struct server_http *http, double seconds)
{
    const double for_last_words = 1;
    http->draining = true;
    server_connections_stop_accepting(&http->connections);
    close(http->connections.listener);
    await_calls(http, seconds, true);
    http->out_of_time = true;
    await_calls(http, for_last_words, false);
    close_daemon(http);
}
