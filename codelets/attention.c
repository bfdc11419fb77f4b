/* attention: out = residual + W_out attend(rope(W_q in), rope(W_k in), W_v in)
 *
 * Keys and values of all the batch's rows go to the cache; only the job's rows go further. */
#include "codelets/attention.h"
#include "codelets/cuda/cuda.h"
#include "codelets/matmul.h"

static struct moe_kv_cache cache_of(const struct moe_stage *stage, int context)
{
    return (struct moe_kv_cache){.heads = (int)stage->options[HEADS],
                                 .kv_heads = (int)stage->options[KV_HEADS],
                                 .head_width = moe_head_width(stage),
                                 .context = context};
}

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    const struct moe_weight *weights = stage->weights;
    struct moe_kv_cache cache = cache_of(stage, 0);
    int width = stage->in[IN].width, q_width = weights[Q].matrix.rows;
    if (cache.heads % cache.kv_heads)
        return moe_fail(error, "heads (%d) is not a multiple of kv_heads (%d)", cache.heads,
                        cache.kv_heads);
    if (q_width % (2 * cache.heads) || cache.head_width > MOE_MAX_HEAD_WIDTH)
        return moe_fail(error, "the %d rows of '%s' are not %d heads of an even width up to %d",
                        q_width, weights[Q].matrix.name, cache.heads, MOE_MAX_HEAD_WIDTH);
    stage->out.width = weights[OUT].matrix.rows;
    if (stage->in[RESIDUAL].kind && stage->in[RESIDUAL].width != stage->out.width)
        return moe_fail(error, "the residual is %d wide, but the result is %d wide",
                        stage->in[RESIDUAL].width, stage->out.width);
    struct moe_extent kv = {width, cache.kv_heads * cache.head_width, 1};
    return moe_expect_weight(&weights[Q], (struct moe_extent){width, q_width, 1}, error) &&
           moe_expect_weight(&weights[K], kv, error) && moe_expect_weight(&weights[V], kv, error) &&
           moe_expect_weight(&weights[OUT], (struct moe_extent){q_width, stage->out.width, 1},
                             error);
}

struct work {
    const struct moe_job *job;
    struct moe_kv_cache cache;
    struct moe_operand in, attended;
    float *projected[3]; /* Q, K and V */
    int shares; /* into which a row's KV heads are cut, so that one row can busy all workers */
    double frequencies[MOE_MAX_HEAD_WIDTH / 2];
};

static void carve(struct work *work, struct moe_carver *carver, const struct moe_stage *stage,
                  size_t rows)
{
    work->in = moe_carve_quants(carver, rows, &stage->weights[Q], 3);
    for (int i = Q; i <= V; i++)
        work->projected[i] = moe_carve(carver, rows, stage->weights[i].matrix.rows * sizeof(float));
    work->attended = moe_carve_operand(carver, rows, &stage->weights[OUT]);
}

static size_t workspace(const struct moe_stage *stage, const struct moe_limits *limits)
{
    struct moe_carver carver = {0};
    carve(&(struct work){0}, &carver, stage, limits->rows);
    return carver.used;
}

static size_t state(const struct moe_stage *stage, const struct moe_limits *limits)
{
    struct moe_kv_cache cache = cache_of(stage, limits->context);
    return moe_kv_bytes(&cache, limits->sequences);
}

static double cost(const struct moe_stage *stage, int position)
{
    double sum = 2.0 * stage->weights[Q].matrix.rows * (position + 1);
    for (int i = Q; i <= OUT; i++)
        sum += moe_weight_values(&stage->weights[i]);
    return sum;
}

struct turn {
    float cosine, sine;
};

static void rotate(const struct work *work, const struct turn *turns, float *head, int heads)
{
    int pairs = work->cache.head_width / 2;
    bool adjacent = work->job->stage.options[ROPE_PAIRS] == ADJACENT;
    size_t step = adjacent ? 2 : 1, partner = adjacent ? 1 : pairs;
    for (int h = 0; h < heads; h++, head += work->cache.head_width)
        for (int i = 0; i < pairs; i++) {
            float x = head[i * step], y = head[i * step + partner];
            head[i * step] = x * turns[i].cosine - y * turns[i].sine;
            head[i * step + partner] = x * turns[i].sine + y * turns[i].cosine;
        }
}

static void rotate_and_store(void *context, int tile)
{
    const struct work *work = context;
    const struct moe_kv_cache *cache = &work->cache;
    int index = tile / work->shares, share = tile % work->shares;
    struct moe_row row = work->job->batch->rows[index];
    struct turn turns[MOE_MAX_HEAD_WIDTH / 2];
    for (int i = 0; i < cache->head_width / 2; i++) {
        double angle = row.position * work->frequencies[i];
        turns[i] = (struct turn){(float)cos(angle), (float)sin(angle)};
    }
    int group = cache->heads / cache->kv_heads, end = cache->kv_heads * (share + 1) / work->shares;
    for (int head = cache->kv_heads * share / work->shares; head < end; head++) {
        size_t offset = ((size_t)index * cache->kv_heads + head) * cache->head_width;
        if (index < work->job->rows)
            rotate(work, turns, work->projected[Q] + offset * group, group);
        rotate(work, turns, work->projected[K] + offset, 1);
        moe_kv_store(cache, row, head, work->projected[K] + offset, work->projected[V] + offset);
    }
}

static bool cpu(const struct moe_job *job, struct moe_error *error)
{
    (void)error;
    const struct moe_weight *weights = job->stage.weights;
    int all_rows = job->batch->count;
    struct work work = {job, cache_of(&job->stage, job->limits->context)};
    work.cache.data = job->state;
    carve(&work, &(struct moe_carver){job->workspace}, &job->stage, all_rows);
    moe_rope_frequencies(&job->stage, work.frequencies);

    moe_operand_fill(job, &work.in, job->in[IN], all_rows);
    struct moe_product projections[] = {
        {&weights[Q], work.in, job->rows, {work.projected[Q]}},
        {&weights[K], work.in, all_rows, {work.projected[K]}},
        {&weights[V], work.in, all_rows, {work.projected[V]}},
    };
    moe_multiply(job, projections, MOE_COUNT(projections));
    double row_nanoseconds = 10.0 * work.cache.head_width + 25.0 * weights[K].matrix.rows;
    work.shares = moe_min(moe_ceil_div(job->crew->workers, all_rows), work.cache.kv_heads);
    moe_spread(job, (struct moe_step){all_rows * work.shares, all_rows * row_nanoseconds,
                                      rotate_and_store, &work});

    moe_kv_attend(job, &work.cache, work.projected[Q], work.attended.values);
    moe_operand_fill(job, &work.attended, work.attended.values, job->rows);
    struct moe_product out = {
        &weights[OUT], work.attended, job->rows, {job->out}, .residual = job->in[RESIDUAL]};
    moe_multiply(job, &out, 1);
    return true;
}

const struct moe_op moe_op_attention = {
    .name = "attention",
    .summary = "causal grouped-query attention with RoPE, over an f16 KV cache",
    .result = MOE_ACTIVATIONS,
    .ports =
        {
            [IN] = {"in", "the rows", MOE_ACTIVATIONS},
            [RESIDUAL] = {"residual", "added to the result", MOE_ACTIVATIONS, .optional = true},
        },
    .weights =
        {
            [Q] = {"weights.q", "the query projection"},
            [K] = {"weights.k", "the key projection"},
            [V] = {"weights.v", "the value projection"},
            [OUT] = {"weights.out", "the output projection"},
        },
    .options =
        {
            [HEADS] = {"heads", "query heads", MOE_INTEGER, 1, MAX_HEADS},
            [KV_HEADS] = {"kv_heads", "key and value heads", MOE_INTEGER, 1, MAX_HEADS},
            [ROPE_PAIRS] = {"rope.pairs", "which values of a head turn together", MOE_CHOICE,
                            .choices = "halves, adjacent"},
            [ROPE_BASE] = {"rope.base", "the base of the frequencies", MOE_NUMBER, 1, 1e15,
                           .fallback = "10000"},
        },
    .shape = shape,
    .workspace = workspace,
    .state = state,
    .cost = cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_attention),
};
