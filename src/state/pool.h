/* The pages of one kind of state, by number. A page is in one of three conditions:
 *
 *     pinned    some sequence uses the page
 *     cached    none does, but the page is to be kept; the least recently used goes first
 *     free      the page holds nothing
 *
 * Free pages are used again before new ones, so memory is touched only as the load needs it. */
#pragma once

#include <sys/queue.h>

#include "base/arena.h"

struct moe_page {
    int pins;
    bool kept;
    TAILQ_ENTRY(moe_page) link; /* unless the page is pinned */
};

struct moe_pool {
    struct moe_page *pages;
    int count, touched; /* pages from `touched` on have never been used */
    int pinned, cached, free;
    TAILQ_HEAD(moe_page_list, moe_page) free_pages, cached_pages;
};

bool moe_pool_init(struct moe_pool *pool, int count, struct moe_arena *arena,
                   struct moe_error *error);

/* The pages that could be taken. */
static inline int moe_pool_available(const struct moe_pool *pool)
{
    return pool->count - pool->pinned;
}

/* Pins a page that no one uses; one must be available. A page that is still `kept` has been
 * evicted, and the caller must forget what it held. */
int moe_pool_take(struct moe_pool *pool);

void moe_pool_pin(struct moe_pool *pool, int page);
void moe_pool_unpin(struct moe_pool *pool, int page);

/* Whether a page that is pinned or cached is to be kept while no one uses it. */
void moe_pool_keep(struct moe_pool *pool, int page, bool kept);
