#include "text/chat/syntax.h"

#include "base/arith.h"
#include "base/data.h"

static bool suits(const struct moe_yaml *entry, const struct moe_template *template)
{
    moe_yaml_each (item, moe_yaml_get(entry, "when"))
        if (!template || !item->value->text || !moe_template_mentions(template, item->value->text))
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
        {"end_of_turn", &syntax->end_of_turn, MOE_YAML_LIST},
        {"reasoning", &reasoning, MOE_YAML_LIST},
        {"channels", &channels, MOE_YAML_LIST},
        {"calls", &calls, MOE_YAML_LIST},
    };
    const struct moe_yaml_field of_reasoning[] = {
        {"when", &when, MOE_YAML_LIST, true},
        {"open", &syntax->reasoning_open, MOE_YAML_SCALAR, true},
        {"close", &syntax->reasoning_close, MOE_YAML_SCALAR, true},
        {"repeats", &syntax->reasoning_repeats},
        {"closes_again", &syntax->closes_again},
        {"stray", &syntax->stray_tags, MOE_YAML_LIST},
    };
    const struct moe_yaml_field of_channels[] = {
        {"when", &when, MOE_YAML_LIST, true},
        {"open", &syntax->channels.open, MOE_YAML_LIST, true},
        {"body", &syntax->channels.body, MOE_YAML_SCALAR, true},
        {"close", &syntax->channels.close, MOE_YAML_SCALAR, true},
        {"answer", &syntax->channels.answer, MOE_YAML_SCALAR, true},
        {"preamble", &syntax->preamble},
        {"recipient", &syntax->recipient},
        {"call", &syntax->call_header},
        {"thought", &syntax->thought, MOE_YAML_LIST},
        {"answer_header", &syntax->answer_header},
        {"form", &syntax->calls.form},
        {"other_form", &syntax->calls.other_form},
    };
    const struct moe_yaml_field of_calls[] = {
        {"when", &when, MOE_YAML_LIST, true},
        {"open", &syntax->calls.open, MOE_YAML_LIST},
        {"close", &syntax->calls.close},
        {"bare", &syntax->calls.bare},
        {"ignore", &syntax->calls.ignore, MOE_YAML_LIST},
        {"value_open", &syntax->calls.value_open},
        {"head", &syntax->calls.head},
        {"tail", &syntax->calls.tail},
        {"loose_tail", &syntax->calls.loose_tail},
        {"argument_open", &syntax->calls.argument_open},
        {"argument_close", &syntax->calls.argument_close},
        {"padded", &syntax->calls.padded},
        {"python", &syntax->calls.python},
        {"quote", &syntax->calls.quote},
        {"form", &syntax->calls.form},
        {"other_form", &syntax->calls.other_form},
        {"before", &syntax->calls.before, MOE_YAML_LIST},
        {"between", &syntax->calls.between},
        {"after", &syntax->calls.after},
        {"argument_form", &syntax->calls.argument_form},
        {"string_form", &syntax->calls.string_form},
        {"separator", &syntax->calls.separator},
    };
    const char *path = moe_data_path("data/replies.yaml", arena, error);
    const struct moe_yaml *table = path ? moe_yaml_load(path, arena, error) : NULL;
    return table && moe_yaml_fields(table, "the file", lists, MOE_COUNT(lists), error) &&
           choose(reasoning, template, of_reasoning, MOE_COUNT(of_reasoning), error) &&
           choose(channels, template, of_channels, MOE_COUNT(of_channels), error) &&
           choose(calls, template, of_calls, MOE_COUNT(of_calls), error);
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
