#include "server/exchange.h"

#include <errno.h>

#include "server/openai.h"

static void read_and_start(struct server_exchange *exchange, json_t *body)
{
    const struct server_route *route = exchange->route;
    struct server_reader *reader = &exchange->reader;
    struct server_request *request = &exchange->request;
    *reader = (struct server_reader){.body = body,
                                     .kept = json_array(),
                                     .failure = &exchange->failure,
                                     .items = &exchange->service->items,
                                     .owner = exchange->caller.index};
    if (!exchange->failure.status && route->protocol) {
        *request = exchange->service->defaults;
        server_request_begin(reader, request);
        route->protocol->read(reader, request);
    }
    if (exchange->failure.status)
        return;
    if (route->answer) {
        exchange->answer = server_keep(reader, route->answer(exchange->service, reader, request));
        return;
    }
    if (request->left_out)
        exchange->service->warn(request->left_out);
    request->api_key = exchange->caller.key;
    exchange->job = (struct server_job){
        .service = exchange->service, .request = request, .cancellation = exchange->cancellation};
    server_job_start(&exchange->job, &exchange->failure);
}

/* Neither Jansson nor the library tells a want of memory from bad input, but malloc does. */
void server_exchange_open(struct server_exchange *exchange, json_t *body)
{
    errno = 0;
    read_and_start(exchange, body);
    if (exchange->failure.status && errno == ENOMEM) {
        exchange->failure = (struct server_failure){0};
        (void)server_fail_for_memory(&exchange->failure);
    }
}

bool server_exchange_advance(struct server_exchange *exchange, double seconds)
{
    struct server_job *job = &exchange->job;
    return !exchange->failure.status && job->unfinished &&
           server_job_advance(job, seconds, &exchange->failure) && job->unfinished;
}

json_t *server_exchange_result(const struct server_exchange *exchange)
{
    const struct server_protocol *protocol = exchange->route ? exchange->route->protocol : NULL;
    if (exchange->failure.status)
        return (protocol ? protocol->error : openai_error)(&exchange->failure);
    return exchange->answer || !protocol ? json_incref(exchange->answer)
                                         : protocol->result(&exchange->job);
}

void server_exchange_close(struct server_exchange *exchange)
{
    if (exchange->job.service)
        server_job_close(&exchange->job);
    json_decref(exchange->reader.body);
    json_decref(exchange->reader.kept);
}
