#include "runtime/core/scheduler.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum { MASK_WORDS = (STARPU_NMAXWORKERS + 31) / 32, CLASSES = 3 };

/* Stages, helpers and prefetching each have a line, so that a push nearly always just appends.
 *
 * Any thread may push, and the queue's workers pop. `lock` guards the lines and all changes to
 * `ready`. An idle worker reads `ready` without it. `backlog` is only an estimate, and takes no
 * lock. `workers` is written when StarPU has started, before any task is submitted. */
struct queue {
    _Alignas(MOE_CACHE_LINE) pthread_mutex_t lock;
    struct line {
        struct starpu_task *first, *last; /* by falling priority, and then in order of arrival */
    } lines[CLASSES];
    atomic_int ready;             /* tasks in the lines */
    _Atomic int64_t backlog;      /* nanoseconds */
    uint32_t workers[MASK_WORDS]; /* a bit for each that serves it */
};

/* A process has one StarPU at a time. */
static struct queue queues[MOE_QUEUES];
static atomic_int queue_of_worker[STARPU_NMAXWORKERS];

/* A task that is bound to a GPU points at its queue's mask of workers: see moe_scheduler_bind. */
static struct queue *queue_of_task(const struct starpu_task *task)
{
    if (!task->workerids)
        return &queues[moe_queue_of(MOE_HOST, MOE_COMPUTING)];
    return (struct queue *)((char *)task->workerids - offsetof(struct queue, workers));
}

static int64_t predicted(const struct starpu_task *task)
{
    return isnan(task->predicted) ? 0 : (int64_t)(1e3 * task->predicted);
}

static void count_in(struct starpu_task *task)
{
    if (predicted(task))
        queue_of_task(task)->backlog += predicted(task);
}

static void count_out(struct starpu_task *task, unsigned context)
{
    (void)context;
    if (predicted(task))
        queue_of_task(task)->backlog -= predicted(task);
}

static void insert(struct line *line, struct starpu_task *task)
{
    struct starpu_task **link = &line->first;
    if (line->first && line->last->priority >= task->priority)
        link = &line->last->next;
    while (*link && (*link)->priority >= task->priority)
        link = &(*link)->next;
    task->next = *link;
    *link = task;
    if (!task->next)
        line->last = task;
}

/* StarPU wants a worker to be open to others' changes while it waits for a lock. */
static void lock(struct queue *queue)
{
    starpu_worker_relax_on();
    pthread_mutex_lock(&queue->lock);
    starpu_worker_relax_off();
}

static int push(struct starpu_task *task)
{
    struct queue *queue = queue_of_task(task);
    lock(queue);
    insert(&queue->lines[moe_min(moe_max(-task->priority, 0), CLASSES - 1)], task);
    queue->ready++;
    starpu_push_task_end(task);
    pthread_mutex_unlock(&queue->lock);
#ifndef STARPU_NON_BLOCKING_DRIVERS
    for (unsigned worker = 0; worker < starpu_worker_get_count(); worker++)
        if (&queues[atomic_load(&queue_of_worker[worker])] == queue &&
            starpu_wake_worker_relax_light(worker))
            break;
#endif
    return 0;
}

static struct starpu_task *pop(unsigned context)
{
    (void)context;
    struct queue *queue = &queues[atomic_load(&queue_of_worker[starpu_worker_get_id()])];
    struct starpu_task *task = NULL;
    if (queue->ready == 0)
        return NULL;
    lock(queue);
    for (struct line *line = queue->lines; !task && line < queue->lines + CLASSES; line++)
        if ((task = line->first)) {
            line->first = task->next;
            task->next = NULL;
            queue->ready--;
        }
    pthread_mutex_unlock(&queue->lock);
    return task;
}

static void begin(unsigned context)
{
    (void)context;
    for (int i = 0; i < MOE_QUEUES; i++)
        queues[i] = (struct queue){.lock = PTHREAD_MUTEX_INITIALIZER};
}

struct starpu_sched_policy *moe_scheduler_policy(void)
{
    static struct starpu_sched_policy policy = {
        .init_sched = begin,
        .push_task = push,
        .pop_task = pop,
        .submit_hook = count_in,
        .post_exec_hook = count_out,
        .policy_name = MOE_OFFLOAD_POLICY,
        .policy_description = "a queue for each device and bus, with its predicted work",
        .worker_type = STARPU_WORKER_LIST,
    };
    return &policy;
}

/* A GPU's last stream takes its uploads, if it has more than one. */
void moe_scheduler_open(bool with_uploads)
{
    for (int i = 0; i < MOE_QUEUES; i++) {
        memset(queues[i].workers, 0, sizeof queues[i].workers);
        queues[i].backlog = 0;
    }
    for (int worker = 0; worker < (int)starpu_worker_get_count(); worker++) {
        int queue = moe_queue_of(MOE_HOST, MOE_COMPUTING), streams[STARPU_NMAXWORKERS];
        int number = starpu_worker_get_devid(worker);
        if (starpu_worker_get_type(worker) == STARPU_CUDA_WORKER) {
            int count = starpu_worker_get_stream_workerids(number, streams, STARPU_CUDA_WORKER);
            bool uploads = with_uploads && count > 1 && worker == streams[count - 1];
            queue = moe_queue_of(MOE_FIRST_GPU + moe_min(number, MOE_MAX_GPUS - 1),
                                 uploads ? MOE_UPLOADING : MOE_COMPUTING);
        }
        queue_of_worker[worker] = queue;
        queues[queue].workers[worker / 32] |= 1U << worker % 32;
    }
}

int moe_scheduler_queue(int worker)
{
    return queue_of_worker[worker];
}

int moe_scheduler_worker(int queue, int index)
{
    int found = -1;
    for (int worker = 0; index >= 0 && worker < (int)starpu_worker_get_count(); worker++)
        if (queue_of_worker[worker] == queue) {
            found = worker;
            index--;
        }
    return found;
}

void moe_scheduler_bind(struct starpu_task *task, int queue)
{
    int device = moe_queue_device(queue);
    if (!task)
        return;
    task->where = device == MOE_HOST ? STARPU_CPU : STARPU_CUDA;
    if (device == MOE_HOST)
        return;
    if (moe_scheduler_worker(queue, 0) < 0)
        queue = moe_queue_of(device, MOE_COMPUTING);
    task->workerids = queues[queue].workers;
    task->workerids_len = MASK_WORDS;
}

double moe_scheduler_backlog(int queue)
{
    return 1e-9 * (double)queues[queue].backlog;
}
