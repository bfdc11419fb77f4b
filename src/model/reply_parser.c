/* Sets up the parser of a model's reply, and the sampler's bar on tool calls. */
#include "model/model.h"
#include "text/chat/parser.h"
#include "text/sampler/sampler.h"

bool moe_prompt_ends_with(const struct moe_model *model, const struct moe_tokens *prompt,
                          const struct moe_yaml *markup)
{
    struct moe_span tag = moe_span_of(markup ? markup->text : NULL), text = {.text = ""};
    size_t unmatched = tag.length;
    for (size_t next = prompt->count; unmatched > 0 && (text.length > 0 || next > 0);) {
        if (text.length == 0)
            text = moe_decode(model->vocab, prompt->ids[--next]);
        else if (unmatched == tag.length && moe_is_space(text.text[text.length - 1]))
            text.length--;
        else if (text.text[--text.length] != tag.text[--unmatched])
            return false;
    }
    return markup && unmatched == 0;
}

bool moe_begins_in_reasoning(const struct moe_model *model,
                             const struct moe_conversation *conversation,
                             const struct moe_tokens *prompt)
{
    enum moe_continued part = moe_continued_part(conversation, &model->syntax);
    return part == MOE_CONTINUED_REASONING ||
           (part != MOE_CONTINUED_ANSWER &&
            moe_prompt_ends_with(model, prompt, model->syntax.reasoning_open));
}

bool moe_sampler_bar_calls(struct moe_sampler *sampler, const struct moe_model *model,
                           const struct moe_conversation *conversation, struct moe_error *error)
{
    return !conversation || !conversation->barred_tools || !model->vocab ||
           moe_sampler_bar_syntax(sampler, &model->syntax, model->vocab, conversation->barred_tools,
                                  error);
}

struct moe_parser *moe_model_parser(const struct moe_model *model,
                                    const struct moe_conversation *conversation,
                                    const struct moe_tokens *prompt,
                                    const struct moe_sampler *sampler, bool only_follows,
                                    struct moe_error *error)
{
    struct moe_parser_setup setup = {.stops = moe_sampler_stops(sampler),
                                     .checks = moe_sampler_checks(sampler),
                                     .only_follows = only_follows};
    if (!conversation || !prompt || !model->vocab)
        return moe_parser_open(&setup, error);
    if (conversation->tools && !model->syntax.calls.open && !model->syntax.call_header) {
        moe_error_set(error, true,
                      "the chat template shows no known syntax for tool calls, so they could not "
                      "be read; leave out the tools, or use another template");
        return NULL;
    }
    enum moe_continued part = moe_continued_part(conversation, &model->syntax);
    setup.syntax = &model->syntax;
    setup.vocab = model->vocab;
    setup.tools = conversation->tools;
    setup.in_reasoning = moe_begins_in_reasoning(model, conversation, prompt);
    setup.seed = moe_hash(MOE_HASH_START, prompt->ids, prompt->count * sizeof *prompt->ids);
    setup.continued = part == MOE_CONTINUED_REASONING || part == MOE_CONTINUED_ANSWER;
    return moe_parser_open(&setup, error);
}

struct moe_parser *moe_parser_new(const struct moe_model *model,
                                  const struct moe_conversation *conversation,
                                  const struct moe_tokens *prompt,
                                  const struct moe_sampler *sampler, struct moe_error *error)
{
    return moe_model_parser(model, conversation, prompt, sampler, false, error);
}
