/* A batch: the rows that go through the network together, and where their sequences' state lies.
 *
 * A batch holds no pointer, so it can be copied to any device or rank. Its arrays lie end to end:
 *
 *     rows[count]           segment by segment; within one, in order of position
 *     outputs[output_count] the rows that get logits, in rising order
 *     segments[segments]    one for each sequence
 *     pages[pages]          the segments' block tables */
#pragma once

#include "moe_sched.h"

#ifdef __CUDACC__
#define MOE_ANY_DEVICE __host__ __device__ static inline
#else
#define MOE_ANY_DEVICE static inline
#endif

/* A sequence is cut into *blocks* of MOE_PAGE_SIZE positions. A block's state lies in a *page*. */
enum { MOE_NO_PAGE = -1 };

/* What a stage remembers of a sequence. Each kind has one pool of pages. A page's number means the
 * same offset in the state of every stage of that kind. */
enum moe_state_kind {
    MOE_PAGED,    /* something of every position, as full attention does */
    MOE_WINDOWED, /* the same, but only of the positions in a window */
    /* One summary of them all. A segment reads it from the page of the position before its first,
     * or starts afresh at position 0, and writes it to the page of its last position. Those two
     * may be the same page. */
    MOE_RECURRENT,
    MOE_STATE_KINDS,
};

struct moe_row {
    int32_t segment, position, token;
};

struct moe_segment {
    int32_t first_row, rows;
    /* Where block 0 of each kind's table would lie in `pages`. Only the blocks that this segment
     * reads or writes are there. */
    int32_t tables[MOE_STATE_KINDS];
    int32_t tentative; /* the segment holds a draft, so any of its rows may be taken back */
};

/* With recurrent state, a tentative segment has at most this number of rows, all in one block. */
enum { MOE_JOURNAL_ROWS = 8 };

struct moe_batch {
    int32_t count, output_count, segments, pages;
    struct moe_row rows[];
};

MOE_ANY_DEVICE int32_t *moe_batch_outputs(const struct moe_batch *batch)
{
    return (int32_t *)(batch->rows + batch->count);
}

MOE_ANY_DEVICE struct moe_segment *moe_batch_segments(const struct moe_batch *batch)
{
    return (struct moe_segment *)(moe_batch_outputs(batch) + batch->output_count);
}

MOE_ANY_DEVICE int32_t *moe_batch_pages(const struct moe_batch *batch)
{
    return (int32_t *)(moe_batch_segments(batch) + batch->segments);
}

/* A segment's block table: entry b is the page of the positions from b * MOE_PAGE_SIZE. */
MOE_ANY_DEVICE const int32_t *moe_block_table(const struct moe_batch *batch, int segment,
                                              enum moe_state_kind kind)
{
    return moe_batch_pages(batch) + moe_batch_segments(batch)[segment].tables[kind];
}

/* The pages from which a segment reads its recurrent state, and to which it writes it. */
struct moe_handover {
    int32_t from, to; /* `from` is MOE_NO_PAGE at the start of a sequence */
};

MOE_ANY_DEVICE struct moe_handover moe_recurrent_pages(const struct moe_batch *batch, int segment)
{
    const int32_t *table = moe_block_table(batch, segment, MOE_RECURRENT);
    struct moe_segment own = moe_batch_segments(batch)[segment];
    int start = batch->rows[own.first_row].position;
    struct moe_handover pages = {.from = start ? table[(start - 1) / MOE_PAGE_SIZE] : MOE_NO_PAGE,
                                 .to = table[(start + own.rows - 1) / MOE_PAGE_SIZE]};
    return pages;
}

/* The batch's row for a stage's result number `index`. With `outputs_only`, the stage computes only
 * the output rows. */
MOE_ANY_DEVICE int moe_batch_row(const struct moe_batch *batch, bool outputs_only, int index)
{
    return outputs_only ? moe_batch_outputs(batch)[index] : index;
}

static inline size_t moe_batch_bytes(const struct moe_batch *batch)
{
    return sizeof *batch + batch->count * sizeof(struct moe_row) +
           batch->segments * sizeof(struct moe_segment) +
           ((size_t)batch->output_count + batch->pages) * sizeof(int32_t);
}
