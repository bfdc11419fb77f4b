#include <math.h>

#include "base/arith.h"
#include "text/grammar/values.h"

/* Conditions become choices only while at most this many branches are open together. */
enum { MOST_OPTIONAL_BRANCHES = 32 };

static bool lists(const json_t *parts, const json_t *item)
{
    moe_json_each (part, parts)
        if (part == item)
            return true;
    return false;
}

void moe_parts_add(struct moe_values *values, json_t *parts, const json_t *subschema)
{
    enum { MOST_DEPTH = 1000 };
    values->schema.gave_up |= values->depth > MOST_DEPTH;
    values->steps++;
    if (!subschema || lists(parts, subschema) || values->schema.gave_up)
        return;
    const json_t *all = json_object_get(subschema, "allOf");
    if (all || moe_schema_asserts(subschema))
        values->ebnf.text.failed |= json_array_append(parts, (json_t *)subschema) != 0;
    values->depth++;
    moe_parts_add(values, parts, moe_schema_target(&values->schema, subschema));
    moe_json_each (conjunct, all)
        moe_parts_add(values, parts, conjunct);
    values->depth--;
}

void moe_parts_add_made(struct moe_values *values, json_t *parts, json_t *subschema)
{
    if (json_array_append_new(values->made, subschema) == 0)
        moe_parts_add(values, parts, subschema);
    else
        values->ebnf.text.failed = true;
}

/* ---- Choices ---- */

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
static json_t *make_choices(const json_t *part)
{
    json_t *choices = json_array(), *condition = json_object_get(part, "if"),
           *then = json_object_get(part, "then"), *otherwise = json_object_get(part, "else");
    json_t *branches = json_pack("[{s[OO]}]", "allOf", condition, then ? then : json_true());
    if (add_failures(branches, condition, otherwise ? otherwise : json_true()))
        json_array_append(choices, branches);
    json_decref(branches);
    branches = json_array();
    if (add_failures(branches, json_object_get(part, "not"), json_true()))
        json_array_append(choices, branches);
    json_decref(branches);
    moe_json_each_member (name, needed, json_object_get(part, "dependentSchemas"))
        json_array_append_new(choices, json_pack("[{s{sb}} {s[s] s[O]}]", "properties", name, false,
                                                 "required", name, "allOf", needed));
    return choices;
}

static const json_t *optional_choices(struct moe_values *values, const json_t *part)
{
    if (!json_object_get(part, "if") && !json_object_get(part, "not") &&
        !json_object_get(part, "dependentSchemas"))
        return NULL;
    const char *key = (const char *)&part;
    if (!json_object_getn(values->choices, key, sizeof(void *)))
        json_object_setn_new_nocheck(values->choices, key, sizeof(void *), make_choices(part));
    return json_object_getn(values->choices, key, sizeof(void *));
}

json_t *moe_parts_choice(struct moe_values *values, const json_t *parts)
{
    static const char *const unions[] = {"anyOf", "oneOf"};
    moe_json_each (part, parts)
        for (int i = 0; i < MOE_COUNT(unions); i++) {
            json_t *branches = json_object_get(part, unions[i]);
            if (branches && !lists(parts, branches))
                return branches;
        }
    moe_json_each (part, moe_parts_types(parts) == MOE_JSON_OBJECT ? parts : NULL)
        moe_json_each (branches, optional_choices(values, part))
            if (!lists(parts, branches) &&
                values->branches * json_array_size(branches) <= MOST_OPTIONAL_BRANCHES)
                return branches;
    return NULL;
}

/* ---- Asking ---- */

/* The types of which `not` forbids every value. */
static unsigned forbidden_types(const json_t *part)
{
    const json_t *negated = json_object_get(part, "not");
    bool only_type = json_object_size(negated) == (json_object_get(negated, "type") != NULL);
    return negated && only_type ? moe_schema_types(negated) : 0;
}

/* With no `type`, a keyword such as `properties` is taken to mean its own type. */
unsigned moe_parts_types(const json_t *parts)
{
    unsigned types = MOE_JSON_ANY, implied = 0;
    bool is_stated = false;
    moe_json_each (part, parts) {
        types &= moe_schema_types(part) & ~forbidden_types(part);
        implied |= moe_schema_implied_types(part);
        is_stated |= json_object_get(part, "type") != NULL;
    }
    return is_stated || !(types & implied) ? types : types & implied;
}

double moe_parts_least(const json_t *parts, const char *keyword)
{
    double least = 0;
    moe_json_each (part, parts)
        least = fmax(least, moe_schema_number(part, keyword, 0));
    return least;
}

double moe_parts_most(const json_t *parts, const char *keyword)
{
    double most = INFINITY;
    moe_json_each (part, parts)
        most = fmin(most, moe_schema_number(part, keyword, INFINITY));
    return most;
}

bool moe_parts_allow(struct moe_values *values, const json_t *parts, const json_t *value)
{
    moe_json_each (part, parts)
        if (!moe_work_goes_on(&values->ebnf.work) || !moe_schema_fits(&values->schema, part, value))
            return false;
    return true;
}

json_t *moe_parts_listed(struct moe_values *values, const json_t *parts)
{
    moe_json_each (part, parts) {
        json_t *only = json_object_get(part, "const"), *all = json_object_get(part, "enum");
        if (!only && !all)
            continue;
        json_t *listed = json_array();
        for (size_t n = 0; n < (only ? 1 : json_array_size(all)); n++) {
            json_t *value = only ? only : json_array_get(all, n);
            if (moe_parts_allow(values, parts, value))
                values->ebnf.text.failed |= json_array_append(listed, value) != 0;
        }
        return listed;
    }
    return NULL;
}
