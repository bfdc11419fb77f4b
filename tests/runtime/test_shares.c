/* Dealing a step's tiles, with more threads than cores. */
#include <pthread.h>

#include "runtime/cpu/shares.h"
#include "tests/support/testing.h"

enum { SEATS = 16, TILES = 100003 };

static struct moe_share shares[SEATS];
static atomic_int runs[TILES];

static void *work(void *argument)
{
    const struct moe_seat *seat = argument;
    do {
        for (int tile; (tile = moe_shares_take(seat)) >= 0;)
            runs[tile]++;
    } while (moe_shares_steal(seat));
    return NULL;
}

TEST(every_tile_runs_once_whoever_comes)
{
    for (int step = 1; step <= SEATS; step++) { /* as many come as the step's number */
        pthread_t threads[SEATS];
        struct moe_seat seats[SEATS];
        moe_shares_deal(&(struct moe_seat){shares, SEATS, 0, step}, TILES);
        for (int i = 0; i < step; i++) {
            seats[i] = (struct moe_seat){shares, SEATS, i * 7 % SEATS, step};
            assert_int_equal(pthread_create(&threads[i], NULL, work, &seats[i]), 0);
        }
        for (int i = 0; i < step; i++)
            pthread_join(threads[i], NULL);
        for (int tile = 0; tile < TILES; tile++)
            assert_int_equal(runs[tile], step);
    }
}

TEST(a_seat_starts_on_its_own_run_and_then_robs_a_neighbour)
{
    struct moe_seat seat = {shares, 4, 2, 9}, late = {shares, 4, 1, 8};
    moe_shares_deal(&seat, 8);
    assert_int_equal(moe_shares_take(&late), -1);
    assert_false(moe_shares_steal(&late));
    const int expected[] = {4, 5, 7, 6, 3, 2, 1, 0};
    for (int i = 0; i < MOE_COUNT(expected); i++) {
        assert_true(i < 2 || moe_shares_steal(&seat));
        assert_int_equal(moe_shares_take(&seat), expected[i]);
    }
    assert_false(moe_shares_steal(&seat));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tile_runs_once_whoever_comes),
        cmocka_unit_test(a_seat_starts_on_its_own_run_and_then_robs_a_neighbour),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
