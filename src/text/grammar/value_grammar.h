/* The grammar of the values that a JSON Schema allows, in JSON or in a syntax for tools' arguments.
 *
 * Where a keyword cannot be held by a grammar of modest size, the grammar allows more than the
 * schema does. So the finished value must be checked: see text/schema/checks.h. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "text/budget.h"

/* Zeros stand for JSON. A control token in these texts has MOE_CONTROL_MARK before it. */
struct moe_value_style {
    bool is_of_call; /* the value is a tool's arguments */
    /* `quote` goes around strings, which have no escapes. Keys are bare, and may come sorted. */
    const char *quote;
    /* A member of the outermost object, which then has no braces: a form with $key and $value. */
    const char *argument;
    const char *string_argument; /* the form for a string, which is then bare text */
    const char *between;         /* two arguments */
    /* Allows True, False and None; and single quotes, unless strings have a form above. */
    bool python;
};

/* Returns a new JSON string of EBNF. Fails if the schema is malformed, or allows no value. */
json_t *moe_value_grammar(const json_t *schema, const struct moe_value_style *style,
                          struct moe_budget *budget, struct moe_error *error);
