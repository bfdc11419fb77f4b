/* Sessions whose GPU holds only some of the experts. Linked with CUDA and with the emulated device.
 */
#include <cuda_runtime_api.h>
#include <malloc.h>
#include <starpu.h>

#include "engine/engine.h"
#include "tests/support/budget.h"
#include "tests/support/gpu.h"

enum { VOCABULARY = 301, PROMPT = 40, STEPS = 2000, TURN = 20 };
enum { WINDOW = 10, STALLED_WINDOW = 500 }; /* in turns */

typedef float all_logits[PROMPT][VOCABULARY];

static struct moe_error failure;
static struct moe_model *model;
static struct moe_session *session;
static int32_t ids[PROMPT];

static int open_model(void **state)
{
    (void)state;
    for (int i = 0; i < PROMPT; i++)
        ids[i] = (i * 97 + 11) % VOCABULARY;
    model =
        moe_model_open(&(struct moe_model_options){.path = TINY_MODEL, .graph = GRAPH}, &failure);
    return !model;
}

static int close_all(void **state)
{
    (void)state;
    moe_session_close(session);
    moe_model_close(model);
    session = NULL;
    return 0;
}

/* At these speeds, every missing expert with more than one token is uploaded. */
static struct moe_session_options usual(enum moe_device device)
{
    struct moe_session_options options = moe_session_defaults();
    options.device = device;
    options.context = PROMPT;
    options.batch_size = 8;
    options.all_logits = true;
    options.speeds = (struct moe_speeds){.cpu_bytes = 1e12,
                                         .cpu_multiply_adds = 1e7,
                                         .gpu_bytes = 1e12,
                                         .gpu_multiply_adds = 1e14,
                                         .bus_bytes = 1e12};
    return options;
}

static void open_session(struct moe_session_options options, int slots)
{
    if (slots)
        options.gpu_memory = budget_for_slots(model, options, slots);
    moe_session_close(session);
    session = moe_session_open(model, &options, &failure);
    assert_ok(session, failure);
    assert_int_equal(moe_session_engine(session)->config->placement.gpus[0].slots, slots);
}

static bool keep_row(const float *logits, size_t index, void *user, struct moe_error *error)
{
    (void)error;
    memcpy((float *)user + index * VOCABULARY, logits, VOCABULARY * sizeof *logits);
    return true;
}

/* From the start: a prompt, and then tokens one by one. */
static void evaluate(all_logits logits)
{
    moe_rewind(session, 0);
    for (size_t at = 0, count = PROMPT - 10; at < PROMPT; at += count, count = 1) {
        struct moe_request request = {.tokens = ids + at,
                                      .count = count,
                                      .logit_count = count,
                                      .on_logits = keep_row,
                                      .user = logits[at]};
        assert_ok(moe_evaluate(session, &request, &failure), failure);
    }
}

static void check_session(all_logits reference)
{
    static all_logits ours;
    evaluate(ours);
    for (int row = 0; row < PROMPT; row++)
        assert_near(row_error(ours[row], reference[row], VOCABULARY), 0, 0.003);
}

static all_logits *evaluate_on_cpu(void)
{
    static all_logits logits;
    open_session(usual(MOE_DEVICE_CPU), 0);
    evaluate(logits);
    return &logits;
}

TEST(every_schedule_and_cache_size_agrees_with_the_cpu)
{
    static const char *const policies[] = {"offload", "lws", "offload", "dmdas", "eager"};
    all_logits *reference = evaluate_on_cpu();
    for (int i = 0; i < 10; i++) {
        struct moe_session_options options = usual(MOE_DEVICE_CUDA);
        options.policy = policies[i % 5];
        options.pipeline_depth = i % 4;
        options.fuse = i % 3 != 1;
        options.overlap = i % 7 != 2;
        options.workers = 1 + i / 8;
        open_session(options, 1 + i % 3 * 2);
        check_session(*reference);
        struct moe_cache_counts counts =
            moe_engine_take_cache_counts(moe_session_engine(session), MOE_PREFILL);
        assert_true(counts.hits > 0 && counts.misses > 0 && counts.uploaded_bytes > 0);
    }
}

static bool give_up(const float *logits, size_t index, void *user, struct moe_error *error)
{
    (void)logits, (void)index, (void)user;
    return moe_fail(error, "given up");
}

TEST(a_request_that_fails_among_uploads_leaves_the_cache_true)
{
    all_logits *reference = evaluate_on_cpu();
    struct moe_session_options options = usual(MOE_DEVICE_CUDA);
    options.pipeline_depth = 4;
    open_session(options, 5);
    for (int i = 0; i < 4; i++) {
        moe_rewind(session, 0);
        struct moe_request request = {.tokens = ids + i,
                                      .count = PROMPT - i,
                                      .logit_count = PROMPT - i,
                                      .on_logits = give_up};
        assert_false(moe_evaluate(session, &request, &failure));
        check_session(*reference);
    }
}

/* The card's free memory also follows the driver and other processes. So the linker's --wrap sends
 * the program's own calls through here. */
static _Atomic int gpu_allocations;
static bool pretends_watchdog;

// NOLINTBEGIN(bugprone-reserved-identifier)
__typeof__(cudaMalloc) __real_cudaMalloc, __wrap_cudaMalloc;

cudaError_t __wrap_cudaMalloc(void **memory, size_t bytes)
{
    gpu_allocations++;
    return __real_cudaMalloc(memory, bytes);
}

__typeof__(cudaDeviceGetAttribute) __real_cudaDeviceGetAttribute, __wrap_cudaDeviceGetAttribute;

cudaError_t __wrap_cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    cudaError_t status = __real_cudaDeviceGetAttribute(value, attribute, device);
    if (attribute == cudaDevAttrKernelExecTimeout && pretends_watchdog)
        *value = 1;
    return status;
}
// NOLINTEND(bugprone-reserved-identifier)

TEST(the_wait_for_a_card_that_drives_a_display_agrees_with_the_cpu)
{
    all_logits *reference = evaluate_on_cpu();
    pretends_watchdog = true;
    open_session(usual(MOE_DEVICE_CUDA), 3);
    pretends_watchdog = false;
    check_session(*reference);
}

static size_t starpu_gpu_bytes(void)
{
    size_t bytes = 0;
    for (unsigned node = 0; node < starpu_memory_nodes_get_count(); node++)
        if (starpu_node_get_kind(node) == STARPU_CUDA_RAM)
            bytes += starpu_memory_get_used(node);
    return bytes;
}

/* A new token for each turn moves the frequency to other experts. */
static void decode_turn(int turn)
{
    moe_rewind(session, 0);
    for (int step = 0; step < TURN; step++) {
        int32_t best;
        struct moe_request request = {
            .tokens = &ids[turn % PROMPT], .count = 1, .logit_count = 1, .best = &best};
        assert_ok(moe_evaluate(session, &request, &failure), failure);
    }
}

/* Decodes a window of turns, and then waits for prefetching to upload an expert for every second
 * one. Prefetching pauses between requests, so waiting means decoding more. */
static void decode_window(int *turn)
{
    size_t output_bytes =
        WINDOW / 2 * moe_session_engine(session)->config->placement.gpus[0].slot_bytes;
    struct moe_cache_counts sum = {0};
    for (int i = 0; i < WINDOW || sum.uploaded_bytes < output_bytes || sum.hits == 0; i++) {
        if (i == STALLED_WINDOW)
            fail_msg("prefetching has stalled at %zu bytes", (size_t)sum.uploaded_bytes);
        decode_turn((*turn)++);
        struct moe_cache_counts counts =
            moe_engine_take_cache_counts(moe_session_engine(session), MOE_DECODE);
        sum.hits += counts.hits;
        sum.misses += counts.misses;
        sum.uploaded_bytes += counts.uploaded_bytes;
    }
    assert_true(sum.misses > 0);
}

TEST(decode_under_constant_eviction_neither_leaks_nor_stalls)
{
    all_logits *reference = evaluate_on_cpu();
    open_session(usual(MOE_DEVICE_CUDA), 2);
    int turn = 0;
    decode_window(&turn);
    size_t heap = mallinfo2().uordblks, starpu_bytes = starpu_gpu_bytes();
    int allocations = gpu_allocations;
    assert_true(allocations > 0);
    for (int window = 1; window < STEPS / TURN / WINDOW; window++)
        decode_window(&turn);
    assert_in_range(mallinfo2().uordblks, 0, heap + 32 * (size_t)STEPS);
    assert_int_equal(gpu_allocations, allocations);
    assert_int_equal(starpu_gpu_bytes(), starpu_bytes);
    check_session(*reference);
}

#define MODEL_TEST(name) cmocka_unit_test_setup_teardown(name, open_model, close_all)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(every_schedule_and_cache_size_agrees_with_the_cpu),
        MODEL_TEST(a_request_that_fails_among_uploads_leaves_the_cache_true),
        MODEL_TEST(the_wait_for_a_card_that_drives_a_display_agrees_with_the_cpu),
        MODEL_TEST(decode_under_constant_eviction_neither_leaks_nor_stalls),
    };
    require_gpu();
    return run_named_tests(tests, MOE_COUNT(tests), argc > 1 ? argv[1] : NULL);
}
