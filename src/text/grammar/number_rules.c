#include "base/arith.h"
#include "text/grammar/number_automaton.h"
#include "text/grammar/values.h"

/* ---- Given numbers ---- */

static void put_plain(struct moe_bytes *body, const struct moe_decimal *decimal)
{
    moe_put_or_text(body, " \"%s%s", decimal->negative ? "-" : "", decimal->power > 0 ? "" : "0");
    for (int i = moe_min(decimal->power, 0); i < moe_max(decimal->length, decimal->power); i++)
        moe_put(body, "%s%c", i == decimal->power ? "." : "",
                i >= 0 && i < decimal->length ? decimal->digits[i] : '0');
    moe_put(body, "\"");
}

int moe_number_literal_rule(struct moe_values *values, const json_t *number)
{
    struct moe_bytes body = {0};
    struct moe_decimal decimal;
    const char *digits;
    for (int nth = 0; (digits = moe_schema_large_integer(&values->schema, number, nth)); nth++) {
        decimal = moe_decimal_read(digits);
        put_plain(&body, &decimal);
    }
    if (body.length)
        return moe_ebnf_rule(&values->ebnf, &body);
    decimal = moe_decimal_of(number);
    put_plain(&body, &decimal);
    if (json_is_real(number) && decimal.length <= decimal.power)
        moe_put(&body, " \".0\"?");
    if (json_is_real(number) && (decimal.power < -3 || decimal.power > DBL_DIG + 1))
        moe_put(&body, " | \"%s%c%s%.20se%+03d\"", decimal.negative ? "-" : "", *decimal.digits,
                decimal.length > 1 ? "." : "", decimal.digits + 1, decimal.power - 1);
    return moe_ebnf_rule(&values->ebnf, &body);
}

/* ---- Ranges ---- */

/* The tightest bound of one side, on which `sign` is 1 for the lower. A client reads a fraction as
 * a double, so one that is just within an exclusive bound would be rounded to the bound itself. */
static struct moe_bound bound_of(const struct moe_values *values, const json_t *clauses,
                                 const char *const keywords[2], int sign, bool whole)
{
    const json_t *tightest = NULL;
    bool exclusive = false;
    for (size_t i = 0; i < 2 * json_array_size(clauses); i++) {
        const json_t *bound = json_object_get(json_array_get(clauses, i / 2), keywords[i % 2]);
        double gain = sign * (json_number_value(bound) - json_number_value(tightest));
        if (bound && (!tightest || gain > 0 || (gain == 0 && i % 2))) {
            tightest = bound;
            exclusive = i % 2;
        }
    }
    if (!tightest)
        return (struct moe_bound){0};
    double value = json_number_value(tightest), within = nextafter(value, sign * DBL_MAX);
    if (exclusive && !whole && value != 0 && within != value)
        return (struct moe_bound){.exists = true, .value = moe_decimal_of_real(within)};
    const char *digits = moe_schema_large_integer(&values->schema, tightest, 0);
    return (struct moe_bound){.exists = true,
                              .exclusive = exclusive,
                              .value =
                                  digits ? moe_decimal_read(digits) : moe_decimal_of(tightest)};
}

static void put_decimal(struct moe_bytes *key, const struct moe_decimal *decimal)
{
    moe_put(key, " %d %d %s", decimal->negative, decimal->power, decimal->digits);
}

static int automaton_rule(struct moe_ebnf *ebnf, const struct moe_automaton *automaton,
                          const struct moe_range *range)
{
    const struct moe_spelling spelling = {.close = {.text = ""}, .caps_digits = true};
    struct moe_automaton capped = {0};
    int rule = -1;
    if (range->unit.length && !(range->low.exists && range->high.exists) &&
        moe_cap_multiples(&capped, automaton, range, &ebnf->work))
        rule = moe_automaton_rule(ebnf, &capped, &spelling, 0, INFINITY);
    moe_arena_free(&capped.arena);
    return rule >= 0 ? rule : moe_automaton_rule(ebnf, automaton, &spelling, 0, INFINITY);
}

/* -1 if the range's automaton is too large. */
static int range_rule(struct moe_ebnf *ebnf, const struct moe_range *range)
{
    struct moe_bytes key = {0};
    moe_put(&key, "range %d %d %d %d %d", range->whole, range->low.exists, range->low.exclusive,
            range->high.exists, range->high.exclusive);
    put_decimal(&key, &range->low.value);
    put_decimal(&key, &range->high.value);
    put_decimal(&key, &range->unit);
    int rule = moe_ebnf_recall(ebnf, moe_bytes_span(&key));
    struct moe_automaton automaton = {0};
    if (rule < 0 && moe_number_automaton(&automaton, range, &ebnf->work))
        rule =
            moe_ebnf_remember(ebnf, moe_bytes_span(&key), automaton_rule(ebnf, &automaton, range));
    ebnf->text.failed |= key.failed;
    moe_arena_free(&automaton.arena);
    free(key.data);
    return rule;
}

int moe_number_rule(struct moe_values *values, const json_t *clauses, bool whole)
{
    static const char *const lower[] = {"minimum", "exclusiveMinimum"};
    static const char *const upper[] = {"maximum", "exclusiveMaximum"};
    struct moe_range range = {.low = bound_of(values, clauses, lower, 1, whole),
                              .high = bound_of(values, clauses, upper, -1, whole),
                              .whole = whole};
    for (size_t i = 0; i < json_array_size(clauses) && range.unit.length == 0; i++)
        range.unit = moe_decimal_of(json_object_get(json_array_get(clauses, i), "multipleOf"));
    int rule = range.unit.length ? range_rule(&values->ebnf, &range) : -1;
    range.unit = (struct moe_decimal){0};
    if (rule < 0 && (range.low.exists || range.high.exists))
        rule = range_rule(&values->ebnf, &range);
    if (rule >= 0)
        return rule;
    struct moe_bytes body = {0};
    moe_put(&body, " [0-9]");
    moe_put_counts(&body, 0, MOE_MOST_DIGITS);
    int digits = moe_ebnf_rule(&values->ebnf, &body);
    moe_put(&body, " \"-\"? (\"0\" | [1-9] r%d)", digits);
    if (!whole) /* a double holds these exponents */
        moe_put(&body,
                " (\".\" [0-9] r%d)? ([eE] (\"-\" [0-9] r%d | \"+\"? \"0\"? \"0\"? "
                "([12]? [0-9]? [0-9] | \"30\" [0-7])))?",
                digits, digits);
    return moe_ebnf_rule(&values->ebnf, &body);
}
