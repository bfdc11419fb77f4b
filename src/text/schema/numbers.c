#include "text/schema/numbers.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

struct moe_decimal moe_decimal_read(const char *text)
{
    struct moe_decimal decimal = {.negative = *text == '-'};
    bool in_fraction = false;
    for (text += decimal.negative; *text && *text != 'e' && *text != 'E'; text++) {
        if (!isdigit((unsigned char)*text)) {
            in_fraction = true;
        } else if (*text == '0' && decimal.length == 0) {
            decimal.power -= in_fraction;
        } else {
            decimal.power += !in_fraction;
            if (decimal.length < (int)sizeof decimal.digits - 1)
                decimal.digits[decimal.length++] = *text;
        }
    }
    decimal.power += *text ? (int)strtol(text + 1, NULL, 10) : 0;
    while (decimal.length > 0 && decimal.digits[decimal.length - 1] == '0')
        decimal.digits[--decimal.length] = '\0';
    return decimal.length > 0 ? decimal : (struct moe_decimal){0};
}

struct moe_decimal moe_decimal_of_real(double value)
{
    char text[40];
    for (int decimals = 0; decimals < DBL_DECIMAL_DIG; decimals++) {
        snprintf(text, sizeof text, "%.*e", decimals, value);
        if (strtod(text, NULL) == value)
            break;
    }
    return moe_decimal_read(text);
}

struct moe_decimal moe_decimal_of(const json_t *number)
{
    if (json_is_real(number))
        return moe_decimal_of_real(json_real_value(number));
    char text[24];
    snprintf(text, sizeof text, "%" JSON_INTEGER_FORMAT, json_integer_value(number));
    return moe_decimal_read(text);
}

bool moe_is_multiple(const json_t *number, const json_t *unit)
{
    const struct moe_decimal value = moe_decimal_of(number), step = moe_decimal_of(unit);
    bool lost_the_digits_that_tell =
        json_is_real(number) && value.length >= DBL_DIG - 3 &&
        fabs(json_real_value(number) / json_number_value(unit)) > pow(10, DBL_DIG - 1);
    if (value.length == 0 || lost_the_digits_that_tell)
        return true;
    int zeros = (value.power - value.length) - (step.power - step.length);
    unsigned __int128 modulus = strtoull(step.digits, NULL, 10), residue = 0;
    for (int i = 0; i < value.length + zeros; i++)
        residue = (residue * 10 + (i < value.length ? value.digits[i] - '0' : 0)) % modulus;
    return zeros >= 0 && residue == 0;
}
