#include "text/chat/syntax.h"

#include "base/arith.h"
#include "base/data.h"

static bool suits(const struct moe_yaml *entry, const struct moe_template *template)
{
    moe_yaml_each (item, moe_yaml_get(entry, "when"))
        if (!item->value->text || !moe_template_mentions(template, item->value->text))
            return false;
    return true;
}

/* Reads the first entry of a list that suits the template. */
static bool choose(const struct moe_yaml *list, const struct moe_template *template,
                   const struct moe_yaml_field *fields, int count, struct moe_error *error)
{
    moe_yaml_each (item, list)
        if (suits(item->value, template))
            return moe_yaml_fields(item->value, "a syntax", fields, count, error);
    return true;
}

bool moe_syntax_find(struct moe_syntax *syntax, const struct moe_template *template,
                     struct moe_arena *arena, struct moe_error *error)
{
    *syntax = (struct moe_syntax){0};
    const struct moe_yaml *reasoning, *channels, *calls, *when;
    const struct moe_yaml_field lists[] = {
        {.key = "end_of_turn", .value = &syntax->end_of_turn, .type = MOE_YAML_LIST},
        {.key = "reasoning", .value = &reasoning, .type = MOE_YAML_LIST},
        {.key = "channels", .value = &channels, .type = MOE_YAML_LIST},
        {.key = "calls", .value = &calls, .type = MOE_YAML_LIST},
    };
    const struct moe_yaml_field of_reasoning[] = {
        {.key = "when", .value = &when, .type = MOE_YAML_LIST, .required = true},
        {.key = "open", .value = &syntax->reasoning_open, .required = true},
        {.key = "close", .value = &syntax->reasoning_close, .required = true},
        {.key = "repeats", .value = &syntax->reasoning_repeats},
        {.key = "closes_again", .value = &syntax->closes_again},
        {.key = "stray", .value = &syntax->stray_tags, .type = MOE_YAML_LIST},
    };
    const struct moe_yaml_field of_channels[] = {
        {.key = "when", .value = &when, .type = MOE_YAML_LIST, .required = true},
        {.key = "open", .value = &syntax->channels.open, .type = MOE_YAML_LIST, .required = true},
        {.key = "body", .value = &syntax->channels.body, .required = true},
        {.key = "close", .value = &syntax->channels.close, .required = true},
        {.key = "answer", .value = &syntax->channels.answer, .required = true},
        {.key = "preamble", .value = &syntax->preamble},
        {.key = "recipient", .value = &syntax->recipient},
        {.key = "call", .value = &syntax->call_header},
        {.key = "thought", .value = &syntax->thought, .type = MOE_YAML_LIST},
        {.key = "answer_header", .value = &syntax->answer_header},
        {.key = "form", .value = &syntax->calls.form},
        {.key = "other_form", .value = &syntax->calls.other_form},
    };
    const struct moe_yaml_field of_calls[] = {
        {.key = "when", .value = &when, .type = MOE_YAML_LIST, .required = true},
        {.key = "open", .value = &syntax->calls.open, .type = MOE_YAML_LIST},
        {.key = "close", .value = &syntax->calls.close},
        {.key = "bare", .value = &syntax->calls.bare},
        {.key = "ignore", .value = &syntax->calls.ignore, .type = MOE_YAML_LIST},
        {.key = "value_open", .value = &syntax->calls.value_open},
        {.key = "head", .value = &syntax->calls.head},
        {.key = "tail", .value = &syntax->calls.tail},
        {.key = "loose_tail", .value = &syntax->calls.loose_tail},
        {.key = "argument_open", .value = &syntax->calls.argument_open},
        {.key = "argument_close", .value = &syntax->calls.argument_close},
        {.key = "padded", .value = &syntax->calls.padded},
        {.key = "python", .value = &syntax->calls.python},
        {.key = "quote", .value = &syntax->calls.quote},
        {.key = "form", .value = &syntax->calls.form},
        {.key = "other_form", .value = &syntax->calls.other_form},
        {.key = "before", .value = &syntax->calls.before, .type = MOE_YAML_LIST},
        {.key = "between", .value = &syntax->calls.between},
        {.key = "after", .value = &syntax->calls.after},
        {.key = "argument_form", .value = &syntax->calls.argument_form},
        {.key = "string_form", .value = &syntax->calls.string_form},
        {.key = "separator", .value = &syntax->calls.separator},
    };
    const char *path = moe_data_path("data/replies.yaml", arena, error);
    const struct moe_yaml *table = path ? moe_yaml_load(path, arena, error) : NULL;
    bool ok = table && moe_yaml_fields(table, "the file", lists, MOE_COUNT(lists), error) &&
              choose(reasoning, template, of_reasoning, MOE_COUNT(of_reasoning), error) &&
              choose(channels, template, of_channels, MOE_COUNT(of_channels), error) &&
              choose(calls, template, of_calls, MOE_COUNT(of_calls), error);
    const struct moe_yaml *thought = syntax->thought;
    syntax->thought_open = thought ? moe_yaml_nth(thought, 0) : syntax->reasoning_open;
    syntax->thought_close = thought ? moe_yaml_nth(thought, 1) : syntax->reasoning_close;
    return ok;
}

static bool holds(struct moe_span text, const struct moe_yaml *word)
{
    return word && memmem(text.text, text.length, word->text, strlen(word->text));
}

bool moe_is_preamble(const struct moe_syntax *syntax, struct moe_span header)
{
    return holds(header, syntax->preamble) && !holds(header, syntax->recipient);
}

bool moe_is_for_user(const struct moe_syntax *syntax, struct moe_span header)
{
    return header.length == 0 || holds(header, syntax->channels.answer) ||
           moe_is_preamble(syntax, header);
}
