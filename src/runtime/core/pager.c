#include "runtime/core/pager.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plan/footprint.h"

_Static_assert((int)MOE_MAX_WEIGHTS <= (int)MOE_MOST_EXTENTS, "each weight is an extent");

/* `lock` guards `cache`, `demands` and `counts`. The reader's thread alone writes `last_end`, and
 * `failure` before it sets `spoiled`. */
struct moe_pager {
    pthread_mutex_t lock;
    struct moe_cache cache;
    struct moe_demand *demands; /* room for a stage's experts */
    struct moe_cache_counts counts[MOE_PHASES];
    char *memory;
    size_t slot_bytes;
    struct moe_data **handles;
    int *first_experts;         /* for each node, in the cache's numbering */
    int *nodes;                 /* for each expert */
    int most_experts;           /* of a stage */
    struct moe_source *sources; /* for each shard */
    int source_count;
    struct moe_reader *reader;
    int64_t last_end;
    int failure; /* see struct moe_read */
    atomic_bool spoiled;
};

static struct moe_pager *pager_of(const struct moe_call *call)
{
    return call->set->runtime->pager;
}

/* ---- Where an expert lies. A slot has each of its matrices, from the start of the file's block in
 * which that begins. ---- */

struct paged_matrix {
    int weight;
    struct moe_extent_read extent;
    const void *in_slot;
};

static int list_matrices(const struct moe_call *call, int expert, int slot,
                         struct paged_matrix matrices[MOE_MAX_WEIGHTS])
{
    const struct moe_pager *pager = pager_of(call);
    const struct moe_file *model = call->set->plan->network->model;
    char *to = pager->memory + slot * pager->slot_bytes;
    int count = 0;
    for (int i = 0; i < MOE_MAX_WEIGHTS; i++) {
        const struct moe_weight *weight = &moe_call_node(call)->stage.weights[i];
        size_t bytes = moe_paged_bytes(model, weight);
        if (bytes == 0)
            continue;
        struct moe_file_place place = moe_file_locate(
            model, moe_tensor_row(&weight->matrix, (size_t)expert * weight->matrix.rows));
        size_t into = place.offset % MOE_READ_ALIGNMENT;
        matrices[count++] = (struct paged_matrix){.weight = i,
                                                  .extent = {.source = pager->sources[place.shard],
                                                             .offset = (off_t)(place.offset - into),
                                                             .bytes = into + bytes,
                                                             .to = to},
                                                  .in_slot = to + into};
        to += moe_paged_room(bytes);
    }
    return count;
}

bool moe_paged_matrices_init(struct moe_paged_matrices *matrices, struct moe_runtime *runtime,
                             struct moe_error *error)
{
    for (int i = 0; runtime->pager && i < MOE_MAX_WEIGHTS; i++)
        if (!(matrices->of[i] =
                  moe_new(&runtime->arena, const void *, runtime->pager->most_experts, error)))
            return false;
    return true;
}

void moe_paged_matrices_set(const struct moe_paged_matrices *matrices, const struct moe_call *call,
                            int expert, int slot)
{
    struct paged_matrix own[MOE_MAX_WEIGHTS];
    for (int i = 0, count = list_matrices(call, expert, slot, own); i < count; i++)
        matrices->of[own[i].weight][expert] = own[i].in_slot;
}

void moe_paged_matrices_use(const struct moe_paged_matrices *matrices, const struct moe_call *call,
                            struct moe_stage *stage)
{
    for (int i = 0; i < MOE_MAX_WEIGHTS; i++)
        if (moe_paged_bytes(call->set->plan->network->model, &stage->weights[i]))
            stage->weights[i].matrix.matrices = matrices->of[i];
}

struct moe_data *const *moe_pager_handles(const struct moe_runtime *runtime)
{
    return runtime->pager->handles;
}

/* ---- A read ---- */

/* The argument of the task that stands for the read, which runs nowhere and is kept from ending. */
struct read_task {
    struct moe_call call; /* with the expert and the slot */
    struct moe_read read;
    struct starpu_task *task;
    int bytes;
    int64_t start;
};

static void spoil(struct moe_pager *pager, int failure)
{
    if (pager->spoiled)
        return;
    pager->failure = failure;
    pager->spoiled = true;
}

/* Many reads are under way at once, so each is recorded from the end of the one before. The row
 * then shows when the disk was busy. */
static void record(const struct read_task *own)
{
    struct moe_pager *pager = pager_of(&own->call);
    struct moe_task_record task = {
        .start = own->start > pager->last_end ? own->start : pager->last_end,
        .end = moe_nanoseconds(),
        .batch = own->call.batch,
        .stage = own->call.node,
        .worker = (int)starpu_worker_get_count(),
        .transfer = {.bytes = own->bytes, .expert = own->call.part.expert, .is_read = true}};
    task.worked[MOE_SUBSTAGE_MAIN] = task.end - task.start;
    pager->last_end = task.end;
    moe_task_log_add(&own->call.set->runtime->logs[task.worker], task);
}

static void end_read(struct moe_read *read)
{
    struct read_task *own = (struct read_task *)((char *)read - offsetof(struct read_task, read));
    struct moe_pager *pager = pager_of(&own->call);
    if (read->failure)
        spoil(pager, read->failure);
    if (own->call.set->is_recorded)
        record(own);
    pager->cache.arriving[own->call.slot]--;
    starpu_task_end_dep_release(own->task);
}

struct start_task {
    struct moe_call call;
    struct read_task *read;
};

/* A read goes on even after a failure, since the cache already counts on it. */
static void start_read(void *buffers[], void *argument)
{
    (void)buffers;
    struct read_task *own = ((struct start_task *)argument)->read;
    own->start = moe_nanoseconds();
    moe_reader_start(pager_of(&own->call)->reader, &own->read);
}

static struct starpu_codelet start_codelet = {
    .name = "read", .cpu_funcs = {start_read}, .nbuffers = STARPU_VARIABLE_NBUFFERS};

static struct starpu_codelet arrival_codelet = {
    .name = "arrival", .where = STARPU_NOWHERE, .nbuffers = STARPU_VARIABLE_NBUFFERS};

/* The start outranks the experts, or the disk would idle while they run. The reader's thread cannot
 * end that task itself, since some of StarPU's policies want a worker to. */
static bool submit_tasks(const struct read_task *read)
{
    const struct moe_data *slot = pager_of(&read->call)->handles[read->call.slot];
    struct starpu_task *arrival = moe_task_of_call(&read->call, sizeof *read, &arrival_codelet, 1);
    if (!arrival)
        return false;
    struct start_task argument = {.call = read->call, .read = arrival->cl_arg};
    argument.read->task = arrival;
    moe_task_attach(arrival, slot, STARPU_W);
    starpu_task_end_dep_add(arrival, 1);
    struct starpu_task *start =
        moe_task_of_call(&argument.call, sizeof argument, &start_codelet, 1);
    moe_task_attach(start, slot, STARPU_W);
    if (start)
        start->priority++;
    if (moe_task_try_submit(start))
        return moe_task_try_submit(arrival); /* which needs no worker, and so is never refused */
    starpu_task_destroy(arrival);
    return false;
}

static void submit_read(const struct moe_call *call, int expert, int slot)
{
    struct moe_pager *pager = pager_of(call);
    struct read_task own = {.call = *call, .read.on_end = end_read};
    own.call.part.expert = expert;
    own.call.slot = slot;
    struct paged_matrix matrices[MOE_MAX_WEIGHTS];
    if ((own.read.count = list_matrices(call, expert, slot, matrices)) == 0)
        return;
    for (int i = 0; i < own.read.count; i++) {
        own.read.extents[i] = matrices[i].extent;
        own.bytes += (int)matrices[i].extent.bytes;
    }
    pager->counts[moe_buffer_set_phase(call->set)].paging.read_bytes += own.bytes;
    pager->cache.arriving[slot]++;
    if (!submit_tasks(&own))
        pager->spoiled = true;
}

/* ---- Fetching ---- */

void moe_pager_lock(const struct moe_call *call)
{
    if (moe_is_paged(call))
        pthread_mutex_lock(&pager_of(call)->lock);
}

void moe_pager_unlock(const struct moe_call *call)
{
    if (!moe_is_paged(call))
        return;
    moe_cache_spare_none(&pager_of(call)->cache);
    pthread_mutex_unlock(&pager_of(call)->lock);
}

static struct moe_visit visit_of(const struct moe_call *call)
{
    return (struct moe_visit){.first_expert = pager_of(call)->first_experts[call->node],
                              .experts = moe_groups_shape(&moe_call_node(call)->stage).width,
                              .rows = call->rows,
                              .demands = pager_of(call)->demands};
}

void moe_pager_visit(const struct moe_call *call, const struct moe_demand *experts, int count)
{
    struct moe_pager *pager = pager_of(call);
    struct moe_visit visit = visit_of(call);
    for (const struct moe_demand *it = experts; it < experts + count; it++)
        visit.demands[visit.count++] =
            (struct moe_demand){.expert = visit.first_expert + it->expert, .tokens = it->tokens};
    moe_cache_begin_fetching(&pager->cache, &visit);
    struct moe_cache_counts found = {0}, *counts = &pager->counts[moe_buffer_set_phase(call->set)];
    moe_counts_add_visit(&found, &visit);
    counts->paging.hits += found.hits;
    counts->paging.misses += found.misses;
    for (int i = 0; !call->set->plan->schedule.overlap && count <= pager->cache.slots && i < count;
         i++)
        moe_pager_fetch(call, experts[i].expert);
}

bool moe_pager_is_ready(const struct moe_call *call, int expert)
{
    const struct moe_pager *pager = pager_of(call);
    int slot = pager->cache.slot_of[pager->first_experts[call->node] + expert];
    return slot != MOE_NO_SLOT &&
           (!call->set->plan->schedule.overlap || !pager->cache.arriving[slot]);
}

int moe_pager_fetch(const struct moe_call *call, int expert)
{
    struct moe_pager *pager = pager_of(call);
    int number = pager->first_experts[call->node] + expert;
    if (moe_cache_fetch(&pager->cache, number))
        submit_read(call, expert, pager->cache.slot_of[number]);
    return pager->cache.slot_of[number];
}

void moe_pager_read_ahead(const struct moe_call *call)
{
    struct moe_pager *pager = pager_of(call);
    struct moe_visit own = visit_of(call);
    if (!call->set->plan->schedule.overlap ||
        own.first_expert + own.experts == pager->cache.experts)
        return;
    struct moe_call next = *call;
    next.node = pager->nodes[own.first_expert + own.experts];
    next.rows = moe_call_rows(&next);
    struct moe_visit visit = visit_of(&next);
    moe_cache_expect(&pager->cache, &visit);
    if (visit.count == 0 || moe_call_device(&next).cached) /* a GPU has many of those */
        return;
    moe_cache_read_ahead(&pager->cache, &visit, NULL, own.first_expert);
    for (const struct moe_demand *it = visit.demands; it < visit.demands + visit.count; it++)
        submit_read(&next, it->expert - visit.first_expert, it->slot);
}

/* ---- The pager's life ---- */

static bool number_experts(struct moe_runtime *runtime, struct moe_error *error)
{
    struct moe_pager *pager = runtime->pager;
    const struct moe_plan *plan = runtime->config->plans;
    const struct moe_memory *memory = &runtime->config->memory;
    struct moe_arena *arena = &runtime->arena;
    if (!(pager->first_experts = moe_new(arena, int, plan->network->count, error)) ||
        !(pager->nodes = moe_new(arena, int, memory->paged_experts, error)))
        return false;
    int experts = 0, chosen = 0;
    for (int node = 0; node < plan->network->count; node++) {
        if (!moe_host_has_experts(plan, node))
            continue;
        struct moe_shape groups = moe_groups_shape(&plan->network->nodes[node].stage);
        pager->first_experts[node] = experts;
        pager->most_experts = moe_max(pager->most_experts, groups.width);
        chosen += groups.top_k;
        for (int i = 0; i < groups.width; i++)
            pager->nodes[experts++] = node;
    }
    if (!(pager->demands = moe_new(arena, struct moe_demand, pager->most_experts, error)) ||
        !moe_cache_init(&pager->cache, experts, memory->slots, (float)chosen / (float)experts,
                        arena, error))
        return false;
    moe_cache_empty(&pager->cache);
    return true;
}

/* The slots take no RAM until they are first filled. */
static bool add_slots(struct moe_runtime *runtime, struct moe_error *error)
{
    struct moe_pager *pager = runtime->pager;
    int slots = pager->cache.slots;
    struct moe_buffer all = {.bytes = slots * pager->slot_bytes, .holders = 1U << MOE_HOST};
    const struct moe_data *memory = moe_data_add(runtime, all, false, error);
    if (!memory || !(pager->handles = moe_new(&runtime->arena, struct moe_data *, slots, error)))
        return false;
    pager->memory = memory->memory[MOE_HOST];
    madvise(pager->memory, all.bytes, MADV_DONTFORK); /* a fork must not meet a direct read */
    for (int slot = 0; slot < slots; slot++)
        if (!(pager->handles[slot] = moe_data_add_order(runtime, error)))
            return false;
    return true;
}

static bool open_sources(struct moe_runtime *runtime, struct moe_error *error)
{
    struct moe_pager *pager = runtime->pager;
    const struct moe_file *first = runtime->config->network->model;
    int shards = 0;
    for (const struct moe_file *file = first; file; file = file->next_shard)
        shards++;
    if (!(pager->sources = moe_new(&runtime->arena, struct moe_source, shards, error)))
        return false;
    for (const struct moe_file *file = first; file; file = file->next_shard) {
        if (!moe_source_open(&pager->sources[pager->source_count], file->mapping.descriptor, error))
            return moe_fail_in(error, "%s", file->path);
        pager->source_count++;
    }
    return true;
}

bool moe_pager_open(struct moe_runtime *runtime, struct moe_error *error)
{
    const struct moe_memory *memory = &runtime->config->memory;
    if (memory->slots == 0)
        return true;
    struct moe_pager *pager = runtime->pager = moe_new(&runtime->arena, struct moe_pager, 1, error);
    if (!pager)
        return false;
    *pager =
        (struct moe_pager){.lock = PTHREAD_MUTEX_INITIALIZER, .slot_bytes = memory->slot_bytes};
    return number_experts(runtime, error) && add_slots(runtime, error) &&
           open_sources(runtime, error) && (pager->reader = moe_reader_open(error));
}

void moe_pager_close(struct moe_runtime *runtime)
{
    struct moe_pager *pager = runtime->pager;
    if (!pager)
        return;
    moe_reader_close(pager->reader);
    for (int i = 0; i < pager->source_count; i++)
        close(pager->sources[i].descriptor);
}

bool moe_pager_check(const struct moe_runtime *runtime, struct moe_error *error)
{
    const struct moe_pager *pager = runtime->pager;
    if (!pager || !pager->spoiled)
        return true;
    if (pager->failure == MOE_SHORT_READ)
        return moe_fail(error, "cannot read an expert: the file ends before it does");
    return moe_fail(error, "cannot read an expert: %s",
                    strerror(pager->failure ? pager->failure : ENOMEM));
}

bool moe_pager_drain(struct moe_runtime *runtime)
{
    struct moe_pager *pager = runtime->pager;
    if (!pager || !atomic_exchange(&pager->spoiled, false))
        return false;
    pager->failure = 0;
    moe_cache_empty(&pager->cache);
    return true;
}

void moe_pager_take_counts(struct moe_runtime *runtime, enum moe_phase phase,
                           struct moe_cache_counts *total)
{
    if (!runtime->pager)
        return;
    moe_counts_add(total, runtime->pager->counts[phase]);
    runtime->pager->counts[phase] = (struct moe_cache_counts){0};
}
