/* Which workers sit out, on made-up machines. */
#include "runtime/cpu/crowding.h"
#include "tests/support/testing.h"

enum { WORKERS = 8 };

static const double span = 0.02;

static struct moe_crowded_worker workers[WORKERS];
static struct moe_crowding crowding;
static double now;

static int begin(void **state)
{
    (void)state;
    memset(workers, 0, sizeof workers);
    crowding = (struct moe_crowding){.workers = workers, .count = WORKERS};
    now = 100;
    return 0;
}

/* Both have a bit for each worker: whose cores are shared, and who then sits out. */
static unsigned review(unsigned shared)
{
    unsigned sitting_out = 0;
    for (int i = 0; i < WORKERS; i++)
        workers[i].share = workers[i].sits_out ? 0 : shared >> i & 1 ? 0.5 - 0.01 * i : 0.95;
    moe_crowding_review(&crowding, now += span, span);
    for (int i = 0; i < WORKERS; i++)
        sitting_out |= (unsigned)workers[i].sits_out << i;
    return sitting_out;
}

static void only_those_that_lose_their_cores_sit_out(void **state)
{
    (void)state;
    assert_int_equal(review(0), 0);
    assert_int_equal(review(0x12), 0x12);
    assert_int_equal(review(0x12), 0x12);
}

static void half_leave_at_a_time_and_one_always_stays(void **state)
{
    (void)state;
    assert_int_equal(review(0xFF), 0xF0);
    assert_int_equal(review(0xFF), 0xFC);
    assert_int_equal(review(0xFF), 0xFE);
    assert_int_equal(review(0xFF), 0xFE);
}

static int spans_until_all_are_back(void)
{
    int spans = 0;
    while (review(0) && spans < 1000)
        spans++;
    return spans;
}

static void lasting_load_is_seldom_tested_and_soon_forgotten(void **state)
{
    (void)state;
    int slow_spans = 0;
    for (int i = 0; i < 1000; i++)
        slow_spans += review(1) == 0;
    assert_in_range(slow_spans, 5, 15);
    assert_in_range(spans_until_all_are_back(), 0, 2 / span);
    for (int i = 0; i < 100; i++)
        assert_int_equal(review(0), 0);
    assert_int_equal(review(1), 1);
    assert_in_range(spans_until_all_are_back(), 3, 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(only_those_that_lose_their_cores_sit_out, begin),
        cmocka_unit_test_setup(half_leave_at_a_time_and_one_always_stays, begin),
        cmocka_unit_test_setup(lasting_load_is_seldom_tested_and_soon_forgotten, begin),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
