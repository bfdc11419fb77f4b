#include <math.h>

#include "base/arith.h"
#include "text/grammar/values.h"

/* Conditions become unions only while at most this many branches are open together. */
enum { MOST_OPTIONAL_BRANCHES = 32 };

static bool lists(const json_t *clauses, const json_t *item)
{
    moe_json_each (clause, clauses)
        if (clause == item)
            return true;
    return false;
}

void moe_clauses_add(struct moe_values *values, json_t *clauses, const json_t *subschema)
{
    enum { MOST_DEPTH = 1000 };
    values->schema.gave_up |= values->depth > MOST_DEPTH;
    values->steps++;
    if (!subschema || lists(clauses, subschema) || values->schema.gave_up)
        return;
    const json_t *all = json_object_get(subschema, "allOf");
    if (all || moe_schema_asserts(subschema))
        values->ebnf.text.failed |= json_array_append(clauses, (json_t *)subschema) != 0;
    values->depth++;
    moe_clauses_add(values, clauses, moe_schema_target(&values->schema, subschema));
    moe_json_each (conjunct, all)
        moe_clauses_add(values, clauses, conjunct);
    values->depth--;
}

void moe_clauses_add_made(struct moe_values *values, json_t *clauses, json_t *subschema)
{
    if (json_array_append_new(values->made, subschema) == 0)
        moe_clauses_add(values, clauses, subschema);
    else
        values->ebnf.text.failed = true;
}

/* ---- Unions ---- */

/* Adds to `branches` the ways in which an object can fail `condition`, each with `outcome`. Is
 * false if the condition asks for more than some properties. */
static bool add_failures(json_t *branches, json_t *condition, json_t *outcome)
{
    json_t *required = json_object_get(condition, "required"),
           *properties = json_object_get(condition, "properties"), *rest = json_copy(condition);
    json_object_del(rest, "required");
    json_object_del(rest, "properties");
    if (moe_schema_types(condition) & MOE_JSON_OBJECT)
        json_object_del(rest, "type");
    bool ok = json_is_object(rest) && !moe_schema_asserts(rest) && !json_object_get(rest, "$ref") &&
              !json_object_get(rest, "allOf");
    json_decref(rest);
    moe_json_each (name, required)
        ok = ok && json_array_append_new(branches, json_pack("{s{sb} s[O]}", "properties",
                                                             json_string_value(name), false,
                                                             "allOf", outcome)) == 0;
    moe_json_each_member (name, subschema, properties)
        ok = ok && json_array_append_new(branches, json_pack("{s[s] s{s{sO}} s[O]}", "required",
                                                             name, "properties", name, "not",
                                                             subschema, "allOf", outcome)) == 0;
    return ok;
}

/* For an object, `if`, `not` and `dependentSchemas` come to lists of branches. */
static json_t *make_unions(const json_t *clause)
{
    json_t *unions = json_array(), *condition = json_object_get(clause, "if"),
           *then = json_object_get(clause, "then"), *otherwise = json_object_get(clause, "else");
    json_t *branches = json_pack("[{s[OO]}]", "allOf", condition, then ? then : json_true());
    if (add_failures(branches, condition, otherwise ? otherwise : json_true()))
        json_array_append(unions, branches);
    json_decref(branches);
    branches = json_array();
    if (add_failures(branches, json_object_get(clause, "not"), json_true()))
        json_array_append(unions, branches);
    json_decref(branches);
    moe_json_each_member (name, needed, json_object_get(clause, "dependentSchemas"))
        json_array_append_new(unions, json_pack("[{s{sb}} {s[s] s[O]}]", "properties", name, false,
                                                "required", name, "allOf", needed));
    return unions;
}

static const json_t *optional_unions(struct moe_values *values, const json_t *clause)
{
    if (!json_object_get(clause, "if") && !json_object_get(clause, "not") &&
        !json_object_get(clause, "dependentSchemas"))
        return NULL;
    const char *key = (const char *)&clause;
    if (!json_object_getn(values->unions, key, sizeof(void *)))
        json_object_setn_new_nocheck(values->unions, key, sizeof(void *), make_unions(clause));
    return json_object_getn(values->unions, key, sizeof(void *));
}

json_t *moe_clauses_branches(struct moe_values *values, const json_t *clauses)
{
    static const char *const keywords[] = {"anyOf", "oneOf"};
    moe_json_each (clause, clauses)
        for (int i = 0; i < MOE_COUNT(keywords); i++) {
            json_t *branches = json_object_get(clause, keywords[i]);
            if (branches && !lists(clauses, branches))
                return branches;
        }
    moe_json_each (clause, moe_clauses_types(clauses) == MOE_JSON_OBJECT ? clauses : NULL)
        moe_json_each (branches, optional_unions(values, clause))
            if (!lists(clauses, branches) &&
                values->branches * json_array_size(branches) <= MOST_OPTIONAL_BRANCHES)
                return branches;
    return NULL;
}

/* ---- Asking ---- */

/* The types of which `not` forbids every value. */
static unsigned forbidden_types(const json_t *clause)
{
    const json_t *negated = json_object_get(clause, "not");
    bool only_type = json_object_size(negated) == (json_object_get(negated, "type") != NULL);
    return negated && only_type ? moe_schema_types(negated) : 0;
}

/* With no `type`, a keyword such as `properties` is taken to mean its own type. */
unsigned moe_clauses_types(const json_t *clauses)
{
    unsigned types = MOE_JSON_ANY, implied = 0;
    bool is_stated = false;
    moe_json_each (clause, clauses) {
        types &= moe_schema_types(clause) & ~forbidden_types(clause);
        implied |= moe_schema_implied_types(clause);
        is_stated |= json_object_get(clause, "type") != NULL;
    }
    return is_stated || !(types & implied) ? types : types & implied;
}

double moe_clauses_least(const json_t *clauses, const char *keyword)
{
    double least = 0;
    moe_json_each (clause, clauses)
        least = fmax(least, moe_schema_number(clause, keyword, 0));
    return least;
}

double moe_clauses_most(const json_t *clauses, const char *keyword)
{
    double most = INFINITY;
    moe_json_each (clause, clauses)
        most = fmin(most, moe_schema_number(clause, keyword, INFINITY));
    return most;
}

bool moe_clauses_allow(struct moe_values *values, const json_t *clauses, const json_t *value)
{
    moe_json_each (clause, clauses)
        if (!moe_work_goes_on(&values->ebnf.work) ||
            !moe_schema_fits(&values->schema, clause, value))
            return false;
    return true;
}

json_t *moe_clauses_listed(struct moe_values *values, const json_t *clauses)
{
    moe_json_each (clause, clauses) {
        json_t *only = json_object_get(clause, "const"), *all = json_object_get(clause, "enum");
        if (!only && !all)
            continue;
        json_t *listed = json_array();
        for (size_t n = 0; n < (only ? 1 : json_array_size(all)); n++) {
            json_t *value = only ? only : json_array_get(all, n);
            if (moe_clauses_allow(values, clauses, value))
                values->ebnf.text.failed |= json_array_append(listed, value) != 0;
        }
        return listed;
    }
    return NULL;
}
