/* The prefix cache's tier on disk, over all ranks. Rank 0 has the store, and each rank saves and
 * loads its own layers' part of a page. */
#include "runtime/cluster/cluster.h"
#include "runtime/private.h"
#include "runtime/saver.h"

/* A command's number. Only the first has no answer. */
enum order { SAVE, LOAD, FINISH_SAVES };

struct moe_runtime_disk {
    struct moe_disk disk; /* first, so that the store's calls lead here */
    struct moe_runtime *runtime;
    struct moe_saver *saver;
    /* The other ranks' saves are numbered from 1. */
    int64_t *last_saves[MOE_STATE_KINDS]; /* for each page */
    int64_t ordered, finished;
};

static struct moe_cluster *cluster_of(const struct moe_runtime_disk *own)
{
    return own->runtime->config->model->cluster;
}

static int count_ranks(const struct moe_runtime_disk *own)
{
    return own->runtime->config->ranks;
}

static void order_others(const struct moe_runtime_disk *own, enum order order,
                         const struct moe_saved_page *page)
{
    if (!moe_leads(own->runtime))
        return;
    moe_cluster_command(cluster_of(own), MOE_COMMAND_PAGE, order);
    for (int rank = 1; rank < count_ranks(own); rank++)
        moe_cluster_send(cluster_of(own), rank, page, sizeof *page);
}

static bool others_succeed(const struct moe_runtime_disk *own)
{
    bool all = true;
    for (int rank = 1; moe_leads(own->runtime) && rank < count_ranks(own); rank++) {
        bool ok;
        moe_cluster_receive(cluster_of(own), rank, &ok, sizeof ok);
        all &= ok;
    }
    return all;
}

/* If only another rank lacks the page, loading it fails. */
static bool has(struct moe_disk *disk, const struct moe_saved_page *page)
{
    return moe_saver_has(((struct moe_runtime_disk *)disk)->saver, page);
}

static bool load(struct moe_disk *disk, const struct moe_saved_page *page)
{
    struct moe_runtime_disk *own = (struct moe_runtime_disk *)disk;
    order_others(own, LOAD, page);
    bool ok = moe_saver_load(own->saver, page);
    return others_succeed(own) && ok;
}

static void save(struct moe_disk *disk, const struct moe_saved_page *page)
{
    struct moe_runtime_disk *own = (struct moe_runtime_disk *)disk;
    if (!moe_saver_save(own->saver, page))
        return;
    order_others(own, SAVE, page);
    own->last_saves[page->kind][page->page] = ++own->ordered;
}

static void await_save(struct moe_disk *disk, enum moe_state_kind kind, int page)
{
    struct moe_runtime_disk *own = (struct moe_runtime_disk *)disk;
    moe_saver_await(own->saver, kind, page);
    if (own->last_saves[kind][page] <= own->finished)
        return;
    order_others(own, FINISH_SAVES, &(struct moe_saved_page){0});
    others_succeed(own);
    own->finished = own->ordered;
}

void moe_disk_obey(struct moe_runtime *runtime, int order)
{
    struct moe_runtime_disk *own = runtime->disk;
    struct moe_saved_page page;
    if (!MOE_WITH_MPI)
        return;
    moe_cluster_receive(cluster_of(own), 0, &page, sizeof page);
    if (order == SAVE) {
        moe_saver_save(own->saver, &page);
        return;
    }
    if (order == FINISH_SAVES)
        moe_saver_await_all(own->saver);
    bool ok = order != LOAD || moe_saver_load(own->saver, &page);
    moe_cluster_send(cluster_of(own), 0, &ok, sizeof ok);
}

/* A rank's state depends on how the ranks before it compute. */
void moe_disk_connect(struct moe_runtime *runtime)
{
    struct moe_runtime_disk *own = runtime->disk;
    if (!MOE_WITH_MPI || !own)
        return;
    uint64_t all[MOE_MAX_RANKS], *identity = moe_saver_identity(own->saver);
    moe_cluster_allgather(cluster_of(own), identity, all, sizeof *all);
    *identity = moe_hash(MOE_HASH_START, all, count_ranks(own) * sizeof *all);
}

bool moe_disk_open(struct moe_runtime *runtime, struct moe_error *error)
{
    if (!moe_has(runtime->config, MOE_PREFIXES_ON_DISK))
        return true;
    struct moe_runtime_disk *own = runtime->disk =
        moe_new(&runtime->arena, struct moe_runtime_disk, 1, error);
    if (!own)
        return false;
    *own = (struct moe_runtime_disk){
        .disk = {.has = has, .load = load, .save = save, .await_save = await_save},
        .runtime = runtime};
    for (int kind = 0; kind < MOE_STATE_KINDS; kind++)
        if (!(own->last_saves[kind] =
                  moe_new(&runtime->arena, int64_t, runtime->config->sizes.layout.blocks, error)))
            return false;
    return (own->saver = moe_saver_open(runtime, error));
}

void moe_disk_close(struct moe_runtime *runtime)
{
    if (runtime->disk)
        moe_saver_close(runtime->disk->saver);
}

struct moe_disk *moe_runtime_disk(struct moe_runtime *runtime)
{
    return runtime->disk ? &runtime->disk->disk : NULL;
}
