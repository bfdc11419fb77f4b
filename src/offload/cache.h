/* The expert cache's policy: where each expert in use runs, and which ones a GPU or the RAM keeps.
 * The policy reads no clock and touches no device: its choices follow from given costs and the
 * cache's state.
 *
 * An expert's *frequency* is the share of recent tokens that chose it, so it counts both how often
 * and how lately. A batch of `rows`, of which `tokens` choose the expert, changes it so:
 *
 *     kept = 2 ^ (-rows / half_life)
 *     frequency = kept * frequency + (1 - kept) * tokens / rows */
#pragma once

#include <stdatomic.h>

#include "offload/tournament.h"

/* An expert counts once for each batch that uses it. */
struct moe_cache_counts {
    uint64_t hits, misses, uploaded_bytes; /* of a GPU's cache */
    struct {
        uint64_t hits, misses, read_bytes;
    } paging; /* of the cache in RAM */
};

enum { MOE_NO_SLOT = -1, MOE_NO_EXPERT = -1 };

/* Experts are numbered through all the layers that share the cache. */
struct moe_cache {
    int experts, slots;
    int *slot_of, *expert_in;
    float *frequency;
    bool *is_read_ahead;  /* for each expert: it has its slot for a visit that is yet to come */
    atomic_int *arriving; /* for each slot: its uploads that are under way. Any thread may count */
    int prefetching;      /* the expert that has a slot, but has not arrived in it */
    int held_first, held_end; /* the experts that a GPU may be reading, which no prefetch evicts */
    bool *is_spared;          /* for each slot: see moe_cache_fetch */
    int *spared, spared_count;
    /* So that no choice has to look at every expert: */
    struct moe_tournament least_frequent; /* of the slots */
    struct moe_tournament most_frequent;  /* of the experts that have no slot */
};

/* The cache starts full, of experts that are spread evenly over all. `frequency` is an even share.
 */
bool moe_cache_init(struct moe_cache *cache, int experts, int slots, float frequency,
                    struct moe_arena *arena, struct moe_error *error);

void moe_cache_empty(struct moe_cache *cache);

/* Evicts what the slot held. */
void moe_cache_put(struct moe_cache *cache, int expert, int slot);

/* One expert in use. */
struct moe_demand {
    int expert, tokens;
    double cpu, gpu; /* the seconds that the expert would take on each */
    /* For the policy to set: */
    enum moe_way { MOE_HIT, MOE_UPLOAD, MOE_CPU } way;
    int slot;            /* unless the expert runs on the CPU */
    bool was_read_ahead; /* so its way is that of a hit, but it counts as a miss */
};

/* One batch in one layer. */
struct moe_visit {
    int first_expert, experts, rows;
    struct moe_demand *demands;
    int count;
};

/* In seconds. */
struct moe_costs {
    double upload, staging;              /* of one expert: on the bus, and before that on the CPU */
    double cpu_busy, gpu_busy, bus_busy; /* with earlier work */
};

/* Chooses each demand's way, for the earliest end, and returns that time. Sorts the demands into
 * the order in which they must take their slots: the hits, then the uploads, then the CPU's. */
double moe_cache_assign(struct moe_cache *cache, const struct moe_visit *visit,
                        struct moe_costs costs);

/* A large batch uses nearly every expert, so a layer's can be uploaded while the layer before it
 * runs. `moe_cache_expect` lists the demands that are all but certain, and the caller fills in
 * their times. `moe_cache_read_ahead` then gives slots to those that are best uploaded, and leaves
 * only them in the visit. It evicts no expert from `first_spared` to the end of that layer. With no
 * `costs`, every miss is worth a slot. */
void moe_cache_expect(const struct moe_cache *cache, struct moe_visit *visit);
void moe_cache_read_ahead(struct moe_cache *cache, struct moe_visit *visit,
                          const struct moe_costs *costs, int first_spared);

/* For a cache in which every miss must get a slot, in place of moe_cache_assign. Beginning counts
 * the visit's uses, and marks its hits. Fetching returns whether the expert was missing, and has
 * now taken the least frequent slot. The hits and what has been fetched are *spared*, until no
 * other slot is left or the caller spares none. */
void moe_cache_begin_fetching(struct moe_cache *cache, const struct moe_visit *visit);
bool moe_cache_fetch(struct moe_cache *cache, int expert);
void moe_cache_spare_none(struct moe_cache *cache);

/* Adds a visit's hits and misses to `counts`, once it has been assigned. */
void moe_counts_add_visit(struct moe_cache_counts *counts, const struct moe_visit *visit);

/* For a visit that uploads nothing, in place of moe_cache_assign. Before the routing is known,
 * `moe_cache_hold` lists the slots of all of a layer's experts, or MOE_NO_SLOT, and holds them
 * along with any that are held. Layers must come in order. After the visit, its uses are counted.
 */
void moe_cache_hold(struct moe_cache *cache, int first_expert, int experts, int32_t *slots);
void moe_cache_count_uses(struct moe_cache *cache, const struct moe_visit *visit);

/* Lets go of the held experts before `end`. */
void moe_cache_release(struct moe_cache *cache, int end);

/* Gives a slot to the most frequent missing expert, if that repays an upload. The expert becomes
 * `prefetching`, and is a miss until the caller clears that field. */
bool moe_cache_begin_prefetch(struct moe_cache *cache);

static inline void moe_counts_add(struct moe_cache_counts *total, struct moe_cache_counts more)
{
    total->hits += more.hits;
    total->misses += more.misses;
    total->uploaded_bytes += more.uploaded_bytes;
    total->paging.hits += more.paging.hits;
    total->paging.misses += more.paging.misses;
    total->paging.read_bytes += more.paging.read_bytes;
}
