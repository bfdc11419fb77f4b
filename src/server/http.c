/* Takes connections, and reads their requests within the limits. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/call.h"

enum {
    MOST_BODY_BYTES = 16 << 20,
    MOST_BYTES_OF_ALL_BODIES = 128 << 20,
    MOST_CONNECTIONS = 512,
    /* Connections past MOST_CONNECTIONS are accepted only to be refused. This limit leaves room
     * within the usual 1,024 open files. */
    MOST_SOCKETS = 768,
    SILENT_SECONDS = 30,
    BODY_SECONDS = 120,
};

/* Marks a connection that is past the limit: its socket context, `*excess`, is not NULL. */
static void count_connection(void *argument, struct MHD_Connection *connection, void **excess,
                             enum MHD_ConnectionNotificationCode change)
{
    struct server_http *http = argument;
    (void)connection;
    if (change == MHD_CONNECTION_NOTIFY_STARTED)
        *excess = ++http->connections > MOST_CONNECTIONS ? http : NULL;
    else
        http->connections--;
}

static bool check_length(size_t bytes, struct server_failure *failure)
{
    return bytes <= MOST_BODY_BYTES ||
           server_fail(failure, SERVER_TOO_LARGE, "a request may have %d MiB",
                       MOST_BODY_BYTES >> 20);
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
    if (MHD_get_connection_info(call->connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
            ->socket_context)
        return server_fail(failure, SERVER_BUSY, "the server has its %d connections",
                           MOST_CONNECTIONS);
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
    return !failure->status && check_length(length ? strtoull(length, NULL, 10) : 0, failure);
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
        else if (check_length(call->body_bytes, failure) &&
                 fwrite(data, 1, length, call->body.file) != length)
            server_failure_set(failure, SERVER_FAULT, "out of memory");
    }
    return server_seconds() - call->start < BODY_SECONDS;
}

static enum MHD_Result respond(struct server_call *call, const char *method)
{
    struct server_exchange *exchange = &call->exchange;
    if (exchange->failure.status)
        return server_answer(call);
    if (strcmp(method, "OPTIONS") == 0)
        return server_answer_preflight(call);
    if (strcmp(exchange->route->path, "/metrics") == 0)
        return server_answer_metrics(call);
    if (fflush(call->body.file) != 0)
        return MHD_NO;
    json_t *body = strcmp(method, "POST") == 0
                       ? server_parse(call->body.data, call->body.length, &exchange->failure)
                       : NULL;
    server_buffer_close(&call->body);
    exchange->cancellation = (struct moe_cancellation){server_call_is_abandoned, call};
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
    *call = (struct server_call){http, connection, server_seconds(), .exchange = {http->service}};
    http->calls++;
    if (!admit(call, method, path))
        return server_header(connection, MHD_HTTP_HEADER_EXPECT) ? server_answer(call) : MHD_YES;
    return server_buffer_open(&call->body) ? MHD_YES : MHD_NO;
}

/* Nothing that the client wrote goes into the log; a refusal's message may quote it. */
static void log_call(const struct server_call *call, enum server_status status)
{
    const struct server_exchange *exchange = &call->exchange;
    const struct server_route *route = exchange->route;
    if (status == SERVER_OK && route && strcmp(route->method, "GET") == 0)
        return;
    struct server_usage usage = server_job_usage(&exchange->job);
    char tokens[80] = "";
    if (exchange->job.submitted)
        snprintf(tokens, sizeof tokens, "%d tokens in (%d cached), %d out, ", usage.prompt,
                 usage.cached, usage.generated);
    call->http->log("%s %d: %s%.3f s%s%s", route ? route->path : "(no such path)", status, tokens,
                    server_seconds() - call->start, status == SERVER_FAULT ? "; " : "",
                    status == SERVER_FAULT ? exchange->failure.message : "");
}

static void end_call(void *argument, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode ending)
{
    struct server_http *http = argument;
    struct server_call *call = *state;
    (void)connection;
    if (!call)
        return;
    enum server_status status =
        ending == MHD_REQUEST_TERMINATED_COMPLETED_OK ? call->status : SERVER_HUNG_UP;
    log_call(call, status);
    http->service->metrics.responses[status]++;
    server_exchange_close(&call->exchange);
    server_buffer_close(&call->body);
    server_buffer_close(&call->events);
    http->body_bytes -= call->body_bytes;
    http->calls--;
    free(call);
    *state = NULL;
}

bool server_http_start(struct server_http *http, int listener, struct moe_error *error)
{
    if (listen(listener, SOMAXCONN) == 0)
        // clang-format off
        http->daemon = MHD_start_daemon(
            MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
            handle, http,
            MHD_OPTION_LISTEN_SOCKET, listener,
            MHD_OPTION_CONNECTION_LIMIT, (unsigned)MOST_SOCKETS,
            MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)SILENT_SECONDS,
            MHD_OPTION_NOTIFY_CONNECTION, count_connection, http,
            MHD_OPTION_NOTIFY_COMPLETED, end_call, http,
            MHD_OPTION_END);
    // clang-format on
    if (!http->daemon)
        server_fail_to_listen(&http->access, strerror(errno), false, error);
    return http->daemon != NULL;
}

static void await_calls(const struct server_http *http, double seconds, bool heeds_interrupt)
{
    const struct timespec moment = {.tv_nsec = 20000000};
    for (double start = server_seconds(); http->calls > 0 && server_seconds() - start < seconds &&
                                          !(heeds_interrupt && moe_interrupted());)
        nanosleep(&moment, NULL);
}

/* The socket may be closed only once the daemon has stopped, but can refuse callers before. */
void server_http_stop(struct server_http *http, double seconds)
{
    const double for_last_words = 1;
    http->draining = true;
    int listener = MHD_quiesce_daemon(http->daemon);
    shutdown(listener, SHUT_RDWR);
    await_calls(http, seconds, true);
    http->out_of_time = true;
    await_calls(http, for_last_words, false);
    MHD_stop_daemon(http->daemon);
    close(listener);
}
