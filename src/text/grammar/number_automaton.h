/* The JSON numbers within a range, as an automaton. */
#pragma once

#include "text/grammar/automaton.h"
#include "text/schema/numbers.h"

struct moe_bound {
    bool exists, exclusive;
    struct moe_decimal value;
};

struct moe_range {
    struct moe_bound low, high;
    bool whole;              /* only integers, which have no point and no exponent */
    struct moe_decimal unit; /* only its multiples, which have no exponent; zero for any number */
};

/* Within a bound, only a number with one digit before its point, and that not 0, may have an
 * exponent. Fails as moe_automaton_explore does. */
bool moe_number_automaton(struct moe_automaton *automaton, const struct moe_range *range,
                          struct moe_work *work);

/* The multiples of a unit go round several states, with no end where the range has none. Fills
 * `capped` with those of `multiples`, the range's automaton, whose integer part has at most 20
 * digits more than a bound's. Fails if that takes many states. */
bool moe_cap_multiples(struct moe_automaton *capped, const struct moe_automaton *multiples,
                       const struct moe_range *range, struct moe_work *work);
