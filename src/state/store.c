#include "state/store.h"

enum { CHECKPOINTS_A_SEQUENCE = 2 }; /* that have room even while all sequences run */

/* Only the paged pool can run out. The other two hold all that the running sequences can pin, and
 * some checkpoints besides:
 *
 *     windowed    for each sequence, its window with its slack, and its checkpoints' windows; the
 *                 chunks in flight; the checkpoints at one prompt's intervals
 *     recurrent   for each sequence, the page that it reads, the one that it writes, and its
 *                 checkpoints; one for each chunk in flight, and for each of those intervals
 *
 * No pool needs more pages than there are blocks, since a block has at most one of each kind. */
struct moe_state_layout moe_state_layout_for(struct moe_state_demand demand)
{
    struct moe_state_layout layout = {.blocks = moe_blocks_for(demand.context),
                                      .window = moe_min(demand.window, demand.context),
                                      .slack = MOE_LEAST_SLACK};
    if (demand.sequences == 1) /* a later prompt can go on from anywhere in the last chunk */
        layout.slack = moe_max(layout.slack, demand.chunk_rows);
    /* Any span may start and end within a block. A sequence that is prefilled holds its chunk in
     * place of its slack. */
    int64_t held = moe_blocks_for(layout.window + layout.slack) + 1,
            checkpoint = moe_blocks_for(layout.window) + 1;
    int64_t prefilling = moe_blocks_for(moe_max(demand.chunk_rows - layout.slack, 0));
    /* The windows of neighbouring intervals may overlap. */
    int64_t intervals = demand.prefix_cache ? moe_min(demand.context / MOE_CHECKPOINT_INTERVAL,
                                                      MOE_INTERVAL_CHECKPOINTS)
                                            : 0;
    int64_t each_interval = moe_blocks_for(moe_min(layout.window, MOE_CHECKPOINT_INTERVAL));
    const int64_t needed[MOE_STATE_KINDS] = {
        [MOE_PAGED] = layout.blocks,
        [MOE_WINDOWED] = demand.sequences * (held + CHECKPOINTS_A_SEQUENCE * checkpoint) +
                         moe_min(demand.chunks, demand.sequences) * prefilling +
                         intervals * each_interval,
        [MOE_RECURRENT] =
            demand.sequences * (2 + CHECKPOINTS_A_SEQUENCE) + demand.chunks + intervals,
    };
    for (int kind = 0; kind < MOE_STATE_KINDS; kind++)
        if (demand.kinds[kind])
            layout.pages[kind] = needed[kind] < layout.blocks ? (int)needed[kind] : layout.blocks;
    return layout;
}

bool moe_store_init(struct moe_store *store, struct moe_state_layout layout, bool prefix_cache,
                    struct moe_arena *arena, struct moe_error *error)
{
    *store = (struct moe_store){.layout = layout};
    moe_each_attached_kind (kind, store)
        if (!moe_pool_init(&store->pools[kind], layout.pages[kind], arena, error) ||
            !(store->page_of_block[kind] = moe_new(arena, int32_t, layout.blocks, error)) ||
            !(store->block_of_page[kind] = moe_new(arena, int32_t, layout.pages[kind], error)))
            return false;
    return moe_pool_init(&store->pools[MOE_PAGED], layout.blocks, arena, error) &&
           (!prefix_cache || (store->prefixes = moe_prefixes_make(layout.blocks, arena, error)));
}

bool moe_store_is_idle(const struct moe_store *store)
{
    for (const struct moe_pool *it = store->pools; it < store->pools + MOE_STATE_KINDS; it++)
        if (it->pinned > 0 || it->free + it->cached != it->touched)
            return false;
    return true;
}

static void detach(struct moe_store *store, enum moe_state_kind kind, int page)
{
    store->page_of_block[kind][store->block_of_page[kind][page]] = MOE_NO_PAGE;
    moe_pool_keep(&store->pools[kind], page, false);
}

int moe_store_take(struct moe_store *store, enum moe_state_kind kind)
{
    int page = moe_pool_take(&store->pools[kind]);
    bool evicts = store->pools[kind].pages[page].kept;
    if (evicts && kind == MOE_PAGED)
        moe_store_uncache(store, page);
    else if (evicts)
        detach(store, kind, page);
    return page;
}

void moe_store_let_go(struct moe_store *store, enum moe_state_kind kind, int32_t *page)
{
    if (*page != MOE_NO_PAGE)
        moe_pool_unpin(&store->pools[kind], *page);
    *page = MOE_NO_PAGE;
}

/* Two sequences may compute the same block. The copy that is cached last takes over. */
void moe_store_cache(struct moe_store *store, int block, struct moe_block_key key)
{
    bool was_cached = store->pools[MOE_PAGED].pages[block].kept;
    if (was_cached && moe_prefixes_find(store->prefixes, key, false) == block)
        return;
    if (was_cached) /* after a prefix that has since been evicted, and cached anew */
        moe_prefixes_remove(store->prefixes, block);
    int twin = moe_prefixes_add(store->prefixes, block, key);
    moe_pool_keep(&store->pools[MOE_PAGED], block, true);
    moe_each_attached_kind (kind, store) {
        int theirs = twin == MOE_NO_BLOCK ? MOE_NO_PAGE : store->page_of_block[kind][twin];
        if (!was_cached)
            store->page_of_block[kind][block] = MOE_NO_PAGE;
        if (theirs != MOE_NO_PAGE && store->page_of_block[kind][block] == MOE_NO_PAGE)
            moe_store_attach(store, block, kind, theirs);
        else if (theirs != MOE_NO_PAGE)
            detach(store, kind, theirs);
    }
    if (twin != MOE_NO_BLOCK)
        moe_pool_keep(&store->pools[MOE_PAGED], twin, false);
}

void moe_store_uncache(struct moe_store *store, int block)
{
    moe_prefixes_remove(store->prefixes, block);
    moe_pool_keep(&store->pools[MOE_PAGED], block, false);
    moe_each_attached_kind (kind, store)
        if (store->page_of_block[kind][block] != MOE_NO_PAGE)
            detach(store, kind, store->page_of_block[kind][block]);
}

void moe_store_attach(struct moe_store *store, int block, enum moe_state_kind kind, int page)
{
    if (!store->pools[MOE_PAGED].pages[block].kept ||
        store->page_of_block[kind][block] != MOE_NO_PAGE)
        return;
    store->page_of_block[kind][block] = page;
    store->block_of_page[kind][page] = block;
    moe_pool_keep(&store->pools[kind], page, true);
}
