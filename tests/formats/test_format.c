#include "formats/format.h"
#include "formats/half.h"
#include "tests/support/testing.h"

TEST(every_finite_f16_survives_a_round_trip)
{
    for (int bits = 0; bits <= UINT16_MAX; bits++)
        if ((bits & 0x7c00) != 0x7c00)
            assert_int_equal(moe_to_f16(moe_from_f16((uint16_t)bits)), bits);
    assert_near(moe_from_f16(0x3c00), 1, 0);
    assert_near(moe_from_f16(0x8001), -0x1p-24, 0);
}

TEST(f16_rounds_ties_to_even)
{
    for (uint16_t low = 0; low < 0x7bff; low++) {
        float middle = (moe_from_f16(low) + moe_from_f16(low + 1)) / 2;
        assert_int_equal(moe_to_f16(middle), low + low % 2);
        assert_int_equal(moe_to_f16(nextafterf(middle, 0)), low);
        assert_int_equal(moe_to_f16(nextafterf(middle, INFINITY)), low + 1);
    }
}

TEST(f16_saturates_and_keeps_nan)
{
    assert_near(moe_from_f16(moe_to_f16(1e9f)), MOE_F16_MAX, 0);
    assert_near(moe_from_f16(moe_to_f16(-INFINITY)), -MOE_F16_MAX, 0);
    assert_true(isnan(moe_from_f16(moe_to_f16(NAN))));
}

/* The encoder is plain, so a value may be a whole step of its format away. */
TEST(each_format_decodes_what_it_encoded)
{
    enum { COUNT = 512 };
    const double float_steps[] = {0, 0x1p-12, 0x1p-9};
    struct moe_arena arena = {0};
    float *values = random_floats(&arena, COUNT, 1), stored[COUNT], decoded[COUNT];
    for (int id = 0; id < MOE_FORMAT_COUNT; id++) {
        const struct moe_format *format = &moe_formats[id];
        struct moe_integers levels = format->layout->levels;
        double step =
            format->int8 ? 4.0 / (1 << (levels.low.bits + levels.high.bits)) : float_steps[id];
        assert_int_equal(format->id, id);
        moe_format_encode(format, values, COUNT, stored);
        moe_format_decode(format, stored, 7, COUNT - 7, decoded + 7);
        for (int i = 7; i < COUNT; i++)
            assert_near(decoded[i], values[i], step);
        if (format->int8)
            assert_near(row_error(decoded + 7, values + 7, COUNT - 7), 0, step / 2);
    }
    moe_arena_free(&arena);
}

TEST(sizes_saturate)
{
    assert_true(moe_size_mul(SIZE_MAX / 2, 3) == SIZE_MAX);
    assert_true(moe_size_add(SIZE_MAX - 1, 2) == SIZE_MAX);
    assert_true(moe_round_up(SIZE_MAX - 3, 32) == SIZE_MAX);
    assert_int_equal(moe_round_up(33, 32), 64);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_finite_f16_survives_a_round_trip),
        cmocka_unit_test(f16_rounds_ties_to_even),
        cmocka_unit_test(f16_saturates_and_keeps_nan),
        cmocka_unit_test(each_format_decodes_what_it_encoded),
        cmocka_unit_test(sizes_saturate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
