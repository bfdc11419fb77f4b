#include "server/access.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <openssl/crypto.h>
#include <unistd.h>

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static bool is_loopback(const union address *address)
{
    return address->any.sa_family == AF_INET
               ? ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
               : IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

int server_fail_to_listen(const struct server_access *access, const char *cause, bool usage,
                          struct moe_error *error)
{
    moe_error_set(error, usage, "cannot listen on %.200s, port %d: %s", access->host, access->port,
                  cause);
    return -1;
}

int server_bind(struct server_access *access, struct moe_error *error)
{
    char port[16];
    snprintf(port, sizeof port, "%d", access->port);
    struct addrinfo *found;
    bool is_local = strcmp(access->host, "localhost") == 0; /* which may come first as ::1 */
    int status = getaddrinfo(is_local ? "127.0.0.1" : access->host, port,
                             &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (status != 0)
        return server_fail_to_listen(access, gai_strerror(status), true, error);
    union address address = {0};
    socklen_t length = found->ai_addrlen;
    memcpy(&address, found->ai_addr, length);
    freeaddrinfo(found);
    if (!is_loopback(&address) && access->key_count == 0 && !access->is_open)
        return server_fail_to_listen(
            access, "other machines could use it; give --api-key, or --no-api-key to let them",
            true, error);
    int listener = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0 ||
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(listener, &address.any, length) != 0 ||
        getsockname(listener, &address.any, &length) != 0) {
        server_fail_to_listen(access, strerror(errno), false, error);
        if (listener >= 0)
            close(listener);
        return -1;
    }
    access->port =
        ntohs(address.any.sa_family == AF_INET ? address.v4.sin_port : address.v6.sin6_port);
    return listener;
}

const char *server_allowed_origin(const struct server_access *access,
                                  struct MHD_Connection *connection)
{
    const char *origin = server_header(connection, MHD_HTTP_HEADER_ORIGIN);
    for (size_t i = 0; origin && i < access->origin_count; i++)
        if (strcmp(access->origins[i], "*") == 0 || strcasecmp(access->origins[i], origin) == 0)
            return origin;
    return NULL;
}

/* `host` may end with a port. An address counts, since no one else can be served under it. */
static bool names_this_machine(const struct server_access *access, const char *host)
{
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host, ":"), host);
    return *host == '[' || inet_pton(AF_INET, name, &(struct in_addr){0}) == 1 ||
           strcasecmp(name, "localhost") == 0 || strcasecmp(name, access->host) == 0;
}

/* The server has no pages of its own, so every origin is another. A page whose own name has been
 * made to lead here may send no Origin, but its Host shows that name. */
bool server_check_browser(const struct server_access *access, struct MHD_Connection *connection,
                          struct server_request *request)
{
    const char *origin = server_header(connection, MHD_HTTP_HEADER_ORIGIN),
               *host = server_header(connection, MHD_HTTP_HEADER_HOST);
    if (origin && !server_allowed_origin(access, connection))
        return server_fail(request, SERVER_FORBIDDEN,
                           "pages of '%.200s' may not call this server; --allow-origin lets them",
                           origin);
    return access->key_count > 0 || access->is_open || !host || names_this_machine(access, host) ||
           server_fail(request, SERVER_FORBIDDEN,
                       "the server answers to the name '%.200s' only with --api-key or "
                       "--no-api-key",
                       host);
}

static bool find_key(const struct server_access *access, const char *given,
                     struct server_request *request)
{
    for (size_t i = 0; given && i < access->key_count; i++) {
        size_t length = strlen(access->keys[i]);
        if (strlen(given) == length && CRYPTO_memcmp(given, access->keys[i], length) == 0) {
            request->api_key = access->keys[i];
            request->key_index = (int)i;
            return true;
        }
    }
    return false;
}

bool server_check_key(const struct server_access *access, struct MHD_Connection *connection,
                      struct server_request *request)
{
    static const char scheme[] = "Bearer ";
    const char *bearer = server_header(connection, MHD_HTTP_HEADER_AUTHORIZATION);
    bool has_bearer = bearer && strncasecmp(bearer, scheme, strlen(scheme)) == 0;
    return access->key_count == 0 ||
           (has_bearer && find_key(access, bearer + strlen(scheme), request)) ||
           find_key(access, server_header(connection, "x-api-key"), request) ||
           server_fail(request, SERVER_UNAUTHORIZED,
                       "the API key is missing or wrong; send it as 'Authorization: Bearer KEY' "
                       "or 'x-api-key: KEY'");
}
