#include "state/disk.h"

#include <time.h>

enum { BLOCK = MOE_PAGE_SIZE };

void moe_disk_begin(struct moe_sequence *sequence)
{
    sequence->digested = 0;
    sequence->reused = sequence->blocks;
    sequence->admitted = time(NULL);
}

/* Fails only if memory has run out, which then costs a miss. */
static bool describe(struct moe_sequence *sequence, enum moe_state_kind kind, int block,
                     struct moe_saved_page *page)
{
    struct moe_error ignored;
    for (int i = sequence->digested; i <= block; i = ++sequence->digested) {
        sequence->digests[i] = i ? sequence->digests[i - 1] : sequence->salt;
        if (!moe_salt_add(&sequence->digests[i], sequence->tokens.ids + (size_t)i * BLOCK,
                          BLOCK * sizeof *sequence->tokens.ids, &ignored))
            return false;
    }
    *page = (struct moe_saved_page){.prefix = sequence->digests[block],
                                    .block = block,
                                    .kind = kind,
                                    .page = sequence->table[block].of[kind],
                                    .was_computed = block >= sequence->reused,
                                    .used = sequence->admitted};
    return true;
}

void moe_disk_save(struct moe_store *store, struct moe_sequence *sequence, enum moe_state_kind kind,
                   int first, int end)
{
    struct moe_saved_page page;
    for (int i = first; i < moe_min(end, sequence->computed / BLOCK); i++)
        if (sequence->table[i].of[kind] != MOE_NO_PAGE && describe(sequence, kind, i, &page))
            store->disk->save(store->disk, &page);
}

/* ---- Loading ---- */

struct loading {
    struct moe_store *store;
    struct moe_sequence *sequence;
    int first; /* the first block that is not computed to its end */
    int fresh; /* the first that is not begun, and so has only its page of MOE_PAGED */
};

static bool has(const struct loading *work, enum moe_state_kind kind, int block)
{
    struct moe_saved_page page;
    struct moe_disk *disk = work->store->disk;
    return describe(work->sequence, kind, block, &page) && disk->has(disk, &page);
}

static bool load(const struct loading *work, enum moe_state_kind kind, int block)
{
    int32_t *own = &work->sequence->table[block].of[kind];
    if (*own == MOE_NO_PAGE && moe_pool_available(&work->store->pools[kind]) > 0)
        *own = moe_store_take(work->store, kind);
    struct moe_saved_page page;
    struct moe_disk *disk = work->store->disk;
    return *own != MOE_NO_PAGE && describe(work->sequence, kind, block, &page) &&
           disk->load(disk, &page);
}

/* Whether `step` holds for each page that the sequence lacks of the checkpoint after `end` blocks.
 */
static bool for_checkpoint(const struct loading *work, int end,
                           bool (*step)(const struct loading *, enum moe_state_kind, int block))
{
    moe_each_attached_kind (kind, work->store) {
        int first = moe_max(moe_store_first_needed(work->store, kind, end * BLOCK), work->first);
        for (int i = end - 1; i >= first; i--)
            if (!step(work, kind, i))
                return false;
    }
    return true;
}

/* The most blocks, up to `end`, after which the disk has a checkpoint; or else at most `fresh`. A
 * checkpoint in a block that is begun would overwrite the recurrent state that the sequence has. */
static int last_checkpoint(const struct loading *work, int end)
{
    while (end > work->fresh && !for_checkpoint(work, end, has))
        end--;
    return end;
}

static bool load_checkpoint(const struct loading *work, int end)
{
    if (for_checkpoint(work, end, load))
        return true;
    moe_each_attached_kind (kind, work->store)
        for (int i = work->fresh; i < end; i++)
            moe_store_let_go(work->store, kind, &work->sequence->table[i].of[kind]);
    return false;
}

struct moe_found moe_disk_load(struct moe_store *store, struct moe_sequence *sequence, int reusable)
{
    const struct loading work = {.store = store,
                                 .sequence = sequence,
                                 .first = sequence->computed / BLOCK,
                                 .fresh = moe_blocks_for(sequence->computed)};
    int matched = work.first;
    while (matched < reusable / BLOCK && has(&work, MOE_PAGED, matched))
        matched++;
    int wanted = last_checkpoint(&work, matched), end = work.first;
    while (wanted > work.fresh && end < wanted && load(&work, MOE_PAGED, end))
        end++;
    while ((end = last_checkpoint(&work, end)) > work.fresh && !load_checkpoint(&work, end))
        end--;
    return (struct moe_found){.matched = matched * BLOCK,
                              .loaded = end > work.fresh ? end * BLOCK : 0};
}
