/* Dealing a loop's tiles, with more threads than cores. */
#include <pthread.h>

#include "runtime/cpu/ranges.h"
#include "tests/support/testing.h"

enum { MEMBERS = 16, TILES = 100003 };

static struct moe_range ranges[MEMBERS];
static atomic_int runs[TILES];

static void *work(void *argument)
{
    const struct moe_member *member = argument;
    do {
        for (int tile; (tile = moe_ranges_take(member)) >= 0;)
            runs[tile]++;
    } while (moe_ranges_steal(member));
    return NULL;
}

TEST(every_tile_runs_once_whoever_comes)
{
    for (int loop = 1; loop <= MEMBERS; loop++) { /* as many come as the loop's number */
        pthread_t threads[MEMBERS];
        struct moe_member members[MEMBERS];
        moe_ranges_deal(
            &(struct moe_member){.ranges = ranges, .members = MEMBERS, .own = 0, .loop = loop},
            TILES);
        for (int i = 0; i < loop; i++) {
            members[i] = (struct moe_member){
                .ranges = ranges, .members = MEMBERS, .own = i * 7 % MEMBERS, .loop = loop};
            assert_int_equal(pthread_create(&threads[i], NULL, work, &members[i]), 0);
        }
        for (int i = 0; i < loop; i++)
            pthread_join(threads[i], NULL);
        for (int tile = 0; tile < TILES; tile++)
            assert_int_equal(runs[tile], loop);
    }
}

TEST(a_member_starts_on_its_own_range_and_then_robs_a_neighbour)
{
    struct moe_member member = {.ranges = ranges, .members = 4, .own = 2, .loop = 9},
                      late = {.ranges = ranges, .members = 4, .own = 1, .loop = 8};
    moe_ranges_deal(&member, 8);
    assert_int_equal(moe_ranges_take(&late), -1);
    assert_false(moe_ranges_steal(&late));
    const int expected[] = {4, 5, 7, 6, 3, 2, 1, 0};
    for (int i = 0; i < MOE_COUNT(expected); i++) {
        assert_true(i < 2 || moe_ranges_steal(&member));
        assert_int_equal(moe_ranges_take(&member), expected[i]);
    }
    assert_false(moe_ranges_steal(&member));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tile_runs_once_whoever_comes),
        cmocka_unit_test(a_member_starts_on_its_own_range_and_then_robs_a_neighbour),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
