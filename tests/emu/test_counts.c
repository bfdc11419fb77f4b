/* What a request asks of the GPU, as the emulated runtime counts it. */
#include "tests/emu/emu.h"
#include "tests/support/testing.h"

enum { LAYERS = 4, MOST_KERNELS_A_LAYER = 12 };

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

/* On the demo model, or its first layers. */
static struct emu_counts open_session(struct moe_session_options options, int layers)
{
    char setting[32];
    snprintf(setting, sizeof setting, "layers=%d", layers);
    model = moe_model_open(
        &(struct moe_model_options){DEMO_MODEL, GRAPH, (const char *[]){setting}, 1}, &failure);
    assert_ok(model, failure);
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

TEST(a_layer_is_at_most_twelve_kernels)
{
    long layer = count_step(usual(), LAYERS).kernels - count_step(usual(), LAYERS - 1).kernels;
    print_message("# %ld kernels a layer\n", layer);
    assert_in_range(layer, 1, MOST_KERNELS_A_LAYER);
}

TEST(the_shared_expert_forks_unless_overlap_is_off)
{
    struct moe_session_options options = usual();
    assert_int_equal(count_step(options, LAYERS).off_path, 2 * LAYERS);
    options.overlap = false;
    assert_int_equal(count_step(options, LAYERS).off_path, 0);
}

TEST(each_phase_is_captured_once_and_serves_a_short_chunk)
{
    assert_int_equal(open_session(usual(), 1).captures, 2);
    const size_t requests[] = {37, 1, 2, 1}, chunks[] = {3, 1, 1, 1};
    for (int i = 0; i < MOE_COUNT(requests); i++) {
        struct emu_counts counts = count_request(requests[i]);
        assert_int_equal(counts.graph_launches, chunks[i]);
        assert_int_equal(counts.captures + counts.launches, 0);
        assert_in_range(counts.bytes_to_device, 1, 1024);
    }
    close_session();
}

TEST(without_fusion_the_same_kernels_are_launched_one_by_one)
{
    struct moe_session_options options = usual();
    options.fuse = false;
    struct emu_counts step = count_step(options, LAYERS);
    assert_int_equal(step.graph_launches, 0);
    assert_int_equal(step.launches, count_step(usual(), LAYERS).kernels);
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_decode_step_is_one_graph_and_brings_back_no_logits),
        cmocka_unit_test(a_layer_is_at_most_twelve_kernels),
        cmocka_unit_test(the_shared_expert_forks_unless_overlap_is_off),
        cmocka_unit_test(each_phase_is_captured_once_and_serves_a_short_chunk),
        cmocka_unit_test(without_fusion_the_same_kernels_are_launched_one_by_one),
        cmocka_unit_test(host_routing_launches_only_the_experts_in_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
