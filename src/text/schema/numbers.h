/* JSON's numbers, as the decimals that were written and not as the doubles that hold them. */
#pragma once

#include <float.h>

#include "base/json.h"

/* From this magnitude on, moe_json_round makes an integer a real. */
#define MOE_LARGE_INTEGER 0x1p63

/* 0.DIGITS times ten to the `power`. The digits neither begin nor end with 0, so zero has none. */
struct moe_decimal {
    bool negative;
    int power, length;
    char digits[DBL_MAX_10_EXP + 2];
};

/* Reads a number in JSON's or printf's syntax. */
struct moe_decimal moe_decimal_read(const char *text);

/* The shortest decimal that is read as `value`. */
struct moe_decimal moe_decimal_of_real(double value);
struct moe_decimal moe_decimal_of(const json_t *number);

bool moe_is_multiple(const json_t *number, const json_t *unit);
