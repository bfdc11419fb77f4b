/* One model of any size, on the GPU against the CPU. MOE_TEST_MODEL names a full-size file; without
 * it, a small model takes a short prompt. Linked with CUDA and with the emulated device. */
#include "engine/engine.h"
#include "tests/support/budget.h"
#include "tests/support/gpu.h"

enum { DECODED = 32, DRAFT_LENGTH = 4 };

static const double limit = 0.02; /* as for every quantized format */

static struct moe_error failure;
static struct moe_arena arena;
static struct moe_model *model;
static struct moe_engine *engine;
static int prompt = 70, repeats = 2;
static size_t vocabulary, rows;
static int32_t *tokens; /* the prompt, and then the reply */
static float *ours, *expected;

static bool open_model(void)
{
    const char *path = getenv("MOE_TEST_MODEL");
    if (path) {
        prompt = 600;
        repeats = 20;
    }
    model = moe_model_open(&(struct moe_model_options){.path = path ? path : TINY_MODEL}, &failure);
    if (!model)
        return false;
    vocabulary = moe_model_info(model)->vocabulary;
    rows = prompt + DECODED;
    return (tokens = moe_new(&arena, int32_t, rows + 1, &failure)) &&
           (ours = moe_new(&arena, float, rows *vocabulary, &failure)) &&
           (expected = moe_new(&arena, float, rows *vocabulary, &failure));
}

static void draw_tokens(size_t choices)
{
    uint64_t seed = 1;
    for (size_t i = 0; i <= rows; i++)
        tokens[i] = (int32_t)(moe_random(&seed) % choices);
}

static int close_engine(void **state)
{
    (void)state;
    moe_engine_close(engine);
    engine = NULL;
    moe_model_set_kv_types(model, MOE_KV_F16, MOE_KV_F16);
    return 0;
}

static struct moe_session_options usual(enum moe_device device)
{
    struct moe_session_options options = moe_session_defaults();
    options.device = device;
    options.context = (int)rows + MOE_PAGE_SIZE;
    options.batch_size = prompt > 512 ? 512 : 8; /* whole chunks, and a part of one */
    options.all_logits = true;
    return options;
}

static void start(struct moe_session_options options, enum moe_speculation speculation)
{
    options.prefix_cache = false;
    moe_engine_close(engine);
    engine = moe_engine_new(model, &options, &failure);
    assert_ok(engine, failure);
    moe_engine_set_speculation(engine, speculation,
                               speculation == MOE_SPECULATE_OFF ? MOE_AUTO : DRAFT_LENGTH);
    assert_ok(moe_engine_start(engine, &failure), failure);
}

static bool keep_row(const float *logits, size_t position, void *user, struct moe_error *error)
{
    if (position >= rows)
        return moe_fail(error, "logits came for position %zu", position);
    memcpy((float *)user + position * vocabulary, logits, vocabulary * sizeof *logits);
    return true;
}

/* Fills every row of `logits`. With no sampler, the reply is the rest of `tokens`. */
static void generate(float *logits, struct moe_sampler *sampler)
{
    memset(logits, 0xff, rows * vocabulary * sizeof *logits); /* NaN */
    struct moe_generation *generation = moe_generation_new(engine, tokens, prompt, &failure);
    assert_ok(generation, failure);
    moe_generation_set_max_tokens(generation, DECODED + 1); /* the last is not evaluated */
    moe_generation_set_ignore_eos(generation, true);
    moe_generation_set_on_logits(generation, 0, keep_row, logits);
    if (sampler)
        moe_generation_set_sampler(generation, sampler);
    else
        moe_generation_force_reply(generation, tokens + prompt, DECODED + 1);
    assert_ok(moe_submit(&generation, 1, &failure), failure);
    const struct moe_event *end = moe_await_end(generation);
    assert_ok(!end->error, *end->error);
    moe_generation_close(generation);
}

static int rising(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static bool rows_agree(const char *title, const char *phase, size_t first, size_t count)
{
    double *errors = test_array(&arena, count, sizeof *errors);
    for (size_t i = 0; i < count; i++) {
        size_t at = (first + i) * vocabulary;
        errors[i] = row_error(ours + at, expected + at, vocabulary);
        if (!isfinite(errors[i]))
            fail_msg("%s: row %zu is not finite", title, first + i);
    }
    qsort(errors, count, sizeof *errors, rising);
    double median = errors[count / 2], worst = errors[count - 1];
    printf("# %s, %zu %s rows: error %.2g at the median, %.2g at worst\n", title, count, phase,
           median, worst);
    return median <= limit && worst <= 4 * limit;
}

/* Leaves the GPU's engine running, and its logits in `ours`. */
static void check_against_cpu(const char *title, struct moe_session_options options)
{
    draw_tokens(vocabulary);
    start(usual(MOE_DEVICE_CPU), MOE_SPECULATE_OFF);
    generate(expected, NULL);
    start(options, MOE_SPECULATE_OFF);
    assert_int_equal(engine->config->placement.gpus[0].layers, moe_model_info(model)->layers);
    generate(ours, NULL);
    bool prompt_agrees = rows_agree(title, "prompt", 0, prompt);
    bool reply_agrees = rows_agree(title, "decoded", prompt, DECODED);
    assert_true(prompt_agrees && reply_agrees);
}

static void assert_same_bits(void)
{
    for (size_t row = 0, at = 0; row < rows; row++, at += vocabulary)
        if (memcmp((void *)(ours + at), (void *)(expected + at), vocabulary * sizeof *ours) != 0)
            fail_msg("row %zu is the first to differ, by %.2g", row,
                     row_error(ours + at, expected + at, vocabulary));
}

TEST(logits_agree_with_the_cpu_and_repeat_exactly)
{
    check_against_cpu("f16 cache", usual(MOE_DEVICE_CUDA));
    for (int i = 0; i < repeats; i++) {
        generate(expected, NULL);
        assert_same_bits();
    }
    printf("# %d repeats gave equal bits\n", repeats);
}

TEST(a_q8_0_cache_agrees_with_the_cpu)
{
    moe_model_set_kv_types(model, MOE_KV_Q8_0, MOE_KV_Q8_0);
    check_against_cpu("q8_0 cache", usual(MOE_DEVICE_CUDA));
}

TEST(an_expert_cache_agrees_with_the_cpu)
{
    struct moe_session_options options = usual(MOE_DEVICE_CUDA);
    options.gpu_memory =
        budget_for_slots(model, options, preview_gpu(model, &options).resident_experts / 4);
    check_against_cpu("expert cache", options);
    struct moe_cache_counts counts = moe_engine_take_cache_counts(engine, MOE_DECODE);
    assert_true(counts.hits > 0 && counts.misses > 0);
}

/* The prompt and the reply are random in tokens 0 and 1, so about half of the guesses are right. */
static void sample_two_tokens(float *logits, enum moe_speculation speculation)
{
    const struct moe_sampling sampling = {.top_k = 2, .top_p = 1, .temperature = 10, .seed = 1};
    struct moe_sampler *sampler = moe_sampler_open(&sampling, (int)vocabulary, &failure);
    assert_ok(sampler, failure);
    for (int32_t token = 0; token < 2; token++)
        assert_ok(moe_sampler_add_bias(sampler, token, 100, &failure), failure);
    draw_tokens(2);
    start(usual(MOE_DEVICE_CUDA), speculation);
    generate(logits, sampler);
    moe_sampler_close(sampler);
}

TEST(speculation_changes_no_bit)
{
    sample_two_tokens(expected, MOE_SPECULATE_OFF);
    sample_two_tokens(ours, MOE_SPECULATE_NGRAM);
    int drafted = (int)moe_engine_count(engine, MOE_TOKENS_DRAFTED);
    int accepted = (int)moe_engine_count(engine, MOE_TOKENS_ACCEPTED);
    assert_true(0 < accepted && accepted < drafted);
    assert_same_bits();
    printf("# speculation gave equal bits, with %d of %d guesses right\n", accepted, drafted);
}

#define ENGINE_TEST(name) cmocka_unit_test_teardown(name, close_engine)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENGINE_TEST(logits_agree_with_the_cpu_and_repeat_exactly),
        ENGINE_TEST(a_q8_0_cache_agrees_with_the_cpu),
        ENGINE_TEST(an_expert_cache_agrees_with_the_cpu),
        ENGINE_TEST(speculation_changes_no_bit),
    };
    require_gpu();
    int status = 1;
    if (open_model())
        status = run_named_tests(tests, MOE_COUNT(tests), argc > 1 ? argv[1] : NULL);
    else
        fprintf(stderr, "%s\n", failure.message);
    moe_model_close(model);
    moe_arena_free(&arena);
    return status;
}
