/* A JSON Schema that is well formed, with its references resolved and the keywords of older drafts
 * rewritten as those of 2020-12. A schema serves one thread at a time. */
#pragma once

#include "base/json.h"
#include "base/list.h"
#include "text/schema/numbers.h"
#include "text/schema/regex.h"

enum moe_json_types {
    MOE_JSON_NULL = 1,
    MOE_JSON_BOOLEAN = 2,
    MOE_JSON_INTEGER = 4,
    MOE_JSON_FRACTION = 8,
    MOE_JSON_NUMBER = MOE_JSON_INTEGER | MOE_JSON_FRACTION,
    MOE_JSON_STRING = 16,
    MOE_JSON_ARRAY = 32,
    MOE_JSON_OBJECT = 64,
    MOE_JSON_ANY = 127,
};

struct moe_schema {
    json_t *root;
    json_t *large_integers; /* the digits of those that are reals in `root`, for exact grammars */
    json_t *targets;        /* by the address of each subschema that has a $ref */
    json_t *code_indices;   /* by the text of each pattern that has been compiled */
    MOE_LIST(void *) codes;
    bool value_is_rounded; /* the value to check has a large integer, which is held as a real */
    long steps;            /* that validation has taken, which are limited */
    bool gave_up;          /* at a limit or for want of memory, so a verdict may have been wrong */
    struct moe_budget *budget;
    struct moe_error *error; /* says why, once `is_out_of_budget` */
    bool is_out_of_budget;
};

/* Copies `given`. The error says where it is malformed. Close the schema even if this fails.
 * `budget` and `error` serve until then. */
bool moe_schema_open(struct moe_schema *schema, const json_t *given, struct moe_budget *budget,
                     struct moe_error *error);
void moe_schema_close(struct moe_schema *schema);

/* Fails as moe_schema_open does, and also where a schema would ask for less than its author meant:
 * at a misspelt keyword, or a wrapper around the schema. */
bool moe_schema_proofread(const json_t *given, struct moe_budget *budget, struct moe_error *error);

/* The digits of the `nth` of the schema's long integers that was rounded to `number`, or NULL. */
const char *moe_schema_large_integer(const struct moe_schema *schema, const json_t *number,
                                     int nth);

/* What the $ref of `subschema` refers to, or NULL. */
json_t *moe_schema_target(const struct moe_schema *schema, const json_t *subschema);

/* The key or index that a JSON Pointer in a URI's fragment begins with, looked up in `from`; or
 * NULL. Moves `pointer`, which is at a "/", past it. */
json_t *moe_pointer_step(const json_t *from, const char **pointer);

/* The types that the keyword `type` of a subschema allows. */
unsigned moe_schema_types(const json_t *subschema);

/* The types that the other keywords of a subschema speak of. */
unsigned moe_schema_implied_types(const json_t *subschema);

/* Whether any keyword of a subschema but $ref and allOf can fail. */
bool moe_schema_asserts(const json_t *subschema);

/* Whether `pattern` is found in `text`. */
bool moe_schema_search(struct moe_schema *schema, struct moe_span pattern, struct moe_span text);

/* ---- drafts.c and misspelling.c ---- */

/* Rewrites one subschema's own keywords. Returns false if memory runs out. */
bool moe_schema_modernize(json_t *subschema);

/* Whether `key`, which is no keyword, was most likely meant to be `keyword`. */
bool moe_is_misspelling(const char *key, const char *keyword);

/* ---- validate.c ---- */

bool moe_schema_fits(struct moe_schema *schema, const json_t *subschema, const json_t *value);

/* Against the root. The error says where in `value` a keyword fails, and which. */
bool moe_schema_check(struct moe_schema *schema, const json_t *value, struct moe_error *error);

/* The value of a keyword such as maxItems. */
static inline double moe_schema_number(const json_t *subschema, const char *keyword, double absent)
{
    const json_t *number = json_object_get(subschema, keyword);
    return number ? json_number_value(number) : absent;
}
