#include "runtime/core/fxt.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <starpu.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool tracing;
static char path[PATH_MAX];
static int write_failure; /* an errno */

void moe_fxt_begin(const char *folder, int rank)
{
    tracing = true;
    setenv("STARPU_FXT_TRACE", "1", 1);
    setenv("STARPU_FXT_PREFIX", folder, 1);
    unsetenv("STARPU_FXT_SUFFIX"); /* StarVZ knows only the usual names */
    const char *user = getenv("USER");
    snprintf(path, sizeof path, "%s/prof_file_%s_%d", folder, user ? user : "", rank);
}

/* StarPU does not tell of a failed write. But a file that was cut short has no room to grow. */
static int probe_room(void)
{
    enum { PROBE_BYTES = 1 << 16 };
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0)
        return errno;
    off_t size = lseek(file, 0, SEEK_END);
    int status = posix_fallocate(file, size, PROBE_BYTES);
    if (ftruncate(file, size) != 0)
        status = errno;
    close(file);
    return status;
}

void moe_fxt_check(void)
{
    write_failure = tracing ? probe_room() : write_failure;
    if (tracing && write_failure)
        unlink(path);
}

bool moe_trace_was_saved(struct moe_error *error)
{
    return !write_failure ||
           moe_fail(error, "cannot write %.800s: %s", path, strerror(write_failure));
}

void moe_fxt_end(void)
{
    if (!tracing)
        return;
    tracing = false;
    unsetenv("STARPU_FXT_TRACE");
    unsetenv("STARPU_FXT_PREFIX");
}

/* StarPU has one stack of iterations for all threads. */
int moe_fxt_submit(struct starpu_task *task, int batch, int layer)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!tracing)
        return starpu_task_submit(task);
    pthread_mutex_lock(&lock);
    starpu_iteration_push(batch);
    if (layer >= 0)
        starpu_iteration_push(layer);
    int status = starpu_task_submit(task);
    if (layer >= 0)
        starpu_iteration_pop();
    starpu_iteration_pop();
    pthread_mutex_unlock(&lock);
    return status;
}
