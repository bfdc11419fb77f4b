/* Writes a call's answer. */
#include "server/transfer.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#define IGNORED_HEADER "X-Ignored-Fields"

enum { BLOCK_BYTES = 64 << 10 };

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
    for (int i = 0; i < MOE_COUNT(headers); i++)
        if (headers[i][1])
            MHD_add_response_header(response, headers[i][0], headers[i][1]);
    call->status = status;
    server_connection_await_client(call->connection);
    enum MHD_Result result = MHD_queue_response(call->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

/* libmicrohttpd itself sees a hang-up only when a write fails. */
static bool has_hung_up(const struct server_call *call)
{
    struct pollfd socket = {
        .fd = MHD_get_connection_info(call->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
                  ->connect_fd,
        .events = POLLRDHUP};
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
    server_log_progress(call);
    return server_exchange_advance(&call->exchange, fmin(moment, call->http->ping_seconds)) &&
           !server_call_is_abandoned(call);
}

static bool has_a_block(void *argument)
{
    const struct server_call *call = argument;
    return ftell(call->output.file) >= BLOCK_BYTES;
}

static bool output_is_whole(struct server_call *call)
{
    return fflush(call->output.file) == 0 && !ferror(call->output.file) && !call->stream.failed &&
           !call->writer.failed;
}

static void tell(struct server_choice *choice, enum server_news news, void *listener)
{
    struct server_call *call = listener;
    call->exchange.route->protocol->news(&call->stream, choice, news);
}

static void await_events(struct server_call *call)
{
    const struct server_exchange *exchange = &call->exchange;
    const struct server_protocol *protocol = exchange->route->protocol;
    for (double since = moe_seconds(); ftell(call->output.file) == 0 && !call->ended;) {
        if ((call->ended = !advance(call)))
            protocol->end(&call->stream, &exchange->job,
                          exchange->failure.status ? &exchange->failure : NULL);
        else if (moe_seconds() - since >= call->http->ping_seconds)
            protocol->ping(&call->stream, &exchange->job);
    }
    call->status = server_exchange_status(exchange);
}

static void write_block(struct server_call *call)
{
    while (!call->ended && !has_a_block(call))
        call->ended = !server_writer_step(&call->writer, call->output.file);
}

/* It blocks, since libmicrohttpd would call again at once if it gave nothing. */
static ssize_t read_output(void *argument, uint64_t position, char *out, size_t room)
{
    struct server_call *call = argument;
    struct server_buffer *output = &call->output;
    (void)position;
    server_connection_hold(call->connection);
    if (call->sent == (size_t)ftell(output->file)) {
        call->sent = 0;
        fseek(output->file, 0, SEEK_SET);
        if (call->streams)
            await_events(call);
        else
            write_block(call);
    }
    server_connection_await_client(call->connection);
    if (!output_is_whole(call))
        return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t left = ftell(output->file) - call->sent, count = left < room ? left : room;
    memcpy(out, output->data + call->sent, count);
    call->sent += count;
    return count ? (ssize_t)count : MHD_CONTENT_READER_END_OF_STREAM;
}

/* The length is told if all of the answer has been made. */
static struct MHD_Response *response_of_output(struct server_call *call)
{
    uint64_t length = call->ended ? (uint64_t)ftell(call->output.file) : MHD_SIZE_UNKNOWN;
    return MHD_create_response_from_callback(length, BLOCK_BYTES, read_output, call, NULL);
}

static enum MHD_Result begin_stream(struct server_call *call)
{
    struct server_job *job = &call->exchange.job;
    if (!server_buffer_open(&call->output))
        return MHD_NO;
    call->stream.out = call->output.file;
    job->tell = tell;
    job->is_full = has_a_block;
    job->listener = call;
    call->streams = true;
    if (call->exchange.route->protocol->begin)
        call->exchange.route->protocol->begin(&call->stream, job);
    return queue(call, SERVER_OK, response_of_output(call), "text/event-stream; charset=utf-8");
}

static struct MHD_Response *response_of(const char *text, size_t length)
{
    return MHD_create_response_from_buffer(length, (void *)text, MHD_RESPMEM_MUST_COPY);
}

/* Writes the first block of the result or the error. Fails for want of memory. */
static bool begin_result(struct server_call *call)
{
    server_writer_close(&call->writer);
    server_buffer_close(&call->output);
    if (!server_buffer_open(&call->output))
        return false;
    server_writer_open(&call->writer, server_exchange_result(&call->exchange));
    call->ended = false;
    write_block(call);
    return output_is_whole(call);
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
    if (!begin_result(call)) {
        (void)server_fail_for_memory(&exchange->failure);
        if (!begin_result(call))
            return MHD_NO;
    }
    return queue(call, server_exchange_status(exchange), response_of_output(call),
                 "application/json");
}

enum MHD_Result server_answer_metrics(struct server_call *call)
{
    struct server_service *service = call->http->service;
    struct server_buffer *text = &call->output;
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
