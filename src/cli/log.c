/* Lines on their way to standard error. Once the log is detached, a thread writes them, so that a
 * reader that has stalled holds up no one else. The lock guards all of `backlog`, and is not held
 * during a write. */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"

enum { BACKLOG_BYTES = 64 << 10, LAST_WORDS_SECONDS = 1 };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool detached;
    char text[BACKLOG_BYTES]; /* whole lines, of which the thread may be writing the first */
    size_t length;
    size_t dropped; /* lines after those */
} backlog = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

/* Another process may have made the stream non-blocking. After any other error the text is lost. */
static void write_all(const char *text, size_t length)
{
    for (const char *end = text + length; text < end;) {
        ssize_t written = write(STDERR_FILENO, text, end - text);
        if (written >= 0)
            text += written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return;
    }
}

static void *write_backlog(void *unused)
{
    pthread_mutex_lock(&backlog.lock);
    while (backlog.detached) {
        size_t length = backlog.length;
        if (length == 0) {
            pthread_cond_wait(&backlog.changed, &backlog.lock);
            continue;
        }
        pthread_mutex_unlock(&backlog.lock);
        write_all(backlog.text, length);
        pthread_mutex_lock(&backlog.lock);
        backlog.length -= length;
        memmove(backlog.text, backlog.text + length, backlog.length);
        if (backlog.length == 0 && backlog.dropped > 0) {
            backlog.length = sprintf(
                backlog.text,
                "moe-sched: warning: %zu line%s dropped while standard error was not read\n",
                backlog.dropped, cli_plural(backlog.dropped));
            backlog.dropped = 0;
        }
        pthread_cond_broadcast(&backlog.changed);
    }
    pthread_mutex_unlock(&backlog.lock);
    return unused;
}

/* A regular file has no reader to wait for. */
bool cli_log_detach(struct moe_error *error)
{
    struct stat stream;
    if (fstat(STDERR_FILENO, &stream) == 0 && S_ISREG(stream.st_mode))
        return true;
    pthread_t thread;
    pthread_mutex_lock(&backlog.lock);
    int status = pthread_create(&thread, NULL, write_backlog, NULL);
    backlog.detached = status == 0;
    pthread_mutex_unlock(&backlog.lock);
    if (status != 0)
        return moe_fail(error, "cannot start the log's thread: %s", strerror(status));
    pthread_detach(thread);
    return true;
}

void cli_log_write(const char *line, size_t length)
{
    pthread_mutex_lock(&backlog.lock);
    bool detached = backlog.detached;
    if (detached && (backlog.dropped > 0 || length > BACKLOG_BYTES - backlog.length)) {
        backlog.dropped++;
    } else if (detached) {
        memcpy(backlog.text + backlog.length, line, length);
        backlog.length += length;
        pthread_cond_broadcast(&backlog.changed);
    }
    pthread_mutex_unlock(&backlog.lock);
    if (!detached)
        fwrite(line, 1, length, stderr);
}

void cli_log_flush(void)
{
    struct timespec deadline = moe_deadline(LAST_WORDS_SECONDS);
    pthread_mutex_lock(&backlog.lock);
    for (int status = 0; backlog.length > 0 && status == 0;)
        status =
            pthread_cond_clockwait(&backlog.changed, &backlog.lock, CLOCK_MONOTONIC, &deadline);
    pthread_mutex_unlock(&backlog.lock);
}
