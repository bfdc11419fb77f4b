#include "text/grammar/reply_grammar.h"

#include "base/arith.h"
#include "text/grammar/value_grammar.h"
#include "text/schema/schema.h"
#include "text/tokenizer/vocab.h"

/* Of the EBNF for all of a reply's values. XGrammar takes some twenty times as much memory. */
enum { MOST_GRAMMAR_BYTES = 4 << 20 };

/* An element that cannot be made is NULL, and makes all that holds it NULL. */
struct builder {
    const struct moe_reply_shape *shape;
    const struct moe_call_syntax *calls;
    struct moe_budget *budget;
    json_t *checks;          /* the schemas that have been enforced */
    size_t *grammar_bytes;   /* so far */
    struct moe_error *error; /* its message stays empty if only memory ran out */
};

/* The markup as a JSON string, with MOE_CONTROL_MARK before each control token in it. */
static json_t *marked(const struct builder *builder, struct moe_span markup)
{
    const struct moe_vocab *vocab = builder->shape->vocab;
    struct moe_bytes bytes = {0};
    for (size_t at = 0, length; at < markup.length; at += length) {
        struct moe_span token = moe_decode(vocab, moe_control_token_at(vocab, markup, at));
        length = token.length ? token.length : 1;
        moe_put(&bytes, "%s%.*s", token.length ? MOE_CONTROL_MARK : "", (int)length,
                markup.text + at);
    }
    json_t *string = bytes.failed ? NULL : json_string(moe_bytes_span(&bytes).text);
    free(bytes.data);
    return string;
}

/* ---- XGrammar's formats. Each takes over its arguments. ---- */

static json_t *constant(json_t *string)
{
    return json_pack("{ss so}", "type", "const_string", "value", string);
}

static json_t *literal(const struct builder *builder, const struct moe_yaml *markup)
{
    return constant(marked(builder, moe_syntax_text(markup)));
}

static json_t *regex(const char *pattern)
{
    return json_pack("{ss ss}", "type", "regex", "pattern", pattern);
}

static json_t *sequence(json_t *elements)
{
    return json_pack("{ss so}", "type", "sequence", "elements", elements);
}

static json_t *one_of(json_t *elements)
{
    return json_pack("{ss so}", "type", "or", "elements", elements);
}

static json_t *optional(json_t *content)
{
    return json_pack("{ss so}", "type", "optional", "content", content);
}

static json_t *repeated(json_t *content)
{
    return json_pack("{ss so}", "type", "star", "content", content);
}

static json_t *value_of(const struct builder *builder, const json_t *schema,
                        const struct moe_value_style *style)
{
    if (*builder->error->message)
        return NULL;
    json_t *grammar = moe_value_grammar(schema, style, builder->budget, builder->error);
    if ((*builder->grammar_bytes += json_string_length(grammar)) <= MOST_GRAMMAR_BYTES)
        return json_pack("{ss so}", "type", "grammar", "grammar", grammar);
    json_decref(grammar);
    moe_error_set(builder->error, true, "the enforced schemas are too large together");
    return NULL;
}

/* Any text without a control token, the tag of a call, or `end`, which may be NULL. */
static json_t *free_text(const struct builder *builder, const struct moe_yaml *end)
{
    const struct moe_call_syntax *calls = builder->calls;
    const struct moe_yaml *tags[] = {end, calls->bare ? NULL : calls->open, calls->ignore}, *tag;
    json_t *excluded = json_pack("[s]", MOE_CONTROL_MARK);
    for (int i = 0; i < MOE_COUNT(tags); i++)
        for (int n = 0; (tag = moe_yaml_nth(tags[i], n)); n++)
            excluded = moe_json_with(excluded, marked(builder, moe_syntax_text(tag)));
    return json_pack("{ss so}", "type", "any_text", "excludes", excluded);
}

/* ---- Calls ---- */

/* Templates print some bare values as Python does, and models learn that. */
static json_t *styled_arguments(const struct builder *builder, const json_t *schema)
{
    const struct moe_call_syntax *calls = builder->calls;
    const struct moe_yaml *const forms[] = {calls->quote, calls->argument_form, calls->string_form,
                                            calls->separator};
    json_t *texts = json_array();
    for (int i = 0; i < MOE_COUNT(forms); i++)
        texts = moe_json_with(texts,
                              forms[i] ? marked(builder, moe_syntax_text(forms[i])) : json_null());
    const struct moe_value_style style = {.is_of_call = true,
                                          .quote = json_string_value(json_array_get(texts, 0)),
                                          .argument = json_string_value(json_array_get(texts, 1)),
                                          .string_argument =
                                              json_string_value(json_array_get(texts, 2)),
                                          .between = json_string_value(json_array_get(texts, 3)),
                                          .python = calls->quote || calls->argument_form};
    json_t *value = texts ? value_of(builder, schema, &style) : NULL;
    json_decref(texts);
    return value;
}

/* A call that the model chose to make has any arguments, unless the tool is strict. Only a strict
 * tool is proofread: a client that requires a call may be passing on tools that it cannot mend. */
static json_t *arguments_of(const struct builder *builder, const json_t *function)
{
    const json_t *parameters = json_object_get(function, "parameters");
    bool strict = json_is_true(json_object_get(function, "strict")),
         enforced = builder->shape->requires_call || strict;
    if (strict && json_is_object(parameters) &&
        !moe_schema_proofread(parameters, builder->budget, builder->error))
        return NULL;
    json_t *schema = !enforced                    ? json_object()
                     : json_is_object(parameters) ? json_deep_copy(parameters)
                                                  : json_pack("{s{}}", "properties");
    bool ok = moe_schema_types(schema) & MOE_JSON_OBJECT ||
              moe_fail_usage(builder->error, "their 'type' must be \"object\"");
    ok = ok && json_object_set_new(schema, "type", json_string("object")) == 0 &&
         (!enforced ||
          json_object_set(json_object_get(builder->checks, "calls"),
                          json_string_value(json_object_get(function, "name")), schema) == 0);
    json_t *value = ok ? styled_arguments(builder, schema) : NULL;
    json_decref(schema);
    return value;
}

static bool skip(struct moe_span *text, const char *word)
{
    bool found = moe_span_begins(*text, moe_span_of(word));
    *text = moe_span_from(*text, found ? strlen(word) : 0);
    return found;
}

/* Fills in a stretch of a call's form that has no `$arguments`. */
static json_t *filled(const struct builder *builder, struct moe_span form, json_t *name)
{
    json_t *elements = json_pack("[o]", constant(json_string("")));
    while (elements && form.length > 0) {
        if (skip(&form, "$name")) {
            elements = moe_json_with(elements, constant(json_incref(name)));
        } else if (skip(&form, "$number")) {
            elements = moe_json_with(elements, regex("[0-9]{1,4}"));
        } else if (skip(&form, "$id")) {
            elements = moe_json_with(elements, regex("[a-zA-Z0-9]{9}"));
        } else {
            size_t length = 1 + strcspn(form.text + 1, "$");
            elements =
                moe_json_with(elements, constant(marked(builder, moe_span_at(form.text, length))));
            form = moe_span_from(form, length);
        }
    }
    return sequence(elements);
}

/* What either of the syntax's forms has before the arguments, or after them. */
static json_t *around_arguments(const struct builder *builder, json_t *name, bool after)
{
    const struct moe_yaml *forms[] = {builder->calls->form, builder->calls->other_form};
    json_t *options = json_array();
    for (int i = 0; i < MOE_COUNT(forms) && forms[i]; i++) {
        const char *form = forms[i]->text, *slot = strstr(form, "$arguments");
        struct moe_span head = {.text = form,
                                .length = slot ? (size_t)(slot - form) : strlen(form)},
                        tail = moe_span_of(form + head.length);
        skip(&tail, "$arguments");
        options = moe_json_with(options, filled(builder, after ? tail : head, name));
    }
    return one_of(options);
}

/* Some templates leave a blank line where a call has no tagged arguments. */
static json_t *call_of(const struct builder *builder, const json_t *function)
{
    json_t *name = json_object_get(function, "name");
    json_t *elements =
        json_pack("[oo]", around_arguments(builder, name, false), arguments_of(builder, function));
    if (builder->calls->string_form)
        elements = moe_json_with(elements, regex("\\n?"));
    elements = moe_json_with(elements, around_arguments(builder, name, true));
    if (!elements && *builder->error->message)
        moe_error_prepend(builder->error, "the parameters of '%.80s'", json_string_value(name));
    return sequence(elements);
}

/* The name goes into the reply as it is, so it must need no escape and end no tag. */
static bool is_plain_name(const json_t *name)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    return strspn(json_string_value(name), plain) == json_string_length(name);
}

static json_t *any_call(const struct builder *builder)
{
    const struct moe_reply_shape *shape = builder->shape;
    json_t *calls = json_array();
    for (size_t i = 0; calls && i < json_array_size(shape->tools); i++) {
        const json_t *function = json_object_get(json_array_get(shape->tools, i), "function"),
                     *name = json_object_get(function, "name");
        if (shape->tool && strcmp(shape->tool, json_string_value(name)) != 0)
            continue;
        if (!is_plain_name(name))
            moe_error_set(builder->error, true,
                          "the name of tools[%zu] may have only letters, digits, '_', '-' and '.'",
                          i);
        calls = moe_json_with(calls, is_plain_name(name) ? call_of(builder, function) : NULL);
    }
    return one_of(calls);
}

static json_t *all_calls(const struct builder *builder)
{
    const struct moe_call_syntax *calls = builder->calls;
    json_t *call = any_call(builder), *openings = json_array();
    bool needs_tag = calls->bare && builder->shape->in_answer; /* or the call would be text */
    for (int i = 0; i == 0 || moe_yaml_nth(calls->before, i); i++)
        if (!needs_tag || moe_syntax_text(moe_yaml_nth(calls->before, i)).length > 0)
            openings = moe_json_with(openings, literal(builder, moe_yaml_nth(calls->before, i)));
    json_t *elements = json_pack("[oo]", one_of(openings), call);
    if (elements && calls->between && !builder->shape->tool)
        elements = moe_json_with(
            elements,
            repeated(sequence(json_pack("[oO]", literal(builder, calls->between), call))));
    /* Without this, a newline that ends the turn would force a further call. */
    return sequence(
        moe_json_with(moe_json_with(elements, literal(builder, calls->after)), regex("\\n?")));
}

/* ---- The whole ---- */

static json_t *reasoning(const struct builder *builder)
{
    const struct moe_yaml *open = builder->shape->syntax->thought_open,
                          *close = builder->shape->syntax->thought_close;
    json_t *rest = sequence(json_pack("[oo]", free_text(builder, close), literal(builder, close)));
    return builder->shape->in_reasoning
               ? rest
               : optional(sequence(json_pack("[oo]", literal(builder, open), rest)));
}

static json_t *answer(const struct builder *builder)
{
    const struct moe_reply_shape *shape = builder->shape;
    if (shape->schema && !moe_schema_proofread(shape->schema, builder->budget, builder->error))
        return NULL;
    bool has_header = shape->syntax && !shape->in_answer;
    json_t *elements =
        json_pack("[o]", literal(builder, has_header ? shape->syntax->answer_header : NULL));
    if (shape->schema)
        return sequence(moe_json_with(
            elements, value_of(builder, shape->schema, &(struct moe_value_style){0})));
    if (builder->calls->bare && !shape->in_answer)
        elements = moe_json_with(elements, regex("[^{\\s\\x01]"));
    elements = moe_json_with(elements, free_text(builder, NULL));
    bool call_may_follow = builder->calls->open && !builder->calls->bare;
    return sequence(call_may_follow && elements
                        ? moe_json_with(elements, optional(all_calls(builder)))
                        : elements);
}

static json_t *answer_or_calls(const struct builder *builder)
{
    const struct moe_reply_shape *shape = builder->shape;
    if (shape->requires_call && shape->in_answer) /* whose message ends as one of reasoning does */
        return sequence(json_pack("[oo]", literal(builder, moe_yaml_nth(shape->syntax->thought, 1)),
                                  all_calls(builder)));
    if (shape->requires_call)
        return all_calls(builder);
    json_t *text = answer(builder);
    bool may_call = shape->tools && !shape->in_answer;
    return text && may_call ? one_of(json_pack("[oo]", text, all_calls(builder))) : text;
}

static bool check_tools(const struct moe_reply_shape *shape, struct moe_error *error)
{
    if (shape->requires_call && !shape->tools)
        return moe_fail_usage(error, "a tool call is required, but there are no tools");
    if (shape->tool && !moe_tool_parameters(shape->tools, moe_span_of(shape->tool)))
        return moe_fail_usage(error, "the required tool '%.80s' is not among the tools",
                              shape->tool);
    return !shape->tools || shape->syntax->calls.form ||
           moe_fail_usage(error, "the chat template shows no known syntax for tool calls, so they "
                                 "cannot be constrained");
}

char *moe_reply_grammar(const struct moe_reply_shape *shape, json_t **checks,
                        struct moe_budget *budget, struct moe_error *error)
{
    static const struct moe_call_syntax no_calls;
    if (!check_tools(shape, error))
        return NULL;
    *checks = json_pack("{sO* s{} sb}", "answer", shape->requires_call ? NULL : shape->schema,
                        "calls", "requires_call", shape->requires_call);
    const struct builder builder = {.shape = shape,
                                    .calls = shape->tools ? &shape->syntax->calls : &no_calls,
                                    .budget = budget,
                                    .checks = *checks,
                                    .grammar_bytes = &(size_t){0},
                                    .error = error};
    *error->message = '\0';
    json_t *elements = *checks ? json_array() : NULL;
    if (shape->may_reason || shape->in_reasoning)
        elements = moe_json_with(elements, reasoning(&builder));
    if (!shape->syntax || !shape->syntax->answer_header)
        elements = moe_json_with(elements, regex("[ \\n]{0,2}"));
    json_t *tag = json_pack("{ss so}", "type", "structural_tag", "format",
                            sequence(moe_json_with(elements, answer_or_calls(&builder))));
    char *text = json_dumps(tag, JSON_COMPACT);
    json_decref(tag);
    if (!text && !*error->message)
        moe_error_set(error, false, "out of memory");
    return text;
}
