#include <math.h>

#include "text/grammar/values.h"

/* The most spaces in a row between the tokens of JSON. With no limit, a model may write spaces for
 * ever. */
enum { MOST_SPACES = 20 };

/* Limits that keep the writing of one grammar under a second, and its text to a few MB. */
enum { MOST_STEPS = 200000, MOST_DEPTH = 400, MOST_TEXT_BYTES = 3 << 20 };
enum { AUTOMATA_WORK = 100000000, AUTOMATA_SIZE = 8000 };

/* ---- Given values ---- */

/* Returns false if an element of the container cannot be written. */
static bool put_container(struct moe_values *values, struct moe_bytes *body, const json_t *value)
{
    bool ok = true, is_object = json_is_object(value);
    size_t count = 0;
    moe_put(body, " \"%c\" ws", is_object ? '{' : '[');
    moe_json_each (element, value) {
        int item = moe_literal_rule(values, element, MOE_AS_VALUE);
        moe_put(body, "%s r%d ws", count++ ? " \",\" ws" : "", item);
        ok = ok && item;
    }
    moe_json_each_member (name, member, value) {
        json_t *string = json_string(name);
        int key = string ? moe_literal_rule(values, string, moe_notation_of_keys(values)) : 0,
            item = moe_literal_rule(values, member, MOE_AS_VALUE);
        moe_put(body, "%s r%d ws \":\" ws r%d ws", count++ ? " \",\" ws" : "", key, item);
        ok = ok && key && item;
        json_decref(string);
    }
    moe_put(body, " \"%c\"", is_object ? '}' : ']');
    return ok;
}

static unsigned types_in(enum moe_notation notation)
{
    return notation == MOE_AS_VALUE       ? MOE_JSON_ANY
           : notation == MOE_AS_NO_STRING ? MOE_JSON_ANY & ~MOE_JSON_STRING
           : notation == MOE_AS_ARGUMENTS ? MOE_JSON_OBJECT
                                          : MOE_JSON_STRING;
}

int moe_literal_rule(struct moe_values *values, const json_t *value, enum moe_notation notation)
{
    static const char *const words[][2] = {[JSON_TRUE] = {"true", "True"},
                                           [JSON_FALSE] = {"false", "False"},
                                           [JSON_NULL] = {"null", "None"}};
    if (json_is_string(value))
        return types_in(notation) & MOE_JSON_STRING ? moe_string_rule(values, NULL, value, notation)
                                                    : 0;
    if (types_in(notation) == MOE_JSON_STRING)
        return 0;
    if (json_is_number(value))
        return moe_number_literal_rule(values, value);
    struct moe_bytes body = {0};
    if (json_is_object(value) || json_is_array(value)) {
        if (!put_container(values, &body, value))
            body.length = 0;
        return moe_ebnf_rule(&values->ebnf, &body);
    }
    for (int i = 0; i <= values->style->python; i++)
        moe_put_or_literal(&body, moe_span_of(words[json_typeof(value)][i]));
    return moe_ebnf_rule(&values->ebnf, &body);
}

/* ---- Any value ---- */

static void put_branches(struct moe_values *values, struct moe_bytes *body, const json_t *clauses,
                         json_t *branches, enum moe_notation notation)
{
    int open = values->branches;
    values->branches = (int)fmin((double)open * (double)json_array_size(branches), MOST_STEPS);
    moe_json_each (branch, branches) {
        json_t *taken = json_copy((json_t *)clauses);
        values->ebnf.text.failed |= json_array_append(taken, branches) != 0;
        moe_clauses_add(values, taken, branch);
        moe_put_or_rule(body, moe_value_rule(values, taken, notation));
    }
    values->branches = open;
}

static void put_types(struct moe_values *values, struct moe_bytes *body, const json_t *clauses,
                      enum moe_notation notation)
{
    unsigned types = moe_clauses_types(clauses) & types_in(notation);
    const json_t *const words[] = {json_null(), json_true(), json_false()};
    for (int i = 0; i < 3; i++)
        if (types & (i ? MOE_JSON_BOOLEAN : MOE_JSON_NULL) &&
            moe_clauses_allow(values, clauses, words[i]))
            moe_put_or_rule(body, moe_literal_rule(values, words[i], notation));
    if (types & MOE_JSON_NUMBER)
        moe_put_or_rule(body, moe_number_rule(values, clauses, !(types & MOE_JSON_FRACTION)));
    if (types & MOE_JSON_STRING)
        moe_put_or_rule(body, moe_string_rule(values, clauses, NULL, notation));
    int open = values->branches;
    values->branches = 1;
    if (types & MOE_JSON_ARRAY)
        moe_put_or_rule(body, moe_array_rule(values, clauses));
    if (types & MOE_JSON_OBJECT)
        moe_put_or_rule(body, moe_object_rule(values, clauses, notation));
    values->branches = open;
}

static void put_value(struct moe_values *values, struct moe_bytes *body, const json_t *clauses,
                      enum moe_notation notation)
{
    json_t *listed = notation == MOE_AS_ARGUMENTS ? NULL : moe_clauses_listed(values, clauses),
           *branches = listed ? NULL : moe_clauses_branches(values, clauses);
    moe_json_each (value, listed)
        moe_put_or_rule(body, moe_literal_rule(values, value, notation));
    if (branches)
        put_branches(values, body, clauses, branches, notation);
    else if (!listed)
        put_types(values, body, clauses, notation);
    json_decref(listed);
}

/* A rule that is being written is remembered under a number of its own, in case it holds itself. */
static int write_rule(struct moe_values *values, const json_t *clauses, enum moe_notation notation,
                      struct moe_span key)
{
    struct moe_ebnf *ebnf = &values->ebnf;
    struct moe_bytes body = {0};
    int own = moe_ebnf_remember(ebnf, key, ++ebnf->rules);
    values->depth++;
    put_value(values, &body, clauses, notation);
    values->depth--;
    int rule = moe_ebnf_rule(ebnf, &body);
    moe_put_or_rule(&body, rule);
    moe_ebnf_define(ebnf, own, &body);
    return moe_ebnf_remember(ebnf, key, rule);
}

int moe_value_rule(struct moe_values *values, json_t *clauses, enum moe_notation notation)
{
    struct moe_bytes key = {0};
    moe_put(&key, "value %d", notation);
    moe_json_each (clause, clauses)
        moe_put(&key, " %p", (void *)clause);
    values->steps += 1 + (int)json_array_size(clauses);
    values->ebnf.text.failed |= !clauses || key.failed;
    values->schema.gave_up |= !moe_work_goes_on(&values->ebnf.work) || values->steps > MOST_STEPS ||
                              values->depth > MOST_DEPTH ||
                              values->ebnf.text.length > MOST_TEXT_BYTES ||
                              values->ebnf.text.failed;
    int rule = values->schema.gave_up ? 0 : moe_ebnf_recall(&values->ebnf, moe_bytes_span(&key));
    if (rule < 0)
        rule = write_rule(values, clauses, notation, moe_bytes_span(&key));
    free(key.data);
    json_decref(clauses);
    return rule;
}

static json_t *write_grammar(struct moe_values *values, struct moe_error *error)
{
    struct moe_bytes *text = &values->ebnf.text;
    json_t *clauses = json_array(), *grammar = NULL;
    moe_clauses_add(values, clauses, values->schema.root);
    int root =
        moe_value_rule(values, clauses, values->style->argument ? MOE_AS_ARGUMENTS : MOE_AS_VALUE);
    moe_put(text, "root ::= r%d\nws ::= [ \\n\\r\\t]{0,%d}\n", root, MOST_SPACES);
    if (values->ebnf.work.stopped || values->schema.is_out_of_budget)
        return NULL;
    if (!text->failed && values->schema.gave_up)
        moe_error_set(error, true,
                      "the schema is too intricate: its branches and references "
                      "combine in too many ways");
    else if (!text->failed && !root)
        moe_error_set(error, true, "no value fits the schema");
    else if (text->failed || !(grammar = json_stringn(text->data, text->length)))
        moe_error_set(error, false, "out of memory");
    return grammar;
}

json_t *moe_value_grammar(const json_t *schema, const struct moe_value_style *style,
                          struct moe_budget *budget, struct moe_error *error)
{
    struct moe_values values = {
        .style = style,
        .ebnf = {.known = json_object(),
                 .work = {.units = AUTOMATA_WORK, .budget = budget, .error = error},
                 .size = AUTOMATA_SIZE},
        .made = json_array(),
        .unions = json_object(),
        .branches = 1};
    json_t *grammar = moe_schema_open(&values.schema, schema, budget, error)
                          ? write_grammar(&values, error)
                          : NULL;
    moe_schema_close(&values.schema);
    json_decref(values.made);
    json_decref(values.unions);
    json_decref(values.ebnf.known);
    free(values.ebnf.text.data);
    return grammar;
}
