/* The generator and the runtime belong to the engine's thread while `busy` is set, and otherwise to
 * whoever holds the lock. The lock guards `inbox`, `busy` and `closing`, and `changed` is signalled
 * when one of them changes. The lock is never held while the loop runs. */
#include "engine/thread.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct moe_engine_thread {
    struct moe_model *model;   /* whose vocabulary it reads as it starts */
    struct moe_error no_vocab; /* why the model has none */
    bool has_vocab, tried, started;
    pthread_t id;
    atomic_int references; /* the caller's, and one for each generation */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct moe_request_list inbox;
    bool busy, closing;

    _Atomic int64_t counts[MOE_TOKENS_ACCEPTED + 1]; /* the thread writes them, and anyone reads */
};

struct moe_engine *moe_engine_new(struct moe_model *model,
                                  const struct moe_session_options *options,
                                  struct moe_error *error)
{
    struct moe_engine *engine = moe_calloc(1, sizeof *engine, error);
    struct moe_engine_thread *thread = engine ? moe_calloc(1, sizeof *thread, error) : NULL;
    if (!thread) {
        free(engine);
        return NULL;
    }
    *thread = (struct moe_engine_thread){.model = model,
                                         .references = 1,
                                         .lock = PTHREAD_MUTEX_INITIALIZER,
                                         .changed = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&thread->inbox);
    *engine = (struct moe_engine){
        .model = model, .settings = moe_settings_of(model, options), .thread = thread};
    return engine;
}

static bool may_set(const struct moe_engine *engine)
{
    bool early = !engine->thread->tried;
    if (!early)
        moe_warn("an engine's settings cannot change once it has started");
    return early;
}

void moe_engine_set_parallel(struct moe_engine *engine, int sequences)
{
    if (may_set(engine))
        engine->settings.parallel = sequences;
}

void moe_engine_set_speculation(struct moe_engine *engine, enum moe_speculation speculation,
                                int draft_length)
{
    if (!may_set(engine))
        return;
    engine->settings.speculation = speculation;
    engine->settings.draft_length = draft_length;
}

void moe_engine_publish_counts(struct moe_engine *engine)
{
    const struct moe_queue *queue = moe_generator_queue(engine->generator);
    const struct moe_pool *blocks = &queue->store.pools[MOE_PAGED];
    engine->thread->counts[MOE_PAGES_IN_USE] = blocks->pinned;
    engine->thread->counts[MOE_PAGES_CACHED] = blocks->cached;
    engine->thread->counts[MOE_PREEMPTIONS] = queue->preemptions;
    engine->thread->counts[MOE_TOKENS_DRAFTED] = queue->drafted;
    engine->thread->counts[MOE_TOKENS_ACCEPTED] = queue->accepted;
}

/* Sleeps while there is nothing to do. Returns false once the engine is closing. */
static bool take_inbox(struct moe_engine *engine, bool busy)
{
    struct moe_engine_thread *thread = engine->thread;
    pthread_mutex_lock(&thread->lock);
    if (!(thread->busy = busy))
        pthread_cond_broadcast(&thread->changed);
    while (!busy && !thread->closing && TAILQ_EMPTY(&thread->inbox))
        pthread_cond_wait(&thread->changed, &thread->lock);
    for (struct moe_request_state *request; (request = TAILQ_FIRST(&thread->inbox));) {
        TAILQ_REMOVE(&thread->inbox, request, link);
        moe_generator_add(engine->generator, request);
    }
    thread->busy = true;
    bool open = !thread->closing;
    pthread_mutex_unlock(&thread->lock);
    return open;
}

static void *run_loop(void *argument)
{
    struct moe_engine *engine = argument;
    for (bool busy = false; take_inbox(engine, busy); moe_engine_publish_counts(engine))
        busy = moe_generator_run_round(engine->generator);
    moe_generator_cancel_all(engine->generator);
    while (moe_generator_run_round(engine->generator))
        continue;
    return NULL;
}

bool moe_engine_start(struct moe_engine *engine, struct moe_error *error)
{
    struct moe_engine_thread *thread = engine->thread;
    if (thread->tried)
        return moe_fail_usage(error, "an engine starts only once");
    thread->tried = true;
    moe_model_begin_text(thread->model, &thread->no_vocab);
    if (!moe_engine_open(engine, moe_configure(engine->model, &engine->settings, error), error))
        return false;
    thread->has_vocab = moe_model_prepare_text(thread->model, &thread->no_vocab);
    int status = pthread_create(&thread->id, NULL, run_loop, engine);
    thread->started = status == 0;
    return thread->started ||
           moe_fail(error, "cannot start the engine's thread: %s", strerror(status));
}

struct moe_engine *moe_engine_run(struct moe_model *model, const struct moe_settings *settings,
                                  struct moe_error *error)
{
    struct moe_engine *engine = moe_engine_new(model, &settings->options, error);
    if (engine)
        engine->settings = *settings;
    if (!engine || moe_engine_start(engine, error))
        return engine;
    moe_engine_close(engine);
    return NULL;
}

void moe_engine_close(struct moe_engine *engine)
{
    if (!engine)
        return;
    struct moe_engine_thread *thread = engine->thread;
    if (thread->started) {
        pthread_mutex_lock(&thread->lock);
        thread->closing = true;
        pthread_cond_broadcast(&thread->changed);
        pthread_mutex_unlock(&thread->lock);
        moe_runtime_notify(engine->runtime);
        pthread_join(thread->id, NULL);
    }
    moe_engine_release(engine);
    moe_engine_unref(engine);
}

void moe_engine_ref(struct moe_engine *engine)
{
    engine->thread->references++;
}

void moe_engine_unref(struct moe_engine *engine)
{
    if (--engine->thread->references > 0)
        return;
    free(engine->thread);
    free(engine);
}

bool moe_engine_check_ready(const struct moe_engine *engine, bool needs_stops,
                            struct moe_error *error)
{
    const struct moe_engine_thread *thread = engine->thread;
    if (!thread->started)
        return moe_fail_usage(error, "the engine has not started");
    if (!engine->runtime)
        return moe_fail_usage(error, "the engine has been closed");
    return !needs_stops || thread->has_vocab ||
           moe_fail(error,
                    "%s; so there are no stop tokens, and a generation must be set to ignore them",
                    thread->no_vocab.message);
}

void moe_engine_post(struct moe_engine *engine, struct moe_request_list *requests)
{
    struct moe_engine_thread *thread = engine->thread;
    pthread_mutex_lock(&thread->lock);
    TAILQ_CONCAT(&thread->inbox, requests, link);
    if (thread->busy)
        moe_runtime_notify(engine->runtime);
    pthread_cond_broadcast(&thread->changed);
    pthread_mutex_unlock(&thread->lock);
}

void moe_engine_hold_idle(struct moe_engine *engine)
{
    struct moe_engine_thread *thread = engine->thread;
    if (!thread)
        return;
    pthread_mutex_lock(&thread->lock);
    while (thread->busy || !TAILQ_EMPTY(&thread->inbox))
        pthread_cond_wait(&thread->changed, &thread->lock);
}

void moe_engine_let_go(struct moe_engine *engine)
{
    if (engine->thread)
        pthread_mutex_unlock(&engine->thread->lock);
}

bool moe_engine_check(const struct moe_engine *engine, struct moe_error *error)
{
    return !engine->runtime || moe_runtime_check_model(engine->runtime, error);
}

int64_t moe_engine_count(struct moe_engine *engine, enum moe_counter counter)
{
    struct moe_engine_thread *thread = engine->thread;
    if (!thread->started)
        return 0;
    if (counter != MOE_HOST_NANOSECONDS)
        return thread->counts[counter];
    clockid_t clock;
    struct timespec used = {0};
    if (pthread_getcpuclockid(thread->id, &clock) == 0)
        clock_gettime(clock, &used);
    return moe_nanoseconds_of(used);
}
