/* latent_attention: all heads' keys and values are made from one latent c for each position, and
 * share one rotated part r:
 *
 *     key[h] = (K[h] c, rope(r))        value[h] = V[h] c        where c is after its RMSNorm
 *
 * Only c and r are cached, and no key or value is ever made. A query (p, t) becomes (K[h]'p,
 * rope(t)), and attends to (c, rope(r)); then V[h] maps its weighted sum of latents. A prime marks
 * a transpose.
 *
 *     queries (p, t)    [rows][heads][plain + rotated]      K'    [heads][rank][plain]
 *     latents (c, r)    [rows][rank + rotated]              V     [heads][value_width][rank]
 *     out               [rows][heads][value_width] */
#include "codelets/attention/latent.h"

#include <string.h>

#include "codelets/cuda_ops.h"
#include "codelets/matmul.h"
#include "codelets/rmsnorm.h"

struct moe_latent moe_latent_of(const struct moe_stage *stage)
{
    static const struct moe_weight no_divisors;
    const double *options = stage->options, *rope = options + ROPE;
    int heads = (int)options[HEADS], rotated = (int)rope[MOE_ROPE_WIDTH];
    int width = stage->in[LATENTS_IN].width;
    struct moe_latent latent = {
        .heads = heads,
        .plain = (int)options[KEY_WIDTH] - rotated,
        .rotated = rotated,
        .rank = width - rotated,
        .value_width = (int)options[VALUE_WIDTH],
        .rope_keys = {.options = rope, .divisors = &no_divisors, .head_width = rotated}};
    latent.rope = moe_rope_of(latent.rope_keys);
    double sharpness = 1;
    if (rope[MOE_ROPE_SCALING] == MOE_ROPE_YARN && options[LOG_MULTIPLIER] > 0) {
        sharpness = 1 + options[LOG_MULTIPLIER] * log(fmax(rope[MOE_ROPE_FACTOR], 1));
        if (rope[MOE_ROPE_MAGNITUDE] == 0)
            latent.rope.magnitude = 1;
    }
    latent.attention = (struct moe_attention){
        .cache = {.kv_heads = 1,
                  .head_width = width,
                  .kind = MOE_PAGED,
                  .latent_width = latent.rank,
                  .types = {.keys = stage->kv_types.keys, .values = stage->kv_types.keys}},
        .heads = heads,
        .query_stride = width,
        .window = INT32_MAX,
        .scale = (float)(sharpness * sharpness / sqrt(options[KEY_WIDTH])),
    };
    return latent;
}

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    const struct moe_weight *weights = stage->weights;
    struct moe_latent latent = moe_latent_of(stage);
    int width = stage->in[LATENTS_IN].width, key_width = latent.plain + latent.rotated;
    stage->out.width = latent.heads * latent.value_width;
    if (latent.rotated == 0 || latent.plain <= 0 || latent.rank <= 0)
        return moe_fail(
            error,
            "rope.width (%d) must be over 0, and under key_width (%d) and the latents' width (%d)",
            latent.rotated, key_width, width);
    if (width % 2 || width > MOE_MAX_HEAD_WIDTH)
        return moe_fail(error, "the latents are %d wide; that must be even, and at most %d", width,
                        MOE_MAX_HEAD_WIDTH);
    if (stage->in[QUERIES_IN].width != latent.heads * key_width)
        return moe_fail(error, "the queries are %d wide, which is not %d heads of %d",
                        stage->in[QUERIES_IN].width, latent.heads, key_width);
    struct moe_extent keys = {.columns = latent.plain, .rows = latent.rank, .count = latent.heads};
    struct moe_extent values = {
        .columns = latent.rank, .rows = latent.value_width, .count = latent.heads};
    return moe_expect_vector(&weights[NORM], latent.rank, error) &&
           moe_expect_weight(&weights[K_UP], keys, error) &&
           moe_expect_weight(&weights[V_UP], values, error) &&
           moe_rope_check(latent.rope_keys, error);
}

struct work {
    const struct moe_job *job;
    struct moe_latent latent;
    /* These have a row for each head of each of the batch's rows. */
    struct moe_operand plain, attended;
    float *queries, *partitions;
    int32_t *first_heads;         /* for each of the batch's rows, its first of those */
    struct moe_product *products; /* one for each head */
    double frequencies[MOE_MAX_HEAD_WIDTH / 2];
};

static void alloc(struct work *work, struct moe_bump *bump, const struct moe_stage *stage,
                  const struct moe_limits *limits, size_t rows)
{
    work->latent = moe_latent_of(stage);
    size_t heads = (size_t)stage->options[HEADS];
    work->plain = moe_alloc_operand(bump, rows * heads, &stage->weights[K_UP]);
    work->attended = moe_alloc_operand(bump, rows * heads, &stage->weights[V_UP]);
    work->queries = moe_bump_alloc(bump, rows * heads, stage->in[LATENTS_IN].width * sizeof(float));
    work->first_heads = moe_bump_alloc(bump, rows, sizeof(int32_t));
    work->products = moe_bump_alloc(bump, heads, sizeof(struct moe_product));
    work->partitions = moe_alloc_partitions(bump, &work->latent.attention, limits);
}

static size_t workspace(const struct moe_stage *stage, const struct moe_limits *limits)
{
    struct moe_bump bump = {0};
    alloc(&(struct work){0}, &bump, stage, limits, limits->rows);
    return bump.used;
}

static struct moe_state state(const struct moe_stage *stage)
{
    struct moe_kv_cache cache = moe_latent_of(stage).attention.cache;
    return (struct moe_state){.kind = MOE_PAGED, .page_bytes = moe_kv_page_bytes(&cache)};
}

static double cost(const struct moe_stage *stage, int position)
{
    struct moe_latent latent = moe_latent_of(stage);
    return latent.heads * ((2.0 * latent.rank + latent.rotated) * (position + 1) +
                           (double)latent.rank * (latent.plain + latent.value_width));
}

static void store_latent(const struct work *work, size_t row, const struct moe_rotation *rotation)
{
    const struct moe_job *job = work->job;
    const struct moe_latent *latent = &work->latent;
    const float *in = (const float *)job->in[LATENTS_IN] + row * (latent->rank + latent->rotated);
    const float *weights = job->stage.weights[NORM].matrix.data;
    float key[MOE_MAX_HEAD_WIDTH],
        factor = moe_rms_factor(in, latent->rank, job->stage.options[NORM_EPS]);
    for (int i = 0; i < latent->rank; i++)
        key[i] = weights[i] * (in[i] * factor);
    memcpy(key + latent->rank, in + latent->rank, latent->rotated * sizeof *key);
    moe_rotate(rotation, key + latent->rank);
    moe_kv_store(job, &latent->attention.cache, job->batch->rows[row], 0, key, NULL);
}

/* Stores a row's latent, and cuts each of its queries in two. */
static void prepare_row(void *context, int row)
{
    const struct work *work = context;
    const struct moe_latent *latent = &work->latent;
    struct moe_rotation rotation;
    moe_rotation_make(&rotation, latent->rope, work->frequencies,
                      work->job->batch->rows[row].position);
    store_latent(work, row, &rotation);
    work->first_heads[row] = row * latent->heads;
    for (size_t head = work->first_heads[row], end = head + latent->heads; head < end; head++) {
        const float *in =
            (const float *)work->job->in[QUERIES_IN] + head * (latent->plain + latent->rotated);
        float *rotated = work->queries + head * latent->attention.query_stride + latent->rank;
        memcpy(work->plain.values + head * latent->plain, in, latent->plain * sizeof *in);
        memcpy(rotated, in + latent->plain, latent->rotated * sizeof *in);
        moe_rotate(&rotation, rotated);
    }
}

/* Multiplies each head by its own matrix. The results lie `stride` apart. */
static void multiply_heads(const struct work *work, const struct moe_weight *weight,
                           struct moe_operand in, struct moe_operand out, size_t stride)
{
    int rows = work->job->rows, heads = work->latent.heads;
    moe_operand_fill(work->job, &in, in.values, rows * heads);
    for (int head = 0; head < heads; head++)
        work->products[head] = (struct moe_product){.weight = weight,
                                                    .in = moe_operand_from(in, head),
                                                    .rows = rows,
                                                    .out = {.values = out.values + head * stride},
                                                    .expert = head,
                                                    .row_indices = work->first_heads,
                                                    .out_stride = heads * stride};
    moe_multiply(work->job, work->products, heads);
}

static void cpu(const struct moe_job *job)
{
    struct work work = {.job = job};
    alloc(&work, &(struct moe_bump){.base = job->workspace}, &job->stage, job->limits, job->rows);
    struct moe_attention *attention = &work.latent.attention;
    attention->cache.data = job->state;
    moe_rope_frequencies(work.latent.rope_keys, work.frequencies);

    /* 1. (c, rope(r)) goes to the cache, and each t is rotated */
    moe_each_row(job, 2000 + 0.5 * job->stage.in[QUERIES_IN].width, prepare_row, &work);
    /* 2. query = (K[h]'p, rope(t)) */
    multiply_heads(&work, &job->stage.weights[K_UP], work.plain,
                   (struct moe_operand){.values = work.queries}, attention->query_stride);
    /* 3. attended = softmax(scale query . (c, rope(r))) x c, over the cached positions */
    moe_attend(job, attention, work.queries, work.partitions, work.attended.values);
    /* 4. out = V[h] attended */
    multiply_heads(&work, &job->stage.weights[V_UP], work.attended,
                   (struct moe_operand){.values = job->out}, work.latent.value_width);
}

/* A fused tensor has, for each head, the rows of K and then those of V. */
static struct moe_share key_share(const struct moe_stage *stage)
{
    struct moe_latent latent = moe_latent_of(stage);
    int plain = moe_max(latent.plain, 1); /* the shape check comes later */
    return (struct moe_share){.first = 0,
                              .count = plain,
                              .whole = plain + latent.value_width,
                              .stack = latent.heads,
                              .transposed = true};
}

static struct moe_share value_share(const struct moe_stage *stage)
{
    struct moe_share keys = key_share(stage);
    return (struct moe_share){.first = keys.count,
                              .count = keys.whole - keys.count,
                              .whole = keys.whole,
                              .stack = keys.stack};
}

// clang-format off
const struct moe_op moe_op_latent_attention = {
    .name = "latent_attention",
    .summary = "causal attention whose keys and values come from one cached latent",
    .result = MOE_ACTIVATIONS,
    .ports = {
        [QUERIES_IN] = MOE_ROWS_PORT("queries", "of all heads; the end of each turns"),
        [LATENTS_IN] = MOE_ROWS_PORT("latents", "the latent, and then the keys' part that turns"),
    },
    .weights = {
        [NORM] = MOE_FLAT_WEIGHT("weights.norm", "an RMSNorm of the latent"),
        [K_UP] = MOE_KEY("weights.k", "for each head, from a query to the latent's space",
            .no_bias = true, .share = key_share),
        [V_UP] = MOE_KEY("weights.v", "for each head, from a latent to a value",
            .no_bias = true, .share = value_share),
    },
    .options = {
        [HEADS] = MOE_INTEGER_OPTION("heads", "query heads", 1, MOE_MAX_HEADS, MOE_REQUIRED),
        [KEY_WIDTH] = MOE_INTEGER_OPTION("key_width", "of a head's query, with the part that turns",
            1, 4096, MOE_REQUIRED),
        [VALUE_WIDTH] = MOE_INTEGER_OPTION("value_width", "of a head's result",
            1, 4096, MOE_REQUIRED),
        [ROPE] = MOE_ROPE_OPTIONS,
        [LOG_MULTIPLIER] = MOE_NUMBER_OPTION("rope.log_multiplier",
            "x: YaRN multiplies whole scores by (1 + x ln factor)^2", 0, 1000, "0"),
        [NORM_EPS] = MOE_NUMBER_OPTION("eps", "of the latent's norm", 0, 1, "1e-6"),
    },
    .activity = &moe_attention_activity,
    .shape = shape,
    .workspace = workspace,
    .state = state,
    .cost = cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_latent_attention),
    .fault = "a query or a latent is a NaN or an infinity",
    .all_rows = true,
};
// clang-format on
