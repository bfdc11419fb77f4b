/* Each kernel set against sums in doubles, on shapes that fit no tile. */
#include <sys/mman.h>
#include <unistd.h>

#include "codelets/kernels/kernels.h"
#include "formats/half.h"
#include "tests/support/testing.h"

enum { MOST_ROWS = 19, UNTOUCHED = 12345 };

static struct moe_kernels kernels_of(void **state)
{
    struct moe_kernels kernels;
#ifdef SIMULATED
    moe_kernels_scalar(&kernels);
    if (strcmp(*state, "avx512") == 0)
        moe_kernels_avx512(&kernels);
    else if (strcmp(*state, "avx512bw") == 0)
        moe_kernels_avx512bw(&kernels);
    else
        moe_kernels_avxvnni(&kernels);
#else
    struct moe_error error;
    if (!moe_kernels_select(&kernels, *state, &error))
        skip();
#endif
    return kernels;
}

static float dequantized(const struct moe_quant *blocks, int index)
{
    const struct moe_quant *block = &blocks[index / MOE_QUANT_BLOCK];
    return block->scale * (float)block->q[index % MOE_QUANT_BLOCK];
}

/* A product's operands, with the values that they stand for once rounded. */
struct operands {
    struct moe_matmul_tile tile;
    const void *inputs[MOST_ROWS];
    float *weights, *rows;
};

static void clear_out(const struct moe_matmul_tile *tile)
{
    for (size_t i = 0; i < tile->rows * tile->out_stride; i++)
        tile->out[i] = UNTOUCHED;
}

static void make_operands(struct operands *made, const struct moe_kernels *kernels,
                          const struct moe_format *format, struct moe_arena *arena)
{
    struct moe_matmul_tile *tile = &made->tile;
    int depth = tile->depth, count = tile->outputs * depth;
    tile->weight_stride = moe_format_bytes(format, depth);
    void *stored = test_array(arena, tile->outputs, tile->weight_stride);
    made->weights = random_floats(arena, count, depth);
    moe_format_encode(format, made->weights, count, stored);
    if (format->int8) /* all codes are legal, though no quantizer writes some */
        scramble_blocks(format->layout, stored, tile->outputs * tile->weight_stride, count);
    moe_format_decode(format, stored, 0, count, made->weights);
    tile->format = format;
    made->rows = random_floats(arena, (size_t)tile->rows * depth, count);
    for (int r = 0; r < tile->rows; r++) {
        float *row = made->rows + (size_t)r * depth;
        made->inputs[r] = row;
        if (!format->int8)
            continue;
        struct moe_quant *blocks = test_array(arena, depth / MOE_QUANT_BLOCK, sizeof *blocks);
        kernels->quantize(row, blocks, depth);
        for (int i = 0; i < depth; i++)
            row[i] = dequantized(blocks, i);
        made->inputs[r] = blocks;
    }
    tile->weights = stored;
    tile->inputs = made->inputs;
    tile->out_stride = tile->outputs + 1;
    tile->out = test_array(arena, tile->rows * tile->out_stride, sizeof(float));
    clear_out(tile);
}

static void check_tile(const struct moe_kernels *kernels, const struct operands *made)
{
    const struct moe_matmul_tile *tile = &made->tile;
    const struct moe_format *format = tile->format;
    clear_out(tile);
    moe_multiply_tile(kernels, tile);
    for (int r = 0; r < tile->rows; r++) {
        const float *out = tile->out + r * tile->out_stride;
        assert_near(out[tile->outputs], UNTOUCHED, 0);
        for (int o = 0; o < tile->outputs; o++) {
            double sum = 0;
            for (int i = 0; i < tile->depth; i++)
                sum += (double)made->weights[o * tile->depth + i] * made->rows[r * tile->depth + i];
            assert_near(out[o], sum, 2e-7 * tile->depth);

            float alone;
            moe_multiply_tile(kernels, &(struct moe_matmul_tile){
                                           .format = format,
                                           .weights = tile->weights + o * tile->weight_stride,
                                           .weight_stride = tile->weight_stride,
                                           .outputs = 1,
                                           .depth = tile->depth,
                                           .inputs = tile->inputs + r,
                                           .rows = 1,
                                           .out = &alone,
                                           .out_stride = 1});
            assert_memory_equal(&alone, &out[o], sizeof alone);
        }
    }
}

/* Encoding with a codebook is slow, so all counts of rows share their operands. */
static void check_matmul(const struct moe_kernels *kernels, const struct moe_format *format,
                         int outputs, int depth)
{
    struct moe_arena arena = {0};
    struct operands made = {.tile = {.outputs = outputs, .depth = depth, .rows = MOST_ROWS}};
    make_operands(&made, kernels, format, &arena);
    for (int rows = 1; rows <= MOST_ROWS; rows += rows < 7 ? 1 : 6) {
        made.tile.rows = rows;
        check_tile(kernels, &made);
    }
    moe_arena_free(&arena);
}

TEST(matmul_is_right_and_keeps_its_bits_in_any_tile)
{
    const struct moe_kernels kernels = kernels_of(state);
    const int outputs[] = {1, 7, 8, 17, 32, 45},
              depths[] = {1, 13, 32, 96, 256, 448, 541, 544, 768};
    for (const struct moe_format *format = moe_formats; format < moe_formats + MOE_FORMAT_COUNT;
         format++)
        for (int d = 0; d < MOE_COUNT(depths); d++)
            for (int o = 0; o < MOE_COUNT(outputs) && depths[d] % format->layout->values == 0; o++)
                check_matmul(&kernels, format, outputs[o], depths[d]);
}

/* Deeper than the kernel for one row takes at once. */
TEST(matmul_keeps_its_bits_in_very_deep_rows)
{
    const struct moe_kernels kernels = kernels_of(state);
    const enum moe_format_id formats[] = {MOE_Q8_0, MOE_Q4_K, MOE_IQ2_XXS};
    struct moe_arena arena = {0};
    for (int f = 0; f < MOE_COUNT(formats); f++) {
        const struct moe_format *format = &moe_formats[formats[f]];
        struct operands made = {
            .tile = {.outputs = 17, .depth = 16384 + 3 * format->layout->values, .rows = 2}};
        make_operands(&made, &kernels, format, &arena);
        check_tile(&kernels, &made);
        made.tile.rows = 1;
        check_tile(&kernels, &made);
    }
    moe_arena_free(&arena);
}

/* A tensor may end where its file's mapping does. */
TEST(matmul_reads_nothing_past_its_operands)
{
    const struct moe_kernels kernels = kernels_of(state);
    const size_t page = sysconf(_SC_PAGESIZE);
    uint8_t *pages = mmap(NULL, 4 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint8_t *weights_end = pages + page, *input_end = pages + 3 * page;
    assert_int_equal(mprotect(weights_end, page, PROT_NONE), 0);
    assert_int_equal(mprotect(input_end, page, PROT_NONE), 0);
    for (int id = MOE_Q8_0; id < MOE_FORMAT_COUNT; id++)
        for (int rows = 1; rows <= 2; rows++) {
            const int depth = moe_layouts[id].values, outputs = 3;
            const size_t stride = moe_layouts[id].bytes;
            const void *input = (struct moe_quant *)input_end - depth / MOE_QUANT_BLOCK;
            float out[] = {1, 1, 1, 1, 1, 1};
            moe_multiply_tile(&kernels,
                              &(struct moe_matmul_tile){.format = &moe_formats[id],
                                                        .weights = weights_end - outputs * stride,
                                                        .weight_stride = stride,
                                                        .outputs = outputs,
                                                        .depth = depth,
                                                        .inputs = (const void *[]){input, input},
                                                        .rows = rows,
                                                        .out = out,
                                                        .out_stride = outputs});
            assert_near(out[rows * outputs - 1], 0, 0);
        }
    munmap(pages, 4 * page);
}

TEST(matmul_counts_a_last_block_that_is_not_full)
{
    const struct moe_kernels kernels = kernels_of(state);
    struct moe_arena arena = {0};
    for (int rows = 1; rows <= MOST_ROWS; rows++) {
        struct operands made = {.tile = {.outputs = 17, .depth = 64, .rows = rows}};
        make_operands(&made, &kernels, &moe_formats[MOE_INT4], &arena);
        struct moe_matmul_tile shorter = made.tile;
        size_t bytes = rows * shorter.out_stride * sizeof(float);
        shorter.depth = 50;
        shorter.out = memcpy(test_array(&arena, 1, bytes), made.tile.out, bytes);
        moe_multiply_tile(&kernels, &made.tile);
        moe_multiply_tile(&kernels, &shorter);
        assert_memory_equal(shorter.out, made.tile.out, bytes);
    }
    moe_arena_free(&arena);
}

TEST(quantize_rounds_to_half_a_step_at_any_magnitude)
{
    const struct moe_kernels kernels = kernels_of(state);
    const float magnitudes[] = {0, 1e-42f, 1e-20f, 1, 1e30f};
    struct moe_arena arena = {0};
    for (int m = 0; m < MOE_COUNT(magnitudes); m++) {
        float *values = random_floats(&arena, 96, m);
        for (int i = 0; i < 96; i++)
            values[i] *= magnitudes[m];
        struct moe_quant blocks[3];
        kernels.quantize(values, blocks, 96);
        for (int i = 0; i < 96; i++) {
            assert_true(abs(blocks[i / 32].q[i % 32]) <= 127);
            assert_near(dequantized(blocks, i), values[i], magnitudes[m] * 0.501 / 127 + FLT_MIN);
        }
    }
    moe_arena_free(&arena);
}

TEST(quantize_does_not_hide_a_nan)
{
    const struct moe_kernels kernels = kernels_of(state);
    for (int at = 0; at < MOE_QUANT_BLOCK; at++) {
        float values[MOE_QUANT_BLOCK] = {1, 2, [31] = 3};
        values[at] = at % 2 ? NAN : -INFINITY;
        struct moe_quant block;
        kernels.quantize(values, &block, MOE_QUANT_BLOCK);
        assert_false(isfinite(block.scale));
    }
}

/* Multiplies one output's weights by rows that are all 1, or all -1, in each of a set's kernels.
 * The error may be 1e-4, and `slack` times the sum of the weights' magnitudes. */
static void check_sum_of_weights(const struct moe_kernels *kernels, const struct moe_format *format,
                                 const void *stored, float sign, double slack)
{
    enum { DEPTH = MOE_MOST_BLOCK_VALUES, WIDE_ROWS = 12 };
    const int row_counts[] = {1, 2, WIDE_ROWS};
    float weights[DEPTH], row[DEPTH], out[WIDE_ROWS];
    double sum = 0, size = 0;
    moe_format_decode(format, stored, 0, DEPTH, weights);
    for (int i = 0; i < DEPTH; i++) {
        row[i] = sign;
        sum += weights[i];
        size += fabsf(weights[i]);
    }
    struct moe_quant input[DEPTH / MOE_QUANT_BLOCK];
    const void *inputs[WIDE_ROWS];
    kernels->quantize(row, input, DEPTH);
    for (int r = 0; r < WIDE_ROWS; r++)
        inputs[r] = input;
    for (int i = 0; i < MOE_COUNT(row_counts); i++) {
        moe_multiply_tile(kernels, &(struct moe_matmul_tile){.format = format,
                                                             .weights = stored,
                                                             .outputs = 1,
                                                             .depth = DEPTH,
                                                             .inputs = inputs,
                                                             .rows = row_counts[i],
                                                             .out = out,
                                                             .out_stride = 1});
        assert_near(out[0], sum * sign, 1e-4 + slack * size);
    }
}

/* The sums of the largest levels and inputs must not saturate. */
TEST(integer_sums_are_exact_at_their_extremes)
{
    enum { DEPTH = MOE_MOST_BLOCK_VALUES };
    const struct moe_kernels kernels = kernels_of(state);
    for (int id = MOE_Q8_0; id < MOE_FORMAT_COUNT; id++)
        for (int signs = 0; signs < 4; signs++) {
            float weights[DEPTH], stored[DEPTH];
            for (int i = 0; i < DEPTH; i++)
                weights[i] = signs & 1 ? -1 : 0.75f;
            moe_format_encode(&moe_formats[id], weights, DEPTH, stored);
            check_sum_of_weights(&kernels, &moe_formats[id], stored, signs & 2 ? -1 : 1, 0);
        }
}

/* No quantizer need write a block whose codes are all the same, such as the largest. */
TEST(integer_sums_are_exact_for_any_repeated_byte)
{
    enum { DEPTH = MOE_MOST_BLOCK_VALUES };
    const struct moe_kernels kernels = kernels_of(state);
    struct moe_arena arena = {0};
    for (int id = MOE_Q8_0; id < MOE_FORMAT_COUNT; id++) {
        const struct moe_format *format = &moe_formats[id];
        uint8_t *stored = test_array(&arena, 1, moe_format_bytes(format, DEPTH));
        moe_format_encode(format, random_floats(&arena, DEPTH, 1), DEPTH, stored);
        for (int byte = 0; byte <= UINT8_MAX; byte++) {
            for (size_t i = 0; i < moe_format_bytes(format, DEPTH); i++)
                if (!is_scaling_byte(format->layout, i))
                    stored[i] = (uint8_t)byte;
            check_sum_of_weights(&kernels, format, stored, byte % 2 ? -1 : 1, 1e-6);
        }
    }
    moe_arena_free(&arena);
}

static double activated(enum moe_activation_kind kind, double gate, double up)
{
    double capped = fmin(gate, 7);
    const double results[] = {
        [MOE_SILU] = up * gate / (1 + exp(-gate)),
        [MOE_SWIGLU] = (fmax(fmin(up, 7), -7) + 0.5) * capped / (1 + exp(-1.5 * capped)),
        [MOE_RELU] = up * fmax(gate, 0),
        [MOE_GELU] = up * gate / 2 * (1 + tanh(sqrt(2 / M_PI) * (gate + 0.044715 * pow(gate, 3)))),
        [MOE_IDENTITY] = up * gate,
        [MOE_RELU_SQUARED] = up * pow(fmax(gate, 0), 2),
        [MOE_SIGMOID] = up / (1 + exp(-gate)),
    };
    return results[kind];
}

TEST(activations_follow_their_formulas)
{
    const struct moe_kernels kernels = kernels_of(state);
    enum { COUNT = 1003 };
    for (int kind = MOE_SILU; kind <= MOE_SIGMOID; kind++) {
        float gate[COUNT], up[COUNT + 1];
        for (int i = 0; i < COUNT; i++) {
            gate[i] = 0.25f * (float)(i - 500);
            up[i] = (float)(i % 21 - 10);
        }
        gate[0] = up[1] = NAN;
        up[COUNT] = UNTOUCHED;
        kernels.activate(
            &(struct moe_activation){.kind = kind, .alpha = 1.5f, .beta = 0.5f, .limit = 7}, gate,
            up, COUNT);
        assert_true(isnan(up[0]) && isnan(up[1]));
        assert_near(up[COUNT], UNTOUCHED, 0);
        for (int i = 2; i < COUNT; i++) {
            double expected = activated(kind, gate[i], i % 21 - 10);
            assert_near(up[i], expected, 1e-6 * fabs(expected) + (kind == MOE_GELU ? 1e-7 : 1e-30));
        }
    }
}

TEST(levels_keep_their_bounds_at_any_magnitude)
{
    const struct moe_kernels kernels = kernels_of(state);
    enum { COUNT = 77, PADDED = 96 };
    const float magnitudes[] = {0, 1e-12f, 1, 1e15f};
    struct moe_arena arena = {0};
    for (int m = 0; m < 2 * MOE_COUNT(magnitudes); m++) {
        int largest = m % 2 ? INT16_MAX : 1000;
        float *values = random_floats(&arena, COUNT, m);
        for (int i = 0; i < COUNT; i++)
            values[i] *= magnitudes[m / 2];
        int16_t levels[PADDED + 1] = {[PADDED - 1] = 1, [PADDED] = UNTOUCHED};
        double scale = kernels.round_to_levels(values, COUNT, largest, levels), length = 0, top = 0;
        for (int i = 0; i < PADDED; i++) {
            assert_near(levels[i], i < COUNT ? values[i] / scale : 0, 0.502);
            length = hypot(length, levels[i]);
            top = fmax(top, abs(levels[i]));
        }
        double filled = fmax(length / MOE_LEVELS_LENGTH, top / largest);
        assert_near(filled, m < 2 ? 0 : 0.995, 0.0051);
        assert_int_equal(levels[PADDED], UNTOUCHED);
        values[m] = m % 2 ? NAN : INFINITY;
        assert_true(isnan(kernels.round_to_levels(values, COUNT, largest, levels)));
    }
    moe_arena_free(&arena);
}

static int16_t *random_levels(struct moe_arena *arena, size_t count, float largest)
{
    const float *values = random_floats(arena, count, count);
    int16_t *levels = test_array(arena, count, sizeof *levels);
    for (size_t i = 0; i < count; i++)
        levels[i] = (int16_t)(values[i] * largest);
    return levels;
}

TEST(pair_product_adds_to_what_is_kept)
{
    const struct moe_kernels kernels = kernels_of(state);
    enum { PAIRS = 19, DEPTH = 2 * PAIRS, WIDTH = 96 };
    struct moe_arena arena = {0};
    const int16_t *right = random_levels(&arena, (size_t)DEPTH * WIDTH, 7000);
    uint16_t column_scales[WIDTH];
    for (int i = 0; i < WIDTH; i++)
        column_scales[i] = moe_to_bf16(1e-8f * (float)i);
    for (int rows = 1; rows <= 14; rows++) {
        const int16_t *left = random_levels(&arena, (size_t)rows * DEPTH, 7000);
        const float *scales = random_floats(&arena, rows, 2);
        const float *keep = rows % 2 ? random_floats(&arena, rows, 3) : NULL;
        const float *before = random_floats(&arena, (size_t)rows * WIDTH, 4);
        float *out = random_floats(&arena, (size_t)rows * WIDTH, 4);
        kernels.pair_product(
            &(struct moe_pair_product){.left = left,
                                       .right = right,
                                       .rows = rows,
                                       .pairs = PAIRS,
                                       .width = WIDTH,
                                       .row_scales = scales,
                                       .column_scales = rows % 3 ? column_scales : NULL,
                                       .keep = keep,
                                       .out = out});
        for (int at = 0; at < rows * WIDTH; at++) {
            int row = at / WIDTH, column = at % WIDTH;
            double sum = 0;
            for (int i = 0; i < DEPTH; i++)
                sum += left[row * DEPTH + i] * right[moe_pair_index(PAIRS, i / 2, column) + i % 2];
            sum *= scales[row] * (rows % 3 ? moe_from_bf16(column_scales[column]) : 1.0);
            assert_near(out[at], sum + (keep ? keep[row] * before[at] : 0), 3e-7 * (1 + fabs(sum)));
        }
    }
    moe_arena_free(&arena);
}

/* Equal weights have the largest sum that their length allows. */
TEST(weighted_values_do_not_overflow_at_their_extreme)
{
    const struct moe_kernels kernels = kernels_of(state);
    uint16_t ones[MOE_KV_BLOCK];
    int16_t values[MOE_KV_BLOCK * MOE_STRIP];
    for (int i = 0; i < MOE_COUNT(values); i++) {
        ones[i % MOE_KV_BLOCK] = moe_to_bf16(1);
        values[i] = i / 2 % 2 ? -MOE_LARGEST_VALUE : MOE_LARGEST_VALUE;
    }
    struct moe_weighing weighing = {.queries = 1, .value_scales = ones};
    kernels.weigh(&weighing);
    float out[MOE_STRIP];
    kernels.pair_product(&(struct moe_pair_product){.left = weighing.weights[0][0],
                                                    .right = values,
                                                    .rows = 1,
                                                    .pairs = MOE_KV_PAIRS,
                                                    .width = MOE_STRIP,
                                                    .row_scales = weighing.scales,
                                                    .out = out});
    for (int i = 0; i < MOE_STRIP; i++)
        assert_near(out[i] / MOE_KV_BLOCK / MOE_LARGEST_VALUE, i % 2 ? -1 : 1, 1e-4);
}

static void check_weights(const struct moe_weighing *weighing, int query, int visible)
{
    const struct moe_softmax *softmax = &weighing->softmax[query];
    double largest = (visible - 1) / 4.0, reference = largest > 2 + MOE_SOFTMAX_SLACK ? largest : 2;
    double sum = 5 * exp2(2 - reference), scale = weighing->scales[query];
    assert_near(softmax->reference, reference, 0);
    assert_near(weighing->shrink[query], exp2(2 - reference), reference == 2 ? 0 : 1e-7);
    for (int i = 0; i < MOE_KV_BLOCK; i++) {
        double weight = i < visible ? exp2(i / 4.0 - reference) : 0;
        int16_t level = weighing->weights[query][i % MOE_KV_PAIRS][i / MOE_KV_PAIRS];
        assert_near(level, weight * (i + 1) / scale, 0.6);
        sum += weight;
    }
    double actual = 0;
    for (int i = 0; i < MOE_MOST_LANES; i++)
        actual += softmax->sums[i];
    assert_near(actual, sum, 4e-6 * sum);
}

TEST(weigh_masks_and_rescales)
{
    const struct moe_kernels kernels = kernels_of(state);
    for (int visible = 0; visible <= MOE_KV_BLOCK; visible++) {
        uint16_t value_scales[MOE_KV_BLOCK];
        struct moe_weighing weighing = {.queries = 2, .value_scales = value_scales};
        for (int i = 0; i < MOE_KV_BLOCK; i++)
            value_scales[i] = moe_to_bf16(i < visible ? (float)i + 1 : NAN);
        for (int query = 0; query < 2; query++) {
            weighing.softmax[query] = (struct moe_softmax){.sums = {5}, .reference = 2};
            for (int i = 0; i < MOE_KV_BLOCK; i++)
                weighing.scores[query][i] = i < visible >> query ? (float)i / 4 : -INFINITY;
        }
        kernels.weigh(&weighing);
        for (int query = 0; query < 2; query++)
            check_weights(&weighing, query, visible >> query);
    }
}

TEST(widen_gives_each_level_its_factor)
{
    const struct moe_kernels kernels = kernels_of(state);
    enum { LINES = 32, COUNT = LINES * MOE_LINE };
    int8_t bytes[COUNT], factors[2 * MOE_LINE];
    int16_t out[COUNT];
    for (int i = 0; i < COUNT; i++) {
        bytes[i] = (int8_t)(i * 37 % 255 - 127);
        factors[i % MOE_COUNT(factors)] = (int8_t)(i % MOE_COUNT(factors) * (i % 4 ? 1 : -1));
    }
    for (int by_column = 0; by_column < 2; by_column++) {
        kernels.widen(&(struct moe_widening){.bytes = bytes,
                                             .factors = factors,
                                             .out = out,
                                             .lines = LINES,
                                             .by_column = by_column});
        for (int i = 0; i < COUNT; i++) {
            int factor = by_column ? i / (16 * 64) * 64 + i % 64 : i / 64 * 2 + i % 2;
            assert_int_equal(out[i], bytes[i] * factors[factor]);
        }
    }
}

TEST(values_become_keys)
{
    const struct moe_kernels kernels = kernels_of(state);
    enum { WIDTH = 96 };
    int16_t values[MOE_KV_BLOCK * WIDTH], keys[MOE_KV_BLOCK * WIDTH];
    for (int i = 0; i < MOE_COUNT(values); i++)
        values[i] = (int16_t)(i - 3000);
    kernels.values_to_keys(values, WIDTH, keys);
    for (int position = 0; position < MOE_KV_BLOCK; position++)
        for (int i = 0; i < WIDTH; i++)
            assert_int_equal(keys[moe_pair_index(WIDTH / 2, i / 2, position) + i % 2],
                             values[moe_pair_index(MOE_KV_PAIRS, position % MOE_KV_PAIRS, i) +
                                    position / MOE_KV_PAIRS]);
}

TEST(scan_step_follows_its_formula)
{
    const struct moe_kernels kernels = kernels_of(state);
    enum { DEPTH = 37, STRIP = MOE_STATE_STRIP, VALUES = DEPTH * STRIP };
    struct moe_arena arena = {0};
    const float *before = random_floats(&arena, VALUES, 1), *key = random_floats(&arena, DEPTH, 2),
                *query = random_floats(&arena, DEPTH, 3);
    for (int columns = 1; columns <= STRIP; columns++) {
        const float *value = random_floats(&arena, columns, 4), damping = columns % 2 ? 0.25f : 0;
        float *after = random_floats(&arena, VALUES, 1), out[STRIP + 1];
        out[columns] = UNTOUCHED;
        kernels.scan_step(&(struct moe_scan_step){
            .state = after,
            .depth = DEPTH,
            .columns = columns,
            .key = key,
            .query = query,
            .value = value,
            .out = out,
            .factors = {.decay = 0.5f, .gain = 2, .damping = damping, .scale = 3, .skip = 4}});
        assert_near(out[columns], UNTOUCHED, 0);
        for (int column = 0; column < columns; column++) {
            double change = 2.0 * value[column], sum = 0;
            for (int i = 0; i < DEPTH; i++)
                change -= damping * before[i * STRIP + column] * key[i];
            for (int i = 0; i < DEPTH; i++) {
                assert_near(after[i * STRIP + column],
                            0.5 * before[i * STRIP + column] + key[i] * change, 1e-5);
                sum += after[i * STRIP + column] * query[i];
            }
            assert_near(out[column], 3 * sum + 4 * value[column], 1e-4);
        }
    }
    moe_arena_free(&arena);
}

#define WITH_SET(set, test)                                                                        \
    {                                                                                              \
        set " " #test, test, .initial_state = (set)                                                \
    }

#ifdef SIMULATED
#define WITH_EACH_SET(test) WITH_SET("avx512", test)
/* For a set whose other kernels are another set's. */
#define PRODUCTS_WITH_SET(set)                                                                     \
    WITH_SET(set, matmul_is_right_and_keeps_its_bits_in_any_tile),                                 \
        WITH_SET(set, matmul_keeps_its_bits_in_very_deep_rows),                                    \
        WITH_SET(set, matmul_counts_a_last_block_that_is_not_full),                                \
        WITH_SET(set, integer_sums_are_exact_at_their_extremes),                                   \
        WITH_SET(set, integer_sums_are_exact_for_any_repeated_byte),                               \
        WITH_SET(set, pair_product_adds_to_what_is_kept)
#elif defined __aarch64__
#define WITH_EACH_SET(test) WITH_SET("scalar", test), WITH_SET("neon", test)
#else
#define WITH_EACH_SET(test)                                                                        \
    WITH_SET("scalar", test), WITH_SET("avx2", test), WITH_SET("avxvnni", test),                   \
        WITH_SET("avx512bw", test), WITH_SET("avx512", test)
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_EACH_SET(matmul_is_right_and_keeps_its_bits_in_any_tile),
        WITH_EACH_SET(matmul_keeps_its_bits_in_very_deep_rows),
        WITH_EACH_SET(matmul_reads_nothing_past_its_operands),
        WITH_EACH_SET(matmul_counts_a_last_block_that_is_not_full),
        WITH_EACH_SET(quantize_rounds_to_half_a_step_at_any_magnitude),
        WITH_EACH_SET(quantize_does_not_hide_a_nan),
        WITH_EACH_SET(integer_sums_are_exact_at_their_extremes),
        WITH_EACH_SET(integer_sums_are_exact_for_any_repeated_byte),
        WITH_EACH_SET(activations_follow_their_formulas),
        WITH_EACH_SET(levels_keep_their_bounds_at_any_magnitude),
        WITH_EACH_SET(pair_product_adds_to_what_is_kept),
        WITH_EACH_SET(weighted_values_do_not_overflow_at_their_extreme),
        WITH_EACH_SET(weigh_masks_and_rescales),
        WITH_EACH_SET(widen_gives_each_level_its_factor),
        WITH_EACH_SET(values_become_keys),
        WITH_EACH_SET(scan_step_follows_its_formula),
#ifdef SIMULATED
        PRODUCTS_WITH_SET("avxvnni"),
        PRODUCTS_WITH_SET("avx512bw"),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
