/* An object has the properties that its schema names, in that order, and then any others. */
#include <strings.h>

#include "base/arith.h"
#include "text/grammar/values.h"

/* The most rules that counting an object's properties may take. */
enum { MOST_COUNTING_RULES = 2000 };

struct member {
    const char *name;
    int rule;
    bool required;
};

struct object {
    struct moe_values *values;
    const json_t *clauses;
    bool as_arguments;
    MOE_LIST(struct member) members;
    int others; /* the rule for a member that is not named */
};

/* ---- Members ---- */

/* With a `value` of 0, adds nothing. A bare string's rule holds the end of its form. */
static void put_argument(struct moe_bytes *body, const char *form, int key, int value, bool is_bare)
{
    const char *key_at = strstr(form, "$key"), *after_key = key_at + strlen("$key");
    if (!value)
        return;
    moe_put_or_literal(body, moe_span_at(form, key_at - form));
    moe_put_rule(body, key);
    moe_put_literal(body, moe_span_at(after_key, strstr(form, "$value") - after_key));
    moe_put_rule(body, value);
    moe_put_literal(body, is_bare ? moe_span_of("") : moe_form_end(form));
}

/* Adds the ways of writing a member, and takes over the clauses of its value. */
static void put_member(const struct object *object, struct moe_bytes *body, int key,
                       json_t *clauses)
{
    struct moe_values *values = object->values;
    const struct moe_value_style *style = values->style;
    bool has_bare = key && object->as_arguments && style->string_argument;
    if (has_bare)
        put_argument(body, style->string_argument, key,
                     moe_value_rule(values, json_incref(clauses), MOE_AS_BARE_STRING), true);
    int value = key ? moe_value_rule(values, json_incref(clauses),
                                     has_bare ? MOE_AS_NO_STRING : MOE_AS_VALUE)
                    : 0;
    if (object->as_arguments)
        put_argument(body, style->argument, key, value, false);
    else if (value)
        moe_put_or_text(body, " r%d ws \":\" ws r%d ws", key, value);
    json_decref(clauses);
}

static enum moe_notation key_notation(const struct object *object)
{
    return object->as_arguments ? MOE_AS_BARE_KEY : moe_notation_of_keys(object->values);
}

/* New clauses: the subschemas that the object's clauses have under a keyword. */
static json_t *clauses_under(const struct object *object, const char *keyword)
{
    json_t *under = json_array();
    moe_json_each (clause, object->clauses)
        moe_clauses_add(object->values, under, json_object_get(clause, keyword));
    return under;
}

static int named_rule(const struct object *object, const char *name)
{
    struct moe_values *values = object->values;
    json_t *clauses = json_array(), *names = clauses_under(object, "propertyNames"),
           *string = json_string(name);
    moe_json_each (clause, object->clauses) {
        const json_t *own = json_object_get(json_object_get(clause, "properties"), name);
        bool is_described = own != NULL;
        moe_clauses_add(values, clauses, own);
        moe_json_each_member (pattern, subschema, json_object_get(clause, "patternProperties"))
            if (moe_schema_search(&values->schema, moe_span_of(pattern), moe_span_of(name))) {
                moe_clauses_add(values, clauses, subschema);
                is_described = true;
            }
        if (!is_described)
            moe_clauses_add(values, clauses, json_object_get(clause, "additionalProperties"));
    }
    values->ebnf.text.failed |= !string;
    struct moe_bytes body = {0};
    bool allowed = string && moe_clauses_allow(values, names, string);
    put_member(object, &body, allowed ? moe_literal_rule(values, string, key_notation(object)) : 0,
               clauses);
    json_decref(string);
    json_decref(names);
    return moe_ebnf_rule(&values->ebnf, &body);
}

/* A schema that names properties is taken to mean only those, unless it speaks of others, or has a
 * condition that could. A tool's empty `properties` means that it takes no arguments. */
static bool asks_for_others(const struct object *object)
{
    static const char *const keywords[] = {"additionalProperties",
                                           "unevaluatedProperties",
                                           "propertyNames",
                                           "minProperties",
                                           "if",
                                           "not",
                                           "dependentSchemas"};
    const struct moe_values *values = object->values;
    bool names_any = false, speaks = false;
    moe_json_each (clause, object->clauses) {
        const json_t *properties = json_object_get(clause, "properties");
        names_any |= json_object_size(properties) > 0 ||
                     (properties && values->style->is_of_call && clause == values->schema.root) ||
                     json_object_get(clause, "patternProperties") ||
                     json_is_false(json_object_get(clause, "unevaluatedProperties"));
        for (int n = 0; n < MOE_COUNT(keywords); n++) {
            const json_t *value = json_object_get(clause, keywords[n]);
            speaks |= value && !json_is_false(value);
        }
    }
    return speaks || !names_any;
}

/* Adds the members that are not named, and whose keys match `pattern` of the clause `owner`. With
 * NULL for both, adds those that match no pattern. */
static void put_others(const struct object *object, struct moe_bytes *body, const json_t *owner,
                       const char *pattern)
{
    struct moe_values *values = object->values;
    json_t *keys = clauses_under(object, "propertyNames"), *clauses = json_array(),
           *named = json_array();
    for (size_t i = 0; i < object->members.count; i++)
        json_array_append_new(named, json_string(object->members.items[i].name));
    if (object->members.count > 0)
        moe_clauses_add_made(values, keys, json_pack("{s{sO}}", "not", "enum", named));
    json_decref(named);
    if (pattern) {
        moe_clauses_add_made(values, keys, json_pack("{ss}", "pattern", pattern));
        moe_clauses_add(values, clauses,
                        json_object_get(json_object_get(owner, "patternProperties"), pattern));
    }
    moe_json_each (clause, object->clauses) {
        json_t *patterns = json_object_get(clause, "patternProperties");
        if (!pattern || json_object_size(patterns) == 0)
            moe_clauses_add(values, clauses, json_object_get(clause, "additionalProperties"));
        if (!pattern && json_array_size(object->clauses) == 1 && !json_object_get(clause, "if") &&
            !json_object_get(clause, "dependentSchemas") &&
            !json_object_get(clause, "additionalProperties"))
            moe_clauses_add(values, clauses, json_object_get(clause, "unevaluatedProperties"));
        moe_json_each_member (other, subschema, pattern ? NULL : patterns)
            moe_clauses_add_made(values, keys, json_pack("{s{ss}}", "not", "pattern", other));
    }
    bool is_possible = moe_clauses_types(clauses) != 0;
    moe_clauses_add_made(values, keys, json_pack("{ss}", "type", "string"));
    put_member(object, body,
               is_possible ? moe_value_rule(values, json_incref(keys), key_notation(object)) : 0,
               clauses);
    json_decref(keys);
}

static int others_rule(const struct object *object)
{
    struct moe_bytes body = {0};
    moe_json_each (clause, object->clauses)
        moe_json_each_member (pattern, subschema, json_object_get(clause, "patternProperties"))
            put_others(object, &body, clause, pattern);
    if (asks_for_others(object))
        put_others(object, &body, NULL, NULL);
    return moe_ebnf_rule(&object->values->ebnf, &body);
}

static struct member *member_named(struct object *object, const char *name)
{
    for (size_t i = 0; i < object->members.count; i++)
        if (strcmp(object->members.items[i].name, name) == 0)
            return &object->members.items[i];
    const struct member member = {.name = name, .rule = named_rule(object, name)};
    if (moe_append(&object->members, member))
        return &object->members.items[object->members.count - 1];
    object->values->ebnf.text.failed = true;
    return NULL;
}

static void find_members(struct object *object)
{
    moe_json_each (clause, object->clauses)
        moe_json_each_member (name, subschema, json_object_get(clause, "properties"))
            member_named(object, name);
    moe_json_each (clause, object->clauses)
        moe_json_each (name, json_object_get(clause, "required")) {
            struct member *member = member_named(object, json_string_value(name));
            if (member)
                member->required = true;
        }
    object->others = others_rule(object);
}

/* ---- Their order ----
 *
 * For each index in the list of members and each count of those written, from the last index back:
 *
 *     more  = the member there, and the next index's `after` | if it is optional, the next `more`
 *     after = the close, if no required member is left | a comma and `more`
 */

struct counting {
    int least, top; /* the count stops at `top` */
    bool top_is_most;
};

struct rules {
    int more, after;
};

static void put_comma(const struct object *object, struct moe_bytes *body)
{
    if (object->as_arguments)
        moe_put_literal(body, moe_span_of(object->values->style->between));
    else
        moe_put(body, " \",\" ws");
}

static const char *close_of(const struct object *object)
{
    return object->as_arguments ? "" : "}";
}

static void put_pair(struct moe_bytes *body, int first, int second)
{
    if (first && second)
        moe_put_or_text(body, " r%d r%d", first, second);
}

static int after_rule(const struct object *object, int more, bool may_close)
{
    struct moe_bytes body = {0};
    if (more) {
        put_comma(object, &body);
        moe_put_rule(&body, more);
    }
    if (may_close)
        moe_put_or_text(&body, " \"%s\"", close_of(object));
    return moe_ebnf_rule(&object->values->ebnf, &body);
}

/* Fills the row for the index after the named members. */
static void write_last_row(const struct object *object, struct counting counting, struct rules *row)
{
    struct moe_ebnf *ebnf = &object->values->ebnf;
    struct moe_bytes body = {0};
    if (object->others && !counting.top_is_most) {
        moe_put(&body, " (");
        put_comma(object, &body);
        moe_put(&body, " r%d)*", object->others);
    }
    moe_put(&body, " \"%s\"", close_of(object));
    row[counting.top].after = moe_ebnf_rule(ebnf, &body);
    put_pair(&body, counting.top_is_most ? 0 : object->others, row[counting.top].after);
    row[counting.top].more = moe_ebnf_rule(ebnf, &body);
    for (int count = counting.top - 1; count >= 0; count--) {
        put_pair(&body, object->others, row[count + 1].after);
        row[count].more = moe_ebnf_rule(ebnf, &body);
        row[count].after = after_rule(object, row[count].more, count >= counting.least);
    }
}

/* Adds the alternatives for what follows the opening. */
static void put_members(const struct object *object, struct moe_bytes *whole,
                        struct counting counting)
{
    struct moe_ebnf *ebnf = &object->values->ebnf;
    struct rules *row = calloc(counting.top + 1, sizeof *row);
    ebnf->text.failed |= !row;
    if (!row)
        return;
    write_last_row(object, counting, row);
    bool may_close = true;
    for (int index = (int)object->members.count - 1; index >= 0; index--) {
        const struct member *member = &object->members.items[index];
        may_close = may_close && !member->required;
        for (int count = 0; count <= moe_min(counting.top, index); count++) {
            struct moe_bytes body = {0};
            if (count < counting.top || !counting.top_is_most)
                put_pair(&body, member->rule, row[moe_min(count + 1, counting.top)].after);
            if (!member->required)
                moe_put_or_rule(&body, row[count].more);
            row[count].more = moe_ebnf_rule(ebnf, &body);
            row[count].after =
                after_rule(object, row[count].more, may_close && count >= counting.least);
        }
    }
    moe_put_or_rule(whole, row[0].more);
    if (may_close && counting.least == 0)
        moe_put_or_text(whole, " \"%s\"", close_of(object));
    free(row);
}

static int by_name(const void *a, const void *b)
{
    return strcasecmp(((const struct member *)a)->name, ((const struct member *)b)->name);
}

static bool is_sorted(const struct object *object)
{
    for (size_t i = 1; i < object->members.count; i++)
        if (by_name(&object->members.items[i - 1], &object->members.items[i]) > 0)
            return false;
    return true;
}

int moe_object_rule(struct moe_values *values, const json_t *clauses, enum moe_notation notation)
{
    struct object object = {
        .values = values, .clauses = clauses, .as_arguments = notation == MOE_AS_ARGUMENTS};
    double least = moe_clauses_least(clauses, "minProperties"),
           most = moe_clauses_most(clauses, "maxProperties");
    if (least > most)
        return 0;
    find_members(&object);
    double named = (double)object.members.count, affordable = MOST_COUNTING_RULES / (named + 1);
    struct counting counting = {.least = least <= affordable ? (int)least : 0,
                                .top_is_most =
                                    most <= affordable && (object.others || most < named)};
    counting.top = counting.top_is_most ? (int)most : counting.least;
    struct moe_bytes body = {0};
    put_members(&object, &body, counting);
    if (values->style->quote && object.members.items && !is_sorted(&object)) {
        qsort(object.members.items, object.members.count, sizeof(struct member), by_name);
        put_members(&object, &body, counting);
    }
    free(object.members.items);
    int members = moe_ebnf_rule(&values->ebnf, &body);
    if (!members || object.as_arguments)
        return members;
    moe_put(&body, " \"{\" ws r%d", members);
    return moe_ebnf_rule(&values->ebnf, &body);
}
