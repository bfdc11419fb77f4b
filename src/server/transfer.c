/* Writes a transfer's answer. */
#include "server/transfer.h"

#include <math.h>
#include <poll.h>

#define IGNORED_HEADER "X-Ignored-Fields"

/* Takes over the response, which may be NULL. */
static enum MHD_Result queue(struct server_transfer *transfer, enum server_status status,
                             struct MHD_Response *response, const char *type)
{
    if (!response)
        return MHD_NO;
    const struct server_route *route = transfer->exchange.route;
    const char *ignored = transfer->exchange.request.ignored;
    const char *const headers[][2] = {
        {IGNORED_HEADER, *ignored ? ignored : NULL},
        {"Access-Control-Expose-Headers", *ignored ? IGNORED_HEADER : NULL},
        {MHD_HTTP_HEADER_CONTENT_TYPE, type},
        {MHD_HTTP_HEADER_CACHE_CONTROL, "no-store"},
        {"X-Accel-Buffering", "no"}, /* or nginx would hold back a stream */
        {MHD_HTTP_HEADER_ACCESS_CONTROL_ALLOW_ORIGIN,
         server_allowed_origin(&transfer->http->access, transfer->connection)},
        {MHD_HTTP_HEADER_WWW_AUTHENTICATE, status == SERVER_UNAUTHORIZED ? "Bearer" : NULL},
        {MHD_HTTP_HEADER_ALLOW, status == SERVER_WRONG_METHOD && route ? route->method : NULL},
        {MHD_HTTP_HEADER_RETRY_AFTER, status == SERVER_BUSY ? "1" : NULL},
        {MHD_HTTP_HEADER_CONNECTION,
         status == SERVER_BUSY || transfer->http->draining ? "close" : NULL},
    };
    for (int i = 0; i < MOE_COUNT(headers); i++)
        if (headers[i][1])
            MHD_add_response_header(response, headers[i][0], headers[i][1]);
    transfer->status = status;
    server_connection_await_client(transfer->connection);
    enum MHD_Result result = MHD_queue_response(transfer->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

/* libmicrohttpd itself sees a hang-up only when a write fails. */
static bool has_hung_up(const struct server_transfer *transfer)
{
    struct pollfd socket = {
        .fd = MHD_get_connection_info(transfer->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
                  ->connect_fd,
        .events = POLLRDHUP};
    return poll(&socket, 1, 0) > 0;
}

bool server_is_abandoned(void *argument)
{
    struct server_transfer *transfer = argument;
    struct server_request *request = &transfer->exchange.request;
    if (transfer->http->out_of_time)
        server_fail(request, SERVER_STOPPING, "the server stopped before the reply had ended");
    else if (has_hung_up(transfer))
        server_fail(request, SERVER_HUNG_UP, "the client has hung up");
    return request->failure.status != 0;
}

/* Waits a moment at most. Returns whether more is to come. */
static bool advance(struct server_transfer *transfer)
{
    const double moment = 0.1;
    server_log_progress(transfer);
    return server_job_advance(&transfer->exchange.job,
                              fmin(moment, transfer->http->ping_seconds)) &&
           !server_is_abandoned(transfer);
}

static void await_events(struct server_transfer *transfer)
{
    struct server_job *job = &transfer->exchange.job;
    for (double since = moe_seconds();
         !job->stream->length && !job->stream->failed && !transfer->ended;) {
        if ((transfer->ended = !advance(transfer)))
            job->protocol->end(job);
        else if (moe_seconds() - since >= transfer->http->ping_seconds)
            job->protocol->ping(job);
    }
    transfer->status = server_exchange_status(&transfer->exchange);
}

static void fill_buffer(struct server_transfer *transfer)
{
    while (!transfer->ended && transfer->output.length < SERVER_BUFFER_BYTES)
        transfer->ended = !server_writer_step(&transfer->writer, &transfer->output);
}

/* Blocks until there is output, since libmicrohttpd would ask again at once if it got nothing. */
static ssize_t read_output(void *argument, uint64_t position, char *out, size_t room)
{
    struct server_transfer *transfer = argument;
    struct moe_bytes *output = &transfer->output;
    (void)position;
    server_connection_hold(transfer->connection);
    if (transfer->sent == output->length) {
        transfer->sent = output->length = 0;
        if (transfer->exchange.job.stream)
            await_events(transfer);
        else
            fill_buffer(transfer);
    }
    server_connection_await_client(transfer->connection);
    if (output->failed)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t left = output->length - transfer->sent, count = left < room ? left : room;
    memcpy(out, moe_bytes_span(output).text + transfer->sent, count);
    transfer->sent += count;
    return count ? (ssize_t)count : MHD_CONTENT_READER_END_OF_STREAM;
}

/* The length is told if all of the answer has been made. */
static struct MHD_Response *response_of_output(struct server_transfer *transfer)
{
    uint64_t length = transfer->ended ? transfer->output.length : MHD_SIZE_UNKNOWN;
    return MHD_create_response_from_callback(length, SERVER_BUFFER_BYTES, read_output, transfer,
                                             NULL);
}

static enum MHD_Result begin_stream(struct server_transfer *transfer)
{
    struct server_job *job = &transfer->exchange.job;
    job->stream = &transfer->output;
    if (job->protocol->begin)
        job->protocol->begin(job);
    return queue(transfer, SERVER_OK, response_of_output(transfer),
                 "text/event-stream; charset=utf-8");
}

/* Writes the beginning of the result or the error. Fails for want of memory. */
static bool begin_result(struct server_transfer *transfer)
{
    server_writer_close(&transfer->writer);
    moe_bytes_free(&transfer->output);
    transfer->writer.next = server_exchange_result(&transfer->exchange);
    transfer->ended = false;
    fill_buffer(transfer);
    return !transfer->output.failed;
}

enum MHD_Result server_answer(struct server_transfer *transfer)
{
    struct server_exchange *exchange = &transfer->exchange;
    if (exchange->job.unfinished && exchange->request.stream)
        return begin_stream(transfer);
    while (exchange->job.unfinished && advance(transfer))
        continue;
    if (exchange->request.failure.status == SERVER_HUNG_UP)
        return MHD_NO;
    if (!begin_result(transfer)) {
        server_fail_for_memory(&exchange->request);
        if (!begin_result(transfer))
            return MHD_NO;
    }
    return queue(transfer, server_exchange_status(exchange), response_of_output(transfer),
                 "application/json");
}

enum MHD_Result server_answer_metrics(struct server_transfer *transfer)
{
    struct server_service *service = transfer->http->service;
    server_write_metrics(&service->metrics, service->engine, &transfer->output);
    transfer->ended = true;
    return queue(transfer, SERVER_OK, response_of_output(transfer), "text/plain; version=0.0.4");
}

enum MHD_Result server_answer_preflight(struct server_transfer *transfer)
{
    const char *headers = server_header(transfer->connection, "Access-Control-Request-Headers");
    struct MHD_Response *response =
        MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT);
    if (response)
        MHD_add_response_header(response, "Access-Control-Allow-Methods", "GET, POST");
    if (response && headers)
        MHD_add_response_header(response, "Access-Control-Allow-Headers", headers);
    return queue(transfer, SERVER_NO_CONTENT, response, NULL);
}
