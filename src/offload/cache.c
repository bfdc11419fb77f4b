#include "offload/cache.h"

#include <stdlib.h>

#include "base/arith.h"

/* Both were chosen by replaying a trained model's routing; see doc/offload.md. */
static const double half_life = 16;    /* of heat, in tokens */
static const float least_gain = 0.05F; /* in heat, for which an upload is worth making */

void moe_cache_put(struct moe_cache *cache, int expert, int slot)
{
    if (cache->expert_in[slot] != MOE_NO_EXPERT)
        cache->slot_of[cache->expert_in[slot]] = MOE_NO_SLOT;
    cache->expert_in[slot] = expert;
    cache->slot_of[expert] = slot;
}

void moe_cache_empty(struct moe_cache *cache)
{
    for (int expert = 0; expert < cache->experts; expert++)
        cache->slot_of[expert] = MOE_NO_SLOT;
    for (int slot = 0; slot < cache->slots; slot++)
        cache->expert_in[slot] = MOE_NO_EXPERT;
    cache->warming = MOE_NO_EXPERT;
}

bool moe_cache_init(struct moe_cache *cache, int experts, int slots, float heat,
                    struct moe_arena *arena, struct moe_error *error)
{
    *cache = (struct moe_cache){experts, slots, moe_new(arena, int, experts, error),
                                moe_new(arena, int, slots, error),
                                moe_new(arena, float, experts, error)};
    if (!cache->slot_of || !cache->expert_in || !cache->heat)
        return false;
    moe_cache_empty(cache);
    for (int expert = 0; expert < experts; expert++)
        cache->heat[expert] = heat;
    for (int slot = 0; slot < slots; slot++)
        moe_cache_put(cache, (int)((int64_t)slot * experts / slots), slot);
    return true;
}

static float heat_in(const struct moe_cache *cache, int slot)
{
    return cache->expert_in[slot] == MOE_NO_EXPERT ? -1 : cache->heat[cache->expert_in[slot]];
}

/* Never the one that is being warmed, and `spared` only if there is no other. */
static int coldest_slot(const struct moe_cache *cache, int spared)
{
    int busy = cache->warming == MOE_NO_EXPERT ? MOE_NO_SLOT : cache->slot_of[cache->warming];
    int coldest = spared;
    float least = INFINITY;
    for (int slot = 0; slot < cache->slots; slot++)
        if (slot != spared && slot != busy && heat_in(cache, slot) < least) {
            least = heat_in(cache, slot);
            coldest = slot;
        }
    return coldest;
}

static void add_heat(struct moe_cache *cache, const struct moe_visit *visit)
{
    const float negligible = 1e-6F; /* it keeps an unused expert's heat from going subnormal */
    float kept = (float)exp2(-visit->rows / half_life);
    for (int i = visit->first_expert; i < visit->first_expert + visit->experts; i++)
        cache->heat[i] = fmaxf(cache->heat[i] * kept, negligible);
    for (const struct moe_demand *it = visit->demands; it < visit->demands + visit->count; it++)
        cache->heat[it->expert] += (1 - kept) * (float)it->tokens / (float)visit->rows;
}

static int by_way_then_tokens(const void *left, const void *right)
{
    const struct moe_demand *a = left, *b = right;
    if (a->way != b->way)
        return (int)a->way - (int)b->way;
    return a->tokens != b->tokens ? b->tokens - a->tokens : a->expert - b->expert;
}

/* Tries the first one, two and so on of the demands that may be uploaded. Returns the end of those
 * that are best uploaded, and sets when all will then be done. */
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

/* An upload takes the coldest slot but the last upload's, so that one expert can arrive while the
 * last one runs. Cold experts thus pass through two slots, and hot ones stay. */
double moe_cache_assign(struct moe_cache *cache, const struct moe_visit *visit,
                        struct moe_costs costs)
{
    struct moe_demand *demands = visit->demands;
    bool has_room = cache->slots > (cache->warming != MOE_NO_EXPERT);
    add_heat(cache, visit);
    for (struct moe_demand *it = demands; it < demands + visit->count; it++) {
        it->slot = cache->slot_of[it->expert];
        it->way = it->slot != MOE_NO_SLOT ? MOE_HIT : MOE_UPLOAD;
        if (it->expert == cache->warming || !has_room)
            it->way = MOE_CPU;
    }
    qsort(demands, visit->count, sizeof *demands, by_way_then_tokens);
    double seconds;
    int end = choose_uploads(visit, costs, &seconds);
    for (int i = 0, slot = MOE_NO_SLOT; i < visit->count; i++)
        if (i >= end) {
            demands[i].way = MOE_CPU;
        } else if (demands[i].way == MOE_UPLOAD) {
            demands[i].slot = slot = coldest_slot(cache, slot);
            moe_cache_put(cache, demands[i].expert, slot);
        }
    return seconds;
}

bool moe_cache_begin_warming(struct moe_cache *cache)
{
    int slot = coldest_slot(cache, MOE_NO_SLOT);
    if (cache->warming != MOE_NO_EXPERT || slot == MOE_NO_SLOT)
        return false;
    float most = heat_in(cache, slot) + least_gain;
    for (int expert = 0; expert < cache->experts; expert++)
        if (cache->heat[expert] > most && cache->slot_of[expert] == MOE_NO_SLOT) {
            most = cache->heat[expert];
            cache->warming = expert;
        }
    if (cache->warming != MOE_NO_EXPERT)
        moe_cache_put(cache, cache->warming, slot);
    return cache->warming != MOE_NO_EXPERT;
}
