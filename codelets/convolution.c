/* convolution: causal and depthwise. For each channel, at position p,
 *
 *     out[p] = f(bias + the sum over the taps t of weight[t] * in[p - (taps - 1) + t])
 *
 * `in` and `out` are [rows][channels], and the op gets `weight` as [taps][channels]. Inputs before
 * a sequence's start are zeros. */
#include "codelets/convolution.h"

#include <string.h>

#include "codelets/cuda_ops.h"
#include "codelets/journal.h"

enum { TILE_CHANNELS = 512, MOST_CHANNELS = 1 << 20 };

static bool shape(struct moe_stage *stage, struct moe_error *error)
{
    const struct moe_weight *weight = &stage->weights[WEIGHT];
    int width = stage->out.width = stage->in[0].width, taps = moe_convolution_taps(stage);
    if (width > MOST_CHANNELS)
        return moe_fail(error, "there are %d channels; the most is %d", width, MOST_CHANNELS);
    if (weight->matrix.columns != width || weight->matrix.count != 1 || taps < 2 ||
        taps > MOST_TAPS)
        return moe_fail(error, "tensor '%s' must have 2 to %d taps for each of %d channels",
                        weight->matrix.name, MOST_TAPS, width);
    return moe_expect_vector(&(struct moe_weight){.matrix = weight->bias}, width, error);
}

/* An entry of the journal is a row of the input. */
static struct moe_recurrent_page page_of(const struct moe_stage *stage)
{
    return (struct moe_recurrent_page){.summary = moe_convolution_page_bytes(stage),
                                       .entry = stage->out.width * sizeof(float)};
}

static struct moe_state state(const struct moe_stage *stage)
{
    return moe_recurrent_state(page_of(stage));
}

/* Some channels of one segment. */
struct tile {
    const struct moe_job *job;
    int first, channels, taps;
    const float *in;                            /* the segment's first row, from `first` on */
    float before[MOST_TAPS - 1][TILE_CHANNELS]; /* the rows before that */
    float bias[TILE_CHANNELS];
};

/* `row` counts from the segment's first, and may be negative. */
static const float *input_at(const struct tile *tile, int row)
{
    return row < 0 ? tile->before[row + tile->taps - 1]
                   : tile->in + (size_t)row * tile->job->stage.out.width;
}

/* The tile's channels in one of some whole rows. */
static float *channels_of_row(const struct tile *tile, const char *rows, size_t row)
{
    return (float *)rows + row * tile->job->stage.out.width + tile->first;
}

/* The rows before the segment are the last of the summary's and the replayed ones together. */
static void recall(struct tile *tile, struct moe_recurrence recurrence)
{
    int kept = tile->taps - 1;
    for (int i = 0, row = recurrence.replayed; recurrence.from && i < kept; i++, row++)
        memcpy(tile->before[i],
               row < kept ? channels_of_row(tile, recurrence.from, row)
                          : channels_of_row(tile, recurrence.entries, row - kept),
               tile->channels * sizeof(float));
}

static void convolve_row(const struct tile *tile, int row, float *out)
{
    const struct moe_stage *stage = &tile->job->stage;
    const float *weights = (const float *)stage->weights[WEIGHT].matrix.data + tile->first;
    float sums[TILE_CHANNELS];
    for (int i = 0; i < tile->channels; i++) {
        sums[i] = tile->bias[i];
        out[i] = 1;
    }
    for (int tap = 0; tap < tile->taps; tap++, weights += stage->out.width) {
        const float *in = input_at(tile, row - (tile->taps - 1) + tap);
        for (int i = 0; i < tile->channels; i++)
            sums[i] += weights[i] * in[i];
    }
    const struct moe_activation activation = moe_plain_activation(stage->options[ACTIVATION]);
    tile->job->kernels->activate(&activation, sums, out, tile->channels);
}

static void run_tile(void *context, int index)
{
    const struct moe_job *job = context;
    int width = job->stage.out.width, across = moe_ceil_div(width, TILE_CHANNELS);
    struct moe_segment segment = moe_batch_segments(job->batch)[index / across];
    struct moe_recurrence recurrence = moe_recurrence_of(job, page_of(&job->stage), index / across);
    struct tile tile = {.job = job,
                        .first = index % across * TILE_CHANNELS,
                        .taps = moe_convolution_taps(&job->stage)};
    tile.channels = moe_min(width - tile.first, TILE_CHANNELS);
    size_t start = (size_t)segment.first_row * width + tile.first,
           bytes = tile.channels * sizeof(float);
    tile.in = (const float *)job->in[0] + start;
    if (job->stage.weights[WEIGHT].bias.format)
        moe_tensor_read(&job->stage.weights[WEIGHT].bias, 0, tile.first, tile.channels, tile.bias);

    recall(&tile, recurrence);
    for (int row = 0; row < segment.rows; row++)
        convolve_row(&tile, row, (float *)job->out + start + (size_t)row * width);
    int end = segment.tentative ? 0 : segment.rows;
    for (int i = 0; i < tile.taps - 1; i++)
        memcpy(channels_of_row(&tile, recurrence.to, i), input_at(&tile, end - (tile.taps - 1) + i),
               bytes);
}

static void note_row(const void *context, size_t row, char *entry)
{
    const struct moe_job *job = context;
    size_t bytes = page_of(&job->stage).entry;
    memcpy(entry, (const char *)job->in[0] + row * bytes, bytes);
}

static void cpu(const struct moe_job *job)
{
    int width = job->stage.out.width, segments = job->batch->segments;
    moe_parallel_for(job,
                     (struct moe_loop){.tiles = segments * moe_ceil_div(width, TILE_CHANNELS),
                                       .nanoseconds = (1.5 * job->rows + 2.0 * segments) * width,
                                       .run = run_tile,
                                       .context = (void *)job});
    moe_write_journals(job, page_of(&job->stage), note_row, job);
}

const struct moe_op moe_op_convolution = {
    .name = "convolution",
    .summary = "mixes each channel with its own last few values",
    .result = MOE_ACTIVATIONS,
    .ports = {MOE_ROWS_PORT("in", "the rows")},
    .weights = {[WEIGHT] =
                    MOE_KEY("weight", "a row of taps for each channel; the last weighs the present",
                            .form = MOE_TRANSPOSED)},
    .options = {[ACTIVATION] = MOE_ACTIVATION_OPTION("of the result", "identity")},
    .shape = shape,
    .state = state,
    .cost = moe_first_weight_cost,
    .cpu = cpu,
    .cuda = MOE_IF_CUDA(moe_cuda_convolution),
    .all_rows = true,
};
