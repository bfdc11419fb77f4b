/* Who may call the server: its address, its keys, and the pages that a browser may speak for. */
#pragma once

#include <microhttpd.h>

#include "server/request.h"

struct server_access {
    const char *host;
    int port; /* 0 takes any that is free */
    const char *const *keys;
    size_t key_count;
    bool is_open; /* any address may be served without a key */
    const char *const *origins;
    size_t origin_count;
};

/* Returns a socket that is bound but does not listen yet, or -1. Sets the port that it took. */
int server_bind(struct server_access *access, struct moe_error *error);

/* Sets an error that names the host and the port. Returns -1. */
int server_fail_to_listen(const struct server_access *access, const char *cause, bool usage,
                          struct moe_error *error);

/* The request's Origin, if it has one that is allowed; otherwise NULL. */
const char *server_allowed_origin(const struct server_access *access,
                                  struct MHD_Connection *connection);

bool server_check_browser(const struct server_access *access, struct MHD_Connection *connection,
                          struct server_request *request);

/* Notes in the request which key it has, if the server has any. */
bool server_check_key(const struct server_access *access, struct MHD_Connection *connection,
                      struct server_request *request);

static inline const char *server_header(struct MHD_Connection *connection, const char *name)
{
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}
