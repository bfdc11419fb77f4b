/* How recurrent state takes in a draft, whose rows may be taken back.
 *
 * A summary cannot be wound back, and a copy of it for each row would be large. So a *tentative*
 * segment leaves the summary as it was before the segment, and notes its rows in the page's
 * *journal*. The next segment first replays those that lie before its own first position.
 *
 * On the CPU, a page is:
 *
 *     | reached: an int32, in a cache line | summary | MOE_JOURNAL_ROWS entries |
 *
 * The summary covers the positions before `reached`. Entry i is for position `reached` + i. */
#pragma once

#include "codelets/op.h"

/* The sizes in bytes within one op's page. An entry is what the op needs to replay one row. */
struct moe_recurrent_page {
    size_t summary, entry;
};

struct moe_state moe_recurrent_state(struct moe_recurrent_page page);

/* What one segment starts from, and where it leaves its summary. The two may be the same memory. */
struct moe_recurrence {
    const char *from; /* NULL at the start of a sequence */
    char *to;
    const char *entries;
    int replayed; /* the entries that come between `from` and the segment */
};

struct moe_recurrence moe_recurrence_of(const struct moe_job *job, struct moe_recurrent_page page,
                                        int segment);

/* Ends a job, once no tile reads the old journals. `note` writes the entry of a batch's row. */
void moe_write_journals(const struct moe_job *job, struct moe_recurrent_page page,
                        void (*note)(const void *context, size_t row, char *entry),
                        const void *context);
