/* The plan of the shipped graph, as plain data. */
#include "model/model.h"
#include "plan/plan.h"
#include "tests/support/testing.h"

static struct moe_model *model;
static struct moe_plan plan;

static int make_plan(void **state)
{
    (void)state;
    struct moe_error error;
    model = moe_model_open(&(struct moe_model_options){.path = TINY_MODEL, .graph = GRAPH}, &error);
    return !model ||
           !moe_plan_make(
               &plan, &model->network,
               (struct moe_limits){
                   .rows = 16, .outputs = 1, .context = 100, .sequences = 1, .pages = {2}},
               (struct moe_schedule){0}, &model->arena, &error);
}

static int close_model(void **state)
{
    (void)state;
    moe_model_close(model);
    return 0;
}

static int index_of(const char *name, int layer)
{
    const struct moe_node *nodes = model->network.nodes;
    for (int i = 0; i < model->network.count; i++)
        if (nodes[i].layer == layer && strcmp(nodes[i].source->name->text, name) == 0)
            return i;
    fail_msg("layer %d has no stage %s", layer, name);
    return 0;
}

static const struct moe_node *node_of(const char *name, int layer)
{
    return &model->network.nodes[index_of(name, layer)];
}

TEST(next_links_the_layers)
{
    assert_int_equal(model->network.count, 1 + 2 * 8 + 2);
    assert_int_equal(node_of("attn_norm", 0)->edges[0], index_of("x", -1));
    assert_int_equal(node_of("attn_norm", 1)->edges[0], index_of("mix", 0));
    assert_int_equal(node_of("norm", -1)->edges[0], index_of("mix", 1));
}

TEST(no_result_is_overwritten_before_its_last_reader_ends)
{
    for (int reader = 0; reader < model->network.count; reader++)
        for (int i = 0; i < MOE_MAX_INPUTS; i++) {
            int source = model->network.nodes[reader].edges[i];
            for (int later = source + 1; source >= 0 && later <= reader; later++) {
                assert_int_not_equal(plan.nodes[later].result, plan.nodes[source].result);
                assert_int_not_equal(plan.nodes[later].workspace, plan.nodes[source].result);
            }
        }
}

TEST(the_router_outranks_the_shared_expert)
{
    assert_true(node_of("router", 0)->source->priority > node_of("shared", 0)->source->priority);
    assert_true(node_of("group", 0)->source->priority > node_of("shared", 0)->source->priority);
}

TEST(only_output_rows_go_past_the_last_cache)
{
    for (int i = 0; i < model->network.count; i++)
        assert_int_equal(model->network.nodes[i].all_rows, i < index_of("attention", 1));
    size_t logits = plan.buffers[plan.nodes[index_of("logits", -1)].result].bytes;
    assert_int_equal(logits, moe_round_up(301 * sizeof(float), MOE_CACHE_LINE));
}

TEST(only_attention_has_state)
{
    size_t one = moe_plan_state_bytes(&plan, index_of("attention", 0));
    assert_true(one >= 100 * 2 * 32 * sizeof(uint16_t));
    size_t total = 0;
    for (int i = 0; i < model->network.count; i++)
        total += moe_plan_state_bytes(&plan, i);
    assert_int_equal(total, 2 * one);
}

TEST(rank_0_gets_fewer_layers_for_its_input_and_output)
{
    int counts[3];
    moe_deal_layers(24, 0, (double[]){1, 1, 1}, 3, counts);
    assert_memory_equal(counts, ((int[]){8, 8, 8}), sizeof counts);
    moe_deal_layers(24, 3, (double[]){1, 1, 1}, 3, counts);
    assert_memory_equal(counts, ((int[]){6, 9, 9}), sizeof counts);
    moe_deal_layers(24, 100, (double[]){1, 1, 1}, 3, counts);
    assert_int_equal(counts[0], 1);
    assert_int_equal(counts[1] + counts[2], 23);

    double outer = 0, inner = 0;
    for (size_t i = 0; i < model->file->tensor_count; i++) {
        const struct moe_tensor *tensor = &model->file->tensors[i];
        if (!strstr(tensor->name, ".bias"))
            *(strncmp(tensor->name, "blk.", 4) == 0 ? &inner : &outer) += (double)tensor->bytes;
    }
    assert_near(moe_outer_layers(&model->network), outer / (inner / 2), 1e-9);
}

static struct moe_plan fused_plan(enum moe_routing routing, bool wait_each_layer)
{
    if (!MOE_WITH_CUDA)
        skip();
    struct moe_plan fused;
    struct moe_error error;
    static struct moe_node_device devices[64];
    for (int i = 0; i < MOE_COUNT(devices); i++)
        devices[i].id = MOE_FIRST_GPU;
    struct moe_schedule schedule = {
        .devices = devices, .fuse = true, .overlap = true, .wait_each_layer = wait_each_layer};
    assert_ok(moe_plan_make(&fused, &model->network, (struct moe_limits){16, 1, 100, 1, routing},
                            schedule, &model->arena, &error),
              error);
    return fused;
}

TEST(chains_end_where_the_graph_forks_or_joins)
{
    static struct moe_arena arena;
    struct moe_plan chained;
    struct moe_error error;
    assert_ok(moe_plan_make(&chained, &model->network, (struct moe_limits){1, 1, 100, 1},
                            (struct moe_schedule){.overlap = true, .chain = true}, &arena, &error),
              error);
    const int firsts[] = {0,
                          index_of("router", 0),
                          index_of("shared", 0),
                          index_of("mix", 0),
                          index_of("router", 1),
                          index_of("shared", 1),
                          index_of("mix", 1)};
    assert_int_equal(chained.run_count, MOE_COUNT(firsts));
    for (int i = 0; i < MOE_COUNT(firsts); i++)
        assert_int_equal(chained.runs[i].first, firsts[i]);
    moe_arena_free(&arena);
}

TEST(one_fused_run_forks_only_the_shared_expert)
{
    struct moe_plan fused = fused_plan(MOE_ROUTING_DEVICE, false);
    assert_int_equal(fused.run_count, 1);
    assert_int_equal(fused.runs[0].use_count, 1); /* the logits */
    for (int i = 0; i < model->network.count; i++)
        assert_int_equal(fused.nodes[i].stream,
                         i == index_of("shared", 0) || i == index_of("shared", 1));
    assert_int_equal(fused.nodes[index_of("shared", 1)].awaits, index_of("ffn_norm", 1));
    assert_int_equal(fused.nodes[index_of("mix", 1)].awaits, index_of("shared", 1));
    assert_int_equal(fused_plan(MOE_ROUTING_DEVICE, true).run_count, 1 + 2 + 1);
}

TEST(host_routing_cuts_runs_and_leaves_the_shared_expert_free)
{
    struct moe_plan fused = fused_plan(MOE_ROUTING_HOST, false);
    assert_int_equal(fused.run_count, 1 + 2 * 3);
    assert_int_equal(fused.runs[1].kind, MOE_HOST_ROUTED);
    assert_int_equal(fused.runs[1].first, index_of("routed", 0));
    assert_int_equal(fused.runs[2].first, index_of("shared", 0));
    assert_int_equal(fused.runs[3].first, index_of("mix", 0));
    assert_int_equal(fused.runs[3].end, index_of("routed", 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(next_links_the_layers),
        cmocka_unit_test(no_result_is_overwritten_before_its_last_reader_ends),
        cmocka_unit_test(the_router_outranks_the_shared_expert),
        cmocka_unit_test(only_output_rows_go_past_the_last_cache),
        cmocka_unit_test(only_attention_has_state),
        cmocka_unit_test(rank_0_gets_fewer_layers_for_its_input_and_output),
        cmocka_unit_test(chains_end_where_the_graph_forks_or_joins),
        cmocka_unit_test(one_fused_run_forks_only_the_shared_expert),
        cmocka_unit_test(host_routing_cuts_runs_and_leaves_the_shared_expert_free),
    };
    return cmocka_run_group_tests(tests, make_plan, close_model);
}
