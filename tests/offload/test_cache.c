/* The expert cache's policy, on made-up costs. */
#include "offload/cache.h"
#include "tests/support/testing.h"

enum { EXPERTS = 8 };

static struct moe_arena arena;
static struct moe_cache cache;
static struct moe_demand demands[EXPERTS];

/* An expert takes the CPU 1 + tokens, and a GPU next to nothing. */
static const struct moe_costs usual = {.upload = 4, .staging = 2};

static int free_all(void **state)
{
    (void)state;
    moe_arena_free(&arena);
    return 0;
}

static void open_cache(int slots)
{
    struct moe_error error;
    assert_ok(moe_cache_init(&cache, EXPERTS, slots, 1.0F / EXPERTS, &arena, &error), error);
}

/* Returns each expert's way as a letter: hit, upload, CPU, or '.' for none. */
static const char *visit(const int tokens[EXPERTS], struct moe_costs costs)
{
    static char ways[EXPERTS + 1];
    struct moe_visit asked = {.first_expert = 0, .experts = EXPERTS, .rows = 0, .demands = demands};
    for (int expert = 0; expert < EXPERTS; expert++) {
        ways[expert] = '.';
        asked.rows += tokens[expert];
        if (tokens[expert])
            demands[asked.count++] = (struct moe_demand){
                .expert = expert, .tokens = tokens[expert], .cpu = 1 + tokens[expert], .gpu = 0.01};
    }
    moe_cache_assign(&cache, &asked, costs);
    for (int i = 0; i < asked.count; i++)
        ways[demands[i].expert] = "huc"[demands[i].way];
    return ways;
}

static const char *decode(int expert)
{
    int tokens[EXPERTS] = {0};
    tokens[expert] = 1;
    return visit(tokens, usual);
}

TEST(the_cache_starts_full_and_evenly_spread)
{
    open_cache(4);
    assert_string_equal(visit((int[]){1, 1, 1, 1, 1, 1, 1, 1}, usual), "hchchchc");
}

TEST(a_single_token_never_waits_for_an_upload)
{
    open_cache(2);
    assert_string_equal(
        visit((int[]){0, 1, 1, 1, 0, 1, 1, 1}, (struct moe_costs){.staging = 2, .cpu_busy = 100}),
        ".ccc.ccc");
}

TEST(experts_with_many_tokens_are_uploaded_and_the_cpu_takes_the_rest)
{
    open_cache(2);
    assert_string_equal(visit((int[]){5, 2, 40, 1, 0, 30, 2, 1}, usual), "hcuc.ucc");
    assert_int_equal(demands[1].expert, 2);
    assert_int_not_equal(demands[1].slot, demands[2].slot);
}

TEST(a_slow_or_busy_bus_leaves_more_to_the_cpu)
{
    const int tokens[] = {0, 2, 40, 1, 0, 30, 2, 1};
    open_cache(2);
    assert_string_equal(visit(tokens, (struct moe_costs){.upload = 100, .staging = 2}), ".ccc.ccc");
    assert_string_equal(visit(tokens, (struct moe_costs){4, 2, .bus_busy = 60}), ".cuc.ccc");
}

TEST(a_cache_of_one_slot_or_none_works)
{
    const int tokens[] = {0, 50, 50, 50, 0, 0, 0, 0};
    open_cache(1);
    assert_string_equal(visit(tokens, usual), ".uuu....");
    assert_int_equal(cache.expert_in[0], 3);
    open_cache(0);
    assert_string_equal(visit(tokens, usual), ".ccc....");
    assert_false(moe_cache_begin_prefetch(&cache));
}

TEST(one_use_does_not_repay_an_upload_but_several_do)
{
    open_cache(2);
    decode(1);
    assert_false(moe_cache_begin_prefetch(&cache));
    for (int i = 0; i < 8; i++) {
        decode(1);
        decode(4);
    }
    assert_true(moe_cache_begin_prefetch(&cache));
    assert_int_equal(cache.prefetching, 1);
    assert_int_equal(cache.slot_of[0], MOE_NO_SLOT);
    assert_int_not_equal(cache.slot_of[4], MOE_NO_SLOT);
}

TEST(an_expert_is_a_miss_until_it_has_arrived_and_keeps_its_slot)
{
    open_cache(1);
    for (int i = 0; i < 16; i++)
        decode(1);
    assert_true(moe_cache_begin_prefetch(&cache));
    assert_string_equal(visit((int[]){0, 50, 50, 0, 0, 0, 0, 0}, usual), ".cc.....");
    cache.prefetching = MOE_NO_EXPERT;
    assert_string_equal(decode(1), ".h......");
}

TEST(a_held_expert_is_not_evicted_until_it_is_released)
{
    int32_t slots[4];
    open_cache(1);
    for (int i = 0; i < 16; i++)
        decode(5);
    moe_cache_hold(&cache, 0, 4, slots);
    assert_memory_equal(slots, ((int32_t[]){0, MOE_NO_SLOT, MOE_NO_SLOT, MOE_NO_SLOT}),
                        sizeof slots);
    moe_cache_hold(&cache, 4, 4, slots);
    assert_false(moe_cache_begin_prefetch(&cache));
    moe_cache_release(&cache, 4);
    assert_true(moe_cache_begin_prefetch(&cache));
    moe_cache_release(&cache, 8);
    moe_cache_hold(&cache, 4, 4, slots);
    assert_int_equal(slots[1], MOE_NO_SLOT); /* it has not arrived */
    cache.prefetching = MOE_NO_EXPERT;
    moe_cache_hold(&cache, 4, 4, slots);
    assert_int_equal(slots[1], 0);
}

/* In a cache for four layers, with half of each resident. Returns how many are uploaded. */
static int read_layer_ahead(int layer, int rows, struct moe_costs costs)
{
    struct moe_visit next = {
        .first_expert = layer * EXPERTS, .experts = EXPERTS, .rows = rows, .demands = demands};
    moe_cache_expect(&cache, &next);
    for (int i = 0; i < next.count; i++)
        demands[i].cpu = 1 + demands[i].tokens;
    moe_cache_read_ahead(&cache, &next, &costs, (layer - 1) * EXPERTS);
    return next.count;
}

static void open_layers(int slots)
{
    struct moe_error error;
    assert_ok(moe_cache_init(&cache, 4 * EXPERTS, slots, 1.0F / EXPERTS, &arena, &error), error);
}

static int count_resident(int layer)
{
    int count = 0;
    for (int i = 0; i < EXPERTS; i++)
        count += cache.slot_of[layer * EXPERTS + i] != MOE_NO_SLOT;
    return count;
}

TEST(only_a_large_batch_reads_ahead_and_only_what_repays_an_upload)
{
    open_layers(16);
    assert_int_equal(read_layer_ahead(1, 7 * EXPERTS, (struct moe_costs){.upload = 0.1}), 0);
    assert_int_equal(read_layer_ahead(1, 800, (struct moe_costs){.upload = 1000}), 0);
    assert_int_equal(read_layer_ahead(1, 800, usual), 4);
}

TEST(reading_ahead_spares_the_layer_that_runs_and_most_of_the_cache)
{
    open_layers(8);
    assert_int_equal(read_layer_ahead(1, 800, usual), 2);
    assert_int_equal(count_resident(0), 2);
    assert_int_equal(count_resident(1), 4);
}

TEST(an_expert_that_was_read_ahead_stays_for_its_visit_and_counts_as_a_miss)
{
    open_layers(16);
    read_layer_ahead(1, 800, usual);
    int arriving = demands->expert;
    visit((int[]){0, 900, 0, 900, 0, 900, 0, 900}, usual);
    assert_int_equal(count_resident(1), EXPERTS);

    int32_t slots[EXPERTS];
    cache.arriving[cache.slot_of[arriving]]++;
    moe_cache_hold(&cache, EXPERTS, EXPERTS, slots);
    for (int i = 0; i < EXPERTS; i++)
        assert_int_equal(slots[i] == MOE_NO_SLOT, EXPERTS + i == arriving);

    struct moe_visit asked = {
        .first_expert = EXPERTS, .experts = EXPERTS, .rows = 8, .demands = demands};
    for (int i = 0; i < EXPERTS; i++)
        demands[asked.count++] = (struct moe_demand){.expert = EXPERTS + i, .tokens = 1};
    struct moe_cache_counts counts = {0};
    moe_cache_assign(&cache, &asked, usual);
    moe_counts_add_visit(&counts, &asked);
    assert_int_equal(demands[EXPERTS - 1].way, MOE_HIT);
    assert_int_equal(counts.hits, 4);
    assert_int_equal(counts.misses, 4);
}

TEST(recent_use_outweighs_old_use)
{
    open_cache(1);
    for (int i = 0; i < 1000; i++)
        decode(0);
    for (int i = 0; i < 100; i++)
        decode(7);
    assert_true(moe_cache_begin_prefetch(&cache));
    assert_int_equal(cache.prefetching, 7);
}

TEST(a_prompts_experts_are_prefetched_even_where_the_cpu_ran_them)
{
    open_cache(2);
    visit((int[]){1, 1, 1, 60, 1, 1, 40, 1}, (struct moe_costs){.upload = 1000});
    for (int i = 0; i < 2; i++, cache.prefetching = MOE_NO_EXPERT) {
        assert_true(moe_cache_begin_prefetch(&cache));
        assert_int_equal(cache.prefetching, i ? 6 : 3);
    }
    assert_false(moe_cache_begin_prefetch(&cache));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cache_starts_full_and_evenly_spread),
        cmocka_unit_test(a_single_token_never_waits_for_an_upload),
        cmocka_unit_test(experts_with_many_tokens_are_uploaded_and_the_cpu_takes_the_rest),
        cmocka_unit_test(a_slow_or_busy_bus_leaves_more_to_the_cpu),
        cmocka_unit_test(a_cache_of_one_slot_or_none_works),
        cmocka_unit_test(one_use_does_not_repay_an_upload_but_several_do),
        cmocka_unit_test(an_expert_is_a_miss_until_it_has_arrived_and_keeps_its_slot),
        cmocka_unit_test(a_held_expert_is_not_evicted_until_it_is_released),
        cmocka_unit_test(only_a_large_batch_reads_ahead_and_only_what_repays_an_upload),
        cmocka_unit_test(reading_ahead_spares_the_layer_that_runs_and_most_of_the_cache),
        cmocka_unit_test(an_expert_that_was_read_ahead_stays_for_its_visit_and_counts_as_a_miss),
        cmocka_unit_test(recent_use_outweighs_old_use),
        cmocka_unit_test(a_prompts_experts_are_prefetched_even_where_the_cpu_ran_them),
    };
    return cmocka_run_group_tests(tests, NULL, free_all);
}
