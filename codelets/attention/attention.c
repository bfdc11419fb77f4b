/* attention: out = residual + s W_out attend(rope(norm(W_q in)), rope(norm(W_k in)), W_v in)
 *
 *     in              [rows][width]
 *     queries         [rows][heads][head width]
 *     keys, values    [rows][kv_heads][head width]
 *     out, residual   [rows][rows of W_out]
 *
 * s is `branch_scale`. rope.h defines rope, and softmax.h defines attend.
 *
 * With a gate, each head of W_q has a second half g, and sigmoid(g) multiplies the head's result.
 * Keys and values of all the batch's rows go to the cache; only the job's rows go further. */
#include "codelets/attention/attention.h"
#include "codelets/attention/projection.h"
#include "codelets/cuda_ops.h"

/* The last layer of each period sees everything. */
static int window_of(const struct moe_stage *stage)
{
    int period = (int)stage->options[WINDOW_PERIOD];
    return period && stage->layer % period == period - 1 ? 0 : (int)stage->options[WINDOW];
}

/* Heads' worth of rows in the query projection. */
static int query_units(const struct moe_stage *stage)
{
    return (int)stage->options[HEADS] * (stage->options[GATED] != 0 ? 2 : 1);
}

static int head_width(const struct moe_stage *stage)
{
    return stage->weights[Q].matrix.rows / query_units(stage);
}

struct moe_attention moe_attention_of(const struct moe_stage *stage)
{
    int window = window_of(stage), width = head_width(stage);
    double scale = stage->options[SCORE_SCALE];
    return (struct moe_attention){
        .cache = {.kv_heads = (int)stage->options[KV_HEADS],
                  .head_width = width,
                  .kind = window ? MOE_WINDOWED : MOE_PAGED,
                  .types = stage->kv_types},
        .heads = (int)stage->options[HEADS],
        .query_stride = stage->options[GATED] != 0 ? 2 * width : width,
        .window = window ? window : INT32_MAX,
        .scale = scale ? (float)scale : 1 / sqrtf((float)width),
    };
}

struct moe_rope_keys moe_attention_rope(const struct moe_stage *stage)
{
    return (struct moe_rope_keys){.options = &stage->options[ROPE],
                                  .divisors = &stage->weights[ROPE_DIVISORS],
                                  .head_width = head_width(stage)};
}

static struct moe_projection projection_of(const struct moe_stage *stage)
{
    return (struct moe_projection){.weights = &stage->weights[Q],
                                   .norms = &stage->weights[Q_NORM],
                                   .eps = stage->options[NORM_EPS],
                                   .head_width = head_width(stage),
                                   .gated = stage->options[GATED] != 0,
                                   .value_norm = stage->options[VALUE_NORM] != 0};
}

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    const struct moe_weight *weights = stage->weights;
    const struct moe_projection projection = projection_of(stage);
    int heads = (int)stage->options[HEADS], kv_heads = (int)stage->options[KV_HEADS];
    int width = stage->in[IN].width, q_width = weights[Q].matrix.rows;
    if (heads % kv_heads)
        return moe_fail(error, "heads (%d) is not a multiple of kv_heads (%d)", heads, kv_heads);
    if (q_width % (2 * query_units(stage)) || head_width(stage) > MOE_MAX_HEAD_WIDTH)
        return moe_fail(error, "the %d rows of '%s' are not %d heads of an even width up to %d",
                        q_width, weights[Q].matrix.name, heads, MOE_MAX_HEAD_WIDTH);
    stage->out.width = weights[OUT].matrix.rows;
    if (stage->in[RESIDUAL].kind && stage->in[RESIDUAL].width != stage->out.width)
        return moe_fail(error, "the residual is %d wide, but the result is %d wide",
                        stage->in[RESIDUAL].width, stage->out.width);
    int kv_width = kv_heads * head_width(stage);
    return moe_expect_matrix(&weights[Q], width, q_width, error) &&
           moe_expect_matrix(&weights[K], width, kv_width, error) &&
           moe_expect_matrix(&weights[V], width, kv_width, error) &&
           moe_expect_matrix(&weights[OUT], heads * head_width(stage), stage->out.width, error) &&
           moe_projection_check_norms(&projection, error) &&
           moe_expect_vector(&weights[SINKS], heads, error) &&
           moe_rope_check(moe_attention_rope(stage), error);
}

struct work {
    const struct moe_job *job;
    struct moe_attention attention;
    struct moe_projection projection;
    struct moe_operand attended;
    float *partitions;
    struct moe_rope rope;
    int tiles_a_row; /* into which a row's KV heads are cut, so that one row can busy all workers */
    double frequencies[MOE_MAX_HEAD_WIDTH / 2];
};

static void alloc(struct work *work, struct moe_bump *bump, const struct moe_stage *stage,
                  const struct moe_limits *limits, size_t rows)
{
    work->attention = moe_attention_of(stage);
    work->projection = projection_of(stage);
    moe_projection_alloc(&work->projection, bump, rows);
    work->attended = moe_alloc_operand(bump, rows, &stage->weights[OUT]);
    work->partitions = moe_alloc_partitions(bump, &work->attention, limits);
}

static size_t workspace(const struct moe_stage *stage, const struct moe_limits *limits)
{
    struct moe_bump bump = {0};
    alloc(&(struct work){0}, &bump, stage, limits, limits->rows);
    return bump.used;
}

static struct moe_state state(const struct moe_stage *stage)
{
    struct moe_kv_cache cache = moe_attention_of(stage).cache;
    return (struct moe_state){
        .kind = cache.kind, .window = window_of(stage), .page_bytes = moe_kv_page_bytes(&cache)};
}

static double cost(const struct moe_stage *stage, int position)
{
    int seen = window_of(stage) ? moe_min(position + 1, window_of(stage)) : position + 1;
    double sum = 2.0 * stage->weights[OUT].matrix.columns * seen;
    for (int i = Q; i <= OUT; i++)
        sum += moe_weight_values(&stage->weights[i]);
    return sum;
}

/* Takes some KV heads of the batch's row `index`, and their queries in the job's result `index`. */
static void rotate_and_store(void *context, int tile)
{
    const struct work *work = context;
    const struct moe_job *job = work->job;
    const struct moe_kv_cache *cache = &work->attention.cache;
    float *const *projected = work->projection.out;
    size_t index = tile / work->tiles_a_row, width = cache->head_width;
    int share = tile % work->tiles_a_row, first = cache->kv_heads * share / work->tiles_a_row,
        end = cache->kv_heads * (share + 1) / work->tiles_a_row;
    struct moe_row row = job->batch->rows[index];
    struct moe_rotation rotation;
    moe_rotation_make(&rotation, work->rope, work->frequencies, row.position);
    for (int head = first; head < end; head++) {
        size_t offset = (index * cache->kv_heads + head) * width;
        moe_rotate(&rotation, projected[MOE_KEYS] + offset);
        moe_kv_store(job, cache, row, head, projected[MOE_KEYS] + offset,
                     projected[MOE_VALUES] + offset);
    }
    if ((int)index >= job->rows)
        return;
    int position = moe_job_row(job, (int)index).position, heads = work->attention.heads,
        group = heads / cache->kv_heads;
    if (position != row.position)
        moe_rotation_make(&rotation, work->rope, work->frequencies, position);
    for (int head = first * group; head < end * group; head++)
        moe_rotate(&rotation,
                   projected[MOE_QUERIES] + (index * heads + head) * work->attention.query_stride);
}

static void rotate_and_store_all(struct work *work)
{
    const struct moe_job *job = work->job;
    const struct moe_kv_cache *cache = &work->attention.cache;
    int rows = job->batch->count;
    work->rope = moe_rope_of(moe_attention_rope(&job->stage));
    moe_rope_frequencies(moe_attention_rope(&job->stage), work->frequencies);
    work->tiles_a_row = moe_min(moe_ceil_div(job->team->workers, rows), cache->kv_heads);
    double row_nanoseconds = (10.0 + 25.0 * cache->kv_heads) * cache->head_width;
    moe_parallel_for(job, (struct moe_loop){.tiles = rows * work->tiles_a_row,
                                            .nanoseconds = rows * row_nanoseconds,
                                            .run = rotate_and_store,
                                            .context = work});
}

static void gate_row(void *context, int row)
{
    static const struct moe_activation sigmoid = {.kind = MOE_SIGMOID};
    const struct work *work = context;
    size_t heads = work->attention.heads, width = work->attention.cache.head_width;
    for (size_t head = row * heads; head < (row + 1) * heads; head++)
        work->job->kernels->activate(&sigmoid,
                                     work->projection.out[MOE_QUERIES] + (2 * head + 1) * width,
                                     work->attended.values + head * width, (int)width);
}

static void cpu(const struct moe_job *job)
{
    const struct moe_weight *weights = job->stage.weights;
    struct work work = {.job = job};
    alloc(&work, &(struct moe_bump){.base = job->workspace}, &job->stage, job->limits,
          job->batch->count);
    work.attention.cache.data = job->state;
    float sinks[MOE_MAX_HEADS], branch_scale = (float)job->stage.options[BRANCH_SCALE];
    if (weights[SINKS].matrix.format) {
        moe_tensor_read(&weights[SINKS].matrix, 0, 0, work.attention.heads, sinks);
        work.attention.sinks = sinks;
    }

    /* 1. q, k, v = norm(W_q in), norm(W_k in), W_v in */
    moe_project(job, &work.projection, job->in[IN]);
    /* 2. q and k are rotated by their positions; k and v go to the cache */
    rotate_and_store_all(&work);
    /* 3. attended = softmax(scale q . cached keys) x cached values, times any gates */
    moe_attend(job, &work.attention, work.projection.out[MOE_QUERIES], work.partitions,
               work.attended.values);
    if (work.projection.gated)
        moe_each_row(job, 0.7 * work.attended.width, gate_row, &work);
    /* 4. out = residual + s W_out attended */
    moe_operand_fill(job, &work.attended, work.attended.values, job->rows);
    struct moe_product out = {.weight = &weights[OUT],
                              .in = work.attended,
                              .rows = job->rows,
                              .out = {.values = job->out},
                              .scale = &branch_scale,
                              .residual = job->in[RESIDUAL]};
    moe_multiply(job, &out, 1);
}

/* RoPE's width, for a metadata check; or 0, for no check, where the graph states that width
 * itself. */
static int rotated_width(const struct moe_stage *stage)
{
    return stage->options[ROPE + MOE_ROPE_WIDTH] ? 0
                                                 : 2 * moe_rope_of(moe_attention_rope(stage)).pairs;
}

/* A fused tensor has the rows of all query heads, then the key heads', then the value heads'. */
static struct moe_share query_share(const struct moe_stage *stage)
{
    int heads = query_units(stage);
    return (struct moe_share){
        .first = 0, .count = heads, .whole = heads + 2 * (int)stage->options[KV_HEADS]};
}

static struct moe_share key_share(const struct moe_stage *stage)
{
    struct moe_share queries = query_share(stage);
    return (struct moe_share){
        .first = queries.count, .count = (int)stage->options[KV_HEADS], .whole = queries.whole};
}

static struct moe_share value_share(const struct moe_stage *stage)
{
    struct moe_share keys = key_share(stage);
    return (struct moe_share){
        .first = keys.first + keys.count, .count = keys.count, .whole = keys.whole};
}

// clang-format off
const struct moe_op moe_op_attention = {
    .name = "attention",
    .summary = "causal grouped-query attention with RoPE, over a KV cache",
    .result = MOE_ACTIVATIONS,
    .ports = {
        [IN] = MOE_ROWS_PORT("in", "the rows"),
        [RESIDUAL] = MOE_KEY("residual", "added to the result",
            .kind = MOE_ACTIVATIONS, .optional = true, .per_result = true),
    },
    .weights = {
        [Q] = MOE_KEY("weights.q", "the query projection", .share = query_share),
        [K] = MOE_KEY("weights.k", "the key projection", .share = key_share),
        [V] = MOE_KEY("weights.v", "the value projection", .share = value_share),
        [OUT] = {.key = "weights.out", .summary = "the output projection"},
        [Q_NORM] = MOE_OPTIONAL_SMALL_WEIGHT("weights.q_norm",
            "an RMSNorm of each query head, or of all together"),
        [K_NORM] = MOE_OPTIONAL_SMALL_WEIGHT("weights.k_norm", "the same for the keys"),
        [SINKS] = MOE_OPTIONAL_SMALL_WEIGHT("weights.sinks",
            "for each head, a further score that has no value"),
        [ROPE_DIVISORS] = MOE_OPTIONAL_SMALL_WEIGHT("rope.divisors", "of each pair's frequency"),
    },
    .options = {
        [HEADS] = MOE_INTEGER_OPTION("heads", "query heads", 1, MOE_MAX_HEADS, MOE_REQUIRED),
        [KV_HEADS] = MOE_INTEGER_OPTION("kv_heads", "key and value heads",
            1, MOE_MAX_HEADS, MOE_REQUIRED),
        [ROPE] = MOE_ROPE_OPTIONS,
        [WINDOW] = MOE_INTEGER_OPTION("window.size",
            "positions that a row sees, with its own; 0 is all", 0, 1 << 30, "0"),
        [WINDOW_PERIOD] = MOE_INTEGER_OPTION("window.period",
            "in each run of this many layers, the last sees all", 0, 4096, "0"),
        [SCORE_SCALE] = MOE_NUMBER_OPTION("scale", "of the scores; 0 is 1 / sqrt(head width)",
            0, 1e9, "0"),
        [BRANCH_SCALE] = MOE_FACTOR_OPTION("branch_scale", "multiplies all but the residual"),
        [NORM_EPS] = MOE_NUMBER_OPTION("eps", "of the heads' norms", 0, 1, "1e-6"),
        [GATED] = MOE_BOOLEAN_OPTION("gated",
            "each query is followed by gates of its head's result", "false"),
        [VALUE_NORM] = MOE_BOOLEAN_OPTION("value_norm",
            "each value head gets an RMSNorm with no weight", "false"),
    },
    .metadata_checks = {
        {.key = "attention.key_length", .measure = head_width, .options = 1 << HEADS},
        {.key = "attention.value_length", .measure = head_width, .options = 1 << HEADS},
        {.key = "rope.dimension_count", .measure = rotated_width,
            .options = 1 << HEADS | 1 << (ROPE + MOE_ROPE_WIDTH)},
    },
    .activity = &moe_attention_activity,
    .shape = shape,
    .workspace = workspace,
    .state = state,
    .cost = cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_attention),
    .fault = "a query, key or value is a NaN or an infinity",
};
// clang-format on
