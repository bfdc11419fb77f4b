/* JSON's numbers, as the decimals that were written and not as the doubles that hold them. */
#pragma once

#include <float.h>
#include <jansson.h>

#include "base/span.h"

/* Past this magnitude, Jansson holds an integer only as a real. */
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

/* As json_loadb of any value, but a large integer becomes a real. Its digits are then added to the
 * list `large_integers`, unless that is NULL. */
json_t *moe_json_load(struct moe_span text, size_t flags, json_t *large_integers,
                      json_error_t *cause);
