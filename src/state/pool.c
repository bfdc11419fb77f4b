#include "state/pool.h"

#include <assert.h>

bool moe_pool_init(struct moe_pool *pool, int count, struct moe_arena *arena,
                   struct moe_error *error)
{
    *pool =
        (struct moe_pool){.pages = moe_new(arena, struct moe_page, count, error), .count = count};
    TAILQ_INIT(&pool->free_pages);
    TAILQ_INIT(&pool->cached_pages);
    return pool->pages != NULL;
}

static void put_away(struct moe_pool *pool, struct moe_page *page)
{
    pool->cached += page->kept;
    pool->free += !page->kept;
    if (page->kept)
        TAILQ_INSERT_TAIL(&pool->cached_pages, page, link);
    else
        TAILQ_INSERT_HEAD(&pool->free_pages, page, link);
}

static void take_out(struct moe_pool *pool, struct moe_page *page)
{
    struct moe_page_list *list = page->kept ? &pool->cached_pages : &pool->free_pages;
    pool->cached -= page->kept;
    pool->free -= !page->kept;
    TAILQ_REMOVE(list, page, link);
}

int moe_pool_take(struct moe_pool *pool)
{
    assert(moe_pool_available(pool) > 0);
    if (TAILQ_EMPTY(&pool->free_pages) && pool->touched < pool->count)
        put_away(pool, &pool->pages[pool->touched++]);
    const struct moe_page_list *list =
        TAILQ_EMPTY(&pool->free_pages) ? &pool->cached_pages : &pool->free_pages;
    int page = (int)(TAILQ_FIRST(list) - pool->pages);
    moe_pool_pin(pool, page);
    return page;
}

void moe_pool_pin(struct moe_pool *pool, int page)
{
    if (pool->pages[page].pins++ > 0)
        return;
    take_out(pool, &pool->pages[page]);
    pool->pinned++;
}

void moe_pool_unpin(struct moe_pool *pool, int page)
{
    assert(pool->pages[page].pins > 0);
    if (--pool->pages[page].pins > 0)
        return;
    put_away(pool, &pool->pages[page]);
    pool->pinned--;
}

void moe_pool_keep(struct moe_pool *pool, int page, bool kept)
{
    struct moe_page *own = &pool->pages[page];
    if (own->pins == 0)
        take_out(pool, own);
    own->kept = kept;
    if (own->pins == 0)
        put_away(pool, own);
}
