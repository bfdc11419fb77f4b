/* slice: some columns of each row. Each option narrows what those before it have left. For example,
 * of 10 columns, skip_first 2 leaves columns 2 to 9; then parts 2 and part 1 keep 6 to 9. */
#include "codelets/slice.h"

#include <string.h>

#include "codelets/cuda_ops.h"

enum { GROUPS, SKIP_FIRST, SKIP_LAST, FIRST, LAST, PARTS, PART };
enum { MOST = 1 << 24 };

/* Returns why the options do not suit the row, or NULL. */
static const char *narrow(const struct moe_stage *stage, struct moe_columns *columns)
{
    const double *options = stage->options;
    int groups = (int)options[GROUPS], parts = (int)options[PARTS];
    *columns = (struct moe_columns){.groups = groups, .stride = stage->in[0].width / groups};
    int start = (int)options[SKIP_FIRST], end = columns->stride - (int)options[SKIP_LAST];
    if (stage->in[0].width % groups)
        return "they are not that many equal groups";
    if (start >= end)
        return "all would be skipped";
    if (options[FIRST] > end - start)
        return "'first' is more than there are";
    end = options[FIRST] > 0 ? start + (int)options[FIRST] : end;
    if (options[LAST] > end - start)
        return "'last' is more than there are";
    start = options[LAST] > 0 ? end - (int)options[LAST] : start;
    if ((end - start) % parts)
        return "they are not that many equal parts";
    if (options[PART] >= parts)
        return "'part' counts from 0, and must be less than 'parts'";
    columns->count = (end - start) / parts;
    columns->first = start + (int)options[PART] * columns->count;
    return NULL;
}

struct moe_columns moe_sliced_columns(const struct moe_stage *stage)
{
    struct moe_columns columns;
    narrow(stage, &columns);
    return columns;
}

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    struct moe_columns columns;
    const char *cause = narrow(stage, &columns);
    stage->out.width = columns.groups * columns.count;
    return !cause ||
           moe_fail(error, "rows of %d values have no such slice: %s", stage->in[0].width, cause);
}

static void copy_row(void *context, int row)
{
    const struct moe_job *job = context;
    struct moe_columns columns = moe_sliced_columns(&job->stage);
    for (size_t group = (size_t)row * columns.groups, end = group + columns.groups; group < end;
         group++)
        memcpy((float *)job->out + group * columns.count,
               (const float *)job->in[0] + group * columns.stride + columns.first,
               columns.count * sizeof(float));
}

static void cpu(const struct moe_job *job)
{
    moe_each_row(job, 0.3 * job->stage.out.width, copy_row, (void *)job);
}

// clang-format off
const struct moe_op moe_op_slice = {
    .name = "slice",
    .summary = "keeps some columns of each row",
    .result = MOE_ACTIVATIONS,
    .ports = {MOE_ROWS_PORT("in", "the rows")},
    .options = {
        [GROUPS] = MOE_INTEGER_OPTION("groups", "equal runs of a row, which are sliced alike",
            1, MOST, "1"),
        [SKIP_FIRST] = MOE_INTEGER_OPTION("skip_first", "columns to drop at the start",
            0, MOST, "0"),
        [SKIP_LAST] = MOE_INTEGER_OPTION("skip_last", "and at the end", 0, MOST, "0"),
        [FIRST] = MOE_INTEGER_OPTION("first", "columns to keep at the start; 0 is all",
            0, MOST, "0"),
        [LAST] = MOE_INTEGER_OPTION("last", "the same at the end", 0, MOST, "0"),
        [PARTS] = MOE_INTEGER_OPTION("parts", "equal parts of what is left", 1, MOST, "1"),
        [PART] = MOE_INTEGER_OPTION("part", "the one to keep, from 0", 0, MOST, "0"),
    },
    .shape = shape,
    .cost = moe_elementwise_cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_slice),
};
// clang-format on
