#include "cli/cli.h"
#include "runtime/cluster/cluster.h"
#include "runtime/core/fxt.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_LINE_BYTES = 4096 };

FILE *cli_stderr;

static struct {
    const char *task; /* of the larger task, if there is one */
    size_t index, count;
    double next_time; /* 0 between tasks */
    bool wanted, shown;
} progress;

static struct moe_cluster cluster; /* the process's, since signals and its exit need it */
static int own_rank;

static void clear_progress(void)
{
    if (!progress.shown)
        return;
    fputs("\r\033[K", stderr);
    progress.shown = false;
}

__attribute__((format(printf, 1, 0))) static void write_line(const char *format, va_list arguments)
{
    char line[MOST_LINE_BYTES], escaped[MOST_LINE_BYTES * CLI_ESCAPE_GROWTH];
    vsnprintf(line, sizeof line, format, arguments);
    char *end = cli_escape_line(line, escaped);
    *end++ = '\n';
    flockfile(stderr);
    clear_progress();
    cli_log_write(escaped, end - escaped);
    funlockfile(stderr);
}

void cli_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (own_rank == 0)
        write_line(format, arguments);
    va_end(arguments);
}

MOE_PRINTF(1) static void note_on_any_rank(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line(format, arguments);
    va_end(arguments);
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
    for (int i = 0; i < MOE_COUNT(recent); i++)
        found |= strcmp(recent[i].message, warning) == 0;
    if (!found)
        moe_error_set(&recent[count++ % MOE_COUNT(recent)], false, "%s", warning);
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
    double now = moe_seconds();
    if (fraction >= 1) {
        clear_progress();
        progress.next_time = 0;
    } else if (progress.next_time == 0) {
        progress.next_time = now + first_delay;
    } else if (now >= progress.next_time) {
        fputc('\r', stderr);
        fputs(task, cli_stderr);
        fprintf(stderr, " %3.0f%%\033[K", 100 * fraction);
        progress.shown = true;
        progress.next_time = now + interval;
    }
}

void cli_progress(const char *task, double fraction)
{
    if (progress.wanted)
        show_progress(task, fraction, NULL);
}

bool cli_console_init(struct moe_error *error)
{
    progress.wanted = isatty(STDERR_FILENO);
    moe_set_reporter((struct moe_reporter){.warning = show_warning,
                                           .progress = progress.wanted ? show_progress : NULL});
    cli_stderr = cli_escape_on_terminal(stderr);
    stdout = cli_escape_on_terminal(stdout);
    return (cli_stderr && stdout) || moe_fail(error, "out of memory");
}

static void warn_as_rank(const char *message, void *user)
{
    (void)user;
    note_on_any_rank("moe-sched: warning: rank %d: %s", own_rank, message);
}

void cli_console_follow(int rank, bool warns)
{
    own_rank = rank;
    moe_set_reporter((struct moe_reporter){.warning = warns ? warn_as_rank : NULL});
}

struct moe_cluster *cli_cluster(void)
{
    return &cluster;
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
        note_on_any_rank("moe-sched: %s", late.message);
    cli_log_flush();
    status = moe_cluster_leave(&cluster, saved ? status : EXIT_FAILURE, reason);
    exit(saved ? status : EXIT_FAILURE);
}

bool cli_flush(struct moe_error *error)
{
    return moe_flush(stdout) ||
           moe_fail(error, "cannot write to standard output: %s", strerror(errno));
}

bool cli_print_table(const struct moe_bytes *table, json_t *json, struct moe_error *error)
{
    if (json)
        return cli_print_json(json_incref(json), error);
    fputs(moe_bytes_span(table).text, stdout);
    return !table->failed || moe_fail(error, "out of memory");
}
