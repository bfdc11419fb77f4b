/* attention: out = residual + s W_out attend(rope(norm(W_q in)), rope(norm(W_k in)), W_v in)
 *
 * Keys and values of all the batch's rows go to the cache; only the job's rows go further. */
#include "codelets/attention/attention.h"
#include "codelets/cuda/cuda.h"
#include "codelets/matmul.h"
#include "codelets/rmsnorm.h"

/* The last layer of each period sees everything. */
static int window_of(const struct moe_stage *stage)
{
    int period = (int)stage->options[WINDOW_PERIOD];
    return period && stage->layer % period == period - 1 ? 0 : (int)stage->options[WINDOW];
}

struct moe_kv_cache moe_attention_cache(const struct moe_stage *stage,
                                        const struct moe_limits *limits)
{
    int window = window_of(stage), width = moe_head_width(stage);
    int ring = window + limits->longest_batch + MOE_KV_BLOCK;
    double scale = stage->options[SCORE_SCALE];
    return (struct moe_kv_cache){.heads = (int)stage->options[HEADS],
                                 .kv_heads = (int)stage->options[KV_HEADS],
                                 .head_width = width,
                                 .capacity =
                                     window ? moe_min(ring, limits->context) : limits->context,
                                 .window = window ? window : INT32_MAX,
                                 .scale = scale ? (float)scale : 1 / sqrtf((float)width)};
}

/* A norm is as wide as a head, or as its whole projection. */
static bool check_norm(const struct moe_stage *stage, int projection, struct moe_error *error)
{
    const struct moe_weight *norm = &stage->weights[Q_NORM + projection];
    int whole = stage->weights[projection].matrix.rows;
    int width = norm->matrix.columns == whole ? whole : moe_head_width(stage);
    return moe_expect_weight(norm, (struct moe_extent){width, 1, 1}, error);
}

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    const struct moe_weight *weights = stage->weights;
    struct moe_kv_cache cache = moe_attention_cache(stage, &(struct moe_limits){0});
    stage->forgets = window_of(stage) > 0;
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
                             error) &&
           check_norm(stage, Q, error) && check_norm(stage, K, error) &&
           moe_expect_weight(&weights[SINKS], (struct moe_extent){cache.heads, 1, 1}, error) &&
           moe_rope_check(stage, error);
}

struct work {
    const struct moe_job *job;
    struct moe_kv_cache cache;
    struct moe_operand in, attended;
    float *projected[3]; /* Q, K and V */
    float *norms[2];     /* the weights of Q's and K's */
    struct moe_rope rope;
    int shares; /* into which a row's KV heads are cut, so that one row can busy all workers */
    double frequencies[MOE_MAX_HEAD_WIDTH / 2];
};

static void alloc(struct work *work, struct moe_bump *bump, const struct moe_stage *stage,
                  size_t rows)
{
    work->in = moe_alloc_quants(bump, rows, &stage->weights[Q], 3);
    for (int i = Q; i <= V; i++)
        work->projected[i] =
            moe_bump_alloc(bump, rows, stage->weights[i].matrix.rows * sizeof(float));
    for (int i = Q; i <= K; i++)
        work->norms[i] =
            moe_bump_alloc(bump, stage->weights[Q_NORM + i].matrix.columns, sizeof(float));
    work->attended = moe_alloc_operand(bump, rows, &stage->weights[OUT]);
}

static size_t workspace(const struct moe_stage *stage, const struct moe_limits *limits)
{
    struct moe_bump bump = {0};
    alloc(&(struct work){0}, &bump, stage, limits->rows);
    return bump.used;
}

static size_t state(const struct moe_stage *stage, const struct moe_limits *limits)
{
    struct moe_kv_cache cache = moe_attention_cache(stage, limits);
    return moe_kv_bytes(&cache, limits->sequences);
}

static double cost(const struct moe_stage *stage, int position)
{
    int seen = window_of(stage) ? moe_min(position + 1, window_of(stage)) : position + 1;
    double sum = 2.0 * stage->weights[Q].matrix.rows * seen;
    for (int i = Q; i <= OUT; i++)
        sum += moe_weight_values(&stage->weights[i]);
    return sum;
}

static void normalize(void *context, int row)
{
    const struct work *work = context;
    const struct moe_stage *stage = &work->job->stage;
    for (int which = row < work->job->rows ? Q : K; which <= K; which++) {
        int whole = stage->weights[which].matrix.rows;
        int width = stage->weights[Q_NORM + which].matrix.columns;
        for (int first = 0; width && first < whole; first += width) {
            float *values = work->projected[which] + (size_t)row * whole + first;
            float factor = moe_rms_factor(values, width, stage->options[NORM_EPS]);
            for (int i = 0; i < width; i++)
                values[i] = work->norms[which][i] * (values[i] * factor);
        }
    }
}

static void normalize_all(struct work *work)
{
    const struct moe_weight *weights = work->job->stage.weights;
    int rows = work->job->batch->count, values = 0;
    for (int which = Q; which <= K; which++) {
        const struct moe_tensor *norm = &weights[Q_NORM + which].matrix;
        if (!norm->format)
            continue;
        moe_tensor_read(norm, 0, 0, norm->columns, work->norms[which]);
        values += weights[which].matrix.rows;
    }
    if (values)
        moe_parallel_for(work->job, (struct moe_loop){rows, 0.7 * rows * values, normalize, work});
}

struct turn {
    float cosine, sine;
};

static void rotate(const struct work *work, const struct turn *turns, float *head, int heads)
{
    int pairs = work->rope.pairs;
    size_t step = work->rope.adjacent ? 2 : 1, partner = work->rope.adjacent ? 1 : pairs;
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
    struct turn turns[MOE_MAX_HEAD_WIDTH / 2] = {0};
    for (int i = 0; i < work->rope.pairs; i++) {
        double angle = row.position * work->frequencies[i], size = work->rope.magnitude;
        turns[i] = (struct turn){(float)(size * cos(angle)), (float)(size * sin(angle))};
    }
    int group = cache->heads / cache->kv_heads, end = cache->kv_heads * (share + 1) / work->shares;
    for (int head = cache->kv_heads * share / work->shares; head < end; head++) {
        size_t offset = ((size_t)index * cache->kv_heads + head) * cache->head_width;
        if (index < work->job->rows)
            rotate(work, turns, work->projected[Q] + offset * group, group);
        rotate(work, turns, work->projected[K] + offset, 1);
        moe_kv_store(work->job->kernels, cache, row, head, work->projected[K] + offset,
                     work->projected[V] + offset);
    }
}

static bool cpu(const struct moe_job *job, struct moe_error *error)
{
    (void)error;
    const struct moe_weight *weights = job->stage.weights;
    int all_rows = job->batch->count;
    struct work work = {job, moe_attention_cache(&job->stage, job->limits),
                        .rope = moe_rope_of(&job->stage)};
    work.cache.data = job->state;
    float sinks[MAX_HEADS], branch_scale = (float)job->stage.options[BRANCH_SCALE];
    if (weights[SINKS].matrix.format) {
        moe_tensor_read(&weights[SINKS].matrix, 0, 0, work.cache.heads, sinks);
        work.cache.sinks = sinks;
    }
    alloc(&work, &(struct moe_bump){job->workspace}, &job->stage, all_rows);
    moe_rope_frequencies(&job->stage, work.frequencies);

    moe_operand_fill(job, &work.in, job->in[IN], all_rows);
    struct moe_product projections[] = {
        {&weights[Q], work.in, job->rows, {work.projected[Q]}},
        {&weights[K], work.in, all_rows, {work.projected[K]}},
        {&weights[V], work.in, all_rows, {work.projected[V]}},
    };
    moe_multiply(job, projections, MOE_COUNT(projections));
    normalize_all(&work);
    double row_nanoseconds = 10.0 * work.cache.head_width + 25.0 * weights[K].matrix.rows;
    work.shares = moe_min(moe_ceil_div(job->team->workers, all_rows), work.cache.kv_heads);
    moe_parallel_for(job, (struct moe_loop){all_rows * work.shares, all_rows * row_nanoseconds,
                                            rotate_and_store, &work});

    moe_kv_attend(job, &work.cache, work.projected[Q], work.attended.values);
    moe_operand_fill(job, &work.attended, work.attended.values, job->rows);
    struct moe_product out = {&weights[OUT], work.attended,          job->rows,
                              {job->out},    .scale = &branch_scale, .residual = job->in[RESIDUAL]};
    moe_multiply(job, &out, 1);
    return true;
}

static int rotated_width(const struct moe_stage *stage)
{
    return stage->options[ROPE_WIDTH] ? 0 : moe_head_width(stage);
}

const struct moe_op moe_op_attention =
    {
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
                [Q_NORM] = {"weights.q_norm", "an RMSNorm of each query head, or of all together",
                            true, true, true},
                [K_NORM] = {"weights.k_norm", "the same for the keys", true, true, true},
                [SINKS] = {"weights.sinks", "for each head, a further score that has no value",
                           true, true, true},
                [ROPE_DIVISORS] = {"rope.divisors", "of each pair's frequency", true, true, true},
            },
        .options =
            {
                [HEADS] = {"heads", "query heads", MOE_INTEGER, 1, MAX_HEADS},
                [KV_HEADS] = {"kv_heads", "key and value heads", MOE_INTEGER, 1, MAX_HEADS},
                [ROPE_PAIRS] = {"rope.pairs", "which values of a head turn together", MOE_CHOICE,
                                .choices = "halves, adjacent"},
                [ROPE_BASE] = {"rope.base", "the base of the frequencies", MOE_NUMBER, 1, 1e15,
                               .fallback = "10000"},
                [ROPE_WIDTH] = {"rope.width", "values of a head that turn; 0 is all", MOE_INTEGER,
                                0, MOE_MAX_HEAD_WIDTH, .fallback = "0"},
                [ROPE_SCALING] = {"rope.scaling", "for a longer context", MOE_CHOICE,
                                  .choices = "none, linear, yarn", .fallback = "none"},
                [ROPE_FACTOR] = {"rope.factor", "how much longer", MOE_NUMBER, 0, 1e9,
                                 .fallback = "1"},
                [ROPE_CONTEXT] = {"rope.context", "YaRN's original context", MOE_INTEGER, 0,
                                  INT32_MAX, .fallback = "0"},
                [ROPE_ROUND] = {"rope.round", "YaRN's ramp ends at whole pairs", MOE_BOOLEAN,
                                .fallback = "true"},
                [ROPE_FAST] = {"rope.beta_fast", "the turns at which its ramp begins", MOE_NUMBER,
                               1e-9, 1e9, .fallback = "32"},
                [ROPE_SLOW] = {"rope.beta_slow", "and ends", MOE_NUMBER, 1e-9, 1e9,
                               .fallback = "1"},
                [WINDOW] = {"window.size", "positions that a row sees, with its own; 0 is all",
                            MOE_INTEGER, 0, 1 << 30, .fallback = "0"},
                [WINDOW_PERIOD] = {"window.period", "the last of each so many layers sees all",
                                   MOE_INTEGER, 0, 4096, .fallback = "0"},
                [SCORE_SCALE] = {"scale", "of the scores; 0 is 1 / sqrt(head width)", MOE_NUMBER, 0,
                                 1e9, .fallback = "0"},
                [BRANCH_SCALE] =
                    MOE_FACTOR_OPTION("branch_scale", "multiplies all but the residual"),
                [NORM_EPS] = {"eps", "of the query and key norms", MOE_NUMBER, 0,
                              1, .fallback = "1e-6"},
            },
        .claims = {{"attention.key_length", moe_head_width},
                   {"attention.value_length", moe_head_width},
                   {"rope.dimension_count", rotated_width}},
        .activity = MOE_ACTIVITY_ATTENTION,
        .shape = shape,
        .workspace = workspace,
        .state = state,
        .cost = cost,
        .cpu = cpu,
        .cuda = MOE_IF_CUDA(moe_cuda_attention),
};
