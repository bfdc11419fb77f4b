/* Whole models on the GPU, through the public header. Linked with CUDA and with the emulated
 * device.
 */
#include "engine/engine.h"
#include "tests/support/gpu.h"

enum { PROMPT = 37, DECODED = 3, COUNT = PROMPT + DECODED, MOST_VOCABULARY = 2048 };

typedef float all_logits[COUNT * MOST_VOCABULARY];

static struct moe_error failure;
static struct moe_model *model;
static struct moe_session *session;
static struct moe_tokens text;

static size_t vocabulary(void)
{
    return moe_model_info(model)->vocabulary;
}

static void open_model_with(const char *path, const char *setting)
{
    static const char words[] =
        "It was a long time before any of the family could think of the matter with composure, and "
        "when at last her sister spoke of it again, she said only that they had all been mistaken.";
    model = moe_model_open(
        &(struct moe_model_options){
            .path = path, .graph = GRAPH, .settings = &setting, .setting_count = setting != NULL},
        &failure);
    const struct moe_vocab *vocab = model ? moe_model_vocab(model, &failure) : NULL;
    assert_ok(vocab, failure);
    assert_ok(moe_encode(vocab, &(struct moe_span){words, strlen(words)}, 1, &text, &failure),
              failure);
    assert_true(text.count >= COUNT);
}

static void open_model(const char *path)
{
    open_model_with(path, NULL);
}

static int close_all(void **state)
{
    (void)state;
    moe_session_close(session);
    moe_model_close(model);
    free(text.ids);
    session = NULL;
    model = NULL;
    text = (struct moe_tokens){0};
    return 0;
}

static struct moe_session_options on_gpu(enum moe_routing routing, bool fuse, int batch_size)
{
    struct moe_session_options options = moe_session_defaults();
    options.device = MOE_DEVICE_CUDA;
    options.prefill_routing = options.decode_routing = routing;
    options.fuse = fuse;
    options.batch_size = batch_size;
    options.context = 2 * COUNT;
    options.all_logits = true;
    return options;
}

static void open_session(struct moe_session_options options)
{
    moe_session_close(session);
    session = moe_session_open(model, &options, &failure);
    assert_ok(session, failure);
}

static bool keep_row(const float *logits, size_t index, void *user, struct moe_error *error)
{
    (void)error;
    memcpy((float *)user + index * vocabulary(), logits, vocabulary() * sizeof *logits);
    return true;
}

/* Prefills the prompt, then decodes the rest of the text. */
static void evaluate(float *logits)
{
    for (size_t at = 0, count = PROMPT; at < COUNT; at += count, count = 1) {
        int32_t best;
        struct moe_request request = {.tokens = text.ids + at,
                                      .count = count,
                                      .logit_count = count,
                                      .on_logits = keep_row,
                                      .user = logits + at * vocabulary(),
                                      .best = &best};
        assert_ok(moe_evaluate(session, &request, &failure), failure);
        const float *last = logits + (at + count - 1) * vocabulary();
        assert_int_equal(best, moe_index_of_largest(last, (int)vocabulary()));
    }
}

static void check_against_cpu(double limit)
{
    static all_logits ours, reference;
    struct moe_session_options options = on_gpu(MOE_ROUTING_AUTO, true, 16);
    open_session(options);
    evaluate(ours);
    options.device = MOE_DEVICE_CPU;
    open_session(options);
    evaluate(reference);
    size_t decoded = PROMPT * vocabulary();
    assert_rows_agree(ours, reference, PROMPT, vocabulary(), limit);
    assert_rows_agree(ours + decoded, reference + decoded, DECODED, vocabulary(), limit);
}

/* With all experts, since rounding may turn a router's near tie, and this test cannot see that.
 * tests/cli/test_gpu.py can, and compares the model's own routing. */
TEST(q8_0_agrees_with_the_cpu)
{
    open_model_with(DEMO_MODEL, "top_k=8");
    check_against_cpu(0.02);
}

TEST(f32_of_odd_shapes_agrees_with_the_cpu)
{
    open_model(FIXTURES "/odd.gguf");
    check_against_cpu(0.003);
}

static void check_same_bits(struct moe_session_options options)
{
    static all_logits expected, actual;
    if (!session) {
        open_session(on_gpu(MOE_ROUTING_DEVICE, true, COUNT));
        evaluate(expected);
    }
    open_session(options);
    evaluate(actual);
    assert_memory_equal(actual, expected, COUNT * vocabulary() * sizeof(float));
}

TEST(no_routing_mode_fusion_or_batch_size_changes_a_bit)
{
    open_model(DEMO_MODEL);
    for (int routing = MOE_ROUTING_DEVICE; routing <= MOE_ROUTING_DENSE; routing++)
        for (int fuse = 0; fuse < 2; fuse++) {
            check_same_bits(on_gpu(routing, fuse, 1));
            check_same_bits(on_gpu(routing, fuse, 16));
        }
}

TEST(no_policy_pipeline_or_overlap_changes_a_bit)
{
    static const char *const policies[] = {"lws", "eager", "prio", "dmdas"};
    open_model(TINY_MODEL);
    for (int i = 0; i < 16; i++) {
        struct moe_session_options options =
            on_gpu(i & 1 ? MOE_ROUTING_HOST : MOE_ROUTING_DEVICE, i & 2, 7);
        options.policy = policies[i / 4];
        options.pipeline_depth = i % 3 * 2;
        options.overlap = i % 5 != 0;
        check_same_bits(options);
    }
}

/* One graph serves chunks that want no logits, a short last one, and a sequence that was rewound.
 */
TEST(the_best_token_needs_no_logits)
{
    static all_logits logits;
    open_model(TINY_MODEL);
    for (int i = 0; i < 4; i++) {
        struct moe_session_options options =
            on_gpu(i & 1 ? MOE_ROUTING_HOST : MOE_ROUTING_DEVICE, i & 2, 16);
        open_session(options);
        evaluate(logits);
        options.all_logits = false;
        open_session(options);
        for (size_t count = 33; count >= 15; count -= count == 32 ? 15 : 1) {
            int32_t best;
            moe_rewind(session, 0);
            assert_ok(moe_evaluate(session, &(struct moe_request){text.ids, 1}, &failure), failure);
            struct moe_request request = {
                .tokens = text.ids + 1, .count = count, .logit_count = 1, .best = &best};
            assert_ok(moe_evaluate(session, &request, &failure), failure);
            assert_int_equal(
                best, moe_index_of_largest(logits + count * vocabulary(), (int)vocabulary()));
        }
    }
}

TEST(an_interrupted_request_leaves_the_session_usable)
{
    static all_logits expected, actual;
    open_model(TINY_MODEL);
    open_session(on_gpu(MOE_ROUTING_HOST, true, 16));
    evaluate(expected);
    moe_rewind(session, 0);
    moe_set_interrupted(true);
    assert_false(moe_evaluate(session, &(struct moe_request){text.ids, PROMPT, 1}, &failure));
    moe_set_interrupted(false);
    evaluate(actual);
    assert_memory_equal(actual, expected, sizeof actual);
}

TEST(tokens_are_counted_by_expert)
{
    static all_logits logits;
    struct moe_spread spreads[2];
    open_model(TINY_MODEL);
    for (int i = 0; i < 2; i++) {
        struct moe_session_options options = on_gpu(MOE_ROUTING_AUTO, true, 16);
        options.device = i ? MOE_DEVICE_CUDA : MOE_DEVICE_CPU;
        open_session(options);
        evaluate(logits);
        spreads[i] = moe_engine_take_spread(moe_session_engine(session));
        assert_int_equal(moe_engine_take_spread(moe_session_engine(session)).experts, 0);
    }
    assert_int_equal(spreads[1].fewest_used, spreads[0].fewest_used);
    assert_near(spreads[1].per_batch, spreads[0].per_batch, 0.1);
    assert_near(spreads[1].busiest, spreads[0].busiest, 0.1);
}

#define MODEL_TEST(name) cmocka_unit_test_teardown(name, close_all)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(q8_0_agrees_with_the_cpu),
        MODEL_TEST(f32_of_odd_shapes_agrees_with_the_cpu),
        MODEL_TEST(no_routing_mode_fusion_or_batch_size_changes_a_bit),
        MODEL_TEST(no_policy_pipeline_or_overlap_changes_a_bit),
        MODEL_TEST(the_best_token_needs_no_logits),
        MODEL_TEST(an_interrupted_request_leaves_the_session_usable),
        MODEL_TEST(tokens_are_counted_by_expert),
    };
    require_gpu();
    return run_named_tests(tests, MOE_COUNT(tests), argc > 1 ? argv[1] : NULL);
}
