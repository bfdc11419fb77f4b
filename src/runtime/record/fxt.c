#include "runtime/record/fxt.h"

#include <pthread.h>
#include <starpu.h>
#include <stdlib.h>

static bool tracing;

bool moe_fxt_is_built(void)
{
#ifdef STARPU_USE_FXT
    return true;
#else
    return false;
#endif
}

void moe_fxt_begin(const char *folder)
{
    tracing = true;
    setenv("STARPU_FXT_TRACE", "1", 1);
    setenv("STARPU_FXT_PREFIX", folder, 1);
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
