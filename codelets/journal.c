#include "codelets/journal.h"

static size_t page_bytes(struct moe_recurrent_page page)
{
    return moe_round_up(MOE_CACHE_LINE + page.summary + MOE_JOURNAL_ROWS * page.entry,
                        MOE_CACHE_LINE);
}

struct moe_state moe_recurrent_state(struct moe_recurrent_page page)
{
    return (struct moe_state){.kind = MOE_RECURRENT, .page_bytes = page_bytes(page)};
}

struct page_view {
    int32_t *reached;
    char *summary, *entries;
};

static struct page_view view_of(const struct moe_job *job, struct moe_recurrent_page page,
                                int number)
{
    char *start = (char *)job->state + number * page_bytes(page), *summary = start + MOE_CACHE_LINE;
    return (struct page_view){
        .reached = (int32_t *)start, .summary = summary, .entries = summary + page.summary};
}

struct moe_recurrence moe_recurrence_of(const struct moe_job *job, struct moe_recurrent_page page,
                                        int segment)
{
    struct moe_handover pages = moe_recurrent_pages(job->batch, segment);
    char *to = view_of(job, page, pages.to).summary;
    if (pages.from == MOE_NO_PAGE)
        return (struct moe_recurrence){.to = to};
    struct page_view from = view_of(job, page, pages.from);
    int start = job->batch->rows[moe_batch_segments(job->batch)[segment].first_row].position;
    /* After a chunk that was abandoned, the page may be another sequence's leavings. */
    int replayed = moe_min(moe_max(start - *from.reached, 0), MOE_JOURNAL_ROWS);
    return (struct moe_recurrence){
        .from = from.summary, .to = to, .entries = from.entries, .replayed = replayed};
}

void moe_write_journals(const struct moe_job *job, struct moe_recurrent_page page,
                        void (*note)(const void *context, size_t row, char *entry),
                        const void *context)
{
    for (int i = 0; i < job->batch->segments; i++) {
        struct moe_segment segment = moe_batch_segments(job->batch)[i];
        struct page_view to = view_of(job, page, moe_recurrent_pages(job->batch, i).to);
        int start = job->batch->rows[segment.first_row].position;
        *to.reached = segment.tentative ? start : start + segment.rows;
        for (int row = 0; segment.tentative && row < segment.rows; row++)
            note(context, segment.first_row + row, to.entries + row * page.entry);
    }
}
