#include "server/exchange.h"

#include <errno.h>

#include "server/openai.h"

static void read_and_start(struct server_exchange *exchange)
{
    const struct server_route *route = exchange->route;
    struct server_request *request = &exchange->request;
    if (route->protocol) {
        server_request_begin(request);
        route->protocol->read(request);
    }
    if (request->failure.status)
        return;
    if (route->answer) {
        exchange->answer = server_keep(request, route->answer(request));
        return;
    }
    if (request->left_out)
        moe_warn("%s is not supported, and was left out of a request", request->left_out);
    exchange->job = (struct server_job){.request = request, .protocol = route->protocol};
    server_job_start(&exchange->job);
}

/* Neither Jansson nor the library tells a want of memory from bad input, but malloc does. A refusal
 * that has a code is certain of its cause. */
void server_exchange_open(struct server_exchange *exchange)
{
    struct server_request *request = &exchange->request;
    if (request->failure.status)
        return;
    errno = 0;
    read_and_start(exchange);
    if (request->failure.status && !request->failure.code && errno == ENOMEM) {
        request->failure = (struct server_failure){0};
        server_fail_for_memory(request);
    }
}

json_t *server_exchange_result(const struct server_exchange *exchange)
{
    const struct server_protocol *protocol = exchange->route ? exchange->route->protocol : NULL;
    const struct server_failure *failure = &exchange->request.failure;
    if (failure->status)
        return protocol ? protocol->error(failure) : openai_error(failure);
    return exchange->answer || !protocol ? json_incref(exchange->answer)
                                         : protocol->result(&exchange->job);
}

void server_exchange_close(struct server_exchange *exchange)
{
    server_job_close(&exchange->job);
    json_decref(exchange->request.kept);
}
