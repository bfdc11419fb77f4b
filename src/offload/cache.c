#include "offload/cache.h"

#include <stdlib.h>

#include "base/arith.h"
#include "formats/half.h"

/* Both were chosen by replaying a trained model's routing; see doc/offload.md. */
static const double half_life = 16;    /* of frequency, in tokens */
static const float least_gain = 0.05F; /* in frequency, for which an upload is worth making */

/* An expert that has been read ahead is the last to be evicted. */
static float frequency_in(const struct moe_cache *cache, int slot)
{
    int expert = cache->expert_in[slot];
    if (expert == MOE_NO_EXPERT)
        return -1;
    return cache->is_read_ahead[expert] ? INFINITY : cache->frequency[expert];
}

/* A tournament's key has an order in its high 32 bits, and the slot or the expert in its low 32, so
 * the lowest number wins a tie. A frequency is never negative, so it sorts as its bits do. An empty
 * slot comes before all others. */
static void rank_slot(struct moe_cache *cache, int slot)
{
    uint64_t rank =
        frequency_in(cache, slot) < 0 ? 0 : 1 + moe_bits_of_float(frequency_in(cache, slot));
    moe_tournament_set(&cache->least_frequent, slot,
                       cache->is_spared[slot] ? MOE_NO_KEY : rank << 32 | slot);
}

/* Call this after an expert's frequency or slot has changed. */
static void rank_expert(struct moe_cache *cache, int expert)
{
    int slot = cache->slot_of[expert];
    uint64_t rank = ~moe_bits_of_float(cache->frequency[expert]);
    moe_tournament_set(&cache->most_frequent, expert,
                       slot == MOE_NO_SLOT ? rank << 32 | expert : MOE_NO_KEY);
    if (slot != MOE_NO_SLOT)
        rank_slot(cache, slot);
}

/* The winner's number; or -1, which is both MOE_NO_SLOT and MOE_NO_EXPERT. */
static int winner_of(const struct moe_tournament *tree)
{
    return (int32_t)moe_tournament_least(tree);
}

void moe_cache_put(struct moe_cache *cache, int expert, int slot)
{
    int evicted = cache->expert_in[slot];
    if (evicted != MOE_NO_EXPERT) {
        cache->slot_of[evicted] = MOE_NO_SLOT;
        cache->is_read_ahead[evicted] = false;
        rank_expert(cache, evicted);
    }
    cache->expert_in[slot] = expert;
    cache->slot_of[expert] = slot;
    rank_expert(cache, expert);
}

void moe_cache_empty(struct moe_cache *cache)
{
    for (int expert = 0; expert < cache->experts; expert++) {
        cache->slot_of[expert] = MOE_NO_SLOT;
        cache->is_read_ahead[expert] = false;
        rank_expert(cache, expert);
    }
    for (int slot = 0; slot < cache->slots; slot++) {
        cache->expert_in[slot] = MOE_NO_EXPERT;
        cache->arriving[slot] = 0;
        rank_slot(cache, slot);
    }
    cache->prefetching = MOE_NO_EXPERT;
}

bool moe_cache_init(struct moe_cache *cache, int experts, int slots, float frequency,
                    struct moe_arena *arena, struct moe_error *error)
{
    *cache = (struct moe_cache){.experts = experts,
                                .slots = slots,
                                .slot_of = moe_new(arena, int, experts, error),
                                .expert_in = moe_new(arena, int, slots, error),
                                .frequency = moe_new(arena, float, experts, error),
                                .is_read_ahead = moe_new(arena, bool, experts, error),
                                .is_spared = moe_new(arena, bool, slots, error),
                                .spared = moe_new(arena, int, slots, error),
                                .arriving = moe_new(arena, atomic_int, slots, error)};
    if (!cache->slot_of || !cache->expert_in || !cache->frequency || !cache->is_read_ahead ||
        !cache->arriving || !cache->is_spared || !cache->spared ||
        !moe_tournament_init(&cache->least_frequent, slots, arena, error) ||
        !moe_tournament_init(&cache->most_frequent, experts, arena, error))
        return false;
    for (int expert = 0; expert < experts; expert++)
        cache->frequency[expert] = frequency;
    moe_cache_empty(cache);
    for (int slot = 0; slot < slots; slot++)
        moe_cache_put(cache, (int)((int64_t)slot * experts / slots), slot);
    return true;
}

/* The least frequent slot: never that of a prefetch, and `spared` only if there is no other. */
static int slot_to_evict(struct moe_cache *cache, int spared)
{
    int busy =
        cache->prefetching == MOE_NO_EXPERT ? MOE_NO_SLOT : cache->slot_of[cache->prefetching];
    const int left_out[] = {busy, spared};
    for (int i = 0; i < MOE_COUNT(left_out); i++)
        if (left_out[i] != MOE_NO_SLOT)
            moe_tournament_set(&cache->least_frequent, left_out[i], MOE_NO_KEY);
    int slot = winner_of(&cache->least_frequent);
    for (int i = 0; i < MOE_COUNT(left_out); i++)
        if (left_out[i] != MOE_NO_SLOT)
            rank_slot(cache, left_out[i]);
    return slot == MOE_NO_SLOT ? spared : slot;
}

void moe_cache_count_uses(struct moe_cache *cache, const struct moe_visit *visit)
{
    const float negligible = 1e-6F; /* keeps an unused expert's frequency from going subnormal */
    float kept = (float)exp2(-visit->rows / half_life);
    for (int i = visit->first_expert; i < visit->first_expert + visit->experts; i++)
        cache->frequency[i] = fmaxf(cache->frequency[i] * kept, negligible);
    for (const struct moe_demand *it = visit->demands; it < visit->demands + visit->count; it++)
        cache->frequency[it->expert] += (1 - kept) * (float)it->tokens / (float)visit->rows;
    for (int i = visit->first_expert; i < visit->first_expert + visit->experts; i++) {
        cache->is_read_ahead[i] = false;
        rank_expert(cache, i);
    }
}

static int by_way_then_tokens(const void *left, const void *right)
{
    const struct moe_demand *a = left, *b = right;
    if (a->way != b->way)
        return (int)a->way - (int)b->way;
    return a->tokens != b->tokens ? b->tokens - a->tokens : a->expert - b->expert;
}

/* Marks the hits and puts them first. An expert that has no slot gets the way `missing`. */
static void find_hits(const struct moe_cache *cache, const struct moe_visit *visit,
                      enum moe_way missing)
{
    for (struct moe_demand *it = visit->demands; it < visit->demands + visit->count; it++) {
        it->slot = cache->slot_of[it->expert];
        it->way = it->slot != MOE_NO_SLOT ? MOE_HIT : missing;
        it->was_read_ahead = cache->is_read_ahead[it->expert];
        if (it->expert == cache->prefetching)
            it->way = MOE_CPU;
    }
    qsort(visit->demands, visit->count, sizeof *visit->demands, by_way_then_tokens);
}

void moe_cache_hold(struct moe_cache *cache, int first_expert, int experts, int32_t *slots)
{
    if (cache->held_first >= cache->held_end)
        cache->held_first = first_expert;
    cache->held_end = first_expert + experts;
    for (int expert = first_expert; expert < cache->held_end; expert++) {
        int slot = cache->slot_of[expert];
        bool is_there =
            slot != MOE_NO_SLOT && expert != cache->prefetching && !cache->arriving[slot];
        *slots++ = is_there ? slot : MOE_NO_SLOT;
    }
}

void moe_cache_release(struct moe_cache *cache, int end)
{
    cache->held_first = end;
}

/* Tries the first one, two and so on of the demands that may be uploaded. Returns the end of those
 * that are best uploaded, and sets `best` to the time at which the visit then ends. */
static int choose_uploads(const struct moe_visit *visit, struct moe_costs costs, double *best)
{
    double cpu = costs.cpu_busy, gpu = costs.gpu_busy, bus = fmax(costs.bus_busy, costs.staging);
    int end = 0;
    for (const struct moe_demand *it = visit->demands; it < visit->demands + visit->count; it++) {
        end += it->way == MOE_HIT;
        gpu += it->way == MOE_HIT ? it->gpu : 0;
        cpu += it->way == MOE_HIT ? 0 : it->cpu;
    }
    *best = fmax(cpu, gpu);
    for (int i = end; i < visit->count && visit->demands[i].way == MOE_UPLOAD; i++) {
        if (visit->demands[i].cpu <= costs.staging)
            break;
        cpu += costs.staging - visit->demands[i].cpu;
        bus += costs.upload;
        gpu = fmax(gpu, bus) + visit->demands[i].gpu;
        if (fmax(cpu, gpu) < *best) {
            *best = fmax(cpu, gpu);
            end = i + 1;
        }
    }
    return end;
}

/* An upload takes the least frequent slot but the last upload's, so that one expert can arrive
 * while the last one runs. Rare experts thus pass through two slots, and frequent ones stay. */
double moe_cache_assign(struct moe_cache *cache, const struct moe_visit *visit,
                        struct moe_costs costs)
{
    struct moe_demand *demands = visit->demands;
    bool has_room = cache->slots > (cache->prefetching != MOE_NO_EXPERT);
    find_hits(cache, visit, has_room ? MOE_UPLOAD : MOE_CPU);
    moe_cache_count_uses(cache, visit);
    double seconds;
    int end = choose_uploads(visit, costs, &seconds);
    for (int i = 0, slot = MOE_NO_SLOT; i < visit->count; i++)
        if (i >= end) {
            demands[i].way = MOE_CPU;
        } else if (demands[i].way == MOE_UPLOAD) {
            demands[i].slot = slot = slot_to_evict(cache, slot);
            moe_cache_put(cache, demands[i].expert, slot);
        }
    return seconds;
}

void moe_counts_add_visit(struct moe_cache_counts *counts, const struct moe_visit *visit)
{
    for (const struct moe_demand *it = visit->demands; it < visit->demands + visit->count; it++) {
        bool is_hit = it->way == MOE_HIT && !it->was_read_ahead;
        counts->hits += is_hit;
        counts->misses += !is_hit;
    }
}

/* Frequencies may come from a few decoded tokens, so half of a guess is an even share. */
void moe_cache_expect(const struct moe_cache *cache, struct moe_visit *visit)
{
    enum { LEAST_TOKENS = 8 };
    const float *frequency = cache->frequency + visit->first_expert;
    float even = 0;
    for (int i = 0; i < visit->experts; i++)
        even += frequency[i] / (float)visit->experts;
    visit->count = 0;
    for (int i = 0; i < visit->experts; i++) {
        int tokens = (int)lroundf((float)visit->rows * (frequency[i] + even) / 2);
        if (tokens >= LEAST_TOKENS)
            visit->demands[visit->count++] =
                (struct moe_demand){.expert = visit->first_expert + i, .tokens = tokens};
    }
}

static void spare(struct moe_cache *cache, int expert)
{
    int slot = cache->slot_of[expert];
    if (slot == MOE_NO_SLOT || cache->is_spared[slot])
        return;
    cache->is_spared[slot] = true;
    cache->spared[cache->spared_count++] = slot;
    rank_slot(cache, slot);
}

void moe_cache_spare_none(struct moe_cache *cache)
{
    while (cache->spared_count > 0) {
        int slot = cache->spared[--cache->spared_count];
        cache->is_spared[slot] = false;
        rank_slot(cache, slot);
    }
}

void moe_cache_begin_fetching(struct moe_cache *cache, const struct moe_visit *visit)
{
    find_hits(cache, visit, MOE_UPLOAD);
    moe_cache_count_uses(cache, visit);
    for (int i = 0; i < visit->count; i++)
        spare(cache, visit->demands[i].expert);
}

bool moe_cache_fetch(struct moe_cache *cache, int expert)
{
    bool is_missing = cache->slot_of[expert] == MOE_NO_SLOT;
    if (is_missing && cache->spared_count == cache->slots)
        moe_cache_spare_none(cache);
    if (is_missing)
        moe_cache_put(cache, expert, winner_of(&cache->least_frequent));
    spare(cache, expert);
    return is_missing;
}

/* A layer takes at most a quarter of the slots, so that a sweep leaves the frequent experts. */
void moe_cache_read_ahead(struct moe_cache *cache, struct moe_visit *visit,
                          const struct moe_costs *costs, int first_spared)
{
    find_hits(cache, visit, MOE_UPLOAD);
    double seconds;
    int end = costs ? choose_uploads(visit, *costs, &seconds) : visit->count, count = 0;
    for (int expert = first_spared; expert < visit->first_expert + visit->experts; expert++)
        spare(cache, expert);
    for (struct moe_demand *it = visit->demands; it < visit->demands + end; it++) {
        if (it->way != MOE_UPLOAD)
            continue;
        it->slot = slot_to_evict(cache, MOE_NO_SLOT);
        if (count == cache->slots / 4 || it->slot == MOE_NO_SLOT ||
            isinf(frequency_in(cache, it->slot)))
            break;
        cache->is_read_ahead[it->expert] = true;
        moe_cache_put(cache, it->expert, it->slot);
        visit->demands[count++] = *it;
    }
    visit->count = count;
    moe_cache_spare_none(cache);
}

static bool is_held(const struct moe_cache *cache, int slot)
{
    return cache->expert_in[slot] >= cache->held_first && cache->expert_in[slot] < cache->held_end;
}

bool moe_cache_begin_prefetch(struct moe_cache *cache)
{
    int slot = winner_of(&cache->least_frequent), expert = winner_of(&cache->most_frequent);
    if (cache->prefetching != MOE_NO_EXPERT || slot == MOE_NO_SLOT || expert == MOE_NO_EXPERT ||
        is_held(cache, slot) || cache->frequency[expert] <= frequency_in(cache, slot) + least_gain)
        return false;
    cache->prefetching = expert;
    moe_cache_put(cache, expert, slot);
    return true;
}
