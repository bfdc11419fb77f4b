/* The options of `serve`, which `info` takes too. */
#pragma once

#include "cli/service.h"
#include "server/http.h"

struct cli_serve {
    struct cli_service own;
    struct server_http http;
    struct cli_repeated keys, origins;
    int queue;
    double grace_seconds;
};

/* Also gives all of `serve` its defaults. */
void cli_add_serve_options(struct cli_parser *parser, struct cli_serve *serve);
