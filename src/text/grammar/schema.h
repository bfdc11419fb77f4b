/* Makes a JSON Schema fit for XGrammar, which passes over what it does not know. */
#ifndef MOE_TEXT_GRAMMAR_SCHEMA_H
#define MOE_TEXT_GRAMMAR_SCHEMA_H

#include <jansson.h>

#include "base/error.h"

/* Returns a new schema, for which XGrammar writes only values that the given one allows. Fails at a
 * keyword that cannot be enforced, and names its place. */
json_t *moe_schema_prepare(const json_t *schema, struct moe_error *error);

#endif
