#include "codelets/attention/projection.h"

#include "codelets/rmsnorm.h"

bool moe_projection_check_norms(const struct moe_projection *projection, int head_width,
                                struct moe_error *error)
{
    for (int which = MOE_QUERIES; which <= MOE_KEYS; which++) {
        const struct moe_weight *norm = &projection->norms[which];
        int whole = projection->weights[which].matrix.rows;
        int width = norm->matrix.columns == whole ? whole : head_width;
        if (!moe_expect_weight(norm, (struct moe_extent){width, 1, 1}, error))
            return false;
    }
    return true;
}

void moe_projection_alloc(struct moe_projection *projection, struct moe_bump *bump, size_t rows)
{
    projection->in = moe_alloc_quants(bump, rows, projection->weights, MOE_PROJECTIONS);
    for (int which = 0; which < MOE_PROJECTIONS; which++)
        projection->out[which] =
            moe_bump_alloc(bump, rows, projection->weights[which].matrix.rows * sizeof(float));
    for (int which = MOE_QUERIES; which <= MOE_KEYS; which++)
        projection->norm_weights[which] =
            moe_bump_alloc(bump, projection->norms[which].matrix.columns, sizeof(float));
}

struct normalizing {
    const struct moe_projection *projection;
    int query_rows;
};

static void normalize_row(void *context, int row)
{
    const struct normalizing *work = context;
    const struct moe_projection *projection = work->projection;
    for (int which = row < work->query_rows ? MOE_QUERIES : MOE_KEYS; which <= MOE_KEYS; which++) {
        int whole = projection->weights[which].matrix.rows;
        int width = projection->norms[which].matrix.columns;
        for (int first = 0; width && first < whole; first += width) {
            float *values = projection->out[which] + (size_t)row * whole + first;
            float factor = moe_rms_factor(values, width, projection->eps);
            for (int i = 0; i < width; i++)
                values[i] = projection->norm_weights[which][i] * (values[i] * factor);
        }
    }
}

static void normalize(const struct moe_job *job, const struct moe_projection *projection)
{
    int rows = job->batch->count, values = 0;
    for (int which = MOE_QUERIES; which <= MOE_KEYS; which++) {
        const struct moe_tensor *norm = &projection->norms[which].matrix;
        if (!norm->format)
            continue;
        moe_tensor_read(norm, 0, 0, norm->columns, projection->norm_weights[which]);
        values += projection->weights[which].matrix.rows;
    }
    struct normalizing work = {projection, job->rows};
    if (values)
        moe_parallel_for(job, (struct moe_loop){rows, 0.7 * rows * values, normalize_row, &work});
}

void moe_project(const struct moe_job *job, struct moe_projection *projection, const float *in)
{
    moe_operand_fill(job, &projection->in, in, job->batch->count);
    struct moe_product products[MOE_PROJECTIONS];
    for (int which = 0; which < MOE_PROJECTIONS; which++)
        products[which] = (struct moe_product){&projection->weights[which],
                                               projection->in,
                                               job->batch->count,
                                               {projection->out[which]}};
    products[MOE_QUERIES].rows = job->rows;
    products[MOE_QUERIES].pick = job->picks ? moe_batch_wanted(job->batch) : NULL;
    moe_multiply(job, products, MOE_PROJECTIONS);
    normalize(job, projection);
}
