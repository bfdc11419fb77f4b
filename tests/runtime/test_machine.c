/* Control group limits, read from the mock trees in tests/fixtures/cgroup. */
#include "runtime/system/cgroup.h"
#include "tests/support/testing.h"

#define MOCK FIXTURES "/cgroup"

TEST(version_2_takes_the_tightest_of_a_group_and_its_parents)
{
    struct moe_cgroup_limits limits = moe_cgroup_limits(MOCK "/v2.membership", MOCK "/v2");
    assert_near(limits.cores, 2.5, 0);
    assert_near(limits.bytes, 1 << 30, 0);
}

TEST(memory_high_is_a_limit_too)
{
    assert_near(moe_cgroup_limits(MOCK "/high.membership", MOCK "/v2").bytes, 1 << 29, 0);
}

TEST(version_1_is_found_where_a_container_sees_its_group_as_the_root)
{
    struct moe_cgroup_limits limits = moe_cgroup_limits(MOCK "/v1.membership", MOCK "/v1");
    assert_near(limits.cores, 3, 0);
    assert_true(isinf(limits.bytes));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_2_takes_the_tightest_of_a_group_and_its_parents),
        cmocka_unit_test(memory_high_is_a_limit_too),
        cmocka_unit_test(version_1_is_found_where_a_container_sees_its_group_as_the_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
