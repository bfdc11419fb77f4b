/* Gives a model's parser and grammar a reply that the model did not write: replay MODEL.
 *
 * Each line of standard input is a JSON object with the text of a `conversation`, and gets a line.
 * Without a `reply`, that holds the conversation's tokens and the model's stop tokens. With the
 * tokens of a `prompt` and a `reply`, it holds the parser's items; and, if `grammar` is "required"
 * or "auto", how many tokens that allowed. A `schema` is the text of the answer's. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "moe_sched.h"

static struct moe_error error;

static struct moe_tokens tokens_of(const json_t *list)
{
    struct moe_tokens tokens = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!moe_tokens_add(&tokens, (int32_t)json_integer_value(json_array_get(list, i)), &error))
            abort();
    return tokens;
}

static json_t *render(struct moe_model *model, const struct moe_conversation *conversation)
{
    struct moe_tokens tokens = {0};
    bool ok = moe_encode_conversation(model, conversation, &tokens, &error);
    json_t *ids = json_array(), *stops = json_array();
    for (size_t i = 0; i < tokens.count; i++)
        json_array_append_new(ids, json_integer(tokens.ids[i]));
    for (int32_t token = 0; token < moe_model_info(model)->vocabulary; token++)
        if (moe_model_stops_at(model, token))
            json_array_append_new(stops, json_integer(token));
    free(tokens.ids);
    return json_pack("{so so ss?}", "tokens", ids, "stops", stops, "error",
                     ok ? NULL : error.message);
}

static void take_items(struct moe_parser *parser, json_t *items)
{
    static const char *const kinds[] = {"answer", "reasoning", "call"};
    for (const struct moe_item *item; (item = moe_parser_next(parser));)
        json_array_append_new(items, json_pack("[s s% s? s?]", kinds[item->kind], item->text,
                                               item->length, item->name, item->id));
}

struct replay {
    struct moe_model *model;
    const struct moe_conversation *conversation;
    struct moe_tokens prompt, reply;
    struct moe_sampler *sampler;
};

/* As an engine does, it ends the reply at a stop token. */
static bool parse(const struct replay *replay, bool cut, json_t *items)
{
    const struct moe_vocab *vocab = moe_model_vocab(replay->model, &error);
    struct moe_parser *parser = moe_parser_new(replay->model, replay->conversation, &replay->prompt,
                                               replay->sampler, &error);
    bool ok = parser != NULL;
    for (size_t i = 0; ok && i < replay->reply.count; i++) {
        if (moe_model_stops_at(replay->model, replay->reply.ids[i]))
            break;
        ok = moe_parser_feed(parser, moe_decode(vocab, replay->reply.ids[i]), &error);
        take_items(parser, items);
    }
    ok = ok && moe_parser_finish(parser, cut, &error);
    if (ok)
        take_items(parser, items);
    moe_parser_close(parser);
    return ok;
}

/* Each token in turn is the likeliest, so a greedy sampler takes it unless it is masked. */
static bool constrain(const struct replay *replay, const struct moe_constraint *constraint,
                      size_t *allowed)
{
    int count = moe_model_info(replay->model)->vocabulary;
    struct moe_grammar *grammar =
        moe_grammar_new(replay->model, replay->conversation, &replay->prompt, constraint, &error);
    float *logits = calloc(count, sizeof *logits);
    bool ok = logits && grammar && moe_sampler_set_grammar(replay->sampler, grammar, &error);
    for (; ok && *allowed < replay->reply.count; ++*allowed) {
        int32_t token = replay->reply.ids[*allowed];
        logits[token] = 1;
        if (moe_sample(replay->sampler, logits) != token)
            break;
        logits[token] = 0;
    }
    free(logits);
    moe_grammar_close(grammar);
    return ok;
}

static json_t *answer(struct moe_model *model, const struct moe_conversation *conversation,
                      const json_t *request)
{
    if (!json_object_get(request, "reply"))
        return render(model, conversation);
    const struct replay replay = {.model = model,
                                  .conversation = conversation,
                                  .prompt = tokens_of(json_object_get(request, "prompt")),
                                  .reply = tokens_of(json_object_get(request, "reply")),
                                  .sampler =
                                      moe_sampler_open(&(struct moe_sampling){.top_p = 1},
                                                       moe_model_info(model)->vocabulary, &error)};
    const char *grammar = json_string_value(json_object_get(request, "grammar"));
    const json_t *schema = json_object_get(request, "schema");
    const struct moe_constraint constraint = {.schema = json_string_value(schema),
                                              .schema_length = json_string_length(schema),
                                              .requires_call =
                                                  grammar && strcmp(grammar, "required") == 0};
    json_t *items = json_array();
    size_t allowed = 0;
    bool ok = replay.sampler && (!grammar || constrain(&replay, &constraint, &allowed)) &&
              parse(&replay, json_is_true(json_object_get(request, "cut")), items);
    moe_sampler_close(replay.sampler);
    free(replay.prompt.ids);
    free(replay.reply.ids);
    return json_pack("{so si ss?}", "items", items, "allowed", (int)allowed, "error",
                     ok ? NULL : error.message);
}

int main(int argc, char **argv)
{
    struct moe_model *model =
        argc == 2 ? moe_model_open(&(struct moe_model_options){.path = argv[1]}, &error) : NULL;
    if (!model || !moe_model_vocab(model, &error))
        return fprintf(stderr, "%s\n", error.message) != 0;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        json_t *request = json_loads(line, 0, NULL),
               *text = json_object_get(request, "conversation");
        struct moe_conversation *conversation =
            moe_conversation_new(json_string_value(text), json_string_length(text), &error);
        json_t *result = conversation ? answer(model, conversation, request)
                                      : json_pack("{ss}", "error", error.message);
        json_dumpf(result, stdout, JSON_COMPACT);
        putchar('\n');
        fflush(stdout);
        json_decref(result);
        json_decref(request);
        moe_conversation_close(conversation);
    }
    free(line);
    moe_model_close(model);
    return 0;
}
