/* The state of all sequences: a pool of pages for each kind, and the prefix cache. The store is
 * plain data, and holds only numbers of pages; the runtime has the memory.
 *
 * Every block of a sequence has a page of the MOE_PAGED pool, even in a model with no such state.
 * That page's number is the block's number too. A cached block may also have pages of the other
 * kinds *attached*. Together, the attached pages from which a sequence can go on are a
 * *checkpoint*. A window lies in pages, and not in one buffer for each sequence, so that a
 * checkpoint needs no copy. */
#pragma once

#include "base/arith.h"
#include "state/pool.h"
#include "state/prefixes.h"

/* A checkpoint lies at least this many tokens before the end of a prompt, since a later prompt that
 * repeats it may end differently: a chat format closes the last message, for example. */
enum { MOE_CHECKPOINT_MARGIN = 16 };

/* A window's pages are held back to that checkpoint, which lies at the start of a block. */
enum { MOE_LEAST_SLACK = MOE_CHECKPOINT_MARGIN + MOE_PAGE_SIZE };

/* A prompt also leaves a checkpoint at each of its last few multiples of the interval. A later
 * prompt that changes anything there goes back less than one interval. */
enum { MOE_CHECKPOINT_INTERVAL = 512, MOE_INTERVAL_CHECKPOINTS = 8 };

/* What the pools must serve. */
struct moe_state_demand {
    bool kinds[MOE_STATE_KINDS]; /* that the model has */
    int window;                  /* the model's longest */
    int context;                 /* positions of all sequences together */
    int sequences;               /* that run at once */
    int chunk_rows, chunks;      /* of prompts, in flight together */
    bool prefix_cache;
};

struct moe_state_layout {
    int blocks;
    int pages[MOE_STATE_KINDS]; /* 0 for a kind that the model lacks */
    int window;
    int slack; /* positions before its window whose pages a sequence holds on to */
};

struct moe_state_layout moe_state_layout_for(struct moe_state_demand demand);

struct moe_store {
    struct moe_state_layout layout;
    struct moe_pool pools[MOE_STATE_KINDS];
    struct moe_prefixes *prefixes; /* NULL without a prefix cache */
    struct moe_disk *disk;         /* its tier on disk, or NULL; the caller sets this */
    /* For the kinds after MOE_PAGED. These hold only for a block that is cached, and a page that is
     * kept. */
    int32_t *page_of_block[MOE_STATE_KINDS], *block_of_page[MOE_STATE_KINDS];
};

bool moe_store_init(struct moe_store *store, struct moe_state_layout layout, bool prefix_cache,
                    struct moe_arena *arena, struct moe_error *error);

/* Whether the free and the cached pages add up to all, as they must while no sequence has any. */
bool moe_store_is_idle(const struct moe_store *store);

/* For the kinds after MOE_PAGED that the model has. */
#define moe_each_attached_kind(kind, store)                                                        \
    for (int(kind) = MOE_PAGED + 1; (kind) < MOE_STATE_KINDS; (kind)++)                            \
        if ((store)->layout.pages[kind] > 0)

static inline int moe_blocks_for(int positions)
{
    return moe_ceil_div(positions, MOE_PAGE_SIZE);
}

/* The first block whose page of a kind is read by a segment that starts at `position`. */
static inline int moe_store_first_needed(const struct moe_store *store, enum moe_state_kind kind,
                                         int position)
{
    int reach = kind == MOE_WINDOWED ? store->layout.window - 1 : 1;
    return kind == MOE_PAGED ? 0 : moe_max(position - reach, 0) / MOE_PAGE_SIZE;
}

/* Unpins any page in an entry of a block table, and clears the entry. */
void moe_store_let_go(struct moe_store *store, enum moe_state_kind kind, int32_t *page);

/* Pins a free page, or else evicts the least recently used. One must be available. */
int moe_store_take(struct moe_store *store, enum moe_state_kind kind);

/* Puts a pinned block in the prefix cache, or takes one out, with the pages that are attached. */
void moe_store_cache(struct moe_store *store, int block, struct moe_block_key key);
void moe_store_uncache(struct moe_store *store, int block);

/* Attaches a page that is pinned or kept, unless the block has one of that kind or is no longer
 * cached. */
void moe_store_attach(struct moe_store *store, int block, enum moe_state_kind kind, int page);
