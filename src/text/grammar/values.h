/* What the writers of a value's rules share.
 *
 * *Clauses* are a JSON list of subschemas that one value must all fit, with their $ref and allOf
 * spread out. The branches of an anyOf or a oneOf are listed too, once one of them has been taken.
 * Each function that returns a rule gives 0 if no value fits. */
#pragma once

#include "text/grammar/ebnf.h"
#include "text/grammar/value_grammar.h"
#include "text/schema/schema.h"

/* How a value is written. */
enum moe_notation {
    MOE_AS_VALUE,
    MOE_AS_KEY,
    MOE_AS_ARGUMENTS,   /* the outermost object, in the style's `argument` form */
    MOE_AS_BARE_KEY,    /* of such an argument, or of any member in a style with a `quote` */
    MOE_AS_BARE_STRING, /* with the rest of the `string_argument` form */
    MOE_AS_NO_STRING,
};

struct moe_values {
    struct moe_schema schema;
    const struct moe_value_style *style;
    struct moe_ebnf ebnf;
    json_t *made;   /* subschemas that were made here, whose addresses must not be used again */
    json_t *unions; /* by a clause's address: the lists of branches that its conditions come to */
    int depth, branches; /* of the rules being written, and how many of those are open together */
    int steps;
};

/* ---- clauses.c ---- */

/* Adds a subschema, which may be NULL. */
void moe_clauses_add(struct moe_values *values, json_t *clauses, const json_t *subschema);

/* As moe_clauses_add, but takes over a subschema that was made for the occasion. */
void moe_clauses_add_made(struct moe_values *values, json_t *clauses, json_t *subschema);

/* The branches of the first union among the clauses that has no branch taken, or NULL. */
json_t *moe_clauses_branches(struct moe_values *values, const json_t *clauses);

unsigned moe_clauses_types(const json_t *clauses);

/* The greatest number that the clauses have for a keyword, and the least. */
double moe_clauses_least(const json_t *clauses, const char *keyword);
double moe_clauses_most(const json_t *clauses, const char *keyword);

bool moe_clauses_allow(struct moe_values *values, const json_t *clauses, const json_t *value);

/* A new list of the values that fit, if an enum or a const lists them; or else NULL. */
json_t *moe_clauses_listed(struct moe_values *values, const json_t *clauses);

/* ---- value_grammar.c ---- */

/* moe_value_rule takes over `clauses`. */
int moe_value_rule(struct moe_values *values, json_t *clauses, enum moe_notation notation);
int moe_literal_rule(struct moe_values *values, const json_t *value, enum moe_notation notation);

/* ---- string_rules.c, number_rules.c, array_rules.c and object_rules.c ---- */

/* With a NULL `literal`, for any string that fits the clauses. */
int moe_string_rule(struct moe_values *values, const json_t *clauses, const json_t *literal,
                    enum moe_notation notation);

int moe_number_rule(struct moe_values *values, const json_t *clauses, bool whole);
int moe_number_literal_rule(struct moe_values *values, const json_t *number);
int moe_array_rule(struct moe_values *values, const json_t *clauses);
int moe_object_rule(struct moe_values *values, const json_t *clauses, enum moe_notation notation);

static inline enum moe_notation moe_notation_of_keys(const struct moe_values *values)
{
    return values->style->quote ? MOE_AS_BARE_KEY : MOE_AS_KEY;
}

/* What follows $value in an argument's form. */
static inline struct moe_span moe_form_end(const char *form)
{
    return moe_span_of(strstr(form, "$value") + strlen("$value"));
}
