/* hidden_state: out[p] = the model's hidden state at position p - 1, and zeros at position 0.
 *
 * The op is for an MTP head. The input, if there is one, is the hidden state of the batch's own
 * rows. A page keeps the latest of its block in a ring: [position mod RING_ROWS][column]. */
#include <string.h>

#include "codelets/op.h"

/* A step's rows, and the one before them, which is needed again if they are all taken back. */
enum { RING_ROWS = MOE_LONGEST_DRAFT + 2 };

static size_t row_bytes(const struct moe_stage *stage)
{
    return stage->out.width * sizeof(float);
}

static struct moe_state state(const struct moe_stage *stage)
{
    return (struct moe_state){.kind = MOE_PAGED, .page_bytes = RING_ROWS * row_bytes(stage)};
}

static char *kept_at(const struct moe_job *job, int segment, int position)
{
    size_t page = moe_block_table(job->batch, segment, MOE_PAGED)[position / MOE_PAGE_SIZE];
    return (char *)job->state + (page * RING_ROWS + position % RING_ROWS) * row_bytes(&job->stage);
}

static const char *input_row(const struct moe_job *job, size_t row)
{
    return (const char *)job->in[0] + row * row_bytes(&job->stage);
}

static void recall(void *context, int index)
{
    const struct moe_job *job = context;
    struct moe_row row = job->batch->rows[index];
    bool is_first = index == moe_batch_segments(job->batch)[row.segment].first_row;
    size_t bytes = row_bytes(&job->stage);
    char *out = (char *)job->out + index * bytes;
    if (row.position == 0)
        memset(out, 0, bytes);
    else
        memcpy(out,
               is_first ? kept_at(job, row.segment, row.position - 1) : input_row(job, index - 1),
               bytes);
}

static void keep(void *context, int index)
{
    const struct moe_job *job = context;
    struct moe_row row = job->batch->rows[index];
    struct moe_segment segment = moe_batch_segments(job->batch)[row.segment];
    bool is_replaced = row.position % MOE_PAGE_SIZE + RING_ROWS < MOE_PAGE_SIZE &&
                       index + RING_ROWS < segment.first_row + segment.rows;
    if (!is_replaced)
        memcpy(kept_at(job, row.segment, row.position), input_row(job, index),
               row_bytes(&job->stage));
}

static void cpu(const struct moe_job *job)
{
    moe_each_row(job, 0.3 * job->stage.out.width, recall, (void *)job);
    if (job->in[0])
        moe_each_row(job, 0.3 * job->stage.out.width, keep, (void *)job);
}

const struct moe_op moe_op_hidden_state = {
    .name = "hidden_state",
    .summary = "in an MTP head, the hidden state of the position before each row",
    .result = MOE_ACTIVATIONS,
    .shape = moe_shape_of_input,
    .state = state,
    .cost = moe_elementwise_cost,
    .cpu = cpu,
    .all_rows = true,
    .takes_hidden = true,
};
