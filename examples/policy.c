/* A scheduling policy of your own: one stack of ready tasks, from which every worker takes the
 * newest that it can run.
 *
 *     cc -shared -fPIC policy.c -o policy.so $(pkg-config --cflags starpu-1.4)
 *     STARPU_SCHED_LIB=./policy.so moe-sched bench --sched newest,lws
 */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* starpu.h may include cuSPARSE's */

#include <pthread.h>
#include <starpu.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct starpu_task_list ready;

static void start(unsigned context)
{
    (void)context;
    starpu_task_list_init(&ready);
}

static void stop(unsigned context)
{
    (void)context;
}

/* Workers poll, so none has to be woken. */
static int push(struct starpu_task *task)
{
    pthread_mutex_lock(&lock);
    starpu_task_list_push_front(&ready, task);
    starpu_push_task_end(task);
    pthread_mutex_unlock(&lock);
    return 0;
}

static struct starpu_task *pop(unsigned context)
{
    (void)context;
    unsigned worker = starpu_worker_get_id_check(), implementation;
    starpu_worker_relax_on(); /* StarPU asks for this around any wait */
    pthread_mutex_lock(&lock);
    starpu_worker_relax_off();
    struct starpu_task *task = starpu_task_list_begin(&ready);
    while (task && !starpu_worker_can_execute_task_first_impl(worker, task, &implementation))
        task = starpu_task_list_next(task);
    if (task)
        starpu_task_list_erase(&ready, task);
    pthread_mutex_unlock(&lock);
    return task;
}

struct starpu_sched_policy *starpu_get_sched_lib_policy(const char *name)
{
    static struct starpu_sched_policy policy = {
        .init_sched = start,
        .deinit_sched = stop,
        .push_task = push,
        .pop_task = pop,
        .policy_name = "newest",
        .policy_description = "the newest ready task first",
    };
    return strcmp(name, policy.policy_name) == 0 ? &policy : NULL;
}
