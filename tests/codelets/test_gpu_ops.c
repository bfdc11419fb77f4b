/* Each op's CUDA code against its CPU code, in both phases, on shapes that fit no tile. */
#include "codelets/attention/attention.h"
#include "formats/half.h"
#include "tests/support/gpu_trial.h"

/* A phase, and a batch in it. */
struct load {
    bool decode;
    int most, rows;
};

static const struct load loads[] = {{.decode = true, .most = 1, .rows = 1},
                                    {.decode = false, .most = 1, .rows = 1},
                                    {.decode = false, .most = 16, .rows = 5},
                                    {.decode = false, .most = 150, .rows = 137},
                                    {.decode = true, .most = 8, .rows = 5}};

#define each_load() for (const struct load *load = loads; load < loads + MOE_COUNT(loads); load++)
#define each_format() for (int format = 0; format < MOE_FORMAT_COUNT; format++)

static struct trial new_trial(const char *op, const struct load *load, int width)
{
    struct trial trial = {
        .op = op,
        .stage = {.in = {{.kind = width ? MOE_ACTIVATIONS : MOE_ABSENT, .width = width}}},
        .limits = {.rows = load->most,
                   .outputs = load->most,
                   .context = 1,
                   .sequences = 1,
                   .routing = MOE_ROUTING_DEVICE,
                   .decode = load->decode}};
    trial_default_options(&trial);
    return trial;
}

/* The nearest width that a format allows. */
static int fitting(int format, int width)
{
    return (int)moe_round_up(width, moe_layouts[format].values);
}

static void run_rows(struct trial *trial, int rows, const void *first, const void *second)
{
    trial_run(trial, trial_batch(rows, rows, 0), (const void *[]){first, second});
}

TEST(embedding_and_rmsnorm)
{
    each_format () {
        int width = fitting(format, 2051), rows = loads[2].rows;
        struct trial lookup = new_trial("embedding", &loads[2], 0);
        lookup.stage.weights[0] = trial_weight(
            format, (struct moe_extent){.columns = width, .rows = 9, .count = 1}, false);
        struct moe_batch *batch = trial_batch(rows, rows, 0);
        for (int row = 0; row < rows; row++)
            batch->rows[row].token = 8 - 2 * row;
        lookup.stage.options[0] = 12;
        trial_run(&lookup, batch, NULL);
        assert_near(trial_error(&lookup, rows), 0, 0);

        struct trial norm = new_trial("rmsnorm", &loads[2], width);
        norm.stage.weights[0] = trial_weight(
            MOE_F32, (struct moe_extent){.columns = width, .rows = 1, .count = 1}, false);
        norm.stage.options[0] = 1e-3;
        run_rows(&norm, rows, lookup.cpu_out, NULL);
        assert_near(trial_error(&norm, rows), 0, SUMMED);
    }
}

TEST(combine_adds_in_order_and_reports_a_nan)
{
    enum { WIDTH = 1029, ROWS = 5 };
    struct trial trial = new_trial("combine", &loads[2], WIDTH);
    trial.stage.options[0] = 0.22;
    const void *inputs[MOE_MAX_INPUTS];
    for (int i = 0; i < MOE_MAX_INPUTS; i++) {
        trial.stage.in[i] = trial.stage.in[0];
        inputs[i] = trial_floats((size_t)ROWS * WIDTH);
    }
    trial_run(&trial, trial_batch(ROWS, ROWS, 0), inputs);
    assert_near(trial_error(&trial, ROWS), 0, 0);
    ((float *)inputs[7])[ROWS * WIDTH - 1] = NAN;
    struct moe_batch *batch = trial_batch(ROWS, ROWS, 0);
    batch->rows[ROWS - 1].segment = 1;
    trial_run(&trial, batch, inputs);
    assert_int_equal(trial.cpu_faults, 1 << 1);
    assert_int_equal(trial.gpu_faults, 1 << 1);
}

static void check_linear(int format, const struct load *load, int width, int outputs)
{
    width = fitting(format, width);
    struct trial trial = new_trial("linear", load, width);
    trial.stage.weights[0] = trial_weight(
        format, (struct moe_extent){.columns = width, .rows = outputs, .count = 1}, true);
    trial.stage.options[0] = 6;
    run_rows(&trial, load->rows, trial_floats((size_t)load->rows * width), NULL);
    assert_near(trial_error(&trial, load->rows), 0, SUMMED);
}

TEST(linear)
{
    each_format ()
        each_load () {
            check_linear(format, load, 3, 17);
            check_linear(format, load, 261, 131);
        }
    check_linear(MOE_Q8_0, &loads[3], 261, 4301); /* enough for whole tiles on most cards */
    check_linear(MOE_Q6_K, &loads[3], 256, 4301);
    check_linear(MOE_Q4_K, &loads[0], 5632, 67);
    check_linear(MOE_Q8_0, &loads[0], 5632, 67);
    check_linear(MOE_Q8_0, &loads[2], 5632, 67);
}

TEST(decode_with_many_outputs_or_too_wide_to_stage)
{
    check_linear(MOE_Q8_0, &loads[0], 32, 32801);
    check_linear(MOE_Q8_0, &loads[0], 44032, 19);
}

TEST(streaming_and_both_kinds_of_tile_give_the_same_bits)
{
    const char *const settings[] = {"stream_rows=64", "whole_tiles=0", "whole_tiles=4"};
    each_format ()
        for (int decode = 0; decode < 2; decode++) {
            int width = fitting(format, 700), rows = 19;
            struct trial trial =
                new_trial("linear", &(struct load){.decode = decode, .most = 64}, width);
            trial.stage.weights[0] = trial_weight(
                format, (struct moe_extent){.columns = width, .rows = 37, .count = 1}, true);
            const void *in = trial_floats((size_t)rows * width), *expected = NULL;
            for (int i = 0; i < MOE_COUNT(settings); i++) {
                trial_tune(settings[i]);
                run_rows(&trial, rows, in, NULL);
                expected = i ? expected : trial.gpu_out;
                assert_memory_equal(trial.gpu_out, expected, sizeof(float) * rows * 37);
            }
            assert_near(trial_error(&trial, rows), 0, SUMMED);
        }
}

TEST(half_tiles_keep_their_digits_far_outside_the_range_of_f16)
{
    const float sizes[] = {1e-25F, 1e-6F, 1, 1e6F, 1e25F};
    for (int format = MOE_F16; format <= MOE_BF16; format++) {
        struct trial trial = new_trial("linear", &loads[2], 200);
        trial.stage.weights[0] = trial_weight(
            format, (struct moe_extent){.columns = 200, .rows = 40, .count = 1}, false);
        float *in = trial_floats(200UL * MOE_COUNT(sizes));
        for (int i = 0; i < 200 * MOE_COUNT(sizes); i++)
            in[i] *= sizes[i / 200];
        run_rows(&trial, MOE_COUNT(sizes), in, NULL);
        assert_near(trial_error(&trial, MOE_COUNT(sizes)), 0, SUMMED);
    }
}

/* The most that a block's integer sum can be, of either sign. */
TEST(int8_sums_are_exact_at_their_extremes)
{
    each_load () {
        struct trial trial = new_trial("linear", load, 32);
        struct {
            uint16_t scale;
            int8_t q[32];
        } blocks[2] = {{.scale = 0x3c00}, {.scale = 0x2000}};
        trial.stage.weights[0].matrix = (struct moe_tensor){.name = "w",
                                                            .format = &moe_formats[MOE_Q8_0],
                                                            .columns = 32,
                                                            .rows = 2,
                                                            .count = 1,
                                                            .data = blocks,
                                                            .bytes = sizeof blocks};
        memset(blocks[0].q, -128, sizeof blocks[0].q);
        memset(blocks[1].q, 127, sizeof blocks[1].q);
        float *in = trial_floats(32UL * load->rows);
        for (int i = 0; i < 32 * load->rows; i++)
            in[i] = i / 32 % 2 ? 1 : -1;
        run_rows(&trial, load->rows, in, NULL);
        assert_near(trial_error(&trial, load->rows), 0, 0);
    }
}

static struct trial new_router(int format, const struct load *load, int experts, int top_k)
{
    struct trial trial = new_trial("router", load, 96);
    trial.stage.weights[0] = trial_weight(
        format, (struct moe_extent){.columns = 96, .rows = experts, .count = 1}, false);
    trial.stage.options[0] = top_k;
    trial.stage.options[1] = format == MOE_Q8_0; /* normalize */
    return trial;
}

static void check_choices(struct trial *trial, int rows, const float *in)
{
    run_rows(trial, rows, in, NULL);
    assert_false(trial->gpu_faults);
    const struct moe_assignment *ours = trial->gpu_out, *reference = trial->cpu_out;
    for (int i = 0; i < rows * trial->stage.out.top_k; i++) {
        assert_int_equal(ours[i].index, reference[i].index);
        assert_near(ours[i].weight, reference[i].weight, SUMMED * reference[i].weight);
    }
}

TEST(router)
{
    each_load () {
        const float *in = trial_floats(96UL * load->rows);
        struct trial trials[] = {new_router(MOE_F32, load, 60, 4), new_router(MOE_F16, load, 1, 1),
                                 new_router(MOE_Q8_0, load, 131, 35)};
        for (int i = 0; i < MOE_COUNT(trials); i++)
            check_choices(&trials[i], load->rows, in);
    }
}

/* The router is wider than the weights that a warp holds early. A few rows and many take different
 * kernels. */
TEST(a_wide_router_gives_the_same_bits_for_any_rows)
{
    enum { WIDTH = 2880, ROUTED = 33, CHOSEN = 4, ROWS = 5 };
    struct trial trial = new_trial("router", &loads[2], WIDTH);
    trial.stage.weights[0] = trial_weight(
        MOE_F32, (struct moe_extent){.columns = WIDTH, .rows = ROUTED, .count = 1}, false);
    trial.stage.options[0] = CHOSEN;
    const float *in = trial_floats((size_t)ROWS * WIDTH);
    check_choices(&trial, ROWS, in);
    const void *of_many = trial.gpu_out;
    trial.limits.rows = 8;
    check_choices(&trial, ROWS, in);
    assert_memory_equal(trial.gpu_out, of_many, sizeof(struct moe_assignment) * ROWS * CHOSEN);
}

/* With several rows, the most experts are more than one kernel can hold. */
TEST(the_largest_router_keeps_to_its_groups_and_bias)
{
    const struct load few[] = {{.decode = true, .most = 1, .rows = 1},
                               {.decode = true, .most = 8, .rows = 3}};
    for (int i = 0; i < MOE_COUNT(few); i++) {
        struct trial trial = new_router(MOE_F32, &few[i], MOE_MAX_EXPERTS, 8);
        trial.stage.weights[1] = trial_weight(
            MOE_F32, (struct moe_extent){.columns = MOE_MAX_EXPERTS, .rows = 1, .count = 1}, false);
        trial_set_option(&trial, "score", 1); /* sigmoid */
        trial_set_option(&trial, "groups.count", 8);
        trial_set_option(&trial, "groups.kept", 3);
        check_choices(&trial, few[i].rows, trial_floats(96UL * few[i].rows));
    }
}

/* All the best lie with one lane, so the leaders of the others set a bar that many experts reach.
 */
TEST(router_finds_the_best_experts_wherever_they_lie)
{
    enum { ROUTED = 512, CHOSEN = 10, LANES = 32 };
    each_load () {
        struct trial trial = new_router(MOE_F32, load, ROUTED, CHOSEN);
        float *weights = (float *)trial.stage.weights[0].matrix.data;
        float *in = trial_floats(96UL * load->rows);
        for (size_t expert = 0; expert < ROUTED; expert++)
            weights[96 * expert] = (float)((expert % LANES < CHOSEN - 1) + (expert % LANES == 3));
        for (size_t row = 0; row < (size_t)load->rows; row++)
            in[96 * row] = 6;
        check_choices(&trial, load->rows, in);
    }
}

TEST(router_ties_go_to_the_lowest_index_and_a_nan_stays_in_bounds)
{
    each_load () {
        struct trial trial = new_router(MOE_F32, load, 60, 60);
        float *in = memset(trial_floats(96UL * load->rows), 0, sizeof(float) * 96 * load->rows);
        check_choices(&trial, load->rows, in);
        in[0] = moe_float_of_bits(0x7fffffff); /* the NaN that a GPU makes */
        run_rows(&trial, load->rows, in, NULL);
        assert_true(trial.gpu_faults);
        const struct moe_assignment *choices = trial.gpu_out;
        for (int rank = 0; rank < 60; rank++)
            assert_int_equal(choices[rank].index, rank);
    }
}

enum { EXPERTS = 7, TOP_K = 3 };

/* Every row takes expert 5, and none takes 0 or 6. */
static struct trial make_groups(const struct load *load, enum moe_routing routing)
{
    struct trial trial = new_trial("group", load, 0);
    trial.limits.routing = routing;
    trial.stage.in[0] = (struct moe_shape){.kind = MOE_ROUTING, .width = EXPERTS, .top_k = TOP_K};
    struct moe_assignment *choices =
        (struct moe_assignment *)trial_floats(2UL * TOP_K * load->rows);
    for (int row = 0; row < load->rows; row++) {
        choices[TOP_K * row + row % TOP_K].index = 5;
        choices[TOP_K * row + (row + 1) % TOP_K].index = 1 + (row % 5 == 4);
        choices[TOP_K * row + (row + 2) % TOP_K].index = 3 + row % 2;
    }
    run_rows(&trial, load->rows, choices, NULL);
    return trial;
}

static const enum moe_routing groupings[] = {MOE_ROUTING_DEVICE, MOE_ROUTING_DENSE};

TEST(group_is_stable)
{
    for (int mode = 0; mode < MOE_COUNT(groupings); mode++)
        each_load () {
            struct trial trial = make_groups(load, groupings[mode]);
            struct moe_sorted_tokens ours =
                moe_sorted_tokens_view(trial.gpu_out, trial.stage.out, &trial.limits);
            struct moe_sorted_tokens theirs =
                moe_sorted_tokens_view(trial.cpu_out, trial.stage.out, &trial.limits);
            size_t bytes = theirs.starts[EXPERTS] * sizeof(int32_t);
            assert_memory_equal(ours.starts, theirs.starts, (EXPERTS + 1) * sizeof(int32_t));
            assert_memory_equal(ours.rows, theirs.rows, bytes);
            assert_memory_equal(ours.experts, theirs.experts, bytes);
            assert_memory_equal(ours.by_row, theirs.by_row,
                                sizeof(struct moe_assignment) * TOP_K * load->rows);
        }
}

/* Of gate, up, down and the scale. */
static const int expert_formats[][4] = {
    {MOE_Q8_0, MOE_Q8_0, MOE_Q8_0, MOE_F32},  {MOE_F32, MOE_F16, MOE_BF16, MOE_F16},
    {MOE_Q8_0, MOE_F16, MOE_F32, MOE_Q8_0},   {MOE_BF16, MOE_Q8_0, MOE_Q8_0, MOE_F32},
    {MOE_Q4_K, MOE_MXFP4, MOE_Q5_0, MOE_F32},
};

static struct trial new_experts(const char *op, const struct load *load, const int *formats,
                                int hidden, int count)
{
    int width = fitting(formats[0], fitting(formats[1], 45));
    struct trial trial = new_trial(op, load, width);
    hidden = fitting(formats[2], hidden);
    for (int i = 0; i < 3; i++)
        trial.stage.weights[i] = trial_weight(formats[i],
                                              (struct moe_extent){.columns = i < 2 ? width : hidden,
                                                                  .rows = i < 2 ? hidden : 21,
                                                                  .count = count},
                                              true);
    return trial;
}

static void check_experts(struct trial *trial, int rows, const void *groups)
{
    run_rows(trial, rows, trial_floats((size_t)rows * trial->stage.in[0].width), groups);
    assert_near(trial_error(trial, rows), 0,
                trial->stage.weights[2].matrix.format->int8 ? ROUNDED : SUMMED);
}

static void check_routed(const struct load *load, enum moe_routing routing, const int *formats,
                         int hidden)
{
    struct trial groups = make_groups(load, routing);
    struct trial trial = new_experts("routed_experts", load, formats, hidden, EXPERTS);
    trial.limits = groups.limits;
    trial.stage.in[1] = groups.stage.out;
    check_experts(&trial, load->rows, groups.cpu_out);
}

TEST(routed_experts)
{
    each_load () {
        for (int i = 0; i < MOE_COUNT(expert_formats); i++)
            check_routed(load, MOE_ROUTING_DEVICE, expert_formats[i], 133);
        check_routed(load, MOE_ROUTING_DENSE, expert_formats[0], 133);
    }
    check_routed(&loads[3], MOE_ROUTING_DEVICE, expert_formats[0], 544); /* whole tiles */
    check_routed(&loads[0], MOE_ROUTING_DEVICE, expert_formats[0], 14720);
    check_routed(&loads[0], MOE_ROUTING_DEVICE, expert_formats[0], 24608); /* too wide to stream */
}

/* With each value of each launch constant in turn. */
static void check_tunings(struct trial *trial, int rows, const void *groups)
{
    const float *in = trial_floats((size_t)rows * trial->stage.in[0].width);
    trial_tune(NULL);
    run_rows(trial, rows, in, groups);
    const void *expected = trial->gpu_out;
    for (int id = 0; id < MOE_CUDA_CONSTANTS; id++)
        for (int i = 1; i < moe_cuda_constants[id].count; i++) {
            char setting[64];
            snprintf(setting, sizeof setting, "%s=%d", moe_cuda_constants[id].name,
                     moe_cuda_constants[id].values[i]);
            trial_tune(setting);
            run_rows(trial, rows, in, groups);
            assert_memory_equal(trial->gpu_out, expected,
                                sizeof(float) * rows * trial->stage.out.width);
        }
}

TEST(no_launch_constant_changes_a_bit_of_the_experts)
{
    const struct load few[] = {{.decode = true, .most = 1, .rows = 1},
                               {.decode = true, .most = 8, .rows = 7},
                               {.decode = false, .most = 16, .rows = 13}};
    for (int i = 0; i < MOE_COUNT(few); i++) {
        struct trial groups = make_groups(&few[i], MOE_ROUTING_DEVICE);
        struct trial trial =
            new_experts("routed_experts", &few[i], expert_formats[i == 1 ? 3 : 4], 133, EXPERTS);
        trial.stage.in[1] = groups.stage.out;
        check_tunings(&trial, few[i].rows, groups.cpu_out);
    }
}

TEST(shared_expert)
{
    each_load ()
        for (int i = 0; i < MOE_COUNT(expert_formats); i++) {
            struct trial trial = new_experts("shared_expert", load, expert_formats[i], 133, 1);
            struct moe_extent scale = {.columns = trial.stage.in[0].width, .rows = 1, .count = 1};
            if (i < 3)
                trial.stage.weights[3] = trial_weight(expert_formats[i][3], scale, false);
            check_experts(&trial, load->rows, NULL);
        }
}

struct heads {
    int heads, kv_heads, width;
    bool adjacent;
};

enum { MODEL_WIDTH = 32, CHUNK_ROWS = 200 };

static struct trial new_attention(struct heads shape, int context)
{
    struct trial trial =
        new_trial("attention", &(struct load){.decode = false, .most = CHUNK_ROWS}, MODEL_WIDTH);
    int q = shape.heads * shape.width, kv = shape.kv_heads * shape.width;
    const struct moe_extent extents[] = {{.columns = MODEL_WIDTH, .rows = q, .count = 1},
                                         {.columns = MODEL_WIDTH, .rows = kv, .count = 1},
                                         {.columns = MODEL_WIDTH, .rows = kv, .count = 1},
                                         {.columns = q, .rows = MODEL_WIDTH, .count = 1}};
    for (int i = 0; i < 4; i++)
        trial.stage.weights[i] = trial_weight(i < 3 ? MOE_Q8_0 : MOE_F32, extents[i], true);
    const double options[] = {shape.heads, shape.kv_heads, shape.adjacent, 1e4};
    memcpy(trial.stage.options, options, sizeof options);
    trial.limits.context = context;
    trial.limits.sequences = 3;
    return trial;
}

static void check_attention(struct trial *trial, const struct moe_batch *batch, bool decode)
{
    const float *in = trial_floats((size_t)batch->count * MODEL_WIDTH);
    trial->limits.decode = decode;
    trial->limits.rows = decode ? 1 : CHUNK_ROWS;
    trial_run(trial, batch, (const void *[]){in});
    assert_near(trial_error(trial, batch->output_count), 0, ROUNDED);
}

/* Prefills to just before each stop, and decodes across it. */
static void check_stops(struct heads shape, const int *stops, int count)
{
    struct trial trial = new_attention(shape, stops[count - 1] + 1);
    for (int i = 0, position = 0; i < count; i++) {
        for (int rows; (rows = moe_min(stops[i] - 1 - position, CHUNK_ROWS)) > 0; position += rows)
            check_attention(&trial, trial_batch(rows, position < 500 ? rows : 3, position), false);
        for (; position <= stops[i]; position++)
            check_attention(&trial, trial_batch(1, 1, position), true);
    }
}

TEST(attention_of_any_head)
{
    const struct heads shapes[] = {{.heads = 2, .kv_heads = 2, .width = 128},
                                   {.heads = 6, .kv_heads = 2, .width = 34, .adjacent = true},
                                   {.heads = 19, .kv_heads = 1, .width = 2},
                                   {.heads = 2, .kv_heads = 1, .width = 290}};
    for (int i = 0; i < MOE_COUNT(shapes); i++)
        check_stops(shapes[i], (const int[]){1, 32, 128, 161}, 4);
}

/* These shapes take teams of two, four and five warps. */
TEST(attention_of_wide_heads)
{
    const struct heads shapes[] = {{.heads = 8, .kv_heads = 1, .width = 256},
                                   {.heads = 2, .kv_heads = 1, .width = 512, .adjacent = true},
                                   {.heads = 17, .kv_heads = 1, .width = 640}};
    for (int i = 0; i < MOE_COUNT(shapes); i++)
        check_stops(shapes[i], (const int[]){1, i ? 33 : 129}, 2);
}

/* With few partitions, each team of each has more than one block. */
TEST(attention_partitions_a_long_context)
{
    check_stops((struct heads){.heads = 2, .kv_heads = 1, .width = 16},
                (const int[]){700, 4096, 4400}, 3);
    trial_tune("attention_blocks=32");
    check_stops((struct heads){.heads = 16, .kv_heads = 16, .width = 8}, (const int[]){511, 1100},
                2);
    check_stops((struct heads){.heads = 2, .kv_heads = 1, .width = 290}, (const int[]){2100}, 1);
}

/* The rows make two slabs. In the first, each has fewer thread blocks than partitions. */
TEST(a_step_of_many_rows_attends_as_lone_steps_do)
{
    enum { ROWS = 71, DEPTH = 1200, ROW_BYTES = MODEL_WIDTH * sizeof(float) };
    struct trial trial =
        new_attention((struct heads){.heads = 4, .kv_heads = 2, .width = 32}, DEPTH + ROWS);
    trial.stage.weights[OUT] = trial_weight(
        MOE_Q8_0, (struct moe_extent){.columns = 128, .rows = MODEL_WIDTH, .count = 1}, false);
    trial_tune("attention_blocks=32");
    for (int position = 0; position < DEPTH; position += CHUNK_ROWS)
        trial_run(&trial, trial_batch(CHUNK_ROWS, 1, position),
                  (const void *[]){trial_floats((size_t)CHUNK_ROWS * MODEL_WIDTH)});
    const float *in = trial_floats((size_t)ROWS * MODEL_WIDTH);
    trial.limits.decode = true;
    trial.limits.rows = ROWS;
    trial_run(&trial, trial_batch(ROWS, ROWS, DEPTH), (const void *[]){in});
    assert_near(trial_error(&trial, ROWS), 0, ROUNDED);
    const float *together = trial.gpu_out;
    trial.limits.rows = 1;
    for (size_t row = 0; row < ROWS; row += 7) {
        trial_run(&trial, trial_batch(1, 1, DEPTH + (int)row),
                  (const void *[]){in + row * MODEL_WIDTH});
        assert_memory_equal(trial.gpu_out, together + row * MODEL_WIDTH, ROW_BYTES);
    }
}

TEST(attention_with_a_window_sinks_and_norms)
{
    const int windows[] = {1, 33, 150};
    for (int i = 0; i < MOE_COUNT(windows); i++) {
        struct trial trial = new_attention(
            (struct heads){.heads = 6, .kv_heads = 2, .width = 24, .adjacent = i == 1}, 1000);
        struct moe_stage *stage = &trial.stage;
        stage->weights[SINKS] =
            trial_weight(MOE_F32, (struct moe_extent){.columns = 6, .rows = 1, .count = 1}, false);
        stage->weights[Q_NORM] =
            trial_weight(MOE_F16, (struct moe_extent){.columns = 24, .rows = 1, .count = 1}, false);
        stage->weights[K_NORM] =
            trial_weight(MOE_F32, (struct moe_extent){.columns = 48, .rows = 1, .count = 1}, false);
        stage->options[WINDOW] = windows[i];
        stage->options[SCORE_SCALE] = 2;
        stage->options[BRANCH_SCALE] = 0.5;
        stage->options[ROPE + MOE_ROPE_WIDTH] = 16;
        stage->options[ROPE + MOE_ROPE_SCALING] = MOE_ROPE_YARN;
        stage->options[ROPE + MOE_ROPE_FACTOR] = 4;
        stage->options[ROPE + MOE_ROPE_CONTEXT] = 256;
        for (int position = 0; position < 600; position += 51) {
            check_attention(&trial, trial_batch(50, 50, position), false);
            check_attention(&trial, trial_batch(1, 1, position + 50), true);
        }
    }
}

TEST(attention_serves_mixed_sequences)
{
    struct trial trial = new_attention((struct heads){.heads = 3, .kv_heads = 1, .width = 40}, 50);
    struct moe_batch *batch = trial_batch(100, 100, 0);
    for (int row = 0; row < batch->count; row++)
        batch->rows[row] =
            (struct moe_row){.segment = row % 2 * 2, .position = (row / 2 + 13) % 50};
    check_attention(&trial, batch, false);
}

/* The last row's top-k candidates, with room for one more. The kernel runs twice, with the same
 * counters. */
static const struct moe_candidates *candidates(const float *logits, int rows, int width)
{
    struct moe_cuda_context context = trial_context(rows);
    const struct moe_candidates unset[] = {{.best = -2}, {.best = -2}, {.best = -2}};
    struct moe_candidates *lists = trial_upload(unset, sizeof unset);
    const float *first =
        trial_upload(trial_floats((size_t)rows * width), sizeof(float) * rows * width);
    moe_cuda_top_k(&context, first, rows + 1, width, lists);
    moe_cuda_top_k(&context, trial_upload(logits, sizeof(float) * rows * width), rows + 1, width,
                   lists);
    assert_int_equal(context.status, 0);
    lists = trial_download(lists, sizeof unset);
    assert_int_equal(lists[0].best, moe_index_of_largest(logits, width));
    assert_int_equal(lists[rows].best, -2);
    return &lists[rows - 1];
}

static int32_t pick(const float *logits, int rows, int width)
{
    return candidates(logits, rows, width)->best;
}

static void check_candidates(const float *logits, int width)
{
    const struct moe_candidates *list = candidates(logits, 1, width);
    bool has_rank[MOE_MOST_CANDIDATES] = {0};
    assert_in_range(list->count, moe_min(width, MOE_FEWEST_CANDIDATES), MOE_MOST_CANDIDATES);
    for (const struct moe_candidate *it = list->items; it < list->items + list->count; it++) {
        int rank = 0;
        for (int token = 0; token < width; token++)
            rank += token < it->token ? logits[token] >= it->logit : logits[token] > it->logit;
        assert_near(it->logit, logits[it->token], 0);
        assert_in_range(rank, 0, list->count - 1);
        assert_false(has_rank[rank]);
        has_rank[rank] = true;
    }
}

TEST(the_candidates_are_the_best_logits_or_none)
{
    enum { WIDTH = 30011 };
    const int widths[] = {1, 63, 64, 129, WIDTH};
    float *logits = trial_floats(WIDTH);
    for (int i = 0; i < MOE_COUNT(widths); i++)
        check_candidates(logits, widths[i]);
    memset(logits, 0, WIDTH * sizeof *logits);
    check_candidates(logits, WIDTH);
    for (int token = 0; token < WIDTH; token += 128) /* all in one class */
        logits[token] = 1;
    assert_int_equal(candidates(logits, 1, WIDTH)->count, 0);
}

TEST(top_k_takes_each_rows_best_token)
{
    enum { WIDTH = 9001 };
    float *logits = trial_floats(2UL * WIDTH), *last = logits + WIDTH;
    for (int i = 0; i < WIDTH; i++)
        last[i] -= 5;
    assert_int_equal(pick(logits, 2, WIDTH), moe_index_of_largest(last, WIDTH));
    last[WIDTH - 1] = 0;
    assert_int_equal(pick(logits, 2, WIDTH), WIDTH - 1);
    last[4097] = -0.0f;
    assert_int_equal(pick(logits, 2, WIDTH), 4097);
    last[3] = -INFINITY;
    assert_int_equal(pick(logits, 2, WIDTH), -1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        GPU_TEST(embedding_and_rmsnorm),
        GPU_TEST(combine_adds_in_order_and_reports_a_nan),
        GPU_TEST(linear),
        GPU_TEST(decode_with_many_outputs_or_too_wide_to_stage),
        GPU_TEST(streaming_and_both_kinds_of_tile_give_the_same_bits),
        GPU_TEST(half_tiles_keep_their_digits_far_outside_the_range_of_f16),
        GPU_TEST(int8_sums_are_exact_at_their_extremes),
        GPU_TEST(router),
        GPU_TEST(a_wide_router_gives_the_same_bits_for_any_rows),
        GPU_TEST(the_largest_router_keeps_to_its_groups_and_bias),
        GPU_TEST(router_finds_the_best_experts_wherever_they_lie),
        GPU_TEST(router_ties_go_to_the_lowest_index_and_a_nan_stays_in_bounds),
        GPU_TEST(group_is_stable),
        GPU_TEST(routed_experts),
        GPU_TEST(no_launch_constant_changes_a_bit_of_the_experts),
        GPU_TEST(shared_expert),
        GPU_TEST(attention_of_any_head),
        GPU_TEST(attention_of_wide_heads),
        GPU_TEST(attention_partitions_a_long_context),
        GPU_TEST(a_step_of_many_rows_attends_as_lone_steps_do),
        GPU_TEST(attention_with_a_window_sinks_and_norms),
        GPU_TEST(attention_serves_mixed_sequences),
        GPU_TEST(the_candidates_are_the_best_logits_or_none),
        GPU_TEST(top_k_takes_each_rows_best_token),
    };
    return trial_has_gpu() ? run_named_tests(tests, MOE_COUNT(tests), argc > 1 ? argv[1] : NULL)
                           : skip_all("there is no GPU");
}
