#include "text/schema/schema.h"

#include <ctype.h>

#include "base/arena.h"
#include "base/arith.h"

enum { MOST_BYTES = 64 << 10, MOST_DEPTH = 32, MOST_ID_BYTES = 1024 };

/* The most references and subschemas in a row that may apply to one value. */
enum { MOST_HOPS = 128 };

enum holding { ANYTHING, SCHEMA, SCHEMA_LIST, SCHEMA_MAP, COUNT, NUMBER, TEXT, LIST, NAMES, FLAG };

static const char *const descriptions[] = {[SCHEMA_LIST] = "a list of schemas",
                                           [SCHEMA_MAP] = "an object",
                                           [NUMBER] = "a number",
                                           [COUNT] = "a count",
                                           [TEXT] = "a string",
                                           [LIST] = "a list",
                                           [NAMES] = "a list of strings, with no NUL",
                                           [FLAG] = "true or false"};

/* Any other keyword is an annotation. A keyword with `types` says nothing of other types.
 * The subschemas of one that is `in_place` apply to the same value. */
static const struct keyword {
    const char *name;
    enum holding holds;
    unsigned types;
    bool in_place, asserts_nothing;
} keywords[] = {
    {.name = "$defs", .holds = SCHEMA_MAP, .asserts_nothing = true},
    {.name = "definitions", .holds = SCHEMA_MAP, .asserts_nothing = true},
    {.name = "$ref", .holds = TEXT, .asserts_nothing = true},
    {.name = "allOf", .holds = SCHEMA_LIST, .in_place = true, .asserts_nothing = true},
    {.name = "anyOf", .holds = SCHEMA_LIST, .in_place = true},
    {.name = "oneOf", .holds = SCHEMA_LIST, .in_place = true},
    {.name = "not", .holds = SCHEMA, .in_place = true},
    {.name = "if", .holds = SCHEMA, .in_place = true},
    {.name = "then", .holds = SCHEMA, .in_place = true},
    {.name = "else", .holds = SCHEMA, .in_place = true},
    {.name = "type"},
    {.name = "const"},
    {.name = "enum", .holds = LIST},
    {.name = "properties", .holds = SCHEMA_MAP, .types = MOE_JSON_OBJECT},
    {.name = "patternProperties", .holds = SCHEMA_MAP, .types = MOE_JSON_OBJECT},
    {.name = "additionalProperties", .holds = SCHEMA, .types = MOE_JSON_OBJECT},
    {.name = "unevaluatedProperties", .holds = SCHEMA, .types = MOE_JSON_OBJECT},
    {.name = "propertyNames", .holds = SCHEMA, .types = MOE_JSON_OBJECT},
    {.name = "dependentSchemas", .holds = SCHEMA_MAP, .types = MOE_JSON_OBJECT, .in_place = true},
    {.name = "required", .holds = NAMES, .types = MOE_JSON_OBJECT},
    {.name = "minProperties", .holds = COUNT, .types = MOE_JSON_OBJECT},
    {.name = "maxProperties", .holds = COUNT, .types = MOE_JSON_OBJECT},
    {.name = "prefixItems", .holds = SCHEMA_LIST, .types = MOE_JSON_ARRAY},
    {.name = "items", .holds = SCHEMA, .types = MOE_JSON_ARRAY},
    {.name = "unevaluatedItems", .holds = SCHEMA, .types = MOE_JSON_ARRAY},
    {.name = "contains", .holds = SCHEMA, .types = MOE_JSON_ARRAY},
    {.name = "minContains", .holds = COUNT, .types = MOE_JSON_ARRAY},
    {.name = "maxContains", .holds = COUNT, .types = MOE_JSON_ARRAY},
    {.name = "minItems", .holds = COUNT, .types = MOE_JSON_ARRAY},
    {.name = "maxItems", .holds = COUNT, .types = MOE_JSON_ARRAY},
    {.name = "uniqueItems", .holds = FLAG, .types = MOE_JSON_ARRAY},
    {.name = "pattern", .holds = TEXT, .types = MOE_JSON_STRING},
    {.name = "format", .holds = TEXT, .types = MOE_JSON_STRING},
    {.name = "minLength", .holds = COUNT, .types = MOE_JSON_STRING},
    {.name = "maxLength", .holds = COUNT, .types = MOE_JSON_STRING},
    {.name = "minimum", .holds = NUMBER, .types = MOE_JSON_NUMBER},
    {.name = "maximum", .holds = NUMBER, .types = MOE_JSON_NUMBER},
    {.name = "exclusiveMinimum", .holds = NUMBER, .types = MOE_JSON_NUMBER},
    {.name = "exclusiveMaximum", .holds = NUMBER, .types = MOE_JSON_NUMBER},
    {.name = "multipleOf", .holds = NUMBER, .types = MOE_JSON_NUMBER},
};

/* ---- Asking ---- */

static json_t *get_by_address(const json_t *map, const json_t *key)
{
    return json_object_getn(map, (const char *)&key, sizeof(void *));
}

static bool set_by_address(json_t *map, const json_t *key, json_t *value, struct moe_error *error)
{
    return json_object_setn_nocheck(map, (const char *)&key, sizeof(void *), value) == 0 ||
           moe_fail(error, "out of memory");
}

json_t *moe_schema_target(const struct moe_schema *schema, const json_t *subschema)
{
    return get_by_address(schema->targets, subschema);
}

const char *moe_schema_large_integer(const struct moe_schema *schema, const json_t *number, int nth)
{
    enum { MOST_SEARCHED = 64 };
    const json_t *all =
        json_array_size(schema->large_integers) <= MOST_SEARCHED ? schema->large_integers : NULL;
    double value = json_real_value(number);
    for (size_t i = 0; fabs(value) >= MOE_LARGE_INTEGER && i < json_array_size(all); i++) {
        const char *digits = moe_json_span(json_array_get(all, i)).text;
        if (strtod(digits, NULL) == value && nth-- == 0)
            return digits;
    }
    return NULL;
}

static unsigned type_named(const json_t *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } all[] = {{.name = "null", .types = MOE_JSON_NULL},
               {.name = "boolean", .types = MOE_JSON_BOOLEAN},
               {.name = "integer", .types = MOE_JSON_INTEGER},
               {.name = "number", .types = MOE_JSON_NUMBER},
               {.name = "string", .types = MOE_JSON_STRING},
               {.name = "array", .types = MOE_JSON_ARRAY},
               {.name = "object", .types = MOE_JSON_OBJECT}};
    for (int i = 0; i < MOE_COUNT(all); i++)
        if (moe_json_is(name, all[i].name))
            return all[i].types;
    return 0;
}

unsigned moe_schema_types(const json_t *subschema)
{
    const json_t *names = json_object_get(subschema, "type");
    unsigned types = names ? type_named(names) : MOE_JSON_ANY;
    moe_json_each (name, names)
        types |= type_named(name);
    return json_is_false(subschema) ? 0 : types;
}

unsigned moe_schema_implied_types(const json_t *subschema)
{
    unsigned types = 0;
    for (int i = 0; i < MOE_COUNT(keywords); i++)
        types |= json_object_get(subschema, keywords[i].name) ? keywords[i].types : 0;
    return types;
}

bool moe_schema_asserts(const json_t *subschema)
{
    for (int i = 0; i < MOE_COUNT(keywords); i++)
        if (!keywords[i].asserts_nothing && json_object_get(subschema, keywords[i].name))
            return true;
    return json_is_false(subschema);
}

static const pcre2_code *code_of(struct moe_schema *schema, struct moe_span pattern,
                                 struct moe_error *error)
{
    const json_t *index = json_object_getn(schema->code_indices, pattern.text, pattern.length);
    if (index)
        return schema->codes.items[json_integer_value(index)];
    pcre2_code *code = moe_regex_compile(pattern, error);
    if (!code)
        return NULL;
    if (!moe_append(&schema->codes, code)) {
        pcre2_code_free(code);
        moe_error_set(error, false, "out of memory");
        return NULL;
    }
    json_object_setn_new_nocheck(schema->code_indices, pattern.text, pattern.length,
                                 json_integer((json_int_t)schema->codes.count - 1));
    return code;
}

bool moe_schema_search(struct moe_schema *schema, struct moe_span pattern, struct moe_span text)
{
    if (schema->gave_up)
        return false;
    const pcre2_code *code = code_of(schema, pattern, &(struct moe_error){0});
    enum moe_search result =
        code ? moe_regex_search(code, text, schema->budget, schema->error) : MOE_GAVE_UP;
    schema->is_out_of_budget = result == MOE_OUT_OF_BUDGET;
    schema->gave_up = result == MOE_GAVE_UP || schema->is_out_of_budget;
    return result == MOE_FOUND;
}

/* ---- Opening ---- */

struct opening {
    struct moe_schema *schema;
    json_t *named;      /* by the URI of each $id and anchor: the subschema */
    json_t *references; /* pairs of a subschema and the whole URI of its $ref */
    json_t *as_given;   /* by address: each visited subschema, before it was rewritten */
    bool proofreads;
    struct moe_arena arena;
    struct moe_error *error;
};

static bool has_its_form(const json_t *value, enum holding holds)
{
    double number = json_number_value(value);
    moe_json_each (name, holds == NAMES ? value : NULL)
        if (!json_is_string(name) || strlen(json_string_value(name)) < json_string_length(name))
            return false;
    switch (holds) {
    case SCHEMA_LIST:
    case LIST:
    case NAMES:
        return json_is_array(value);
    case SCHEMA_MAP:
        return json_is_object(value);
    case COUNT:
        return json_is_number(value) && number >= 0 && number == floor(number);
    case NUMBER:
        return json_is_number(value);
    case TEXT:
        return json_is_string(value);
    case FLAG:
        return json_is_boolean(value);
    default:
        return true;
    }
}

static bool check_pattern(struct opening *opening, struct moe_span pattern)
{
    if (pattern.length > MOE_MOST_PATTERN_BYTES)
        return moe_fail_usage(opening->error, "a pattern may have %d bytes",
                              MOE_MOST_PATTERN_BYTES);
    return code_of(opening->schema, pattern, opening->error) != NULL;
}

static bool check_values(struct opening *opening, json_t *subschema)
{
    const json_t *types = json_object_get(subschema, "type"),
                 *pattern = json_object_get(subschema, "pattern");
    for (size_t i = 0; types && (i == 0 || i < json_array_size(types)); i++) {
        const json_t *name = json_is_array(types) ? json_array_get(types, i) : types;
        if (!type_named(name))
            return moe_fail_usage(opening->error, "\"%.60s\" is not a 'type'",
                                  moe_json_span(name).text);
    }
    if (moe_schema_number(subschema, "multipleOf", 1) <= 0)
        return moe_fail_usage(opening->error, "'multipleOf' must be above 0");
    if (json_object_get(subschema, "$dynamicRef") || json_object_get(subschema, "$recursiveRef"))
        return moe_fail_usage(opening->error, "dynamic references cannot be enforced; use '$ref'");
    moe_json_each_member (key, value, json_object_get(subschema, "patternProperties"))
        if (!check_pattern(opening, moe_span_of(key)))
            return false;
    return !pattern || check_pattern(opening, moe_json_span(pattern));
}

static bool is_keyword(const char *key)
{
    for (int i = 0; i < MOE_COUNT(keywords); i++)
        if (strcmp(key, keywords[i].name) == 0)
            return true;
    return false;
}

/* A key beside the keyword that it resembles is an annotation. A $ref finds definitions under any
 * name. */
static bool check_spelling(json_t *subschema, struct moe_error *error)
{
    moe_json_each_member (key, value, subschema)
        for (int i = is_keyword(key) ? MOE_COUNT(keywords) : 0; i < MOE_COUNT(keywords); i++) {
            const struct keyword *it = &keywords[i];
            bool defines = it->asserts_nothing && it->holds == SCHEMA_MAP;
            if (!defines && !json_object_get(subschema, it->name) &&
                moe_is_misspelling(key, it->name))
                return moe_fail_usage(error,
                                      "'%s' is not a keyword; write '%s', or 'x-%s' for an "
                                      "annotation",
                                      key, it->name, key);
        }
    return true;
}

static bool check_unwrapped(const json_t *root, struct moe_error *error)
{
    static const char *const wrappers[] = {"schema", "json_schema", "parameters", "input_schema"};
    for (int i = 0; i < MOE_COUNT(keywords); i++)
        if (json_object_get(root, keywords[i].name))
            return true;
    for (int i = 0; i < MOE_COUNT(wrappers); i++)
        if (json_object_get(root, wrappers[i]))
            return moe_fail_usage(error,
                                  "the schema has no keyword, so any value would fit; "
                                  "write only what its '%s' holds",
                                  wrappers[i]);
    return true;
}

/* The whole URI of a reference, as RFC 3986 has it but for dot segments. `base` has no fragment. */
static const char *resolve(struct opening *opening, const char *base, const char *reference)
{
    const char *host = strstr(base, "//"), *last = strrchr(base, '/');
    size_t kept = last ? last + 1 - base : 0;
    if (*reference == '#' || !*reference)
        kept = strlen(base);
    else if (reference[strcspn(reference, ":/#")] == ':')
        kept = 0;
    else if (*reference == '/')
        kept = host ? host + 2 + strcspn(host + 2, "/") - base : 0;
    reference += strncmp(reference, "./", 2) == 0 ? 2 : 0;
    return moe_arena_format(&opening->arena, opening->error, "%.*s%s", (int)kept, base, reference);
}

/* Notes the names and the reference of a subschema. Returns the base URI within it. */
static const char *note_uris(struct opening *opening, json_t *subschema, const char *base)
{
    const char *id = json_string_value(json_object_get(subschema, "$id")),
               *anchor = json_string_value(json_object_get(subschema, "$anchor")),
               *reference = json_string_value(json_object_get(subschema, "$ref"));
    if (id) {
        if (!(id = resolve(opening, base, id)) ||
            !(base = moe_arena_text(&opening->arena, id, strcspn(id, "#"), opening->error)))
            return NULL;
        if (strlen(id) > MOST_ID_BYTES) {
            moe_error_set(opening->error, true, "an '$id' may have %d bytes", MOST_ID_BYTES);
            return NULL;
        }
        json_object_set_nocheck(opening->named, strlen(id) > strlen(base) + 1 ? id : base,
                                subschema);
    }
    if (anchor)
        json_object_set_nocheck(
            opening->named,
            moe_arena_format(&opening->arena, opening->error, "%s#%s", base, anchor), subschema);
    if (reference &&
        json_array_append_new(opening->references,
                              json_pack("[Os]", subschema, resolve(opening, base, reference)))) {
        moe_error_set(opening->error, false, "out of memory");
        return NULL;
    }
    return base;
}

static bool visit(struct opening *opening, json_t *subschema, const char *base, int depth);

static bool visit_keyword(struct opening *opening, const struct keyword *keyword, json_t *value,
                          const char *base, int depth)
{
    struct moe_error *error = opening->error;
    if (!has_its_form(value, keyword->holds))
        return moe_fail_usage(error, "'%s' must be %s", keyword->name,
                              descriptions[keyword->holds]);
    if (keyword->holds == SCHEMA)
        return visit(opening, value, base, depth) || moe_fail_in(error, "%s", keyword->name);
    for (size_t i = 0; keyword->holds == SCHEMA_LIST && i < json_array_size(value); i++)
        if (!visit(opening, json_array_get(value, i), base, depth))
            return moe_fail_in(error, "%s[%zu]", keyword->name, i);
    moe_json_each_member (name, member, keyword->holds == SCHEMA_MAP ? value : NULL)
        if (!visit(opening, member, base, depth))
            return moe_fail_in(error, "%s.%.60s", keyword->name, name);
    return true;
}

static bool visit(struct opening *opening, json_t *subschema, const char *base, int depth)
{
    struct moe_error *error = opening->error;
    if (json_is_boolean(subschema) || get_by_address(opening->as_given, subschema))
        return true;
    if (!json_is_object(subschema))
        return moe_fail_usage(error, "a schema must be an object, true or false");
    if (depth > MOST_DEPTH)
        return moe_fail_usage(error, "schemas may nest %d deep", MOST_DEPTH);
    json_t *given = json_copy(subschema);
    bool ok = set_by_address(opening->as_given, subschema, given, error) &&
              (moe_schema_modernize(subschema) || moe_fail(error, "out of memory")) &&
              (!opening->proofreads || check_spelling(subschema, error)) &&
              (base = note_uris(opening, subschema, base));
    json_decref(given);
    for (int i = 0; ok && i < MOE_COUNT(keywords); i++) {
        json_t *value = json_object_get(subschema, keywords[i].name);
        ok = !value || visit_keyword(opening, &keywords[i], value, base, depth + 1);
    }
    return ok && check_values(opening, subschema);
}

json_t *moe_pointer_step(const json_t *from, const char **pointer)
{
    struct moe_bytes key = {0};
    const char *at = *pointer + 1;
    for (; *at && *at != '/'; at++) {
        char byte = *at;
        if (byte == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            byte = (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
            at += 2;
        } else if (byte == '~' && (at[1] == '0' || at[1] == '1')) {
            byte = *++at == '0' ? '~' : '/';
        }
        moe_bytes_add(&key, moe_span_at(&byte, 1));
    }
    *pointer = at;
    const char *name = moe_bytes_span(&key).text;
    json_t *found = json_is_array(from) && isdigit((unsigned char)*name)
                        ? json_array_get(from, strtoul(name, NULL, 10))
                        : json_object_get(from, name);
    free(key.data);
    return key.failed ? NULL : found;
}

/* A target may lie where no keyword leads, as in OpenAPI's "#/components/schemas/x". */
static bool follow(struct opening *opening, const json_t *subschema, const char *uri)
{
    size_t length = strcspn(uri, "#");
    const char *base = moe_arena_text(&opening->arena, uri, length, opening->error),
               *pointer = uri + length + (uri[length] == '#');
    json_t *target = json_object_get(opening->named, *pointer && *pointer != '/' ? uri : base);
    while (target && *pointer == '/') {
        const json_t *given = get_by_address(opening->as_given, target);
        target = moe_pointer_step(given ? given : target, &pointer);
    }
    if (!target)
        return base && moe_fail_usage(opening->error,
                                      "the '$ref' \"%.100s\" leads to nothing in this schema", uri);
    return (visit(opening, target, base, 1) || moe_fail_in(opening->error, "%.100s", uri)) &&
           set_by_address(opening->schema->targets, subschema, target, opening->error);
}

/* References may form a loop only if it descends into the value. `cleared` holds the subschemas
 * from which no other loop is reached. */
static bool check_loops(struct opening *opening, json_t *subschema, json_t *cleared, int hops)
{
    if (!json_is_object(subschema) || get_by_address(cleared, subschema))
        return true;
    if (hops > MOST_HOPS)
        return moe_fail_usage(opening->error, "a '$ref' leads back to itself");
    bool ok =
        check_loops(opening, moe_schema_target(opening->schema, subschema), cleared, hops + 1);
    for (const struct keyword *it = keywords; it < keywords + MOE_COUNT(keywords); it++) {
        json_t *value = it->in_place ? json_object_get(subschema, it->name) : NULL;
        ok = ok && (it->holds != SCHEMA || check_loops(opening, value, cleared, hops + 1));
        moe_json_each (item, value)
            ok = ok && check_loops(opening, item, cleared, hops + 1);
        moe_json_each_member (name, member, it->holds == SCHEMA_MAP ? value : NULL)
            ok = ok && check_loops(opening, member, cleared, hops + 1);
    }
    return ok && set_by_address(cleared, subschema, json_true(), opening->error);
}

static bool link_references(struct opening *opening)
{
    bool ok = true;
    moe_json_each (pair, opening->references) /* `follow` may add more */
        ok = ok &&
             follow(opening, json_array_get(pair, 0), json_string_value(json_array_get(pair, 1)));
    json_t *cleared = json_object();
    moe_json_each (pair, opening->references)
        ok = ok && check_loops(opening, json_array_get(pair, 0), cleared, 0);
    json_decref(cleared);
    return ok;
}

static bool open_schema(struct moe_schema *schema, const json_t *given, bool proofreads,
                        struct moe_budget *budget, struct moe_error *error)
{
    *schema = (struct moe_schema){0};
    size_t bytes = json_dumpb(given, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY);
    if (bytes > MOST_BYTES)
        return moe_fail_usage(error, "a schema may have %d bytes, and this has %zu", MOST_BYTES,
                              bytes);
    json_t *digits = json_array();
    *schema = (struct moe_schema){.root = moe_json_round(json_deep_copy(given), digits),
                                  .large_integers = digits,
                                  .targets = json_object(),
                                  .code_indices = json_object(),
                                  .budget = budget,
                                  .error = error};
    struct opening opening = {.schema = schema,
                              .named = json_pack("{sO}", "", schema->root),
                              .references = json_array(),
                              .as_given = json_object(),
                              .proofreads = proofreads,
                              .error = error};
    bool ok = (opening.named || moe_fail(error, "out of memory")) &&
              visit(&opening, schema->root, "", 1) && link_references(&opening);
    json_decref(opening.named);
    json_decref(opening.references);
    json_decref(opening.as_given);
    moe_arena_free(&opening.arena);
    return ok;
}

bool moe_schema_open(struct moe_schema *schema, const json_t *given, struct moe_budget *budget,
                     struct moe_error *error)
{
    return open_schema(schema, given, false, budget, error);
}

bool moe_schema_proofread(const json_t *given, struct moe_budget *budget, struct moe_error *error)
{
    struct moe_schema schema;
    bool ok =
        open_schema(&schema, given, true, budget, error) && check_unwrapped(schema.root, error);
    moe_schema_close(&schema);
    return ok;
}

void moe_schema_close(struct moe_schema *schema)
{
    json_decref(schema->root);
    json_decref(schema->large_integers);
    json_decref(schema->targets);
    json_decref(schema->code_indices);
    for (size_t i = 0; i < schema->codes.count; i++)
        pcre2_code_free(schema->codes.items[i]);
    free(schema->codes.items);
}
