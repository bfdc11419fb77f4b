#include "text/grammar/schema.h"

#include <string.h>

#include "base/arith.h"

enum { MOST_BYTES = 64 << 10, MOST_DEPTH = 32, MOST_PATTERN_BYTES = 1024 };

/* The time to compile a schema grows with its copies, and that of each token's mask with the
 * branches that are open together. */
enum { MOST_COPIES = 2000, MOST_BRANCHES = 128 };

struct whole {
    const json_t *given;
    double copies; /* that XGrammar will make of its parts */
};

enum holding { NO_SCHEMA, ONE_SCHEMA, SCHEMA_LIST, SCHEMA_MAP };

/* XGrammar enforces these. One with a `type` says nothing of values of other types. One that
 * `stands_alone` makes it pass over the keywords beside it. */
static const struct keyword {
    const char *name, *type;
    enum holding holds;
    bool stands_alone;
} keywords[] = {
    {"type"},
    {"$defs", .holds = SCHEMA_MAP},
    {"definitions", .holds = SCHEMA_MAP},
    {"$ref", .stands_alone = true},
    {"const", .stands_alone = true},
    {"enum", .stands_alone = true},
    {"anyOf", NULL, SCHEMA_LIST, true},
    {"oneOf", NULL, SCHEMA_LIST, true},
    {"allOf", NULL, SCHEMA_LIST, true},
    {"properties", "object", SCHEMA_MAP},
    {"additionalProperties", "object", ONE_SCHEMA},
    {"propertyNames", "object", ONE_SCHEMA},
    {"required", "object"},
    {"maxProperties", "object"},
    {"items", "array", ONE_SCHEMA},
    {"prefixItems", "array", SCHEMA_LIST},
    {"minItems", "array"},
    {"maxItems", "array"},
    {"pattern", "string"},
    {"format", "string"},
    {"minLength", "string"},
    {"maxLength", "string"},
    {"minimum", "number"},
    {"maximum", "number"},
    {"exclusiveMinimum", "number"},
    {"exclusiveMaximum", "number"},
    {"multipleOf", "number"},
};

static const char *const annotations[] = {
    "title", "description", "default",  "examples",  "example",       "$comment", "$schema",
    "$id",   "deprecated",  "readOnly", "writeOnly", "discriminator", NULL};

static const char *const formats[] = {"duration", "email",         "hostname",     "ipv6", "uuid",
                                      "uri",      "uri-reference", "json-pointer", NULL};

#define LEAP_YEAR "([1-9][0-9](0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "([1-9][0-9]{3}-" DAY "|" LEAP_YEAR "-02-29)"
#define MINUTE "([01][0-9]|2[0-3]):[0-5][0-9]"
#define TIME MINUTE ":[0-5][0-9](\\.[0-9]{1,6})?(Z|[+-]" MINUTE ")"
#define OCTET "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"

/* For these, XGrammar's own would allow 30 February, a 61st second, and octets such as 020. */
static const char *const format_patterns[][2] = {{"date", DATE},
                                                 {"time", TIME},
                                                 {"date-time", DATE "T" TIME},
                                                 {"ipv4", "(" OCTET "\\.){3}" OCTET}};

static bool is_listed(const char *const *list, const char *word)
{
    while (*list && strcmp(*list, word) != 0)
        list++;
    return *list != NULL;
}

static const struct keyword *find_keyword(const char *name, size_t length)
{
    for (int i = 0; i < MOE_COUNT(keywords); i++)
        if (strlen(keywords[i].name) == length && memcmp(keywords[i].name, name, length) == 0)
            return &keywords[i];
    return NULL;
}

static bool asks_nothing(const char *name, const json_t *value)
{
    return is_listed(annotations, name) || strncmp(name, "x-", 2) == 0 ||
           (strcmp(name, "uniqueItems") == 0 && json_is_false(value));
}

static bool has(const json_t *schema, const char *keyword)
{
    return json_object_get(schema, keyword) != NULL;
}

/* `names` is one name or a list of them, as the value of "type" is. */
static bool lists(const json_t *names, const char *name)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (lists(json_array_get(names, i), name))
            return true;
    return json_is_string(names) && strcmp(json_string_value(names), name) == 0;
}

static bool is_of_type(const json_t *value, const json_t *types)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "object",  [JSON_ARRAY] = "array", [JSON_STRING] = "string",
        [JSON_INTEGER] = "number", [JSON_REAL] = "number", [JSON_TRUE] = "boolean",
        [JSON_FALSE] = "boolean",  [JSON_NULL] = "null"};
    bool is_whole =
        json_is_number(value) && json_number_value(value) == floor(json_number_value(value));
    return !types || lists(types, names[json_typeof(value)]) ||
           (is_whole && lists(types, "integer"));
}

/* Leaves only keywords that XGrammar enforces. With no type it would pass over those that have one,
 * so the first of them gives the type. */
static bool sift_keywords(json_t *schema, struct moe_error *error)
{
    const char *name, *alone = NULL, *other = NULL, *type = NULL;
    json_t *value;
    void *next;
    json_object_foreach_safe(schema, next, name, value)
    {
        const struct keyword *keyword = find_keyword(name, strlen(name));
        if (!keyword && !asks_nothing(name, value))
            return moe_fail_usage(error, "the keyword '%.60s' cannot be enforced", name);
        if (!keyword)
            json_object_del(schema, name);
        else if (keyword->stands_alone && !alone)
            alone = keyword->name;
        else if (keyword->stands_alone || keyword->type)
            other = keyword->name;
        type = type || !keyword ? type : keyword->type;
    }
    bool lists_values = has(schema, "enum") || has(schema, "const");
    other = !other && !lists_values && has(schema, "type") ? "type" : other;
    if (alone && other)
        return moe_fail_usage(error, "'%s' cannot be enforced beside '%s'", other, alone);
    if (type && !has(schema, "type"))
        json_object_set_new(schema, "type", json_string(type));
    return true;
}

/* XGrammar ignores a `type` beside `enum` or `const`, so values of other types are removed here. */
static bool sift_values(json_t *schema, struct moe_error *error)
{
    const json_t *types = json_object_get(schema, "type"), *only = json_object_get(schema, "const");
    json_t *values = json_object_get(schema, "enum");
    if (json_is_array(types) && json_array_size(types) == 0)
        return moe_fail_usage(error, "'type' is an empty list");
    for (size_t i = json_array_size(values); i-- > 0;)
        if (!is_of_type(json_array_get(values, i), types))
            json_array_remove(values, i);
    bool any = only ? is_of_type(only, types) : !values || json_array_size(values) > 0;
    return any || moe_fail_usage(error, "'%s' has no value of the type", only ? "const" : "enum");
}

/* A repeat is compiled as so many copies, and one within another multiplies them. */
static double copies_in_pattern(const char *pattern)
{
    double sum = 0, of_groups = 1;
    for (const char *at = pattern; (at = strchr(at, '{')); at++) {
        char *end;
        double count = (double)strtoul(at + 1, &end, 10);
        count = *end == ',' ? fmax(count, (double)strtoul(end + 1, NULL, 10)) : count;
        if (at > pattern && (at[-1] == ')' || at[-1] == '}'))
            of_groups *= fmax(count, 1);
        else
            sum += count;
    }
    return fmax(sum, 1) * of_groups;
}

/* With `maxProperties`, each property is copied for each number of those before it. */
static bool count_copies(const json_t *schema, struct whole *whole, struct moe_error *error)
{
    const char *pattern = json_string_value(json_object_get(schema, "pattern"));
    double properties = (double)json_object_size(json_object_get(schema, "properties"));
    whole->copies +=
        (pattern ? copies_in_pattern(pattern) : 0) +
        properties * fmax(json_number_value(json_object_get(schema, "maxProperties")), 0);
    return whole->copies <= MOST_COPIES ||
           moe_fail_usage(
               error,
               "the repeats of all patterns, and properties times 'maxProperties', may come to %d",
               MOST_COPIES);
}

static bool prepare_format(json_t *schema, const char *format, struct moe_error *error)
{
    for (int i = 0; i < MOE_COUNT(format_patterns); i++)
        if (strcmp(format, format_patterns[i][0]) == 0) {
            json_object_del(schema, "format");
            return json_object_set_new(schema, "pattern", json_string(format_patterns[i][1])) ==
                       0 ||
                   moe_fail(error, "out of memory");
        }
    return is_listed(formats, format) ||
           moe_fail_usage(error, "the 'format' \"%.60s\" cannot be enforced", format);
}

static bool prepare_string(json_t *schema, struct moe_error *error)
{
    const json_t *format = json_object_get(schema, "format"),
                 *pattern = json_object_get(schema, "pattern");
    if (!lists(json_object_get(schema, "type"), "string"))
        return true;
    if (!!format + !!pattern + (has(schema, "minLength") || has(schema, "maxLength")) > 1)
        return moe_fail_usage(error, "only one of 'format', 'pattern', and 'minLength' with "
                                     "'maxLength' can be enforced on a string");
    if ((format || pattern) && !json_is_string(format ? format : pattern))
        return moe_fail_usage(error, "'%s' must be a string", format ? "format" : "pattern");
    if (format)
        return prepare_format(schema, json_string_value(format), error);
    return json_string_length(pattern) <= MOST_PATTERN_BYTES ||
           moe_fail_usage(error, "a 'pattern' may have %d bytes", MOST_PATTERN_BYTES);
}

/* XGrammar writes only the members and items that a schema describes. */
static bool fill_in(json_t *schema, struct moe_error *error)
{
    const json_t *types = json_object_get(schema, "type"),
                 *required = json_object_get(schema, "required");
    if (lists(types, "array") && !has(schema, "items") && !has(schema, "prefixItems"))
        json_object_set_new(schema, "items", json_true());
    if (!lists(types, "object"))
        return true;
    if (!has(schema, "properties") && !has(schema, "additionalProperties"))
        json_object_set_new(schema, "additionalProperties", json_true());
    if (required && !has(schema, "properties"))
        json_object_set_new(schema, "properties", json_object());
    json_t *properties = json_object_get(schema, "properties"),
           *others = json_object_get(schema, "additionalProperties");
    for (size_t i = 0; i < json_array_size(required); i++) {
        const char *name = json_string_value(json_array_get(required, i));
        if (!name || strlen(name) < json_string_length(json_array_get(required, i)))
            return moe_fail_usage(error, "'required' must list strings, with no NUL");
        if (!has(properties, name))
            json_object_set(properties, name, others ? others : json_true());
    }
    return true;
}

/* XGrammar writes any value that `propertyNames` allows as a key, even a number. So that schema is
 * narrowed to strings. */
static bool prepare_names(json_t *schema, struct moe_error *error)
{
    json_t *names = json_object_get(schema, "propertyNames");
    if (!names)
        return true;
    if (json_object_size(json_object_get(schema, "properties")) > 0 || has(schema, "required") ||
        json_is_false(json_object_get(schema, "additionalProperties")))
        return moe_fail_usage(error,
                              "'propertyNames' can be enforced only on additional properties");
    const json_t *types = json_object_get(names, "type");
    return ((!types || lists(types, "string")) &&
            json_object_set_new(names, "type", json_string("string")) == 0) ||
           moe_fail_usage(error, "'propertyNames' must be the schema of a string");
}

/* The constant that a branch of a union requires of one property, or NULL. */
static json_t *tag_of(const json_t *branch, const char *property, const json_t *root)
{
    static const char definitions[] = "#/$defs/";
    const char *reference = json_string_value(json_object_get(branch, "$ref"));
    if (reference && strncmp(reference, definitions, strlen(definitions)) == 0)
        branch = json_object_get(json_object_get(root, "$defs"), reference + strlen(definitions));
    json_t *tag =
        json_object_get(json_object_get(json_object_get(branch, "properties"), property), "const");
    return lists(json_object_get(branch, "required"), property) &&
                   lists(json_object_get(branch, "type"), "object") &&
                   json_is_string(json_object_get(branch, "type")) && json_is_string(tag)
               ? tag
               : NULL;
}

/* Branches with different tags cannot overlap, but XGrammar does not see that through the
 * references that Pydantic writes. */
static void prepare_tagged_union(json_t *schema, const json_t *root)
{
    json_t *branches = json_object_get(schema, "oneOf");
    const char *property = json_string_value(
        json_object_get(json_object_get(schema, "discriminator"), "propertyName"));
    if (!property || !branches || has(schema, "anyOf"))
        return;
    json_t *tags = json_object();
    for (size_t i = 0; i < json_array_size(branches); i++)
        json_object_set(tags,
                        json_string_value(tag_of(json_array_get(branches, i), property, root)),
                        json_true());
    if (json_object_size(tags) == json_array_size(branches) &&
        json_object_set(schema, "anyOf", branches) == 0)
        json_object_del(schema, "oneOf");
    json_decref(tags);
}

/* It must lead through keywords that hold schemas, so that what it finds has been prepared. */
static bool check_reference(const json_t *reference, struct moe_error *error)
{
    const char *at = json_string_value(reference);
    bool ok = at && *at++ == '#';
    while (ok && *at == '/') {
        const struct keyword *keyword = find_keyword(at + 1, strcspn(at + 1, "/"));
        at += 1 + strcspn(at + 1, "/");
        ok = keyword && (keyword->holds == ONE_SCHEMA || (keyword->holds && *at));
        if (ok && keyword->holds != ONE_SCHEMA)
            at += 1 + strcspn(at + 1, "/");
    }
    return (ok && !*at) ||
           moe_fail_usage(error, "a '$ref' must lead to a schema in this one, as '#/$defs/x' does");
}

static bool prepare(json_t *schema, int depth, struct whole *whole, struct moe_error *error);

static bool prepare_held(const struct keyword *keyword, json_t *held, int depth,
                         struct whole *whole, struct moe_error *error)
{
    if (keyword->holds == ONE_SCHEMA)
        return prepare(held, depth, whole, error) || moe_fail_in(error, "%s", keyword->name);
    if (keyword->holds == SCHEMA_LIST ? json_array_size(held) == 0 : !json_is_object(held))
        return moe_fail_usage(error, "'%s' must be %s of schemas", keyword->name,
                              keyword->holds == SCHEMA_LIST ? "a list" : "an object");
    if (json_array_size(held) > MOST_BRANCHES)
        return moe_fail_usage(error, "'%s' may list %d schemas", keyword->name, MOST_BRANCHES);
    for (size_t i = 0; i < json_array_size(held); i++)
        if (!prepare(json_array_get(held, i), depth, whole, error))
            return moe_fail_in(error, "%s[%zu]", keyword->name, i);
    const char *name;
    json_t *member;
    json_object_foreach (held, name, member)
        if (!prepare(member, depth, whole, error))
            return moe_fail_in(error, "%s.%.60s", keyword->name, name);
    return true;
}

static bool prepare(json_t *schema, int depth, struct whole *whole, struct moe_error *error)
{
    if (json_is_boolean(schema))
        return true;
    if (!json_is_object(schema))
        return moe_fail_usage(error, "a schema must be an object, true or false");
    if (depth > MOST_DEPTH)
        return moe_fail_usage(error, "schemas may nest %d deep", MOST_DEPTH);
    prepare_tagged_union(schema, whole->given);
    if (!sift_keywords(schema, error) || !prepare_names(schema, error))
        return false;
    for (const struct keyword *it = keywords; it < keywords + MOE_COUNT(keywords); it++)
        if (it->holds && has(schema, it->name) &&
            !prepare_held(it, json_object_get(schema, it->name), depth + 1, whole, error))
            return false;
    if (json_array_size(json_object_get(schema, "allOf")) > 1)
        return moe_fail_usage(error, "an 'allOf' of several schemas cannot be enforced");
    return (!has(schema, "$ref") || check_reference(json_object_get(schema, "$ref"), error)) &&
           sift_values(schema, error) && fill_in(schema, error) &&
           count_copies(schema, whole, error) && prepare_string(schema, error);
}

json_t *moe_schema_prepare(const json_t *schema, struct moe_error *error)
{
    size_t bytes = json_dumpb(schema, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY);
    if (bytes > MOST_BYTES) {
        moe_error_set(error, true, "a schema may have %d bytes, and this has %zu", MOST_BYTES,
                      bytes);
        return NULL;
    }
    json_t *copy = json_deep_copy(schema);
    if (copy ? prepare(copy, 1, &(struct whole){schema}, error) : moe_fail(error, "out of memory"))
        return copy;
    json_decref(copy);
    return NULL;
}
