#include "runtime/saver.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "disk/folder.h"
#include "runtime/core/data.h"
#include "runtime/gpu/gpu.h"

/* One for each page of the pools. It is in the list from its saving until it has been written. */
struct save {
    struct moe_saved_page page;
    bool is_listed;
    TAILQ_ENTRY(save) link;
};

/* `lock` guards the saves, `list` and `closing`, and `changed` is signalled when those change. */
struct moe_saver {
    const struct moe_runtime *runtime;
    struct moe_arena arena;
    struct moe_folder folder;
    uint64_t identity;
    size_t bytes[MOE_STATE_KINDS]; /* of a page */
    char *loaded, *written;        /* room for a page, for the host and for the thread */
    struct save *saves[MOE_STATE_KINDS];
    TAILQ_HEAD(, save) list;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    bool started, closing;
};

/* ---- A page's bytes ---- */

/* A node's share of a page, which is 0 unless it has state of that kind on this rank. */
static size_t share_of(const struct moe_saver *saver, int node, enum moe_state_kind kind)
{
    const struct moe_plan *plan = saver->runtime->config->plans;
    const struct moe_node *own = &plan->network->nodes[node];
    if (!saver->runtime->states[node] || own->source->op->state(&own->stage).kind != kind)
        return 0;
    return moe_plan_state_bytes(plan, node) / plan->limits.pages[kind];
}

enum direction { TO_POOL, FROM_POOL };

static bool copy(const struct moe_saver *saver, const struct moe_saved_page *page, char *bytes,
                 enum direction direction, struct moe_error *error)
{
    const struct moe_runtime *runtime = saver->runtime;
    const struct moe_plan *plan = runtime->config->plans;
    for (int node = 0; node < plan->network->count; node++) {
        size_t share = share_of(saver, node, page->kind);
        if (share == 0)
            continue;
        int device = plan->nodes[node].device.id;
        char *in_pool = (char *)runtime->states[node]->memory[device] + page->page * share;
        struct moe_gpu *gpu = runtime->gpus[device];
        bool ok = true;
        if (moe_is_gpu(device) && direction == TO_POOL)
            ok = moe_gpu_copy_in(gpu, in_pool, bytes, share, error);
        else if (moe_is_gpu(device))
            ok = moe_gpu_copy_out(gpu, bytes, in_pool, share, error);
        else if (direction == TO_POOL)
            memcpy(in_pool, bytes, share);
        else
            memcpy(bytes, in_pool, share);
        if (!ok)
            return false;
        bytes += share;
    }
    return true;
}

static bool find_entry(const struct moe_saver *saver, const struct moe_saved_page *page,
                       struct moe_entry *entry, struct moe_error *error)
{
    const uint64_t facts[] = {saver->identity, saver->runtime->config->machine.ranks.own,
                              page->block, page->kind};
    struct moe_salt key = page->prefix;
    if (!moe_salt_add(&key, facts, sizeof facts, error))
        return false;
    _Static_assert(sizeof entry->key == sizeof key.bytes, "a key is a digest");
    memcpy(entry->key, key.bytes, sizeof entry->key);
    entry->bytes = saver->bytes[page->kind];
    return true;
}

/* ---- Loading ---- */

bool moe_saver_has(const struct moe_saver *saver, const struct moe_saved_page *page)
{
    struct moe_entry entry;
    struct moe_error ignored;
    return find_entry(saver, page, &entry, &ignored) && moe_folder_has(&saver->folder, &entry);
}

bool moe_saver_load(struct moe_saver *saver, const struct moe_saved_page *page)
{
    struct moe_entry entry;
    struct moe_error ignored;
    moe_saver_await(saver, page->kind, page->page);
    return !moe_interrupted() && find_entry(saver, page, &entry, &ignored) &&
           moe_folder_read(&saver->folder, &entry, saver->loaded) &&
           copy(saver, page, saver->loaded, TO_POOL, &ignored);
}

/* ---- Saving ---- */

/* Within its second, a later block counts as older, since it is of no use without those before. */
static bool write_page(struct moe_saver *saver, const struct moe_saved_page *page,
                       struct moe_error *error)
{
    const struct timespec used = {.tv_sec = page->used, .tv_nsec = 999999999 - 100L * page->block};
    _Static_assert(MOE_MAX_CONTEXT / MOE_PAGE_SIZE < 10000000, "no block leaves its second");
    struct moe_entry entry;
    if (!find_entry(saver, page, &entry, error))
        return false;
    return (!page->was_computed && moe_folder_touch(&saver->folder, &entry, used)) ||
           (copy(saver, page, saver->written, FROM_POOL, error) &&
            moe_folder_write(&saver->folder, &entry, saver->written, used, error));
}

static void *write_pages(void *argument)
{
    struct moe_saver *saver = argument;
    bool has_warned = false;
    pthread_mutex_lock(&saver->lock);
    while (!saver->closing || !TAILQ_EMPTY(&saver->list)) {
        struct save *next = TAILQ_FIRST(&saver->list);
        if (!next) {
            pthread_cond_wait(&saver->changed, &saver->lock);
            continue;
        }
        struct moe_saved_page page = next->page;
        pthread_mutex_unlock(&saver->lock);
        struct moe_error error;
        if (!moe_interrupted() && !write_page(saver, &page, &error) && !has_warned) {
            moe_warn("a prefix was not saved: %s", error.message);
            has_warned = true;
        }
        pthread_mutex_lock(&saver->lock);
        TAILQ_REMOVE(&saver->list, next, link);
        next->is_listed = false;
        pthread_cond_broadcast(&saver->changed);
    }
    pthread_mutex_unlock(&saver->lock);
    return NULL;
}

bool moe_saver_save(struct moe_saver *saver, const struct moe_saved_page *page)
{
    struct save *save = &saver->saves[page->kind][page->page];
    pthread_mutex_lock(&saver->lock);
    bool is_new =
        save->page.used != page->used || !moe_same_salt(&save->page.prefix, &page->prefix);
    save->page = *page;
    if (is_new && !save->is_listed) {
        save->is_listed = true;
        TAILQ_INSERT_TAIL(&saver->list, save, link);
        pthread_cond_broadcast(&saver->changed);
    }
    pthread_mutex_unlock(&saver->lock);
    return is_new;
}

void moe_saver_await(struct moe_saver *saver, enum moe_state_kind kind, int page)
{
    pthread_mutex_lock(&saver->lock);
    while (saver->saves[kind][page].is_listed)
        pthread_cond_wait(&saver->changed, &saver->lock);
    pthread_mutex_unlock(&saver->lock);
}

void moe_saver_await_all(struct moe_saver *saver)
{
    pthread_mutex_lock(&saver->lock);
    while (!TAILQ_EMPTY(&saver->list))
        pthread_cond_wait(&saver->changed, &saver->lock);
    pthread_mutex_unlock(&saver->lock);
}

/* ---- Opening ---- */

static bool allocate(struct moe_saver *saver, struct moe_error *error)
{
    const struct moe_config *config = saver->runtime->config;
    size_t largest = 1;
    for (int kind = 0; kind < MOE_STATE_KINDS; kind++) {
        for (int node = 0; node < config->network->count; node++)
            saver->bytes[kind] += share_of(saver, node, kind);
        largest = saver->bytes[kind] > largest ? saver->bytes[kind] : largest;
        if (!(saver->saves[kind] =
                  moe_new(&saver->arena, struct save, config->sizes.layout.blocks, error)))
            return false;
    }
    return (saver->loaded = moe_new(&saver->arena, char, largest, error)) &&
           (saver->written = moe_new(&saver->arena, char, largest, error));
}

static bool start(struct moe_saver *saver, struct moe_error *error)
{
    int status = pthread_create(&saver->thread, NULL, write_pages, saver);
    saver->started = status == 0;
    return saver->started ||
           moe_fail(error, "cannot start the thread that saves prefixes: %s", strerror(status));
}

struct moe_saver *moe_saver_open(const struct moe_runtime *runtime, struct moe_error *error)
{
    const struct moe_session_options *options = &runtime->config->settings.options;
    struct moe_saver *saver = moe_calloc(1, sizeof *saver, error);
    if (!saver)
        return NULL;
    *saver = (struct moe_saver){
        .runtime = runtime, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&saver->list);
    if (moe_folder_open(&saver->folder, options->cache_dir, options->cache_size, error) &&
        moe_config_identify(runtime->config, &saver->identity, error) && allocate(saver, error) &&
        start(saver, error))
        return saver;
    moe_saver_close(saver);
    return NULL;
}

uint64_t *moe_saver_identity(struct moe_saver *saver)
{
    return &saver->identity;
}

void moe_saver_close(struct moe_saver *saver)
{
    if (!saver)
        return;
    pthread_mutex_lock(&saver->lock);
    saver->closing = true;
    pthread_cond_broadcast(&saver->changed);
    pthread_mutex_unlock(&saver->lock);
    if (saver->started)
        pthread_join(saver->thread, NULL);
    moe_folder_close(&saver->folder);
    moe_arena_free(&saver->arena);
    free(saver);
}
