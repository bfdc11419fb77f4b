/* Validation, as JSON Schema 2020-12 defines it.
 *
 * `seen` gathers the names or indices of a value that a subschema has evaluated. `seen` is NULL
 * unless an unevaluatedProperties or an unevaluatedItems will ask. */
#include "text/schema/schema.h"

#include "base/arith.h"
#include "base/json.h"

/* A few seconds at most, and a small share of a thread's stack. */
enum { MOST_STEPS = 5000000, MOST_DEPTH = 1000 };

struct check {
    struct moe_schema *schema;
    int depth;
    const char *keyword; /* the last that failed */
    char pointer[120];   /* the start of the JSON Pointer to where it failed */
};

static bool fits(struct check *check, const json_t *subschema, const json_t *value, json_t *seen);

static bool holds(struct check *check, const char *keyword, bool verdict)
{
    if (!verdict) {
        check->keyword = keyword;
        *check->pointer = '\0';
    }
    return verdict;
}

static bool take_step(struct check *check)
{
    struct moe_schema *schema = check->schema;
    if (schema->gave_up)
        return false;
    schema->is_out_of_budget = !moe_budget_check(schema->budget, schema->error);
    schema->gave_up =
        schema->is_out_of_budget || ++schema->steps > MOST_STEPS || check->depth > MOST_DEPTH;
    return !schema->gave_up;
}

static bool count_fits(struct check *check, const json_t *subschema, size_t count,
                       const char *least, const char *most)
{
    return holds(check, least, (double)count >= moe_schema_number(subschema, least, 0)) &&
           holds(check, most, (double)count <= moe_schema_number(subschema, most, INFINITY));
}

/* ---- Scalars ---- */

/* A long double holds every integer and every real of Jansson's. */
static long double exact(const json_t *number)
{
    return json_is_integer(number) ? (long double)json_integer_value(number)
                                   : (long double)json_real_value(number);
}

/* Here 1 equals 1.0. */
static bool equals(const json_t *a, const json_t *b)
{
    if (json_is_number(a) && json_is_number(b))
        return exact(a) == exact(b);
    if (!b || json_typeof(a) != json_typeof(b) || json_array_size(a) != json_array_size(b) ||
        json_object_size(a) != json_object_size(b))
        return false;
    for (size_t i = 0; i < json_array_size(a); i++)
        if (!equals(json_array_get(a, i), json_array_get(b, i)))
            return false;
    moe_json_each_member (name, member, a)
        if (!equals(member, json_object_get(b, name)))
            return false;
    return !json_is_string(a) || json_equal(a, b);
}

static unsigned type_of(const json_t *value)
{
    static const unsigned types[] = {
        [JSON_OBJECT] = MOE_JSON_OBJECT, [JSON_ARRAY] = MOE_JSON_ARRAY,
        [JSON_STRING] = MOE_JSON_STRING, [JSON_INTEGER] = MOE_JSON_INTEGER,
        [JSON_REAL] = MOE_JSON_INTEGER,  [JSON_TRUE] = MOE_JSON_BOOLEAN,
        [JSON_FALSE] = MOE_JSON_BOOLEAN, [JSON_NULL] = MOE_JSON_NULL};
    return json_real_value(value) == floor(json_real_value(value)) ? types[json_typeof(value)]
                                                                   : MOE_JSON_FRACTION;
}

/* Whether `value` is among the first `count` items of `list`. */
static bool is_listed(struct check *check, const json_t *value, const json_t *list, size_t count)
{
    check->schema->steps += (long)count / 16;
    for (size_t i = 0; i < count; i++)
        if (equals(value, json_array_get(list, i)))
            return true;
    return false;
}

/* Two large integers may have been rounded to one real, so they pass as different. */
static bool number_fits(struct check *check, const json_t *subschema, const json_t *value)
{
    const json_t *least = json_object_get(subschema, "minimum"),
                 *most = json_object_get(subschema, "maximum"),
                 *above = json_object_get(subschema, "exclusiveMinimum"),
                 *below = json_object_get(subschema, "exclusiveMaximum"),
                 *unit = json_object_get(subschema, "multipleOf");
    long double number = exact(value);
    bool is_rounded =
        check->schema->value_is_rounded && fabs(json_real_value(value)) >= MOE_LARGE_INTEGER;
    return holds(check, "minimum", !least || number >= exact(least)) &&
           holds(check, "maximum", !most || number <= exact(most)) &&
           holds(check, "exclusiveMinimum",
                 !above || number > exact(above) || (is_rounded && number == exact(above))) &&
           holds(check, "exclusiveMaximum",
                 !below || number < exact(below) || (is_rounded && number == exact(below))) &&
           holds(check, "multipleOf", !unit || moe_is_multiple(value, unit));
}

/* Beside a pattern, a format is an annotation: Zod gives "time" to times without a zone. */
static bool string_fits(struct check *check, const json_t *subschema, struct moe_span text)
{
    const json_t *pattern = json_object_get(subschema, "pattern");
    const char *format =
        moe_format_pattern(json_string_value(json_object_get(subschema, "format")));
    size_t characters = 0;
    for (size_t i = 0; i < text.length; i++)
        characters += (text.text[i] & 0xc0) != 0x80;
    check->schema->steps += (long)text.length / 64;
    if (!count_fits(check, subschema, characters, "minLength", "maxLength"))
        return false;
    if (pattern)
        return holds(check, "pattern",
                     moe_schema_search(check->schema, moe_json_span(pattern), text));
    return holds(check, "format",
                 !format || moe_schema_search(check->schema, moe_span_of(format), text));
}

/* ---- Arrays and objects ---- */

/* For a member or an item, whose `name` then joins `seen`. A NULL subschema evaluates nothing. */
static bool child_fits(struct check *check, const char *keyword, const json_t *subschema,
                       const char *name, const json_t *child, json_t *seen)
{
    if (!subschema)
        return true;
    if (holds(check, keyword, !json_is_false(subschema)) && fits(check, subschema, child, NULL)) {
        check->schema->gave_up |= seen && json_object_set_nocheck(seen, name, json_true()) != 0;
        return true;
    }
    char within[sizeof check->pointer];
    memcpy(within, check->pointer, sizeof within);
    snprintf(check->pointer, sizeof check->pointer, "/%.40s%.77s", name, within);
    return false;
}

static bool array_fits(struct check *check, const json_t *subschema, const json_t *array,
                       json_t *seen)
{
    const json_t *prefix = json_object_get(subschema, "prefixItems"),
                 *rest = json_object_get(subschema, "items"),
                 *wanted = json_object_get(subschema, "contains"),
                 *unevaluated = json_object_get(subschema, "unevaluatedItems");
    bool unique = json_is_true(json_object_get(subschema, "uniqueItems"));
    bool ok = count_fits(check, subschema, json_array_size(array), "minItems", "maxItems");
    double found = 0;
    for (size_t i = 0; ok && i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i), *own = json_array_get(prefix, i);
        char name[24];
        snprintf(name, sizeof name, "%zu", i);
        found += wanted && child_fits(check, "contains", wanted, name, item, seen);
        ok = take_step(check) && child_fits(check, "items", own ? own : rest, name, item, seen) &&
             holds(check, "uniqueItems", !unique || !is_listed(check, item, array, i)) &&
             (json_object_get(seen, name) ||
              child_fits(check, "unevaluatedItems", unevaluated, name, item, seen));
    }
    return ok && holds(check, "contains",
                       !wanted || (found >= moe_schema_number(subschema, "minContains", 1) &&
                                   found <= moe_schema_number(subschema, "maxContains", INFINITY)));
}

static bool name_fits(struct check *check, const json_t *names, const char *name)
{
    json_t *string = json_string(name);
    check->schema->gave_up |= !string;
    bool ok = string && fits(check, names, string, NULL);
    json_decref(string);
    return ok;
}

static bool member_fits(struct check *check, const json_t *subschema, const char *name,
                        const json_t *member, json_t *seen)
{
    const json_t *own = json_object_get(json_object_get(subschema, "properties"), name),
                 *names = json_object_get(subschema, "propertyNames"),
                 *others = own ? NULL : json_object_get(subschema, "additionalProperties");
    moe_json_each_member (pattern, by_pattern, json_object_get(subschema, "patternProperties")) {
        if (!take_step(check) ||
            !moe_schema_search(check->schema, moe_span_of(pattern), moe_span_of(name)))
            continue;
        if (!child_fits(check, "patternProperties", by_pattern, name, member, seen))
            return false;
        others = NULL;
    }
    return take_step(check) &&
           holds(check, "propertyNames", !names || name_fits(check, names, name)) &&
           child_fits(check, "properties", own, name, member, seen) &&
           child_fits(check, "additionalProperties", others, name, member, seen) &&
           (json_object_get(seen, name) ||
            child_fits(check, "unevaluatedProperties",
                       json_object_get(subschema, "unevaluatedProperties"), name, member, seen));
}

static bool object_fits(struct check *check, const json_t *subschema, const json_t *object,
                        json_t *seen)
{
    bool ok =
        count_fits(check, subschema, json_object_size(object), "minProperties", "maxProperties");
    moe_json_each (name, json_object_get(subschema, "required"))
        ok = ok && holds(check, "required", json_object_get(object, json_string_value(name)));
    moe_json_each_member (name, value, json_object_get(subschema, "dependentSchemas"))
        ok = ok && (!json_object_get(object, name) || fits(check, value, object, seen));
    moe_json_each_member (name, value, object)
        ok = ok && member_fits(check, subschema, name, value, seen);
    return ok;
}

/* ---- Any value ---- */

/* Counts to `enough`, unless `seen` needs every branch. */
static size_t count_branches(struct check *check, const json_t *branches, const json_t *value,
                             size_t enough, json_t *seen)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(branches) && (seen || count < enough); i++)
        count += fits(check, json_array_get(branches, i), value, seen);
    return count;
}

static bool fits_in_place(struct check *check, const json_t *subschema, const json_t *value,
                          json_t *seen)
{
    const json_t *any = json_object_get(subschema, "anyOf"),
                 *one = json_object_get(subschema, "oneOf"),
                 *negated = json_object_get(subschema, "not"),
                 *condition = json_object_get(subschema, "if");
    moe_json_each (conjunct, json_object_get(subschema, "allOf"))
        if (!fits(check, conjunct, value, seen))
            return false;
    const char *outcome = condition && fits(check, condition, value, seen) ? "then" : "else";
    return (!condition || fits(check, json_object_get(subschema, outcome), value, seen)) &&
           fits(check, moe_schema_target(check->schema, subschema), value, seen) &&
           holds(check, "anyOf", !any || count_branches(check, any, value, 1, seen) > 0) &&
           holds(check, "oneOf", !one || count_branches(check, one, value, 2, seen) == 1) &&
           holds(check, "not", !negated || !fits(check, negated, value, NULL));
}

static bool keywords_hold(struct check *check, const json_t *subschema, const json_t *value,
                          json_t *seen)
{
    const json_t *only = json_object_get(subschema, "const"),
                 *listed = json_object_get(subschema, "enum");
    return holds(check, "type", moe_schema_types(subschema) & type_of(value)) &&
           holds(check, "const", !only || equals(value, only)) &&
           holds(check, "enum",
                 !listed || is_listed(check, value, listed, json_array_size(listed))) &&
           fits_in_place(check, subschema, value, seen) &&
           (!json_is_number(value) || number_fits(check, subschema, value)) &&
           (!json_is_string(value) || string_fits(check, subschema, moe_json_span(value))) &&
           (!json_is_array(value) || array_fits(check, subschema, value, seen)) &&
           (!json_is_object(value) || object_fits(check, subschema, value, seen));
}

/* A NULL subschema allows anything. */
static bool fits(struct check *check, const json_t *subschema, const json_t *value, json_t *seen)
{
    if (!json_is_object(subschema))
        return holds(check, "false", !json_is_false(subschema));
    bool gathers = seen || json_object_get(subschema, "unevaluatedProperties") ||
                   json_object_get(subschema, "unevaluatedItems");
    json_t *own = gathers ? json_object() : NULL;
    check->schema->gave_up |= gathers && !own;
    check->depth++;
    bool ok = take_step(check) && keywords_hold(check, subschema, value, own);
    check->depth--;
    check->schema->gave_up |= ok && seen && json_object_update(seen, own) != 0;
    json_decref(own);
    return ok;
}

bool moe_schema_fits(struct moe_schema *schema, const json_t *subschema, const json_t *value)
{
    return fits(&(struct check){.schema = schema}, subschema, value, NULL);
}

bool moe_schema_check(struct moe_schema *schema, const json_t *value, struct moe_error *error)
{
    struct check check = {.schema = schema};
    bool ok = fits(&check, schema->root, value, NULL);
    if (schema->gave_up)
        return moe_fail(error, "checking it takes too much time or memory");
    return ok || moe_fail(error, "'%s' fails%s%s", check.keyword, *check.pointer ? " at " : "",
                          check.pointer);
}
