/* The prefix cache's tier on disk, as sequences see it. Only the pages of full blocks go there. A
 * page is known by its block's number and by a digest of the salt and of all tokens up to that
 * block's end, so any process finds it with no index. */
#pragma once

#include "state/sequence.h"

struct moe_saved_page {
    struct moe_salt prefix; /* the digest */
    int32_t block, kind;
    int32_t page;         /* where it lies in memory, or is to */
    int32_t was_computed; /* by its sequence, so any entry for it may be damaged */
    int64_t used;         /* when its sequence was admitted, in seconds of the calendar */
};

/* The runtime has the memory, and so fills this in. */
struct moe_disk {
    bool (*has)(struct moe_disk *disk, const struct moe_saved_page *page);
    /* A page that cannot be loaded keeps what it held. */
    bool (*load)(struct moe_disk *disk, const struct moe_saved_page *page);
    /* Returns at once. The page must not be written until `await_save` has been called for it. */
    void (*save)(struct moe_disk *disk, const struct moe_saved_page *page);
    void (*await_save)(struct moe_disk *disk, enum moe_state_kind kind, int page);
};

/* ---- For sequence.c, in a store that has a disk ---- */

/* Begins a stretch in which the sequence holds pages, and only adds to its tokens. */
void moe_disk_begin(struct moe_sequence *sequence);

/* Saves the pages of a kind that the sequence has in blocks `first` to `end`, if those are full. */
void moe_disk_save(struct moe_store *store, struct moe_sequence *sequence, enum moe_state_kind kind,
                   int first, int end);

struct moe_found {
    int matched; /* positions whose blocks are on the disk */
    int loaded;  /* from which the sequence can now go on; 0 if that is no further than before */
};

/* For a sequence that has just taken its blocks: loads as many of its first `reusable` tokens as it
 * can, with their checkpoint. */
struct moe_found moe_disk_load(struct moe_store *store, struct moe_sequence *sequence,
                               int reusable);
