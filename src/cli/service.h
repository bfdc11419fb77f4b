/* What `serve` and `batch` share: from their options to a service that is ready for requests. */
#pragma once

#include "cli/conversation.h"
#include "cli/sampling.h"
#include "cli/setup.h"
#include "server/service.h"

struct cli_service {
    struct cli_setup setup;
    struct cli_conversation chat;
    struct cli_sampling sampling;
    const char *alias;
    struct server_service service;
};

void cli_add_service_options(struct cli_parser *parser, struct cli_service *own);

/* Gives a server its usual pool of positions, unless -c has given one. */
void cli_size_pool(struct moe_settings *settings, const struct moe_model *model);

/* Leaves `room` to the caller. */
bool cli_service_open(struct cli_service *own, struct moe_error *error);
void cli_service_close(struct cli_service *own); /* however far it has got */
