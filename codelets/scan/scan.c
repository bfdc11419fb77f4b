/* A summary is [head][strip of MOE_STATE_STRIP columns][depth][column], so that a strip stays in
 * the first cache while a segment's rows go by. */
#include "codelets/scan/scan.h"

#include <string.h>

#include "codelets/journal.h"
#include "codelets/rmsnorm.h"

/* The delta rule's rows hold queries, keys and values; Mamba's hold values, keys and queries. */
struct moe_scan moe_scan_of(const struct moe_stage *stage)
{
    struct moe_scan scan = {
        .is_delta_rule = stage->in[MOE_SCAN_RATE].kind != MOE_ABSENT,
        .heads = stage->in[MOE_SCAN_STEP].width,
        .key_heads = (int)stage->options[MOE_SCAN_KEY_HEADS],
        .depth = (int)stage->options[MOE_SCAN_DEPTH],
        .in_turn = stage->options[MOE_SCAN_SHARING] == MOE_SHARED_IN_TURN,
        .row_width = stage->in[MOE_SCAN_IN].width,
        .eps = (float)stage->options[MOE_SCAN_EPS],
    };
    int keys = scan.key_heads * scan.depth, values = scan.row_width - 2 * keys;
    scan.width = values / scan.heads;
    scan.queries_at = scan.is_delta_rule ? 0 : values + keys;
    scan.keys_at = scan.is_delta_rule ? keys : values;
    scan.values_at = scan.is_delta_rule ? 2 * keys : 0;
    return scan;
}

struct moe_scan moe_scan_of_job(const struct moe_job *job)
{
    struct moe_scan scan = moe_scan_of(&job->stage);
    scan.steps = job->in[MOE_SCAN_STEP];
    scan.rates = job->in[MOE_SCAN_RATE];
    scan.decays = job->stage.weights[MOE_SCAN_DECAY].matrix.data;
    scan.step_biases = job->stage.weights[MOE_SCAN_STEP_BIAS].matrix.data;
    scan.skips = job->stage.weights[MOE_SCAN_SKIP].matrix.data;
    return scan;
}

bool moe_scan_shape(struct moe_stage *stage, struct moe_error *error)
{
    struct moe_scan scan = moe_scan_of(stage);
    int width = stage->out.width = scan.heads * scan.width;
    if (scan.heads > MOE_MOST_SCAN_HEADS || scan.heads % scan.key_heads)
        return moe_fail(error,
                        "there are steps for %d heads; that must be a multiple of %d, up to %d",
                        scan.heads, scan.key_heads, MOE_MOST_SCAN_HEADS);
    if (width <= 0 || width > MOE_MOST_SCAN_WIDTH ||
        width + 2 * scan.key_heads * scan.depth != scan.row_width)
        return moe_fail(error, "rows of %d are not %d queries and keys of %d, and %d equal values",
                        scan.row_width, scan.key_heads, scan.depth, scan.heads);
    if (scan.is_delta_rule && stage->in[MOE_SCAN_RATE].width != scan.heads)
        return moe_fail(error, "there are %d rates for %d heads", stage->in[MOE_SCAN_RATE].width,
                        scan.heads);
    for (int i = MOE_SCAN_DECAY; i <= MOE_SCAN_SKIP; i++)
        if (!moe_expect_vector(&stage->weights[i], scan.heads, error))
            return false;
    return true;
}

size_t moe_scan_workspace(const struct moe_stage *stage, const struct moe_limits *limits)
{
    return sizeof(struct moe_scan_factors) * limits->rows * moe_scan_of(stage).heads;
}

static int count_strips(const struct moe_scan *scan)
{
    return scan->heads * moe_ceil_div(scan->width, MOE_STATE_STRIP);
}

static size_t strip_bytes(const struct moe_scan *scan)
{
    return sizeof(float) * MOE_STATE_STRIP * scan->depth;
}

/* An entry of the journal is a row of the input, and then each head's factors. */
static struct moe_recurrent_page page_of(const struct moe_scan *scan)
{
    return (struct moe_recurrent_page){.summary = count_strips(scan) * strip_bytes(scan),
                                       .entry = scan->row_width * sizeof(float) +
                                                scan->heads * sizeof(struct moe_scan_factors)};
}

struct moe_state moe_scan_state(const struct moe_stage *stage)
{
    struct moe_scan scan = moe_scan_of(stage);
    return moe_recurrent_state(page_of(&scan));
}

double moe_scan_cost(const struct moe_stage *stage, int position)
{
    (void)position;
    struct moe_scan scan = moe_scan_of(stage);
    return (scan.is_delta_rule ? 4.0 : 3.0) * stage->out.width * scan.depth;
}

struct work {
    const struct moe_job *job;
    struct moe_scan scan;
    struct moe_scan_factors *factors; /* [row][head] */
};

static const float *input_row(const struct work *work, size_t row)
{
    return (const float *)work->job->in[MOE_SCAN_IN] + row * work->scan.row_width;
}

static void find_factors(void *context, int row)
{
    const struct work *work = context;
    const struct moe_scan *scan = &work->scan;
    /* The sums of squares of each key head. */
    float keys[MOE_MOST_SCAN_HEADS] = {0}, queries[MOE_MOST_SCAN_HEADS] = {0};
    for (int head = 0; scan->is_delta_rule && head < scan->key_heads; head++) {
        const float *in = input_row(work, row) + head * scan->depth;
        keys[head] = (float)moe_sum_of_squares(in + scan->keys_at, scan->depth);
        queries[head] = (float)moe_sum_of_squares(in + scan->queries_at, scan->depth);
    }
    for (int head = 0; head < scan->heads; head++) {
        int key_head = moe_scan_key_head(scan, head);
        work->factors[(size_t)row * scan->heads + head] =
            moe_scan_factors_of(scan, row, head, keys[key_head], queries[key_head]);
    }
}

/* Some columns of one head's state, and where its key and its value lie among a row's. */
struct strip {
    int head, key, value;
    struct moe_scan_step step;
};

static struct strip strip_of(const struct moe_scan *scan, int number)
{
    int across = count_strips(scan) / scan->heads;
    int head = number / across, column = number % across * MOE_STATE_STRIP;
    return (struct strip){.head = head,
                          .key = moe_scan_key_head(scan, head) * scan->depth,
                          .value = head * scan->width + column,
                          .step = {.depth = scan->depth,
                                   .columns = moe_min(scan->width - column, MOE_STATE_STRIP),
                                   .ahead = scan->row_width * sizeof(float)}};
}

/* `factors` are those of all the row's heads. */
static void take_row(const struct work *work, struct strip *strip, const float *row,
                     const struct moe_scan_factors *factors)
{
    strip->step.key = row + work->scan.keys_at + strip->key;
    strip->step.query = row + work->scan.queries_at + strip->key;
    strip->step.value = row + work->scan.values_at + strip->value;
    strip->step.factors = factors[strip->head];
    work->job->kernels->scan_step(&strip->step);
}

/* Returns the strip in the segment's last page, as it was before the segment. */
static float *take_over(const struct work *work, int segment, int number)
{
    const struct moe_scan *scan = &work->scan;
    struct moe_recurrence recurrence = moe_recurrence_of(work->job, page_of(scan), segment);
    size_t bytes = strip_bytes(scan);
    float *state = (float *)(recurrence.to + number * bytes), unused[MOE_STATE_STRIP];
    if (!recurrence.from)
        memset(state, 0, bytes);
    else if (recurrence.from != recurrence.to)
        memcpy(state, recurrence.from + number * bytes, bytes);
    struct strip strip = strip_of(scan, number);
    strip.step.state = state;
    strip.step.out = unused;
    for (int i = 0; i < recurrence.replayed; i++) {
        const float *row = (const float *)(recurrence.entries + i * page_of(scan).entry);
        take_row(work, &strip, row, (const struct moe_scan_factors *)(row + scan->row_width));
    }
    return state;
}

static void scan_strip(void *context, int tile)
{
    const struct work *work = context;
    const struct moe_scan *scan = &work->scan;
    int strips = count_strips(scan);
    struct moe_segment segment = moe_batch_segments(work->job->batch)[tile / strips];
    struct strip strip = strip_of(scan, tile % strips);
    _Alignas(MOE_CACHE_LINE) float copy[MOE_MOST_SCAN_DEPTH * MOE_STATE_STRIP];
    float *state = take_over(work, tile / strips, tile % strips);
    strip.step.state = segment.tentative ? memcpy(copy, state, strip_bytes(scan)) : state;
    for (size_t row = segment.first_row, end = row + segment.rows; row < end; row++) {
        strip.step.out = (float *)work->job->out + row * work->job->stage.out.width + strip.value;
        take_row(work, &strip, input_row(work, row), work->factors + row * scan->heads);
    }
}

static void note_row(const void *context, size_t row, char *entry)
{
    const struct work *work = context;
    size_t heads = work->scan.heads;
    memcpy(mempcpy(entry, input_row(work, row), work->scan.row_width * sizeof(float)),
           work->factors + row * heads, heads * sizeof *work->factors);
}

void moe_scan_cpu(const struct moe_job *job)
{
    struct work work = {.job = job, .scan = moe_scan_of_job(job), .factors = job->workspace};
    int segments = job->batch->segments;
    double values = (double)job->stage.out.width * work.scan.depth;
    moe_each_row(job, 60.0 * work.scan.heads, find_factors, &work);
    moe_parallel_for(job,
                     (struct moe_loop){.tiles = segments * count_strips(&work.scan),
                                       .nanoseconds = values * (0.1 * job->rows + 0.4 * segments),
                                       .run = scan_strip,
                                       .context = &work});
    moe_write_journals(job, page_of(&work.scan), note_row, &work);
}
