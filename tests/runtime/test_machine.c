/* Control group limits, read from the mock trees in tests/fixtures/cgroup. */
#include "runtime/system/cgroup.h"
#include "runtime/system/probe.h"
#include "runtime/system/workers.h"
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

TEST(the_quota_caps_the_workers_unless_they_are_given)
{
    unsetenv("STARPU_NCPU");
    unsetenv("STARPU_NCPUS");
    const struct moe_system_info machine = {.cores = 64, .cpu_quota = 3};
    struct moe_session_options options = moe_session_defaults();
    struct moe_error error;
    assert_ok(moe_workers_choose(&options, &machine, &(struct moe_placement){0}, &error), error);
    assert_int_equal(options.workers, 3);
    options.workers = 4;
    assert_ok(moe_workers_choose(&options, &machine, &(struct moe_placement){0}, &error), error);
    assert_int_equal(options.workers, 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_2_takes_the_tightest_of_a_group_and_its_parents),
        cmocka_unit_test(memory_high_is_a_limit_too),
        cmocka_unit_test(version_1_is_found_where_a_container_sees_its_group_as_the_root),
        cmocka_unit_test(the_quota_caps_the_workers_unless_they_are_given),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
