/* A model's text: its vocabulary, and the graph's splitter, stop tokens and chat format. */
#include <stdlib.h>
#include <string.h>

#include "engine/model.h"
#include "text/vocab.h"

static struct moe_vocab *read_vocab(const struct moe_gguf *file, const struct moe_graph *graph,
                                    struct moe_error *error)
{
    return moe_vocab_read(file, graph && graph->splitter ? graph->splitter->text : "gpt-2", error);
}

struct moe_vocab *moe_vocab_open(const char *path, struct moe_error *error)
{
    struct moe_gguf *file = moe_model_file(path, MOE_GGUF_METADATA, error);
    if (!file)
        return NULL;
    struct moe_arena arena = {0};
    struct moe_graph graph;
    struct moe_error no_graph; /* a vocabulary is of use without one */
    bool has_graph = moe_model_graph(&graph, NULL, file, &arena, &no_graph);
    struct moe_vocab *vocab = read_vocab(file, has_graph ? &graph : NULL, error);
    moe_arena_free(&arena);
    moe_gguf_close(file);
    return vocab;
}

const struct moe_vocab *moe_model_vocab(struct moe_model *model, struct moe_error *error)
{
    if (!model->vocab)
        model->vocab = read_vocab(model->file, &model->graph, error);
    return model->vocab;
}

bool moe_model_stops_at(const struct moe_model *model, int32_t token)
{
    if (!model->vocab)
        return false;
    struct moe_span text = moe_decode(model->vocab, token);
    moe_yaml_each (item, model->graph.stop)
        if (strlen(item->value->text) == text.length &&
            memcmp(item->value->text, text.text, text.length) == 0)
            return true;
    return token == model->vocab->eos || token == model->vocab->eot;
}

/* A turn's markup before its message, or after it. */
static struct moe_span turn_part(const struct moe_graph *graph, enum moe_role role, bool after)
{
    const char *turn = graph->chat[role]->text, *slot = strstr(turn, MOE_CHAT_TEXT);
    const char *rest = slot + strlen(MOE_CHAT_TEXT);
    return after ? (struct moe_span){rest, strlen(rest), true}
                 : (struct moe_span){turn, slot - turn, true};
}

/* The template is not run, but one that lacks the first mark of the graph's turn is another. */
static void warn_of_other_template(const struct moe_model *model)
{
    const char *own = moe_gguf_text(model->file, "tokenizer.chat_template");
    struct moe_span mark = turn_part(&model->graph, MOE_ROLE_USER, false);
    size_t length = strcspn(mark.text, ">]") + 1;
    if (own && length <= mark.length && !memmem(own, strlen(own), mark.text, length))
        moe_warn(
            "the chat template of %s has no '%.*s', so the graph's chat format may not suit it",
            model->file->path, (int)length, mark.text);
}

bool moe_encode_chat(struct moe_model *model, const struct moe_message *messages, size_t count,
                     struct moe_tokens *tokens, struct moe_error *error)
{
    const struct moe_graph *graph = &model->graph;
    if (!graph->chat[MOE_ROLE_USER])
        return moe_fail(error, "%s has no chat format", graph->path);
    const struct moe_vocab *vocab = moe_model_vocab(model, error);
    struct moe_span *spans = vocab ? moe_calloc(3 * count + 1, sizeof *spans, error) : NULL;
    if (!spans)
        return false;
    if (tokens->count == 0)
        warn_of_other_template(model);
    for (size_t i = 0; i < count; i++) {
        spans[3 * i] = turn_part(graph, messages[i].role, false);
        spans[3 * i + 1] = (struct moe_span){messages[i].text, messages[i].length};
        spans[3 * i + 2] = turn_part(graph, messages[i].role, true);
    }
    spans[3 * count] = turn_part(graph, MOE_ROLE_ASSISTANT, false);
    bool ok = moe_encode(vocab, spans, 3 * count + 1, tokens, error);
    free(spans);
    return ok;
}
