/* The plan of the shipped graph, as plain data. */
#include "engine/model.h"
#include "plan/plan.h"
#include "tests/support/testing.h"

static struct moe_model *model;
static struct moe_plan plan;

static int make_plan(void **state)
{
    (void)state;
    struct moe_error error;
    model = moe_model_open(&(struct moe_model_options){TINY_MODEL, GRAPH}, &error);
    return !model || !moe_plan_make(&plan, &model->network, (struct moe_limits){16, 1, 100, 1},
                                    &model->arena, &error);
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

TEST(only_wanted_rows_go_past_the_last_cache)
{
    for (int i = 0; i < model->network.count; i++)
        assert_int_equal(model->network.nodes[i].all_rows, i < index_of("attention", 1));
    size_t logits = plan.buffer_bytes[plan.nodes[index_of("logits", -1)].result];
    assert_int_equal(logits, moe_round_up(301 * sizeof(float), MOE_CACHE_LINE));
}

TEST(only_attention_has_state)
{
    size_t one = moe_plan_state_bytes(&plan, index_of("attention", 0));
    assert_true(one >= 100 * 2 * 32 * sizeof(uint16_t));
    assert_int_equal(moe_plan_total_state_bytes(&plan), 2 * one);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(next_links_the_layers),
        cmocka_unit_test(no_result_is_overwritten_before_its_last_reader_ends),
        cmocka_unit_test(the_router_outranks_the_shared_expert),
        cmocka_unit_test(only_wanted_rows_go_past_the_last_cache),
        cmocka_unit_test(only_attention_has_state),
    };
    return cmocka_run_group_tests(tests, make_plan, close_model);
}
