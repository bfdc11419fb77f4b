/* The paths that give JSON. */
#pragma once

#include "server/protocol.h"

struct server_route {
    const char *method, *path;              /* a last `*` stands for any rest */
    const struct server_protocol *protocol; /* that reads its body, or NULL */
    /* For one that generates nothing. Returns a new value. */
    json_t *(*answer)(const struct server_service *service, struct server_reader *reader,
                      const struct server_request *request);
    bool needs_no_key;
};

/* NULL, with a failure, if there is none; also a failure if the method is not its own. */
const struct server_route *server_find_route(const char *method, const char *path,
                                             struct server_failure *failure);
