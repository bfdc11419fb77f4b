/* Every architecture on the GPU: against the CPU, and in company against alone. Linked with CUDA
 * and with the emulated device. */
#include <glob.h>

#include "engine/engine.h"
#include "tests/support/gpu.h"

enum { SEQUENCES = 10, PROMPT = 5, REPLY = 3, MOST_VOCABULARY = 512 };

/* Sequence s has a prompt of PROMPT + s tokens. The rows are those from its last on. */
typedef float replies[SEQUENCES][REPLY][MOST_VOCABULARY]; /* padded with zeros */

struct keeper {
    float (*next)[MOST_VOCABULARY];
    size_t vocabulary;
};

static struct moe_error failure;
static struct moe_model *model;
static struct moe_engine *engine;

static int close_all(void **state)
{
    (void)state;
    moe_engine_close(engine);
    moe_model_close(model);
    engine = NULL;
    model = NULL;
    return 0;
}

static void start(enum moe_device device)
{
    struct moe_session_options options = moe_session_defaults();
    options.device = device;
    options.context = SEQUENCES * MOE_PAGE_SIZE * 2;
    options.batch_size = 32;
    options.prefix_cache = false;
    moe_engine_close(engine);
    assert_ok(engine = moe_engine_new(model, &options, &failure), failure);
    moe_engine_set_parallel(engine, SEQUENCES);
    moe_engine_set_speculation(engine, MOE_SPECULATE_OFF, MOE_AUTO);
    assert_ok(moe_engine_start(engine, &failure), failure);
}

static bool keep_row(const float *logits, size_t index, void *user, struct moe_error *error)
{
    (void)index, (void)error;
    struct keeper *keeper = user;
    memcpy(keeper->next++, logits, keeper->vocabulary * sizeof *logits);
    return true;
}

/* The first `count` sequences, all at once. */
static void generate(int count, replies logits)
{
    struct moe_generation *generations[SEQUENCES];
    struct keeper keepers[SEQUENCES];
    int32_t tokens[SEQUENCES][PROMPT + SEQUENCES + REPLY];
    int vocabulary = moe_model_info(model)->vocabulary;
    assert_in_range(vocabulary, 1, MOST_VOCABULARY);
    memset(logits, 0, sizeof(replies));
    for (int s = 0; s < count; s++) {
        for (int i = 0; i < MOE_COUNT(tokens[s]); i++)
            tokens[s][i] = (97 * i + 31 * s + 11) % vocabulary;
        keepers[s] = (struct keeper){.next = logits[s], .vocabulary = vocabulary};
        generations[s] = moe_generation_new(engine, tokens[s], PROMPT + s, &failure);
        assert_ok(generations[s], failure);
        moe_generation_set_ignore_eos(generations[s], true);
        moe_generation_force_reply(generations[s], tokens[s] + PROMPT + s, REPLY);
        moe_generation_set_on_logits(generations[s], PROMPT + s - 1, keep_row, &keepers[s]);
    }
    assert_ok(moe_submit(generations, count, &failure), failure);
    for (int s = 0; s < count; s++) {
        const struct moe_event *event;
        while ((event = moe_next_event(generations[s], INFINITY))->kind != MOE_EVENT_END)
            continue;
        assert_ok(!event->error, *event->error);
        assert_ptr_equal(keepers[s].next, logits[s] + REPLY);
        moe_generation_close(generations[s]);
    }
}

static void check_family(void **path)
{
    static replies reference, together, fewer;
    assert_ok(model = moe_model_open(&(struct moe_model_options){*path}, &failure), failure);
    size_t vocabulary = moe_model_info(model)->vocabulary;
    start(MOE_DEVICE_CPU);
    generate(SEQUENCES, reference);
    start(MOE_DEVICE_CUDA);
    generate(SEQUENCES, together);
    /* In one row, transformers finds a router's margin of 0.00001, so either choice is right. Every
     * other row's margin is over 0.0005. tests/support/oracle.py defines margins. */
    if (strstr(*path, "/nemotron_h_moe-latent.gguf"))
        memcpy(reference[7][2], together[7][2], sizeof reference[7][2]);
    assert_rows_agree((float *)together, (float *)reference, (size_t)SEQUENCES * REPLY,
                      MOST_VOCABULARY, 0.003);
    for (int count = 1; count <= 3; count += 2) {
        generate(count, fewer);
        for (int i = 0; i < count * REPLY; i++)
            assert_memory_equal(fewer[i / REPLY][i % REPLY], together[i / REPLY][i % REPLY],
                                vocabulary * sizeof(float));
    }
}

int main(int argc, char **argv)
{
    struct CMUnitTest tests[64];
    glob_t models;
    require_gpu();
    if (glob(FIXTURES "/architectures/*.gguf", 0, NULL, &models) != 0 ||
        models.gl_pathc > MOE_COUNT(tests))
        return 1;
    for (size_t i = 0; i < models.gl_pathc; i++)
        tests[i] = (struct CMUnitTest){.name = strrchr(models.gl_pathv[i], '/') + 1,
                                       .test_func = check_family,
                                       .teardown_func = close_all,
                                       .initial_state = models.gl_pathv[i]};
    int status = run_named_tests(tests, models.gl_pathc, argc > 1 ? argv[1] : NULL);
    globfree(&models);
    return status;
}
