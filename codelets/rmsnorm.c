/* rmsnorm: out = in / sqrt(mean(in^2) + eps) * weight, for each row or each group of a row */
#include "codelets/rmsnorm.h"

#include "codelets/cuda_ops.h"

enum { WEIGHT };
enum { EPS, GROUPS };

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    const struct moe_weight *weight = &stage->weights[WEIGHT];
    int width = stage->out.width = stage->in[0].width, groups = (int)stage->options[GROUPS];
    if (width % groups)
        return moe_fail(error, "rows of %d values are not %d equal groups", width, groups);
    int columns = weight->matrix.columns == width / groups ? width / groups : width;
    return moe_expect_vector(weight, columns, error);
}

/* In doubles, so that no finite input overflows; in several sums, so that it vectorizes. */
double moe_sum_of_squares(const float *values, int count)
{
    enum { SUMS = 8 };
    double sums[SUMS] = {0}, total = 0;
    int at = 0;
    for (; at + SUMS <= count; at += SUMS)
        for (int i = 0; i < SUMS; i++)
            sums[i] += (double)values[at + i] * values[at + i];
    for (; at < count; at++)
        total += (double)values[at] * values[at];
    for (int i = 0; i < SUMS; i++)
        total += sums[i];
    return total;
}

float moe_rms_factor(const float *values, int count, double eps)
{
    return (float)(1 / sqrt(moe_sum_of_squares(values, count) / count + eps));
}

static void normalize(void *context, int row)
{
    const struct moe_job *job = context;
    const struct moe_tensor *weight = &job->stage.weights[WEIGHT].matrix;
    int whole = job->stage.out.width, width = whole / (int)job->stage.options[GROUPS];
    for (int first = 0; first < whole; first += width) {
        const float *in = (const float *)job->in[0] + (size_t)row * whole + first;
        const float *weights = (const float *)weight->data + first % weight->columns;
        float *out = (float *)job->out + (size_t)row * whole + first;
        float factor = moe_rms_factor(in, width, job->stage.options[EPS]);
        for (int i = 0; i < width; i++)
            out[i] = weights[i] * (in[i] * factor);
    }
}

static void cpu(const struct moe_job *job)
{
    moe_each_row(job, 0.5 * job->stage.out.width, normalize, (void *)job);
}

static const struct moe_activity activity = {.rows = {"RMSNorm"}, .colour = "#d55e00", .order = 20};

const struct moe_op moe_op_rmsnorm = {
    .name = "rmsnorm",
    .summary = "scales each row to a root mean square of 1, then by a weight",
    .result = MOE_ACTIVATIONS,
    .ports = {MOE_ROWS_PORT("in", "the rows")},
    .weights = {[WEIGHT] =
                    MOE_FLAT_WEIGHT("weight", "a factor for each column, or each of a group")},
    .options = {[EPS] = MOE_NUMBER_OPTION("eps", "added to the mean square", 0, 1, MOE_REQUIRED),
                [GROUPS] = MOE_INTEGER_OPTION(
                    "groups", "equal runs of a row, each scaled by itself", 1, 4096, "1")},
    .activity = &activity,
    .shape = shape,
    .cost = moe_elementwise_cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_rmsnorm),
    .fault = "the sum of squares is a NaN or an infinity",
};
