#include "server/connections.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/timing.h"

enum {
    PATIENCE = SERVER_TICKS_IN_TIMEOUT + 1, /* the first tick may come at once */
    RETRY_MILLISECONDS = 100,
};

struct server_connection {
    LIST_ENTRY(server_connection) link;
    int socket; /* libmicrohttpd closes it only after its notice */
    bool is_excess;
    atomic_int ticks_left; /* 0 while its clock is stopped */
};

/* NULL if there was no memory for it. */
static struct server_connection *own_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

bool server_connection_is_excess(struct MHD_Connection *connection)
{
    const struct server_connection *own = own_of(connection);
    return !own || own->is_excess;
}

static void set_clock(struct MHD_Connection *connection, int ticks)
{
    struct server_connection *own = own_of(connection);
    if (own)
        own->ticks_left = ticks;
}

void server_connection_await_client(struct MHD_Connection *connection)
{
    set_clock(connection, PATIENCE);
}

void server_connection_hold(struct MHD_Connection *connection)
{
    set_clock(connection, 0);
}

/* The caller holds the lock. */
static struct server_connection *add(struct server_connections *connections, int socket)
{
    struct server_connection *own = malloc(sizeof *own);
    if (!own) {
        shutdown(socket, SHUT_RDWR);
        return NULL;
    }
    *own = (struct server_connection){.socket = socket,
                                      .is_excess = ++connections->count > SERVER_MOST_CONNECTIONS,
                                      .ticks_left = PATIENCE};
    LIST_INSERT_HEAD(&connections->open, own, link);
    return own;
}

void server_connections_notice(void *argument, struct MHD_Connection *connection, void **context,
                               enum MHD_ConnectionNotificationCode change)
{
    struct server_connections *connections = argument;
    struct server_connection *own = *context;
    pthread_mutex_lock(&connections->lock);
    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        *context =
            add(connections,
                MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
    } else if (own) {
        LIST_REMOVE(own, link);
        connections->count--;
        free(own);
        *context = NULL;
    }
    pthread_cond_signal(&connections->changed);
    pthread_mutex_unlock(&connections->lock);
}

/* ---- The watchdog ---- */

static void tick(struct server_connections *connections)
{
    struct server_connection *own;
    connections->ticks++;
    LIST_FOREACH (own, &connections->open, link) {
        int left = own->ticks_left;
        if (left > 0 && atomic_compare_exchange_strong(&own->ticks_left, &left, left - 1) &&
            left == 1)
            shutdown(own->socket, SHUT_RDWR);
    }
}

static struct timespec next_tick(const struct server_connections *connections)
{
    return moe_deadline(connections->timeout_seconds / SERVER_TICKS_IN_TIMEOUT);
}

/* The watchdog sleeps while there is no connection. */
static void *watch(void *argument)
{
    struct server_connections *connections = argument;
    pthread_mutex_lock(&connections->lock);
    for (struct timespec due = next_tick(connections); !connections->closing;) {
        if (connections->count == 0)
            pthread_cond_wait(&connections->changed, &connections->lock);
        else if (pthread_cond_clockwait(&connections->changed, &connections->lock, CLOCK_MONOTONIC,
                                        &due) == ETIMEDOUT)
            tick(connections);
        else
            continue;
        due = next_tick(connections);
    }
    pthread_mutex_unlock(&connections->lock);
    return NULL;
}

/* ---- The acceptor ---- */

/* A caller that cannot be accepted yet stays in the listener's queue. */
static void *accept_all(void *argument)
{
    struct server_connections *connections = argument;
    while (!connections->refusing) {
        struct sockaddr_storage address;
        socklen_t length = sizeof address;
        int socket = accept4(connections->listener, (struct sockaddr *)&address, &length,
                             SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (socket >= 0) {
            MHD_add_connection(connections->daemon, socket, (struct sockaddr *)&address, length);
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = connections->listener, .events = POLLIN}, 1, -1);
        } else if (errno != ECONNABORTED && errno != EINTR && !connections->refusing) {
            if (errno == EMFILE || errno == ENFILE)
                moe_warn("no more files can be opened, so new connections must wait; "
                         "'ulimit -n' raises the limit");
            poll(NULL, 0, RETRY_MILLISECONDS);
        }
    }
    return NULL;
}

int server_connections_start(struct server_connections *connections, struct MHD_Daemon *daemon,
                             int listener)
{
    connections->daemon = daemon;
    connections->listener = listener;
    pthread_mutex_init(&connections->lock, NULL);
    pthread_cond_init(&connections->changed, NULL);
    int status = pthread_create(&connections->watchdog, NULL, watch, connections);
    connections->has_watchdog = status == 0;
    if (status == 0)
        status = pthread_create(&connections->acceptor, NULL, accept_all, connections);
    return status;
}

void server_connections_stop_accepting(struct server_connections *connections)
{
    connections->refusing = true;
    shutdown(connections->listener, SHUT_RDWR);
    pthread_join(connections->acceptor, NULL);
}

void server_connections_stop_watching(struct server_connections *connections)
{
    pthread_mutex_lock(&connections->lock);
    connections->closing = true;
    pthread_cond_signal(&connections->changed);
    pthread_mutex_unlock(&connections->lock);
    if (connections->has_watchdog)
        pthread_join(connections->watchdog, NULL);
}
