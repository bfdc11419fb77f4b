#include "text/chat/arguments.h"

#include <math.h>

#include "base/arith.h"
#include "base/json.h"
#include "text/chat/literal.h"
#include "text/schema/schema.h"

/* References may loop, or fan out without end. Past these limits a schema says nothing. */
enum { MOST_DEPTH = 64, MOST_STEPS = 4096, MEMBERS_A_STEP = 1024 };
static const double most_seconds_of_patterns = 0.1;

/* What a schema says of a value. Of several that all apply, the greatest holds. */
enum verdict { SAYS_NOTHING, ALLOWS_ANY, ALLOWS, FORBIDS };

struct question {
    const json_t *root;
    struct moe_span key;
    const json_t *value; /* NULL asks only whether `properties` has the key */
    bool of_type_only;   /* then the members of an enum stand for their types */
    int steps;
    struct moe_budget budget;
};

static enum verdict both(enum verdict a, enum verdict b)
{
    return a > b ? a : b;
}

static enum verdict either(enum verdict a, enum verdict b)
{
    if (a == SAYS_NOTHING || b == SAYS_NOTHING)
        return both(a, b);
    return a == FORBIDS ? b : b == FORBIDS ? a : both(a, b);
}

/* ---- What one schema says by itself ---- */

static const char *type_of(const json_t *value)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "object",  [JSON_ARRAY] = "array", [JSON_STRING] = "string",
        [JSON_INTEGER] = "number", [JSON_REAL] = "number", [JSON_TRUE] = "boolean",
        [JSON_FALSE] = "boolean",  [JSON_NULL] = "null",
    };
    return names[json_typeof(value)];
}

/* Tools also use names that JSON Schema lacks, such as "str", "int" and "dict". */
static bool has_type(const json_t *value, const json_t *type)
{
    static const char *const names[][2] = {
        {"str", "string"},   {"text", "string"},  {"int", "number"}, {"num", "number"},
        {"float", "number"}, {"bool", "boolean"}, {"arr", "array"},  {"list", "array"},
        {"obj", "object"},   {"dict", "object"},  {"null", "null"},
    };
    moe_json_each (listed, type)
        if (has_type(value, listed))
            return true;
    const char *name = json_string_value(type);
    for (int i = 0; name && i < MOE_COUNT(names); i++)
        if (strncasecmp(name, names[i][0], strlen(names[i][0])) == 0)
            return strcmp(type_of(value), names[i][1]) == 0 &&
                   (strcmp(names[i][0], "int") != 0 || fmod(json_number_value(value), 1) == 0);
    return name && !json_is_string(value);
}

static bool is_member(const struct question *question, const json_t *member)
{
    const json_t *value = question->value;
    if (question->of_type_only)
        return strcmp(type_of(value), type_of(member)) == 0;
    return json_is_number(value) && json_is_number(member)
               ? json_number_value(value) == json_number_value(member)
               : json_equal(value, member);
}

static bool is_out_of_range(const json_t *value, const json_t *schema)
{
    const json_t *least = json_object_get(schema, "minimum"),
                 *most = json_object_get(schema, "maximum");
    return json_is_number(value) &&
           ((json_is_number(least) && json_number_value(value) < json_number_value(least)) ||
            (json_is_number(most) && json_number_value(value) > json_number_value(most)));
}

static enum verdict of_value(struct question *question, const json_t *schema)
{
    const json_t *type = json_object_get(schema, "type"), *only = json_object_get(schema, "const"),
                 *members = json_object_get(schema, "enum");
    question->steps += (int)(json_array_size(members) / MEMBERS_A_STEP);
    bool is_listed = !json_is_array(members);
    for (size_t i = 0; !is_listed && i < json_array_size(members); i++)
        is_listed = is_member(question, json_array_get(members, i));
    if (json_is_false(schema) || !is_listed || (only && !is_member(question, only)) ||
        (type && !has_type(question->value, type)) ||
        (!question->of_type_only && is_out_of_range(question->value, schema)))
        return FORBIDS;
    return type || only || members ? ALLOWS : ALLOWS_ANY;
}

static bool key_matches(struct question *question, struct moe_span pattern)
{
    struct moe_error unused;
    pcre2_code *code =
        pattern.length <= MOE_MOST_PATTERN_BYTES ? moe_regex_compile(pattern, &unused) : NULL;
    enum moe_search result =
        code ? moe_regex_search(code, question->key, &question->budget, &unused) : MOE_NOT_FOUND;
    pcre2_code_free(code);
    question->steps += result == MOE_OUT_OF_BUDGET ? MOST_STEPS : 0;
    return result == MOE_FOUND;
}

static enum verdict judge(struct question *question, const json_t *schema, bool is_of_object,
                          int depth);

static enum verdict of_object(struct question *question, const json_t *schema, int depth)
{
    const json_t *property = json_object_getn(json_object_get(schema, "properties"),
                                              question->key.text, question->key.length);
    if (!question->value)
        return property ? ALLOWS : SAYS_NOTHING;
    enum verdict verdict = judge(question, property, false, depth);
    moe_json_each_member (pattern, own, json_object_get(schema, "patternProperties")) {
        if (question->steps++ > MOST_STEPS)
            break;
        if (key_matches(question, moe_span_of(pattern)))
            verdict = both(verdict, judge(question, own, false, depth));
    }
    const json_t *others = json_object_get(schema, "additionalProperties");
    return verdict != SAYS_NOTHING || json_is_false(others) ? verdict
                                                            : judge(question, others, false, depth);
}

/* ---- What a schema says with all that it refers to ---- */

/* What a $ref within the schema points to, or NULL. */
static const json_t *referent(const json_t *root, const json_t *reference)
{
    const char *at = json_string_value(reference);
    const json_t *node = at && *at++ == '#' ? root : NULL;
    while (node && *at == '/')
        node = moe_pointer_step(node, &at);
    return node && !*at ? node : NULL;
}

/* `is_of_object` says that the schema is of all the arguments, and not of the one value. */
static enum verdict judge(struct question *question, const json_t *schema, bool is_of_object,
                          int depth)
{
    if (!schema || depth++ > MOST_DEPTH || question->steps++ > MOST_STEPS)
        return SAYS_NOTHING;
    if (!is_of_object && json_is_null(question->value) &&
        json_is_true(json_object_get(schema, "nullable")))
        return ALLOWS;
    enum verdict verdict =
        is_of_object ? of_object(question, schema, depth) : of_value(question, schema);
    const json_t *target = referent(question->root, json_object_get(schema, "$ref"));
    verdict = both(verdict, judge(question, target, is_of_object, depth));
    static const char *const lists[] = {"allOf", "anyOf", "oneOf"};
    for (int i = 0; i < MOE_COUNT(lists); i++) {
        const json_t *list = json_object_get(schema, lists[i]);
        enum verdict joint = SAYS_NOTHING;
        for (size_t n = 0; n < json_array_size(list) && question->steps <= MOST_STEPS; n++) {
            enum verdict own = judge(question, json_array_get(list, n), is_of_object, depth);
            joint = i == 0 ? both(joint, own) : either(joint, own);
        }
        verdict = both(verdict, joint);
    }
    return verdict;
}

static enum verdict ask(struct question question)
{
    question.budget =
        (struct moe_budget){.work = "to type an argument", .seconds = most_seconds_of_patterns};
    return judge(&question, question.root, true, 0);
}

bool moe_declares_argument(const json_t *parameters, struct moe_span key)
{
    return ask((struct question){.root = parameters, .key = key}) == ALLOWS;
}

/* ---- Choosing a reading ---- */

/* Whether the text is JSON, or a word of Python's as templates print it. */
static bool is_exact(struct moe_span text, struct moe_span json)
{
    static const char *const words[] = {"True", "False", "None"};
    for (int i = 0; i < MOE_COUNT(words); i++)
        if (moe_span_equals(text, moe_span_of(words[i])))
            return true;
    return moe_span_equals(text, json);
}

enum reading { AS_IT_IS, TRIMMED, AS_LITERAL };

static enum verdict ask_of_string(struct question question, struct moe_span text)
{
    json_t *string = json_stringn_nocheck(text.text, text.length);
    question.value = string;
    enum verdict verdict = string ? ask(question) : SAYS_NOTHING;
    json_decref(string);
    return verdict;
}

/* The first reading that the schema allows; failing that, the first of a type that it allows. Where
 * it allows both a string and the literal, as 7 for either, the literal comes first, as in the
 * makers' parsers. `question.value` is the literal, or NULL if the text is none. */
static enum reading choose(struct question question, struct moe_span text, bool is_exact)
{
    enum verdict literal = question.value ? ask(question) : FORBIDS;
    bool fits = literal == ALLOWS || literal == ALLOWS_ANY;
    if (fits && is_exact && !json_is_string(question.value))
        return AS_LITERAL;
    if (ask_of_string(question, text) != FORBIDS)
        return AS_IT_IS;
    if (ask_of_string(question, moe_span_trim(text)) != FORBIDS)
        return TRIMMED;
    question.of_type_only = true;
    return fits || (question.value && ask_of_string(question, text) == FORBIDS) ? AS_LITERAL
                                                                                : AS_IT_IS;
}

/* The value that all of the text spells, or NULL. `literal` gets it as JSON. */
static json_t *read_whole(struct moe_span text, struct moe_bytes *literal)
{
    struct moe_cursor cursor = {.text = text.text, .end = text.length, .ending = MOE_REPLY_ENDS};
    bool is_read =
        moe_read_literal(&(struct moe_literal_reader){.cursor = &cursor, .json = literal}) &&
        cursor.at == cursor.end;
    return is_read ? moe_load_json(moe_bytes_span(literal)) : NULL;
}

bool moe_is_unquoted_string(const json_t *parameters, struct moe_span key, struct moe_span text)
{
    struct moe_bytes literal = {0};
    json_t *value = read_whole(text, &literal);
    const struct question question = {.root = parameters, .key = key, .value = value};
    bool is_string = value && !json_is_null(value) && ask(question) == FORBIDS &&
                     ask_of_string(question, text) != FORBIDS;
    json_decref(value);
    free(literal.data);
    return is_string;
}

void moe_write_argument(struct moe_bytes *json, const struct moe_argument *argument,
                        const json_t *parameters)
{
    struct moe_span trimmed = moe_span_trim(argument->text);
    struct moe_bytes literal = {0};
    json_t *value = argument->is_string ? NULL : read_whole(trimmed, &literal);
    enum reading reading = value ? AS_LITERAL : AS_IT_IS;
    if (!argument->is_string && !argument->is_literal)
        reading =
            choose((struct question){.root = parameters, .key = argument->key, .value = value},
                   argument->text, is_exact(trimmed, moe_bytes_span(&literal)));
    if (reading == AS_LITERAL)
        moe_bytes_add(json, moe_bytes_span(&literal));
    else
        moe_write_string(json, reading == TRIMMED ? trimmed : argument->text);
    json->failed |= literal.failed;
    json_decref(value);
    free(literal.data);
}
