/* A model's vocabulary, and the tokens that shape a reply. */
#include <string.h>

#include "model/graph.h"
#include "model/model.h"
#include "text/chat/parser.h"
#include "text/sampler/sampler.h"
#include "text/tokenizer/vocab.h"

static struct moe_vocab *read_vocab(const struct moe_file *file, const struct moe_graph *graph,
                                    struct moe_error *error)
{
    return moe_vocab_read(file, graph && graph->pretokenizer ? graph->pretokenizer->text : NULL,
                          error);
}

struct moe_vocab *moe_vocab_open(const char *path, struct moe_error *error)
{
    struct moe_file *file = moe_model_file(path, MOE_GGUF_METADATA, error);
    if (!file)
        return NULL;
    struct moe_arena arena = {0};
    struct moe_graph graph;
    struct moe_error no_graph; /* a vocabulary is of use without one */
    bool has_graph = moe_model_graph(&graph, NULL, file, &arena, &no_graph);
    struct moe_vocab *vocab = read_vocab(file, has_graph ? &graph : NULL, error);
    moe_arena_free(&arena);
    moe_file_close(file);
    return vocab;
}

const struct moe_vocab *moe_model_vocab(struct moe_model *model, struct moe_error *error)
{
    if (!model->vocab)
        model->vocab = read_vocab(model->file, &model->graph, error);
    return model->vocab;
}

/* Some files give an end of turn another type than control. Such a token may also be a mere word,
 * as </s> is in HTML, so the template must show that it is markup. */
static bool is_listed_end(const struct moe_model *model, struct moe_span text)
{
    moe_yaml_each (item, model->syntax.end_of_turn)
        if (moe_span_equals(text, moe_span_of(item->value->text)))
            return text.markup ||
                   (model->template && moe_template_mentions(model->template, item->value->text));
    return false;
}

static bool ends_turn(const struct moe_model *model, int32_t token, struct moe_span text)
{
    const struct moe_vocab *vocab = model->vocab;
    return token == vocab->eos || token == vocab->eot || token == vocab->eom ||
           (model->template && token + 1 == model->template->turn_end) ||
           is_listed_end(model, text);
}

/* The token that closes a channel ends only one message of a reply, whatever else it is called. */
bool moe_model_stops_at(const struct moe_model *model, int32_t token)
{
    if (!model->vocab || token < 0)
        return false;
    struct moe_span text = moe_decode(model->vocab, token);
    return moe_yaml_holds(model->graph.stop, text) ||
           (ends_turn(model, token, text) && !moe_yaml_holds(model->syntax.channels.close, text));
}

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

static struct moe_parser *open_parser(const struct moe_model *model,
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
    setup = (struct moe_parser_setup){
        .syntax = &model->syntax,
        .vocab = model->vocab,
        .tools = conversation->tools,
        .stops = setup.stops,
        .in_reasoning = moe_begins_in_reasoning(model, conversation, prompt),
        .seed = moe_hash(MOE_HASH_START, prompt->ids, prompt->count * sizeof *prompt->ids),
        .continued = part == MOE_CONTINUED_REASONING || part == MOE_CONTINUED_ANSWER,
        .checks = setup.checks,
        .only_follows = only_follows,
    };
    return moe_parser_open(&setup, error);
}

struct moe_parser *moe_parser_new(const struct moe_model *model,
                                  const struct moe_conversation *conversation,
                                  const struct moe_tokens *prompt,
                                  const struct moe_sampler *sampler, struct moe_error *error)
{
    return open_parser(model, conversation, prompt, sampler, false, error);
}

struct moe_parser *moe_unchecked_parser_new(const struct moe_model *model,
                                            const struct moe_conversation *conversation,
                                            const struct moe_tokens *prompt,
                                            const struct moe_sampler *sampler,
                                            struct moe_error *error)
{
    return open_parser(model, conversation, prompt, sampler, true, error);
}
