#include "state/sequence.h"

#include <limits.h>
#include <stdlib.h>

#include "state/disk.h"

enum { BLOCK = MOE_PAGE_SIZE };

bool moe_sequence_init(struct moe_sequence *sequence, int longest, struct moe_error *error)
{
    *sequence = (struct moe_sequence){
        .table = moe_calloc(moe_blocks_for(longest), sizeof *sequence->table, error),
        .digests = moe_calloc(moe_blocks_for(longest), sizeof *sequence->digests, error)};
    return sequence->table && sequence->digests;
}

void moe_sequence_free(struct moe_sequence *sequence)
{
    free(sequence->tokens.ids);
    free(sequence->table);
    free(sequence->digests);
}

/* As moe_store_first_needed, with a window's slack. */
static int first_to_hold(const struct moe_store *store, enum moe_state_kind kind, int position)
{
    return moe_store_first_needed(store, kind,
                                  position - (kind == MOE_WINDOWED ? store->layout.slack : 0));
}

static struct moe_block_key key_of(const struct moe_store *store,
                                   const struct moe_sequence *sequence, int index, int length)
{
    if (index == 0)
        return (struct moe_block_key){.prefix = MOE_EMPTY_PREFIX,
                                      .tokens = sequence->tokens.ids,
                                      .length = length,
                                      .salt = sequence->salt};
    uint64_t prefix = store->prefixes->blocks[sequence->table[index - 1].of[MOE_PAGED]].id;
    return (struct moe_block_key){
        .prefix = prefix, .tokens = sequence->tokens.ids + index * BLOCK, .length = length};
}

static struct moe_block_pages block_alone(int block)
{
    return (struct moe_block_pages){.of = {block, MOE_NO_PAGE, MOE_NO_PAGE}};
}

static void add_blocks(struct moe_store *store, struct moe_sequence *sequence, int length)
{
    while (sequence->blocks < moe_blocks_for(length))
        sequence->table[sequence->blocks++] = block_alone(moe_store_take(store, MOE_PAGED));
}

/* From the back, so that a block is evicted before those that lead to it. */
static void shorten(struct moe_store *store, struct moe_sequence *sequence, int length)
{
    for (; sequence->blocks > moe_blocks_for(length); sequence->blocks--)
        for (int kind = 0; kind < MOE_STATE_KINDS; kind++)
            moe_store_let_go(store, kind, &sequence->table[sequence->blocks - 1].of[kind]);
    sequence->computed = sequence->scheduled = length;
    for (int kind = 0; kind < MOE_STATE_KINDS; kind++)
        sequence->first_held[kind] = moe_min(sequence->first_held[kind], length / BLOCK);
}

/* Whether the table has all the pages from which to go on at `position`. */
static bool can_resume(const struct moe_store *store, const struct moe_sequence *sequence,
                       int position)
{
    moe_each_attached_kind (kind, store)
        for (int i = moe_blocks_for(position) - 1;
             i >= moe_store_first_needed(store, kind, position); i--)
            if (sequence->table[i].of[kind] == MOE_NO_PAGE)
                return false;
    return true;
}

static void let_go_before(struct moe_store *store, struct moe_sequence *sequence,
                          enum moe_state_kind kind, int block)
{
    while (sequence->first_held[kind] < block)
        moe_store_let_go(store, kind, &sequence->table[sequence->first_held[kind]++].of[kind]);
}

static void attach_pages(struct moe_store *store, struct moe_sequence *sequence,
                         enum moe_state_kind kind, int first, int end)
{
    for (int i = first; i < end; i++)
        if (sequence->table[i].of[kind] != MOE_NO_PAGE)
            moe_store_attach(store, sequence->table[i].of[MOE_PAGED], kind,
                             sequence->table[i].of[kind]);
    if (store->disk)
        moe_disk_save(store, sequence, kind, first, end);
}

/* ---- Taking from the cache ---- */

/* Returns how many of the first `most` tokens are cached, and notes their pages in the table,
 * unpinned. */
static int match(const struct moe_store *store, struct moe_sequence *sequence, int most)
{
    int matched = 0;
    while (matched < most && matched % BLOCK == 0) {
        struct moe_block_key key =
            key_of(store, sequence, matched / BLOCK, moe_min(most - matched, BLOCK));
        int block = moe_prefixes_find(store->prefixes, key, sequence->overwrites);
        if (block == MOE_NO_BLOCK)
            break;
        struct moe_block_pages *pages = &sequence->table[matched / BLOCK];
        *pages = block_alone(block);
        moe_each_attached_kind (kind, store)
            pages->of[kind] = store->page_of_block[kind][block];
        int length = store->prefixes->blocks[block].length;
        if (length > key.length) /* the summary covers tokens that this sequence lacks */
            pages->of[MOE_RECURRENT] = MOE_NO_PAGE;
        matched += moe_min(length, key.length);
    }
    return matched;
}

static void pin_matched(struct moe_store *store, struct moe_sequence *sequence, int length)
{
    sequence->blocks = moe_blocks_for(length);
    sequence->computed = sequence->scheduled = length;
    for (int kind = 0; kind < MOE_STATE_KINDS; kind++) {
        sequence->first_held[kind] = first_to_hold(store, kind, length);
        for (int i = 0; i < sequence->blocks; i++) {
            int32_t *page = &sequence->table[i].of[kind];
            if (i < sequence->first_held[kind])
                *page = MOE_NO_PAGE;
            if (*page != MOE_NO_PAGE)
                moe_pool_pin(&store->pools[kind], *page);
        }
    }
    if (length % BLOCK) /* the last block is about to be written */
        moe_store_uncache(store, sequence->table[length / BLOCK].of[MOE_PAGED]);
}

/* Goes on from as far as the disk allows. Saving what is there already marks it as used, and
 * mends what the disk has lost. */
static void take_from_disk(struct moe_store *store, struct moe_sequence *sequence, int reusable)
{
    moe_disk_begin(sequence);
    moe_disk_save(store, sequence, MOE_PAGED, 0, sequence->blocks);
    struct moe_found found = moe_disk_load(store, sequence, reusable);
    sequence->checkpoints[0] = moe_max(sequence->checkpoints[0], found.matched);
    if (found.loaded) {
        moe_each_attached_kind (kind, store)
            let_go_before(store, sequence, kind, moe_store_first_needed(store, kind, found.loaded));
        sequence->scheduled = found.loaded;
        moe_sequence_commit(store, sequence, found.loaded - sequence->computed);
    }
    moe_each_attached_kind (kind, store)
        attach_pages(store, sequence, kind, sequence->first_held[kind], sequence->computed / BLOCK);
    sequence->reused = sequence->computed / BLOCK;
}

bool moe_sequence_acquire(struct moe_store *store, struct moe_sequence *sequence, int reusable,
                          int spare)
{
    const struct moe_pool *blocks = &store->pools[MOE_PAGED];
    int count = (int)sequence->tokens.count;
    int matched = store->prefixes ? match(store, sequence, reusable) : 0, length = matched;
    while (!can_resume(store, sequence, length))
        length = (length - 1) / BLOCK * BLOCK;
    int needed = moe_blocks_for(count);
    for (int i = 0; i < moe_blocks_for(length); i++)
        needed -= blocks->pages[sequence->table[i].of[MOE_PAGED]].pins > 0;
    if (needed + spare > moe_pool_available(blocks))
        return false;
    pin_matched(store, sequence, length);
    add_blocks(store, sequence, count);
    sequence->checkpoints[0] = matched / BLOCK * BLOCK;
    sequence->checkpoints[1] =
        store->prefixes ? moe_max(count - MOE_CHECKPOINT_MARGIN, 0) / BLOCK * BLOCK : 0;
    if (store->disk)
        take_from_disk(store, sequence, reusable);
    return true;
}

/* ---- Batches ---- */

/* The first position after `position` at which the sequence is to leave a checkpoint, or INT_MAX.
 */
static int next_checkpoint(const struct moe_sequence *sequence, int position)
{
    int last = sequence->checkpoints[1] / MOE_CHECKPOINT_INTERVAL;
    int interval =
        moe_max(position / MOE_CHECKPOINT_INTERVAL + 1, last + 1 - MOE_INTERVAL_CHECKPOINTS);
    int next = interval <= last ? interval * MOE_CHECKPOINT_INTERVAL : INT_MAX;
    for (int i = 0; i < MOE_COUNT(sequence->checkpoints); i++)
        if (sequence->checkpoints[i] > position)
            next = moe_min(next, sequence->checkpoints[i]);
    return next;
}

int moe_sequence_next_rows(const struct moe_store *store, const struct moe_sequence *sequence)
{
    int end = (int)sequence->tokens.count;
    if (store->layout.pages[MOE_RECURRENT])
        end = moe_min(end, next_checkpoint(sequence, sequence->scheduled));
    return end - sequence->scheduled;
}

/* The first block whose page of a kind is written by the segment that ends at `end`. */
static int first_written(const struct moe_sequence *sequence, enum moe_state_kind kind, int end)
{
    return (kind == MOE_RECURRENT ? end - 1 : sequence->scheduled) / BLOCK;
}

/* The window's first block, with its slack, once a segment that ends at `end` is scheduled. */
static int window_start(const struct moe_store *store, const struct moe_sequence *sequence, int end)
{
    return moe_min(moe_store_first_needed(store, MOE_WINDOWED, sequence->scheduled),
                   first_to_hold(store, MOE_WINDOWED, end));
}

/* A page that has left the window may still be read by a chunk in flight, so no other sequence can
 * have it yet. But this one can, as in a ring: its next chunk comes after that one in every layer.
 */
static bool can_recycle(const struct moe_store *store, const struct moe_sequence *sequence,
                        int block)
{
    int page = sequence->table[block].of[MOE_WINDOWED];
    int at = next_checkpoint(sequence, moe_max(sequence->computed, block * BLOCK));
    if (at < INT_MAX && block >= moe_store_first_needed(store, MOE_WINDOWED, at))
        return false;
    const struct moe_page *pages = store->pools[MOE_WINDOWED].pages;
    return page != MOE_NO_PAGE && pages[page].pins == 1 && !pages[page].kept;
}

static bool has_room(const struct moe_store *store, const struct moe_sequence *sequence,
                     enum moe_state_kind kind, int end)
{
    int needed = 0;
    for (int i = first_written(sequence, kind, end); i < moe_blocks_for(end); i++)
        needed += i >= sequence->blocks || sequence->table[i].of[kind] == MOE_NO_PAGE;
    for (int i = sequence->first_held[kind];
         kind == MOE_WINDOWED && i < window_start(store, sequence, end); i++)
        needed -= can_recycle(store, sequence, i);
    return needed <= moe_pool_available(&store->pools[kind]);
}

static int take_page(struct moe_store *store, struct moe_sequence *sequence,
                     enum moe_state_kind kind, int end)
{
    for (int i = sequence->first_held[kind];
         kind == MOE_WINDOWED && i < window_start(store, sequence, end); i++)
        if (can_recycle(store, sequence, i)) {
            int page = sequence->table[i].of[kind];
            sequence->table[i].of[kind] = MOE_NO_PAGE;
            return page;
        }
    return moe_store_take(store, kind);
}

/* A page that a segment is to write may hold what the disk has yet to save. */
static void await_saves(const struct moe_store *store, const struct moe_sequence *sequence, int end)
{
    for (int kind = 0; kind < MOE_STATE_KINDS; kind++)
        for (int i = first_written(sequence, kind, end); i < moe_blocks_for(end); i++)
            if (sequence->table[i].of[kind] != MOE_NO_PAGE)
                store->disk->await_save(store->disk, kind, sequence->table[i].of[kind]);
}

bool moe_sequence_schedule(struct moe_store *store, struct moe_sequence *sequence, int rows)
{
    int end = sequence->scheduled + rows;
    if (sequence->scheduled == sequence->computed && store->layout.pages[MOE_WINDOWED])
        let_go_before(store, sequence, MOE_WINDOWED, window_start(store, sequence, end));
    bool fits = has_room(store, sequence, MOE_PAGED, end);
    moe_each_attached_kind (kind, store)
        fits = fits && has_room(store, sequence, kind, end);
    if (!fits)
        return false;
    add_blocks(store, sequence, end);
    moe_each_attached_kind (kind, store)
        for (int i = first_written(sequence, kind, end); i < moe_blocks_for(end); i++)
            if (sequence->table[i].of[kind] == MOE_NO_PAGE)
                sequence->table[i].of[kind] = take_page(store, sequence, kind, end);
    if (store->disk)
        await_saves(store, sequence, end);
    sequence->scheduled = end;
    return true;
}

int moe_sequence_room_for_draft(const struct moe_store *store, const struct moe_sequence *sequence)
{
    if (!store->layout.pages[MOE_RECURRENT])
        return INT_MAX;
    return moe_min(MOE_JOURNAL_ROWS, BLOCK - (sequence->scheduled - 1) % BLOCK) - 1;
}

void moe_sequence_write_tables(const struct moe_store *store, const struct moe_sequence *sequence,
                               int start, struct moe_segment *segment, struct moe_batch *batch)
{
    int32_t *pages = moe_batch_pages(batch);
    for (int kind = 0; kind < MOE_STATE_KINDS; kind++) {
        int first = moe_store_first_needed(store, kind, start);
        segment->tables[kind] = batch->pages - first;
        for (int i = first; store->layout.pages[kind] && i < moe_blocks_for(sequence->scheduled);
             i++)
            pages[batch->pages++] = sequence->table[i].of[kind];
    }
}

/* ---- Giving to the cache ---- */

static void cache_block(struct moe_store *store, const struct moe_sequence *sequence, int index,
                        int length)
{
    moe_store_cache(store, sequence->table[index].of[MOE_PAGED],
                    key_of(store, sequence, index, length));
}

void moe_sequence_commit(struct moe_store *store, struct moe_sequence *sequence, int rows)
{
    int start = sequence->computed, end = sequence->computed += rows;
    for (int i = start / BLOCK; store->prefixes && i < end / BLOCK; i++)
        cache_block(store, sequence, i, BLOCK);
    if (store->disk)
        moe_disk_save(store, sequence, MOE_PAGED, start / BLOCK, end / BLOCK);
    moe_each_attached_kind (kind, store) {
        for (int at = start; (at = next_checkpoint(sequence, at)) <= end;)
            attach_pages(store, sequence, kind, moe_store_first_needed(store, kind, at),
                         at / BLOCK);
        let_go_before(store, sequence, kind, first_to_hold(store, kind, end));
    }
}

void moe_sequence_release(struct moe_store *store, struct moe_sequence *sequence)
{
    int length = sequence->computed;
    /* Every block, since another sequence's copy may have taken over from one, and been evicted. */
    for (int i = 0; store->prefixes && i < moe_blocks_for(length); i++)
        cache_block(store, sequence, i, moe_min(length - i * BLOCK, BLOCK));
    /* A segment that failed may have left recurrent state half written. */
    moe_each_attached_kind (kind, store)
        if (store->prefixes && (kind != MOE_RECURRENT || sequence->scheduled == length))
            attach_pages(store, sequence, kind, sequence->first_held[kind], moe_blocks_for(length));
    shorten(store, sequence, 0);
}

void moe_sequence_take_back(struct moe_store *store, struct moe_sequence *sequence)
{
    shorten(store, sequence, sequence->computed);
}
