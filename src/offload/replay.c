/* Plays a recorded routing to the cache's policy, on a simulated clock, and to three rivals. Each
 * starts with its memory full, and that first load is not counted. */
#include "base/arith.h"
#include "offload/cache.h"
#include "offload/routing.h"

enum { OURS, WHOLE_LAYERS, LRU, OPTIMUM };
enum { LAYER_MICROSECONDS = 50 }; /* a guess at what launches and the trip to the host take */

struct playing {
    const struct moe_recording *recording;
    const struct moe_speeds *speeds;
    bool pages;
    struct moe_cache cache;
    struct moe_cache_counts *counts; /* for each phase */
    struct moe_demand *demands;
    double now, prefetch_at; /* when the expert that is being prefetched will have arrived */
    double read_ahead_at;    /* likewise for those that have been read ahead */
    int64_t *keys;           /* for each expert; a rival evicts the one with the largest */
    int64_t *next_uses;      /* for each use: the next visit in decode that has its expert */
};

static struct moe_work work_of(const struct moe_recording *recording, int expert)
{
    const struct moe_routed_layer *layer = recording->layers;
    while (expert >= layer->first_expert + layer->experts)
        layer++;
    return layer->expert;
}

static struct moe_costs costs_of(const struct playing *work, struct moe_work expert)
{
    return (struct moe_costs){.upload = expert.bytes / work->speeds->bus_bytes,
                              .staging = moe_cpu_seconds(work->speeds, expert, 1)};
}

/* One core stages a packet, and then the bus carries it. */
static void prefetch_until(struct playing *work, double moment, enum moe_phase phase)
{
    struct moe_cache *cache = &work->cache;
    double start = cache->prefetching == MOE_NO_EXPERT ? work->now : work->prefetch_at;
    while (start <= moment) {
        cache->prefetching = MOE_NO_EXPERT;
        if (!moe_cache_begin_prefetch(cache))
            return;
        struct moe_work expert = work_of(work->recording, cache->prefetching);
        double one_core =
            fmin(work->speeds->cpu_bytes, moe_guess_speeds((struct moe_speeds){0}, 1).cpu_bytes);
        start = work->prefetch_at = start + expert.bytes / one_core + costs_of(work, expert).upload;
        work->counts[phase].uploaded_bytes += (uint64_t)expert.bytes;
    }
}

static void predict_times(const struct playing *work, const struct moe_visit *visit)
{
    struct moe_work expert = work_of(work->recording, visit->first_expert);
    for (struct moe_demand *it = visit->demands; it < visit->demands + visit->count; it++) {
        it->cpu = moe_cpu_seconds(work->speeds, expert, it->tokens);
        it->gpu = moe_gpu_seconds(work->speeds, expert, it->tokens);
    }
}

/* Returns the time that they take on the bus, which a prefetch has to wait. */
static double count_uploads(struct playing *work, const struct moe_visit *visit,
                            enum moe_phase phase)
{
    struct moe_work expert = work_of(work->recording, visit->first_expert);
    int uploads = 0;
    for (int i = 0; i < visit->count; i++)
        uploads += visit->demands[i].way == MOE_UPLOAD;
    double seconds = uploads * costs_of(work, expert).upload;
    work->counts[phase].uploaded_bytes += uploads * (uint64_t)expert.bytes;
    work->prefetch_at += seconds;
    return seconds;
}

static double read_ahead(struct playing *work, const struct moe_routed_visit *visit)
{
    const struct moe_routed_layer *layer = &work->recording->layers[visit->layer],
                                  *next = layer + 1;
    if (visit->layer + 1 == work->recording->layer_count)
        return 0;
    struct moe_visit expected = {.first_expert = next->first_expert,
                                 .experts = next->experts,
                                 .rows = visit->rows,
                                 .demands = work->demands};
    moe_cache_expect(&work->cache, &expected);
    predict_times(work, &expected);
    struct moe_costs costs = costs_of(work, next->expert);
    moe_cache_read_ahead(&work->cache, &expected, work->pages ? NULL : &costs, layer->first_expert);
    return count_uploads(work, &expected, visit->phase);
}

static struct moe_visit list_demands(const struct playing *work,
                                     const struct moe_routed_visit *visit)
{
    const struct moe_routed_layer *layer = &work->recording->layers[visit->layer];
    struct moe_visit asked = {.first_expert = layer->first_expert,
                              .experts = layer->experts,
                              .rows = visit->rows,
                              .demands = work->demands};
    for (size_t i = visit->first_use; i < visit->end_use; i++) {
        struct moe_expert_use use = work->recording->uses.items[i];
        asked.demands[asked.count++] =
            (struct moe_demand){.expert = use.expert, .tokens = use.tokens};
    }
    return asked;
}

/* Every miss is read, so no clock is needed. */
static void play_paging(struct playing *work, const struct moe_routed_visit *visit)
{
    struct moe_visit asked = list_demands(work, visit);
    moe_cache_begin_fetching(&work->cache, &asked);
    moe_counts_add_visit(&work->counts[visit->phase], &asked);
    count_uploads(work, &asked, visit->phase);
    for (int i = 0; work->cache.slots > 0 && i < asked.count; i++)
        moe_cache_fetch(&work->cache, asked.demands[i].expert);
    read_ahead(work, visit);
    moe_cache_spare_none(&work->cache);
}

static void play_ours(struct playing *work, const struct moe_routed_visit *visit)
{
    const struct moe_routed_layer *layer = &work->recording->layers[visit->layer];
    struct moe_visit asked = list_demands(work, visit);
    predict_times(work, &asked);
    struct moe_costs costs = costs_of(work, layer->expert);
    costs.gpu_busy = costs.bus_busy = fmax(work->read_ahead_at - work->now, 0);
    double seconds = moe_cache_assign(&work->cache, &asked, costs);
    moe_counts_add_visit(&work->counts[visit->phase], &asked);
    work->read_ahead_at = work->now + costs.bus_busy + count_uploads(work, &asked, visit->phase);
    work->read_ahead_at += read_ahead(work, visit);
    seconds += moe_gpu_seconds(work->speeds, layer->rest, visit->rows) + 1e-6 * LAYER_MICROSECONDS;
    prefetch_until(work, work->now + seconds, visit->phase);
    work->now += seconds;
}

static void count_transfers(struct playing *work, const struct moe_routed_visit *visit,
                            size_t experts)
{
    work->counts[visit->phase].uploaded_bytes +=
        experts * (uint64_t)work->recording->layers[visit->layer].expert.bytes;
}

static void play_whole_layers(struct playing *work, const struct moe_routed_visit *visit)
{
    const struct moe_routed_layer *layer = &work->recording->layers[visit->layer];
    struct moe_cache_counts *counts = &work->counts[visit->phase];
    size_t uses = visit->end_use - visit->first_use;
    size_t misses = layer->first_expert + layer->experts <= work->cache.slots ? 0 : uses;
    counts->hits += uses - misses;
    counts->misses += misses;
    if (work->pages)
        count_transfers(work, visit, misses);
}

/* A visit's hits count before its misses evict anything. */
static void play_rival(struct playing *work, const struct moe_routed_visit *visit, int policy)
{
    const struct moe_expert_use *uses = work->recording->uses.items;
    struct moe_cache *cache = &work->cache;
    struct moe_cache_counts *counts = &work->counts[visit->phase];
    int missing = 0, uploads = 0;
    for (size_t i = visit->first_use; i < visit->end_use; i++) {
        work->keys[uses[i].expert] = policy == LRU ? -1 - (int64_t)i : work->next_uses[i];
        if (cache->slot_of[uses[i].expert] == MOE_NO_SLOT)
            work->demands[missing++].expert = uses[i].expert;
    }
    counts->hits += visit->end_use - visit->first_use - missing;
    counts->misses += missing;
    for (int i = 0; cache->slots > 0 && i < missing; i++) {
        int expert = work->demands[i].expert, victim = 0;
        for (int slot = 1; slot < cache->slots; slot++)
            if (work->keys[cache->expert_in[slot]] > work->keys[cache->expert_in[victim]])
                victim = slot;
        if (policy == OPTIMUM && work->keys[expert] >= work->keys[cache->expert_in[victim]])
            continue;
        moe_cache_put(cache, expert, victim);
        uploads++;
    }
    count_transfers(work, visit, work->pages ? missing : uploads);
}

/* Leaves each expert's first use as its key. */
static void look_ahead(struct playing *work)
{
    const struct moe_recording *recording = work->recording;
    for (int expert = 0; expert < recording->experts; expert++)
        work->keys[expert] = INT64_MAX;
    for (size_t at = recording->visits.count; at-- > 0;) {
        const struct moe_routed_visit *visit = &recording->visits.items[at];
        for (size_t i = visit->first_use; i < visit->end_use; i++) {
            work->next_uses[i] = work->keys[recording->uses.items[i].expert];
            if (visit->phase == MOE_DECODE)
                work->keys[recording->uses.items[i].expert] = (int64_t)at;
        }
    }
}

static bool play(struct playing work, int policy, int slots, struct moe_error *error)
{
    const struct moe_recording *recording = work.recording;
    int chosen = 0;
    for (int i = 0; i < recording->layer_count; i++)
        chosen += recording->layers[i].top_k;
    struct moe_arena arena = {0};
    bool ok = (work.demands = moe_new(&arena, struct moe_demand, recording->experts, error)) &&
              (work.keys = moe_new(&arena, int64_t, recording->experts, error)) &&
              (work.next_uses = moe_new(&arena, int64_t, recording->uses.count, error)) &&
              moe_cache_init(&work.cache, recording->experts, slots,
                             (float)chosen / (float)recording->experts, &arena, error);
    if (ok && policy == OPTIMUM)
        look_ahead(&work);
    for (size_t i = 0; ok && i < recording->visits.count; i++) {
        if (policy == OURS && work.pages)
            play_paging(&work, &recording->visits.items[i]);
        else if (policy == OURS)
            play_ours(&work, &recording->visits.items[i]);
        else if (policy == WHOLE_LAYERS)
            play_whole_layers(&work, &recording->visits.items[i]);
        else
            play_rival(&work, &recording->visits.items[i], policy);
        ok = !moe_interrupted() || moe_fail(error, "interrupted");
    }
    moe_arena_free(&arena);
    return ok;
}

bool moe_recording_replay(const struct moe_recording *recording, const struct moe_speeds *speeds,
                          struct moe_replay *replay, struct moe_error *error)
{
    static const char *const names[MOE_REPLAYED_POLICIES] = {[OURS] = "moe-sched",
                                                             [WHOLE_LAYERS] = "whole layers",
                                                             [LRU] = "LRU",
                                                             [OPTIMUM] = "optimum"};
    if (!(replay->share >= 0 && replay->share <= 1))
        return moe_fail_usage(error, "the resident share must be from 0 to 100%%, not %g%%",
                              100 * replay->share);
    *replay = (struct moe_replay){.share = replay->share,
                                  .pages = replay->pages,
                                  .slots = (int)lround(replay->share * recording->experts)};
    for (int policy = 0; policy < MOE_REPLAYED_POLICIES; policy++) {
        replay->policies[policy].name = names[policy];
        struct playing work = {.recording = recording,
                               .speeds = speeds,
                               .pages = replay->pages,
                               .counts = replay->policies[policy].phases};
        if (!play(work, policy, replay->slots, error))
            return false;
    }
    return true;
}
