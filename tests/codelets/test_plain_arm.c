/* The choice of kernels on an Arm processor that has no dot products. See tests/arm/local.mk. */
#include "codelets/kernels/kernels.h"
#include "tests/support/testing.h"

TEST(neon_is_neither_chosen_nor_allowed)
{
    struct moe_kernels kernels;
    struct moe_error error;
    assert_ok(moe_kernels_select(&kernels, "", &error), error);
    assert_true(strcmp(kernels.name, "scalar") == 0);
    assert_false(moe_kernels_select(&kernels, "neon", &error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(neon_is_neither_chosen_nor_allowed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
