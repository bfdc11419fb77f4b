/* A number is compared with a bound as moe_decimal holds both: by the power of ten, and then digit
 * by digit. A state keeps no more of either than the bounds can tell apart. */
#include "text/grammar/number_automaton.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/arith.h"

enum { MOST_STATES = 16384, LEAST_EXPONENT = -323, MOST_EXPONENT = 307, MOST_UNIT_DIGITS = 9 };
enum { LOW, HIGH };

enum phase { START, SIGN, ZERO, INTEGER, POINT, FRACTION, E, EXPONENT_SIGN, EXPONENT };

/* States are compared as bytes, so this struct has no padding. */
struct state {
    int16_t phase, negative; /* of the exponent, from E on */
    int16_t nonzero, power;
    int16_t compared, order[2];        /* digits compared, and -1, 0 or 1 against each bound */
    int16_t decimals;                  /* that have gone into the residue */
    int16_t exponent, lowest, highest; /* the last two are the exponent's own range */
    int16_t unused;
    int32_t residue;
};

struct numbers {
    struct moe_bound sides[2][2]; /* [negative][LOW or HIGH]: bounds on the magnitude */
    bool possible[2], whole, bounded;
    int least_power, most_power;
    int32_t modulus; /* the unit times ten to the `decimals`, or 0 */
    int decimals;
};

/* Where the digits end here. */
static int digit_order(const struct numbers *numbers, const struct state *state, int side)
{
    const struct moe_decimal *bound = &numbers->sides[state->negative][side].value;
    return state->order[side] ? state->order[side] : -(state->compared < bound->length);
}

static bool is_within(const struct moe_bound *bound, int side, int order)
{
    return !bound->exists || (order == 0 ? !bound->exclusive : (order > 0) == (side == LOW));
}

static bool magnitude_fits(const struct numbers *numbers, const struct state *state, int side)
{
    const struct moe_bound *bound = &numbers->sides[state->negative][side];
    int order = state->nonzero - (bound->value.length > 0);
    if (state->nonzero && order == 0)
        order = state->power != bound->value.power ? state->power - bound->value.power
                                                   : digit_order(numbers, state, side);
    return is_within(bound, side, order);
}

static bool accepts(void *context, const void *bytes)
{
    const struct numbers *numbers = context;
    const struct state *state = bytes;
    int exponent = state->negative ? -state->exponent : state->exponent;
    if (state->phase == EXPONENT)
        return exponent >= state->lowest && exponent <= state->highest;
    int64_t residue = state->residue;
    for (int i = state->decimals; residue && i < numbers->decimals; i++)
        residue = residue * 10 % numbers->modulus;
    return (state->phase == ZERO || state->phase == INTEGER || state->phase == FRACTION) &&
           residue == 0 && magnitude_fits(numbers, state, LOW) &&
           magnitude_fits(numbers, state, HIGH);
}

static void compare_digit(const struct numbers *numbers, struct state *state, int digit)
{
    bool undecided = false;
    for (int side = LOW; side <= HIGH; side++) {
        const struct moe_decimal *bound = &numbers->sides[state->negative][side].value;
        int own = state->compared < bound->length ? bound->digits[state->compared] - '0' : 0;
        if (state->order[side] == 0)
            state->order[side] = (int16_t)((digit > own) - (digit < own));
        undecided |= state->order[side] == 0 && state->compared + 1 < bound->length;
    }
    state->compared = (int16_t)(undecided ? state->compared + 1 : INT16_MAX - 1);
}

static bool take_digit(const struct numbers *numbers, struct state *state, int digit)
{
    bool in_fraction = state->phase >= POINT;
    if (state->phase == ZERO)
        return false;
    state->nonzero = (int16_t)(state->nonzero || digit > 0);
    state->phase = (int16_t)(in_fraction ? FRACTION : state->nonzero ? INTEGER : ZERO);
    if (state->nonzero)
        compare_digit(numbers, state, digit);
    if (state->phase == INTEGER && state->power < numbers->most_power)
        state->power++;
    if (in_fraction && !state->nonzero && state->power > numbers->least_power)
        state->power--;
    if (!numbers->modulus)
        return true;
    if (in_fraction && state->decimals == numbers->decimals)
        return digit == 0;
    state->decimals = (int16_t)(state->decimals + in_fraction);
    state->residue = (int32_t)((state->residue * INT64_C(10) + digit) % numbers->modulus);
    return true;
}

/* With a power of 1 so far, the number's power will be one more than its exponent. */
static bool begin_exponent(const struct numbers *numbers, struct state *state)
{
    if (numbers->whole || numbers->modulus ||
        (numbers->bounded && !(state->nonzero && state->power == 1)))
        return false;
    const struct moe_bound *low = &numbers->sides[state->negative][LOW],
                           *high = &numbers->sides[state->negative][HIGH];
    /* With one less, a number may be rounded to zero. */
    int lowest = LEAST_EXPONENT - !(low->exists && low->exclusive), highest = MOST_EXPONENT;
    if (low->exists && low->value.length > 0)
        lowest = low->value.power - is_within(low, LOW, digit_order(numbers, state, LOW));
    if (high->exists)
        highest = high->value.power - 2 + is_within(high, HIGH, digit_order(numbers, state, HIGH));
    *state = (struct state){.phase = E, .lowest = (int16_t)lowest, .highest = (int16_t)highest};
    return !high->exists || high->value.length > 0;
}

static bool step_in_exponent(struct state *state, uint32_t character)
{
    if (state->phase == E && (character == '-' || character == '+')) {
        state->phase = EXPONENT_SIGN;
        state->negative = (int16_t)(character == '-');
        return true;
    }
    state->phase = EXPONENT;
    state->exponent = (int16_t)(state->exponent * 10 + character - '0');
    return isdigit((int)character) &&
           state->exponent <= (state->negative ? -state->lowest : state->highest);
}

static bool step(void *context, void *bytes, uint32_t character)
{
    const struct numbers *numbers = context;
    struct state *state = bytes;
    bool after_integer = state->phase == ZERO || state->phase == INTEGER;
    if (state->phase >= E)
        return step_in_exponent(state, character);
    if (isdigit((int)character))
        return numbers->possible[state->negative] &&
               take_digit(numbers, state, (int)character - '0');
    if (character == 'e' || character == 'E')
        return (after_integer || state->phase == FRACTION) && begin_exponent(numbers, state);
    if (character == '.' && after_integer && !numbers->whole) {
        state->phase = POINT;
        return true;
    }
    if (character != '-' || state->phase != START)
        return false;
    *state = (struct state){.phase = SIGN, .negative = true};
    return true;
}

/* `near` is the bound on the side of zero, for numbers of this sign. */
static void set_side(struct numbers *numbers, bool negative, const struct moe_bound *near,
                     const struct moe_bound *far)
{
    if (near->exists && (near->value.length == 0 || near->value.negative == negative))
        numbers->sides[negative][LOW] = *near;
    numbers->sides[negative][HIGH] = *far;
    numbers->possible[negative] = !far->exists || far->value.negative == negative;
}

bool moe_number_automaton(struct moe_automaton *automaton, const struct moe_range *range,
                          struct moe_work *work)
{
    static const uint32_t cuts[] = {'+', ',', '-', '.', '/', '0', '1', '2', '3', '4',
                                    '5', '6', '7', '8', '9', ':', 'E', 'F', 'e', 'f'};
    const struct moe_decimal *low = &range->low.value, *high = &range->high.value,
                             *unit = &range->unit;
    struct numbers numbers = {.whole = range->whole,
                              .bounded = range->low.exists || range->high.exists,
                              .least_power = moe_min(moe_min(low->power, high->power), 0) - 1,
                              .most_power = moe_max(moe_max(low->power, high->power), 1) + 1,
                              .decimals = moe_max(unit->length - unit->power, 0)};
    if (moe_max(unit->length, unit->power) > MOST_UNIT_DIGITS)
        return false;
    numbers.modulus = (int32_t)strtol(unit->digits, NULL, 10);
    for (int i = unit->length; i < unit->power; i++)
        numbers.modulus *= 10;
    set_side(&numbers, false, &range->low, &range->high);
    set_side(&numbers, true, &range->high, &range->low);
    const struct moe_machine machine = {.context = &numbers,
                                        .start = &(struct state){.phase = START},
                                        .state_size = sizeof(struct state),
                                        .cuts = cuts,
                                        .symbols = MOE_COUNT(cuts) - 1,
                                        .step = step,
                                        .accepts = accepts};
    return moe_automaton_explore(automaton, &machine, MOST_STATES, work);
}

/* ---- Multiples with no bound ---- */

struct capping {
    const struct moe_automaton *multiples;
    int most_digits;
};

struct capped_state {
    int inner, digits; /* the digits are -1 from the point on */
};

static bool capped_step(void *context, void *bytes, uint32_t character)
{
    const struct capping *capping = context;
    struct capped_state *state = bytes;
    int symbol = 0;
    while (capping->multiples->cuts[symbol] != character)
        symbol++;
    state->inner = moe_automaton_next(capping->multiples, state->inner, symbol);
    if (character == '.')
        state->digits = -1;
    else if (state->digits >= 0 && isdigit((int)character))
        state->digits++;
    return state->inner != MOE_NO_STATE && state->digits <= capping->most_digits;
}

static bool capped_accepts(void *context, const void *state)
{
    const struct capping *capping = context;
    return capping->multiples->accepts[((const struct capped_state *)state)->inner];
}

bool moe_cap_multiples(struct moe_automaton *capped, const struct moe_automaton *multiples,
                       const struct moe_range *range, struct moe_work *work)
{
    enum { DIGITS_OF_64_BITS = 20, MOST_CAPPED_STATES = 512 };
    int power = moe_max(moe_max(range->low.value.power, range->high.value.power), 0);
    const struct moe_machine machine = {
        .context =
            &(struct capping){.multiples = multiples, .most_digits = power + DIGITS_OF_64_BITS},
        .start = &(struct capped_state){0},
        .state_size = sizeof(struct capped_state),
        .cuts = multiples->cuts,
        .symbols = multiples->symbols,
        .step = capped_step,
        .accepts = capped_accepts};
    return multiples->states > 0 &&
           moe_automaton_explore(capped, &machine, MOST_CAPPED_STATES, work);
}
