/* Writes a call's answer. */
#include "server/call.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#define IGNORED_HEADER "X-Ignored-Fields"

enum { STREAM_BLOCK_BYTES = 4096 };

double server_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

bool server_buffer_open(struct server_buffer *buffer)
{
    return (buffer->file = open_memstream(&buffer->data, &buffer->length)) != NULL;
}

void server_buffer_close(struct server_buffer *buffer)
{
    if (buffer->file)
        fclose(buffer->file);
    free(buffer->data);
    *buffer = (struct server_buffer){0};
}

/* Takes over the response, which may be NULL. */
static enum MHD_Result queue(struct server_call *call, enum server_status status,
                             struct MHD_Response *response, const char *type)
{
    if (!response)
        return MHD_NO;
    const struct server_route *route = call->exchange.route;
    const char *ignored = call->exchange.reader.ignored;
    const char *const headers[][2] = {
        {IGNORED_HEADER, *ignored ? ignored : NULL},
        {"Access-Control-Expose-Headers", *ignored ? IGNORED_HEADER : NULL},
        {MHD_HTTP_HEADER_CONTENT_TYPE, type},
        {MHD_HTTP_HEADER_CACHE_CONTROL, "no-store"},
        {"X-Accel-Buffering", "no"}, /* or nginx would hold back a stream */
        {MHD_HTTP_HEADER_ACCESS_CONTROL_ALLOW_ORIGIN,
         server_allowed_origin(&call->http->access, call->connection)},
        {MHD_HTTP_HEADER_WWW_AUTHENTICATE, status == SERVER_UNAUTHORIZED ? "Bearer" : NULL},
        {MHD_HTTP_HEADER_ALLOW, status == SERVER_WRONG_METHOD && route ? route->method : NULL},
        {MHD_HTTP_HEADER_RETRY_AFTER, status == SERVER_BUSY ? "1" : NULL},
        {MHD_HTTP_HEADER_CONNECTION,
         status == SERVER_BUSY || call->http->draining ? "close" : NULL},
    };
    for (int i = 0; i < SERVER_COUNT(headers); i++)
        if (headers[i][1])
            MHD_add_response_header(response, headers[i][0], headers[i][1]);
    call->status = status;
    enum MHD_Result result = MHD_queue_response(call->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

/* libmicrohttpd itself sees a hang-up only when a write fails. */
static bool has_hung_up(const struct server_call *call)
{
    struct pollfd socket = {
        MHD_get_connection_info(call->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
        POLLRDHUP};
    return poll(&socket, 1, 0) > 0;
}

bool server_call_is_abandoned(void *argument)
{
    struct server_call *call = argument;
    struct server_failure *failure = &call->exchange.failure;
    if (call->http->out_of_time)
        server_failure_set(failure, SERVER_STOPPING,
                           "the server stopped before the reply had ended");
    else if (has_hung_up(call))
        server_failure_set(failure, SERVER_HUNG_UP, "the client has hung up");
    return failure->status != 0;
}

/* Waits a moment at most. Returns whether more is to come. */
static bool advance(struct server_call *call)
{
    const double moment = 0.1;
    return server_exchange_advance(&call->exchange, fmin(moment, call->http->ping_seconds)) &&
           !server_call_is_abandoned(call);
}

/* ---- A stream ---- */

static void tell(struct server_choice *choice, enum server_news news, void *listener)
{
    struct server_call *call = listener;
    call->exchange.route->protocol->news(&call->stream, choice, news);
}

static void await_events(struct server_call *call)
{
    const struct server_exchange *exchange = &call->exchange;
    const struct server_protocol *protocol = exchange->route->protocol;
    for (double since = server_seconds(); ftell(call->events.file) == 0 && !call->ended;) {
        if ((call->ended = !advance(call)))
            protocol->end(&call->stream, &exchange->job,
                          exchange->failure.status ? &exchange->failure : NULL);
        else if (server_seconds() - since >= call->http->ping_seconds)
            protocol->ping(&call->stream, &exchange->job);
    }
    call->status = server_exchange_status(exchange);
}

/* It blocks, since libmicrohttpd would call again at once if it gave nothing. */
static ssize_t read_stream(void *argument, uint64_t position, char *out, size_t room)
{
    struct server_call *call = argument;
    struct server_buffer *events = &call->events;
    (void)position;
    if (call->sent == (size_t)ftell(events->file)) {
        call->sent = 0;
        fseek(events->file, 0, SEEK_SET);
        await_events(call);
    }
    if (fflush(events->file) != 0 || ferror(events->file) || call->stream.failed)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t left = ftell(events->file) - call->sent, count = left < room ? left : room;
    memcpy(out, events->data + call->sent, count);
    call->sent += count;
    return count ? (ssize_t)count : MHD_CONTENT_READER_END_OF_STREAM;
}

static enum MHD_Result begin_stream(struct server_call *call)
{
    struct server_job *job = &call->exchange.job;
    if (!server_buffer_open(&call->events))
        return MHD_NO;
    call->stream.out = call->events.file;
    job->tell = tell;
    job->listener = call;
    if (call->exchange.route->protocol->begin)
        call->exchange.route->protocol->begin(&call->stream, job);
    return queue(call, SERVER_OK,
                 MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES,
                                                   read_stream, call, NULL),
                 "text/event-stream; charset=utf-8");
}

/* ---- Whole answers ---- */

static struct MHD_Response *response_of(const char *text, size_t length)
{
    return MHD_create_response_from_buffer(length, (void *)text, MHD_RESPMEM_MUST_COPY);
}

enum MHD_Result server_answer(struct server_call *call)
{
    struct server_exchange *exchange = &call->exchange;
    if (exchange->job.unfinished && exchange->request.stream)
        return begin_stream(call);
    while (exchange->job.unfinished && advance(call))
        continue;
    if (exchange->failure.status == SERVER_HUNG_UP)
        return MHD_NO;
    json_t *result = server_exchange_result(exchange);
    char *text = server_dump(result);
    json_decref(result);
    struct MHD_Response *response = text ? response_of(text, strlen(text)) : NULL;
    free(text);
    return queue(call, server_exchange_status(exchange), response, "application/json");
}

enum MHD_Result server_answer_metrics(struct server_call *call)
{
    struct server_service *service = call->http->service;
    struct server_buffer *text = &call->events;
    if (!server_buffer_open(text))
        return MHD_NO;
    server_write_metrics(&service->metrics, service->engine, text->file);
    return queue(call, SERVER_OK,
                 fflush(text->file) == 0 ? response_of(text->data, text->length) : NULL,
                 "text/plain; version=0.0.4");
}

enum MHD_Result server_answer_preflight(struct server_call *call)
{
    const char *headers = server_header(call->connection, "Access-Control-Request-Headers");
    struct MHD_Response *response = response_of("", 0);
    if (response)
        MHD_add_response_header(response, "Access-Control-Allow-Methods", "GET, POST");
    if (response && headers)
        MHD_add_response_header(response, "Access-Control-Allow-Headers", headers);
    return queue(call, SERVER_NO_CONTENT, response, NULL);
}
