/* Two threads: the acceptor takes connections, and waits while there is no descriptor; the watchdog
 * closes those whose clients take too long.
 *
 * libmicrohttpd could do both. But it spins when descriptors run out, it restarts its timeout with
 * every byte, and its clock runs on while the process is suspended. Here time is counted in ticks
 * of a thread, so a suspension of any length costs one tick. */
#pragma once

#include <microhttpd.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/queue.h>

enum { SERVER_MOST_CONNECTIONS = 512, SERVER_TICKS_IN_TIMEOUT = 10 };

/* The caller fills in the timeout, and the rest starts as zeros. */
struct server_connections {
    double timeout_seconds;

    struct MHD_Daemon *daemon;
    int listener;
    pthread_t acceptor, watchdog;
    bool has_watchdog;
    atomic_bool refusing;
    atomic_long ticks;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    LIST_HEAD(, server_connection) open;
    int count;
    bool closing;
};

/* Passes the listener's connections to a daemon, which must have server_connections_notice as its
 * MHD_OPTION_NOTIFY_CONNECTION, with `connections` as the argument. Returns 0 or an errno. After an
 * errno nothing is accepted, but the caller must still stop the watching. */
int server_connections_start(struct server_connections *connections, struct MHD_Daemon *daemon,
                             int listener);
void server_connections_notice(void *argument, struct MHD_Connection *connection, void **context,
                               enum MHD_ConnectionNotificationCode change);
void server_connections_stop_accepting(struct server_connections *connections);
void server_connections_stop_watching(struct server_connections *connections);

/* Whether the connection came past SERVER_MOST_CONNECTIONS, and so is there only to be refused. */
bool server_connection_is_excess(struct MHD_Connection *connection);

/* The first gives the client a whole timeout from now, as a new connection has. The second stops
 * that clock, while it is the client that waits. */
void server_connection_await_client(struct MHD_Connection *connection);
void server_connection_hold(struct MHD_Connection *connection);
