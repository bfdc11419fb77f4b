#include "codelets/attention/projection.h"

#include "codelets/rmsnorm.h"

bool moe_projection_check_norms(const struct moe_projection *projection, struct moe_error *error)
{
    for (int which = MOE_QUERIES; which <= MOE_KEYS; which++) {
        const struct moe_weight *norm = &projection->norms[which];
        int whole = projection->weights[which].matrix.rows;
        int width =
            norm->matrix.columns == whole && !projection->gated ? whole : projection->head_width;
        if (!moe_expect_vector(norm, width, error))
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

/* The number of values that are normalized together; 0 if there is no norm. */
static int norm_width(const struct moe_projection *projection, int which)
{
    if (which == MOE_VALUES)
        return projection->value_norm ? projection->head_width : 0;
    return projection->norms[which].matrix.columns;
}

static void normalize_row(void *context, int row)
{
    const struct normalizing *work = context;
    const struct moe_projection *projection = work->projection;
    for (int which = row < work->query_rows ? MOE_QUERIES : MOE_KEYS; which <= MOE_VALUES;
         which++) {
        int whole = projection->weights[which].matrix.rows, width = norm_width(projection, which);
        int stride = which == MOE_QUERIES && projection->gated ? 2 * width : width;
        const float *weights = which == MOE_VALUES ? NULL : projection->norm_weights[which];
        for (int first = 0; width && first < whole; first += stride) {
            float *values = projection->out[which] + (size_t)row * whole + first;
            float factor = moe_rms_factor(values, width, projection->eps);
            for (int i = 0; i < width; i++)
                values[i] = (weights ? weights[i] : 1) * (values[i] * factor);
        }
    }
}

static void normalize(const struct moe_job *job, const struct moe_projection *projection)
{
    int rows = job->batch->count;
    int values = projection->value_norm ? projection->weights[MOE_VALUES].matrix.rows : 0;
    for (int which = MOE_QUERIES; which <= MOE_KEYS; which++) {
        const struct moe_tensor *norm = &projection->norms[which].matrix;
        if (!norm->format)
            continue;
        moe_tensor_read(norm, 0, 0, norm->columns, projection->norm_weights[which]);
        values += projection->weights[which].matrix.rows;
    }
    struct normalizing work = {.projection = projection, .query_rows = job->rows};
    if (values)
        moe_parallel_for(job, (struct moe_loop){.tiles = rows,
                                                .nanoseconds = 0.7 * rows * values,
                                                .run = normalize_row,
                                                .context = &work});
}

void moe_project(const struct moe_job *job, struct moe_projection *projection, const float *in)
{
    moe_operand_fill(job, &projection->in, in, job->batch->count);
    struct moe_product products[MOE_PROJECTIONS];
    for (int which = 0; which < MOE_PROJECTIONS; which++)
        products[which] = (struct moe_product){.weight = &projection->weights[which],
                                               .in = projection->in,
                                               .rows = job->batch->count,
                                               .out = {.values = projection->out[which]}};
    products[MOE_QUERIES].rows = job->rows;
    products[MOE_QUERIES].row_indices = job->outputs_only ? moe_batch_outputs(job->batch) : NULL;
    moe_multiply(job, products, MOE_PROJECTIONS);
    normalize(job, projection);
}
