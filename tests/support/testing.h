/* What the C tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/arith.h"
#include "base/random.h"
#include "codelets/batch.h"
#include "formats/format.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* Tests run in the build folder, where share/ leads to the source. */
#define FIXTURES "share/tests/fixtures"
#define TINY_MODEL FIXTURES "/tiny.gguf"
#define DEMO_MODEL "share/demo/demo.gguf"
#define GRAPH "share/graphs/qwen2moe.yaml"

/* Unlike cmocka's own, this fails on NaN. */
#define assert_near(actual, expected, tolerance)                                                   \
    do {                                                                                           \
        double actual_ = (actual), expected_ = (expected);                                         \
        if (!(fabs(actual_ - expected_) <= (tolerance)))                                           \
            fail_msg("%s is %.9g, not %.9g", #actual, actual_, expected_);                         \
    } while (0)

#define assert_ok(call, error)                                                                     \
    do {                                                                                           \
        if (!(call)) {                                                                             \
            fail_msg("%s: %s", #call, (error).message);                                            \
            abort(); /* not reached, but cmocka does not declare so */                             \
        }                                                                                          \
    } while (0)

static inline void *test_array(struct moe_arena *arena, size_t count, size_t size)
{
    struct moe_error error;
    void *array = moe_arena_array(arena, count, size, &error);
    assert_ok(array, error);
    return array;
}

/* A batch with the lengths that `counts` gives its arrays, which are all zeros. */
static inline struct moe_batch *test_batch(struct moe_arena *arena, const struct moe_batch *counts)
{
    return memcpy(test_array(arena, 1, moe_batch_bytes(counts)), counts, sizeof *counts);
}

/* For a program none of whose tests can run. Returns its exit status. */
static inline int skip_all(const char *reason)
{
    printf("1..0 # SKIP %s\n", reason);
    return 0;
}

/* A `main` that can give each test a process of its own, since a kernel's fault fails all later
 * work. The argument is a test's name, or --list for the names. Returns the exit status. */
static inline int run_named_tests(const struct CMUnitTest *tests, size_t count, const char *name)
{
    if (!name)
        return _cmocka_run_group_tests("tests", tests, count, NULL, NULL);
    bool lists = strcmp(name, "--list") == 0;
    for (size_t i = 0; i < count; i++)
        if (lists)
            puts(tests[i].name);
        else if (strcmp(name, tests[i].name) == 0)
            return _cmocka_run_group_tests("tests", &tests[i], 1, NULL, NULL);
    if (!lists)
        fprintf(stderr, "no test is named %s\n", name);
    return !lists;
}

static inline double row_error(const float *ours, const float *reference, size_t width)
{
    double difference = 0, size = 0;
    for (size_t i = 0; i < width; i++) {
        difference += pow((double)ours[i] - reference[i], 2);
        size += pow(reference[i], 2);
    }
    return sqrt(difference / size);
}

/* Half of the rows must be within `limit`, and all within four times that. */
static inline void assert_rows_agree(const float *ours, const float *reference, size_t count,
                                     size_t width, double limit)
{
    size_t within = 0;
    double largest = 0;
    for (size_t row = 0; row < count; row++) {
        double error = row_error(ours + row * width, reference + row * width, width);
        if (!(error <= 4 * limit))
            fail_msg("row %zu is off by %.2g", row, error);
        within += error <= limit;
        largest = fmax(largest, error);
    }
    printf("# the largest error of %zu rows is %.2g\n", count, largest);
    assert_in_range(within, (count + 1) / 2, count);
}

/* Uniform in [-1, 1). */
static inline float *random_floats(struct moe_arena *arena, size_t count, uint64_t seed)
{
    float *values = test_array(arena, count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(2 * moe_random_unit(&seed) - 1);
    return values;
}

/* Whether byte `at` of a run of blocks holds any of a block's scale or offset. */
static inline bool is_scaling_byte(const struct moe_layout *layout, size_t at)
{
    const int scaling_bytes[] = {[MOE_F16_SCALE] = layout->offset_sign ? 4 : 2,
                                 [MOE_POWER_SCALE] = 1,
                                 [MOE_F32_SCALES] = layout->body,
                                 [MOE_SPREAD_SCALE] = 8};
    int past_scale = (int)(at % layout->bytes) - layout->scale_at;
    return past_scale >= 0 && past_scale < scaling_bytes[layout->scaling];
}

/* Fills quantized blocks with any bits at all, but for the scales and offsets that they have. */
static inline void scramble_blocks(const struct moe_layout *layout, uint8_t *blocks, size_t bytes,
                                   uint64_t seed)
{
    for (size_t i = 0; i < bytes; i++) {
        if (!is_scaling_byte(layout, i))
            blocks[i] = (uint8_t)moe_random(&seed);
        else if (layout->scaling == MOE_SPREAD_SCALE) /* it has four bits of every other byte */
            blocks[i] ^= moe_random(&seed) & (i % 2 ? 0x0f : 0xff);
    }
}
