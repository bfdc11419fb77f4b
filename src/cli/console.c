#include "cli/cli.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct {
    const char *task; /* of the larger task, if there is one */
    size_t index, count;
    double next_time; /* 0 between tasks */
    bool wanted, shown;
} progress;

static int own_rank;

void cli_error_set(struct moe_error *error, bool usage, const char *format, ...)
{
    error->usage = usage;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    for (char *at = error->message; *at; at++)
        if ((unsigned char)*at < ' ')
            *at = '?';
}

static void clear_progress(void)
{
    if (!progress.shown)
        return;
    fputs("\r\033[K", stderr);
    progress.shown = false;
}

void cli_note(const char *format, ...)
{
    if (own_rank > 0)
        return;
    flockfile(stderr);
    clear_progress();
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    funlockfile(stderr);
}

void cli_progress_part(const char *task, size_t index, size_t count)
{
    progress.task = task;
    progress.index = index;
    progress.count = count;
}

/* Each turn of a conversation would repeat its warnings. */
static bool is_new(const char *warning)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct moe_error recent[16];
    static size_t count;
    pthread_mutex_lock(&lock);
    bool found = false;
    for (int i = 0; i < CLI_COUNT(recent); i++)
        found |= strcmp(recent[i].message, warning) == 0;
    if (!found)
        cli_error_set(&recent[count++ % CLI_COUNT(recent)], false, "%s", warning);
    pthread_mutex_unlock(&lock);
    return !found;
}

void cli_warn(const char *message)
{
    if (is_new(message))
        cli_note("moe-sched: warning: %s", message);
}

static void show_warning(const char *message, void *user)
{
    (void)user;
    cli_warn(message);
}

/* Work that ends within a moment shows nothing. */
static void show_progress(const char *task, double fraction, void *user)
{
    (void)user;
    const double first_delay = 0.5, interval = 0.1;
    if (progress.task) {
        task = progress.task;
        fraction = ((double)progress.index + fraction) / (double)progress.count;
    }
    double now = cli_seconds();
    if (fraction >= 1) {
        clear_progress();
        progress.next_time = 0;
    } else if (progress.next_time == 0) {
        progress.next_time = now + first_delay;
    } else if (now >= progress.next_time) {
        fprintf(stderr, "\r%s %3.0f%%\033[K", task, 100 * fraction);
        progress.shown = true;
        progress.next_time = now + interval;
    }
}

void cli_progress(const char *task, double fraction)
{
    if (progress.wanted)
        show_progress(task, fraction, NULL);
}

void cli_console_init(void)
{
    progress.wanted = isatty(STDERR_FILENO);
    moe_set_reporter((struct moe_reporter){show_warning, progress.wanted ? show_progress : NULL});
}

static void warn_as_rank(const char *message, void *user)
{
    (void)user;
    fprintf(stderr, "moe-sched: warning: rank %d: %s\n", own_rank, message);
}

void cli_console_follow(int rank, bool warns)
{
    own_rank = rank;
    moe_set_reporter((struct moe_reporter){warns ? warn_as_rank : NULL});
}

int cli_rank(void)
{
    return own_rank;
}

void cli_exit(int status, const struct moe_error *reason)
{
    struct moe_error late;
    bool saved = status != EXIT_SUCCESS || moe_trace_was_saved(&late);
    if (!saved)
        fprintf(stderr, "moe-sched: %s\n", late.message);
    status = moe_cluster_leave(saved ? status : EXIT_FAILURE, reason);
    exit(saved ? status : EXIT_FAILURE);
}

bool cli_flush(struct moe_error *error)
{
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           cli_fail(error, "cannot write to standard output: %s", strerror(errno));
}
