#include "text/schema/checks.h"

#include "text/schema/schema.h"

enum { MOST_SECONDS = 5 }; /* for one value */

static bool check(const json_t *given, struct moe_span text, struct moe_error *error)
{
    json_error_t cause;
    json_t *large_integers = json_array();
    json_t *value = moe_json_round(moe_json_parse(text, JSON_DECODE_ANY, &cause), large_integers);
    bool is_rounded = json_array_size(large_integers) > 0;
    json_decref(large_integers);
    if (!value)
        return moe_fail(error, "it cannot be read as JSON, at byte %d", cause.position);
    struct moe_schema schema;
    struct moe_budget budget = {.work = "to check a value", .seconds = MOST_SECONDS};
    bool ok = moe_schema_open(&schema, given, &budget, error);
    schema.value_is_rounded = is_rounded;
    ok = ok && moe_schema_check(&schema, value, error);
    moe_schema_close(&schema);
    json_decref(value);
    return ok;
}

void moe_checks_begin(struct moe_checks *checks, json_t *schemas)
{
    checks->schemas = json_incref(schemas);
    moe_checks_add_answer(checks, moe_json_span(json_object_get(schemas, "beginning")));
}

void moe_checks_free(struct moe_checks *checks)
{
    json_decref(checks->schemas);
    free(checks->answer.data);
}

void moe_checks_add_answer(struct moe_checks *checks, struct moe_span text)
{
    if (json_object_get(checks->schemas, "answer"))
        moe_bytes_add(&checks->answer, text);
}

bool moe_checks_pass_call(struct moe_checks *checks, const char *name, struct moe_span arguments)
{
    const json_t *schema = json_object_get(json_object_get(checks->schemas, "calls"), name);
    checks->has_calls = true;
    if (*checks->misfit.message)
        return false;
    return !schema || check(schema, arguments, &checks->misfit) ||
           moe_fail_in(&checks->misfit, "the model's call of '%.80s' does not fit its schema",
                       name);
}

bool moe_checks_hold(struct moe_checks *checks, bool is_whole, struct moe_error *error)
{
    const json_t *schema = json_object_get(checks->schemas, "answer");
    if (checks->answer.failed)
        return moe_fail(error, "out of memory");
    if (schema && is_whole && !checks->has_calls && !*checks->misfit.message &&
        !check(schema, moe_bytes_span(&checks->answer), &checks->misfit))
        moe_error_prepend(&checks->misfit, "the model's answer does not fit its schema");
    if (is_whole && !checks->has_calls &&
        json_is_true(json_object_get(checks->schemas, "requires_call")))
        moe_error_set(&checks->misfit, false,
                      "the model's call, which is required, cannot be read");
    if (*checks->misfit.message)
        *error = checks->misfit;
    return !*checks->misfit.message;
}
