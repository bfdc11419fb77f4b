/* moe-sched serve: answers requests over HTTP until a signal comes. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/serve.h"

#define KEY_VARIABLE "MOE_SCHED_API_KEY"

/* After the grace period, until SIGALRM ends a process in which a connection's thread is stuck. */
enum { LAST_SECONDS = 10 };

/* No key has a space, so spaces can separate the variable's keys. A key may have a comma. */
static bool read_key_variable(struct cli_repeated *keys, struct moe_error *error)
{
    static char *list; /* the keys point into it for as long as the process runs */
    const char *value = getenv(KEY_VARIABLE);
    if (!value)
        return true;
    if (!(list = strdup(value)))
        return moe_fail(error, "out of memory");
    char *rest;
    for (char *key = strtok_r(list, " ", &rest); key; key = strtok_r(NULL, " ", &rest)) {
        if (keys->count == CLI_MAX_REPEATS)
            return moe_fail_usage(error, KEY_VARIABLE " may list %d keys", CLI_MAX_REPEATS);
        keys->values[keys->count++] = key;
    }
    return keys->count > 0 || moe_fail_usage(error, KEY_VARIABLE " is set, but holds no API key");
}

static bool check_keys(struct cli_serve *serve, struct moe_error *error)
{
    struct server_access *access = &serve->http.access;
    struct cli_repeated *keys = &serve->keys;
    if (keys->count > 0 && access->is_open)
        return moe_fail_usage(error, "--api-key does not go with --no-api-key");
    if (keys->count == 0 && !access->is_open && !read_key_variable(keys, error))
        return false;
    for (size_t i = 0; i < keys->count; i++)
        for (const char *at = keys->values[i]; *at || at == keys->values[i]; at++)
            if (*at <= ' ' || *at > '~')
                return moe_fail_usage(error,
                                      "the API key must be ASCII with no spaces, and not empty");
    access->keys = keys->values;
    access->key_count = keys->count;
    return true;
}

static bool check_origins(struct cli_serve *serve, struct moe_error *error)
{
    struct server_access *access = &serve->http.access;
    access->origins = serve->origins.values;
    access->origin_count = serve->origins.count;
    for (size_t i = 0; i < access->origin_count; i++) {
        const char *origin = access->origins[i], *host = strstr(origin, "://");
        if (strcmp(origin, "*") != 0 && (!host || strpbrk(host + strlen("://"), "/,* ")))
            return moe_fail_usage(error,
                                  "--allow-origin takes * or one origin with no path, such as "
                                  "http://localhost:3000, not '%s'",
                                  origin);
    }
    return true;
}

void cli_add_serve_options(struct cli_parser *parser, struct cli_serve *serve)
{
    *serve = (struct cli_serve){
        .http = {.service = &serve->own.service,
                 .access = {.host = "127.0.0.1", .port = 8080},
                 .ping_seconds = 10,
                 .log = cli_note,
                 .request_stop = cli_request_stop,
                 .connections.timeout_seconds = 30},
        .queue = 256,
        .grace_seconds = 30,
    };
    struct server_access *access = &serve->http.access;
    cli_add_option(parser, "--host ADDRESS", "where it listens (default 127.0.0.1)",
                   .text = &access->host);
    cli_add_option(parser, "--port N", "0 takes any that is free (default 8080)",
                   .integer = &access->port, .most = UINT16_MAX);
    cli_add_option(parser, "--api-key KEY",
                   "a key that clients may send; repeatable (default: $" KEY_VARIABLE ")",
                   .texts = &serve->keys);
    cli_add_option(parser, "--no-api-key", "serve other machines without a key",
                   .flag = &access->is_open);
    cli_add_option(parser, "--allow-origin ORIGIN",
                   "an origin whose pages may call it, or *; repeatable", .texts = &serve->origins);
    cli_add_option(parser, "--queue N", "the most replies that wait (default 256)",
                   .integer = &serve->queue);
    cli_add_option(parser, "--ping SECONDS",
                   "a stream this long silent gets a sign of life (default 10)",
                   .real = &serve->http.ping_seconds, .least = 0.001, .most = 20);
    cli_add_option(parser, "--timeout SECONDS", "how long it waits for a client (default 30)",
                   .real = &serve->http.connections.timeout_seconds, .least = 0.1, .most = 86400);
    cli_add_option(parser, "--grace SECONDS",
                   "how long replies may go on after a signal (default 30)",
                   .real = &serve->grace_seconds, .most = 86400);
    cli_add_option(parser, "--trace DIR",
                   "write a report and a timeline of the first requests there",
                   .text = &serve->own.setup.settings.trace);
    cli_add_option(parser, "--trace-seconds X", "how long that trace goes on (default 10)",
                   .real = &serve->own.setup.settings.trace_seconds, .least = 0.001, .most = 3600);
    cli_add_service_options(parser, &serve->own);
    serve->own.setup.settings.trace_seconds = 10;
    serve->own.setup.settings.fxt = false; /* StarPU's own trace would have no end */
}

static bool parse(struct cli_serve *serve, int argc, char **argv, struct moe_error *error)
{
    struct cli_parser parser = {.usage = "serve [options]",
                                .summary = "Answers OpenAI's and Anthropic's requests over HTTP."};
    cli_add_serve_options(&parser, serve);
    return cli_parse(&parser, argc, argv, error) && check_keys(serve, error) &&
           check_origins(serve, error);
}

/* Waits for a signal to stop. Meanwhile writes any trace, in the first idle moment after the
 * trace's end. Returns whether a write was tried. */
static bool await_stop(const struct cli_serve *serve)
{
    const struct server_service *service = &serve->own.service;
    bool traces = serve->own.setup.settings.trace != NULL;
    for (double start = 0; traces;) {
        if (cli_await_stop(1))
            return false;
        if (start == 0 && service->metrics.prompt_tokens + service->metrics.generated_tokens > 0)
            start = moe_seconds();
        if (start > 0 && moe_seconds() - start > serve->own.setup.settings.trace_seconds &&
            service->metrics.choices == 0)
            break;
    }
    struct moe_error error;
    if (traces && !cli_finish_trace(service->engine, true, &error))
        cli_warn(error.message);
    while (!cli_await_stop(INT_MAX))
        continue;
    return traces;
}

static bool run(struct cli_serve *serve, int listener, struct moe_error *error)
{
    struct server_service *service = &serve->own.service;
    const struct server_access *access = &serve->http.access;
    service->room = serve->own.setup.settings.parallel + serve->queue;
    cli_allow_grace();
    if (moe_interrupted() || !server_http_start(&serve->http, listener, error)) {
        close(listener);
        return false;
    }
    bool is_v6 = strchr(access->host, ':') != NULL;
    cli_note("moe-sched: serving %s at http://%s%s%s:%d, with up to %d tokens in a conversation",
             json_string_value(service->name), is_v6 ? "[" : "", access->host, is_v6 ? "]" : "",
             access->port, service->context);
    bool traced = await_stop(serve);
    cli_note("moe-sched: stopping; running replies have %g s", serve->grace_seconds);
    alarm((unsigned)serve->grace_seconds + LAST_SECONDS);
    server_http_stop(&serve->http, serve->grace_seconds);
    alarm(0);
    return moe_engine_check(service->engine, error) &&
           (traced || cli_finish_trace(service->engine, true, error));
}

/* The port is taken first, so that a wrong one shows before a long load. */
bool cli_serve(int argc, char **argv, struct moe_error *error)
{
    struct cli_serve serve;
    if (!parse(&serve, argc, argv, error) || !cli_log_detach(error))
        return false;
    int listener = cli_rank() == 0 ? server_bind(&serve.http.access, error) : -1;
    if (cli_rank() == 0 && listener < 0)
        return false;
    bool opened = cli_service_open(&serve.own, error);
    bool ok = opened && run(&serve, listener, error);
    if (!opened && listener >= 0)
        close(listener);
    cli_service_close(&serve.own);
    return ok;
}
