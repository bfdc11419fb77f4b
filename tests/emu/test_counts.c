/* What a request asks of the GPU, as the emulated runtime counts it. */
#include "engine/engine.h"
#include "runtime/gpu/costs.h"
#include "tests/emu/emu.h"
#include "tests/support/testing.h"

enum { LAYERS = 4, MOST_ON_A_LAYERS_PATH = 7 };

static const char *model_path = DEMO_MODEL;

static struct moe_error failure;
static struct moe_model *model;
static struct moe_session *session;

static struct moe_session_options usual(void)
{
    struct moe_session_options options = moe_session_defaults();
    options.context = 64;
    options.batch_size = 16;
    return options;
}

static void close_session(void)
{
    moe_session_close(session);
    moe_model_close(model);
    assert_int_equal(emu_allocated_bytes(), 0);
}

/* On the first layers of the model at `model_path`. */
static struct emu_counts open_session(struct moe_session_options options, int layers)
{
    char setting[32];
    snprintf(setting, sizeof setting, "layers=%d", layers);
    model = moe_model_open(&(struct moe_model_options){.path = model_path,
                                                       .graph = NULL,
                                                       .settings = (const char *[]){setting},
                                                       .setting_count = 1},
                           &failure);
    assert_ok(model, failure);
    options.whole_layers = false;
    session = moe_session_open(model, &options, &failure);
    assert_ok(session, failure);
    return emu_take_counts();
}

static struct emu_counts count_request(size_t tokens)
{
    static const int32_t ids[64] = {40, 50, 60};
    int32_t best;
    assert_ok(moe_evaluate(session, &(struct moe_request){ids, tokens, 1, .best = &best}, &failure),
              failure);
    return emu_take_counts();
}

static struct emu_counts count_step(struct moe_session_options options, int layers)
{
    open_session(options, layers);
    struct emu_counts counts = count_request(1);
    close_session();
    return counts;
}

TEST(a_decode_step_is_one_graph_and_brings_back_no_logits)
{
    struct emu_counts step = count_step(usual(), LAYERS);
    assert_int_equal(step.graph_launches, 1);
    assert_int_equal(step.launches, 0);
    assert_int_equal(step.host_waits, 0);
    assert_int_equal(step.bytes_to_host, 0);
    assert_in_range(step.bytes_to_device, 1, 64);
}

static long count_on_path(int layers)
{
    struct emu_counts step = count_step(usual(), layers);
    return step.kernels - step.off_path;
}

static void check_layers_path(int layers)
{
    long kernels = count_on_path(layers) - count_on_path(layers - 1);
    print_message("# %ld kernels on a layer's critical path\n", kernels);
    assert_in_range(kernels, 1, MOST_ON_A_LAYERS_PATH);
}

TEST(a_layer_of_qwen2moe_has_at_most_seven_kernels_in_a_row)
{
    check_layers_path(LAYERS);
}

TEST(a_layer_of_qwen3moe_has_at_most_seven_kernels_in_a_row)
{
    model_path = FIXTURES "/architectures/qwen3moe.gguf";
    check_layers_path(2);
    model_path = DEMO_MODEL;
}

TEST(the_shared_expert_forks_unless_overlap_is_off)
{
    struct moe_session_options options = usual();
    assert_int_equal(count_step(options, LAYERS).off_path, 2 * LAYERS);
    options.overlap = false;
    assert_int_equal(count_step(options, LAYERS).off_path, 0);
}

/* The plans are for 8 and 16 rows of prefill, and for a step. */
TEST(each_plan_is_captured_once_and_serves_a_short_chunk)
{
    assert_int_equal(open_session(usual(), 1).captures, 3);
    const size_t requests[] = {37, 1, 2, 1}, chunks[] = {3, 1, 1, 1};
    for (int i = 0; i < MOE_COUNT(requests); i++) {
        struct emu_counts counts = count_request(requests[i]);
        assert_int_equal(counts.graph_launches, chunks[i]);
        assert_int_equal(counts.captures + counts.launches, 0);
        assert_in_range(counts.bytes_to_device, 1, 1024);
    }
    close_session();
}

/* A graph joins each norm to its neighbours, and the grouping to the router. */
TEST(without_fusion_each_stage_launches_its_own_kernels)
{
    struct moe_session_options options = usual();
    options.fuse = false;
    struct emu_counts step = count_step(options, LAYERS);
    assert_int_equal(step.graph_launches, 0);
    assert_int_equal(step.launches, count_step(usual(), LAYERS).kernels + 3L * LAYERS);
}

/* For each layer: two kernels for each of the two experts in use, and one to add them up. */
TEST(host_routing_launches_only_the_experts_in_use)
{
    struct moe_session_options options = usual();
    options.decode_routing = MOE_ROUTING_HOST;
    struct emu_counts step = count_step(options, LAYERS);
    assert_int_equal(step.launches, LAYERS * (2 * 2 + 1));
    assert_int_equal(step.graph_launches, 2 * LAYERS + 1);
    assert_in_range(step.bytes_to_host, LAYERS, LAYERS * 256);
}

static struct moe_session_options offloaded(size_t gpu_memory)
{
    struct moe_session_options options = usual();
    options.gpu_memory = gpu_memory;
    return options;
}

static struct emu_counts count_cached_step(bool overlap, struct moe_cache_counts *cache)
{
    struct moe_session_options options = offloaded(3 << 20);
    options.overlap = overlap;
    open_session(options, LAYERS);
    assert_int_equal(moe_session_engine(session)->config->placement.gpus[0].layers, LAYERS);
    assert_true(moe_session_engine(session)->config->placement.gpus[0].slots > 0);
    struct emu_counts step = count_request(1);
    *cache = moe_engine_take_cache_counts(moe_session_engine(session), MOE_DECODE);
    close_session();
    return step;
}

TEST(a_step_with_an_expert_cache_is_one_graph_and_needs_no_copy_back)
{
    for (int overlap = 0; overlap < 2; overlap++) {
        struct moe_cache_counts cache;
        struct emu_counts step = count_cached_step(overlap, &cache);
        assert_true(cache.hits > 0 && cache.misses > 0);
        assert_int_equal(step.launches, 0);
        assert_int_equal(step.bytes_to_host, 0);
        assert_int_equal(step.graph_launches, 1);
    }
}

static size_t count_bytes_for_sampling(int top_k)
{
    struct moe_session_options options = usual();
    struct moe_sampling sampling = {.top_k = top_k, .top_p = 1, .temperature = 1};
    model = moe_model_open(&(struct moe_model_options){.path = TINY_MODEL}, &failure);
    struct moe_engine *engine = model ? moe_engine_new(model, &options, &failure) : NULL;
    assert_ok(engine && moe_engine_start(engine, &failure), failure);
    struct moe_sampler *sampler =
        moe_sampler_open(&sampling, moe_model_info(model)->vocabulary, &failure);
    struct moe_generation *generation =
        moe_generation_new(engine, (const int32_t[]){40, 50}, 2, &failure);
    assert_ok(sampler && generation, failure);
    moe_generation_set_sampler(generation, sampler);
    moe_generation_set_max_tokens(generation, 3);
    emu_take_counts();
    assert_ok(moe_submit(&generation, 1, &failure), failure);
    while (moe_next_event(generation, INFINITY)->kind != MOE_EVENT_END)
        continue;
    size_t bytes = emu_take_counts().bytes_to_host;
    moe_generation_close(generation);
    moe_sampler_close(sampler);
    moe_engine_close(engine);
    moe_model_close(model);
    return bytes;
}

TEST(sampling_brings_back_the_logits_only_if_it_must)
{
    assert_int_equal(count_bytes_for_sampling(64), 0);
    assert_true(count_bytes_for_sampling(0) > 0);
}

/* An upload's cost is that of one bus, however many GPUs there are. */
TEST(a_process_can_go_from_one_gpu_to_three)
{
    count_step(usual(), 1);
    setenv("MOE_EMU_GPUS", "3", 1);
    open_session(offloaded(1400 << 10), LAYERS);
    assert_int_equal(moe_session_engine(session)->config->placement.gpu_count, 3);
    count_request(5);
    unsigned node = starpu_worker_get_memory_node(starpu_worker_get_by_type(STARPU_CUDA_WORKER, 0));
    double bytes_in_an_hour = 3600e6 * starpu_transfer_bandwidth(STARPU_MAIN_RAM, node);
    assert_near(moe_bus_seconds(node, bytes_in_an_hour), 3600, 1);
    close_session();
    unsetenv("MOE_EMU_GPUS");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_decode_step_is_one_graph_and_brings_back_no_logits),
        cmocka_unit_test(a_layer_of_qwen2moe_has_at_most_seven_kernels_in_a_row),
        cmocka_unit_test(a_layer_of_qwen3moe_has_at_most_seven_kernels_in_a_row),
        cmocka_unit_test(the_shared_expert_forks_unless_overlap_is_off),
        cmocka_unit_test(each_plan_is_captured_once_and_serves_a_short_chunk),
        cmocka_unit_test(without_fusion_each_stage_launches_its_own_kernels),
        cmocka_unit_test(host_routing_launches_only_the_experts_in_use),
        cmocka_unit_test(a_step_with_an_expert_cache_is_one_graph_and_needs_no_copy_back),
        cmocka_unit_test(sampling_brings_back_the_logits_only_if_it_must),
        cmocka_unit_test(a_process_can_go_from_one_gpu_to_three),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
