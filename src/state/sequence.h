/* A sequence: its tokens, and the pages that hold their state.
 *
 *     0 ......... computed ......... scheduled ......... tokens.count
 *       in its pages       in batches in flight       still to come
 *
 * Full blocks go into the prefix cache as they are computed, and are then only read. So sequences
 * share pages with no copying. A last block that is not full is cached when its sequence ends, and
 * passes whole to the first sequence that continues it. */
#pragma once

#include "state/store.h"

struct moe_sequence {
    struct moe_tokens tokens;
    struct moe_salt salt; /* set before the sequence takes any pages */
    /* The sequence may also take a cached block of which it reuses only the start, and write over
     * the rest. Only for a sequence that has the store to itself. */
    bool overwrites;
    int computed, scheduled;
    struct moe_block_pages {
        int32_t of[MOE_STATE_KINDS]; /* pinned, or MOE_NO_PAGE */
    } * table;
    int blocks;                      /* in the table */
    int first_held[MOE_STATE_KINDS]; /* earlier blocks have no page of that kind any more */
    /* Where the sequence is to leave checkpoints, or 0: where it parts from a cached sequence, and
     * near the end of its prompt. */
    int checkpoints[2];
    /* For disk.h: */
    struct moe_salt *digests; /* of the salt and the tokens, up to the end of each block */
    int digested, reused;     /* blocks; the sequence has computed those after `reused` itself */
    int64_t admitted;
};

/* The sequence starts with no tokens, and may come to have `longest`. */
bool moe_sequence_init(struct moe_sequence *sequence, int longest, struct moe_error *error);
void moe_sequence_free(struct moe_sequence *sequence);

/* For a sequence that has no pages. Takes as many of its first `reusable` tokens from the cache as
 * it can, and blocks for the rest. Returns false, and takes nothing, unless that would leave
 * `spare` blocks available. */
bool moe_sequence_acquire(struct moe_store *store, struct moe_sequence *sequence, int reusable,
                          int spare);

/* Gives up a sequence's pages, and leaves what they hold in the cache. No batch may be in flight.
 */
void moe_sequence_release(struct moe_store *store, struct moe_sequence *sequence);

/* The most rows for the next segment. Recurrent state can be kept only where a segment ends, so
 * with such state a segment stops at the next checkpoint. */
int moe_sequence_next_rows(const struct moe_store *store, const struct moe_sequence *sequence);

/* Takes the pages for a segment of `rows`. Returns false, and takes none, if a pool is full. */
bool moe_sequence_schedule(struct moe_store *store, struct moe_sequence *sequence, int rows);

/* Once all tokens are scheduled: the most rows that a draft may add to the last one's. */
int moe_sequence_room_for_draft(const struct moe_store *store, const struct moe_sequence *sequence);

/* Appends a segment's block tables to a batch. They serve from `start` to all that is scheduled. */
void moe_sequence_write_tables(const struct moe_store *store, const struct moe_sequence *sequence,
                               int start, struct moe_segment *segment, struct moe_batch *batch);

/* Counts the oldest segment in flight as computed. After one has failed, no later one may be. */
void moe_sequence_commit(struct moe_store *store, struct moe_sequence *sequence, int rows);

/* Takes back the rows of a tentative segment that have not been committed. The segment's batch must
 * have run to its end. */
void moe_sequence_take_back(struct moe_store *store, struct moe_sequence *sequence);
