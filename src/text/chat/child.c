#include "text/chat/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arith.h"

enum { PATIENCE_SECONDS = 60, LOOKS_A_SECOND = 20 };

/* What a program may need to start, and to tell the date. */
static const char *const kept_variables[] = {"PATH=", "LD_LIBRARY_PATH=", "HOME=", "TZ="};

static void keep_variables(char **kept)
{
    for (int i = 0; i < MOE_COUNT(kept_variables); i++)
        for (char **variable = environ; variable && *variable; variable++)
            if (moe_span_begins(moe_span_of(*variable), moe_span_of(kept_variables[i]))) {
                *kept++ = *variable;
                break;
            }
}

/* Returns 0 or an errno. */
static int spawn(pid_t *pid, char *const *arguments, int socket)
{
    char *environment[MOE_COUNT(kept_variables) + 1] = {0};
    keep_variables(environment);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, socket, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&files, socket, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);
    int status = posix_spawnp(pid, *arguments, &files, &attributes, arguments, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return status;
}

bool moe_child_start(struct moe_child *child, char *const *arguments, struct moe_error *error)
{
    int ends[2];
    pid_t pid;
    *child = (struct moe_child){0};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return moe_fail(error, "cannot start %s: %s", *arguments, strerror(errno));
    int status = spawn(&pid, arguments, ends[1]);
    close(ends[1]);
    if (status != 0) {
        close(ends[0]);
        return moe_fail(error, "cannot start %s: %s", *arguments, strerror(status));
    }
    *child = (struct moe_child){.pid = pid, .socket = ends[0]};
    return true;
}

/* A child that is already dying reports its own signal, not this SIGKILL. */
void moe_child_stop(struct moe_child *child)
{
    if (!child->pid)
        return;
    int status = 0;
    kill(child->pid, SIGKILL);
    while (waitpid(child->pid, &status, 0) < 0 && errno == EINTR)
        continue;
    close(child->socket);
    *child = (struct moe_child){.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0};
}

/* The timeout counts polls, and not the clock, which also runs while this process is suspended. */
static bool await_socket(const struct moe_child *child, short event, struct moe_error *error)
{
    for (int look = 0; look < PATIENCE_SECONDS * LOOKS_A_SECOND; look++) {
        if (moe_interrupted())
            return moe_fail(error, "interrupted");
        if (poll(&(struct pollfd){.fd = child->socket, .events = event}, 1, 1000 / LOOKS_A_SECOND) >
            0)
            return true;
    }
    return moe_fail(error, "its process gave no answer in %d s", PATIENCE_SECONDS);
}

/* `event` is POLLOUT to send, or POLLIN to receive. */
static bool transfer(struct moe_child *child, short event, void *data, size_t length,
                     struct moe_error *error)
{
    for (char *at = data, *end = at + length; at < end;) {
        if (!await_socket(child, event, error)) {
            moe_child_stop(child);
            return false;
        }
        ssize_t moved = event == POLLIN
                            ? recv(child->socket, at, end - at, MSG_DONTWAIT)
                            : send(child->socket, at, end - at, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR)) {
            moe_child_stop(child);
            child->hung_up = true;
            return moe_fail(error, "its process ended with no answer");
        }
        at += moved > 0 ? moved : 0;
    }
    return true;
}

bool moe_child_send(struct moe_child *child, const struct moe_bytes *fields,
                    struct moe_error *error)
{
    if (fields->failed) {
        moe_child_stop(child);
        return moe_fail(error, "out of memory");
    }
    return transfer(child, POLLOUT, &(uint64_t){fields->length}, sizeof(uint64_t), error) &&
           transfer(child, POLLOUT, fields->data, fields->length, error);
}

bool moe_child_receive(struct moe_child *child, size_t most_bytes, struct moe_bytes *fields,
                       struct moe_error *error)
{
    uint64_t length = 0;
    if (!transfer(child, POLLIN, &length, sizeof length, error))
        return false;
    if (length > most_bytes || !moe_bytes_reserve(fields, length)) {
        moe_child_stop(child);
        return length > most_bytes
                   ? moe_fail(error, "its process wrote more than %zu MiB", most_bytes >> 20)
                   : moe_fail(error, "out of memory");
    }
    fields->length = length;
    fields->data[length] = '\0';
    return transfer(child, POLLIN, fields->data, length, error);
}

void moe_fields_add(struct moe_bytes *fields, struct moe_span field)
{
    uint64_t length = field.length;
    moe_bytes_add(fields, moe_span_at((const char *)&length, sizeof length));
    if (length > 0)
        moe_bytes_add(fields, field);
}

bool moe_fields_next(struct moe_span *fields, struct moe_span *field)
{
    uint64_t length;
    if (fields->length < sizeof length)
        return false;
    memcpy(&length, fields->text, sizeof length);
    if (length > fields->length - sizeof length)
        return false;
    *field = moe_span_at(fields->text + sizeof length, length);
    *fields = moe_span_from(*fields, sizeof length + length);
    return true;
}
