/* A model's text: its vocabulary, the graph's pre-tokenizer and chat format, and the tokens that
 * shape a reply. */
#include <string.h>

#include "engine/graph.h"
#include "engine/model.h"
#include "text/chat/format.h"
#include "text/vocab.h"

static struct moe_vocab *read_vocab(const struct moe_file *file, const struct moe_graph *graph,
                                    struct moe_error *error)
{
    return moe_vocab_read(file, graph && graph->splitter ? graph->splitter->text : "gpt-2", error);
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

static const struct moe_chat *choose_chat(const struct moe_model *model)
{
    const struct moe_graph *graph = &model->graph;
    const char *template = moe_file_text(model->file, "tokenizer.chat_template");
    const struct moe_chat *chat =
        template ? moe_chat_recognize(graph->chats, graph->chat_count, template) : graph->chats;
    struct moe_span mark = moe_chat_mark(graph->chats);
    if (!chat)
        moe_warn(
            "the chat template of %s has no '%.*s', so the graph's chat format may not suit it",
            model->file->path, (int)mark.length, mark.text);
    return chat ? chat : graph->chats;
}

bool moe_encode_chat(struct moe_model *model, const struct moe_message *messages, size_t count,
                     struct moe_tokens *tokens, struct moe_error *error)
{
    if (!model->graph.chat_count)
        return moe_fail(error, "%s has no chat format", model->graph.path);
    for (size_t i = 0; i < count; i++)
        if ((unsigned)messages[i].role >= MOE_ROLE_COUNT)
            return moe_fail_usage(error, "the role of message %zu is none of its enum's values", i);
    if (!moe_model_vocab(model, error))
        return false;
    if (!model->chat)
        model->chat = choose_chat(model);
    return moe_chat_encode(model->chat, model->vocab, messages, count, tokens, error);
}

/* A file may call the token that closes a channel its EOT. */
bool moe_model_stops_at(const struct moe_model *model, int32_t token)
{
    if (!model->vocab)
        return false;
    struct moe_span text = moe_decode(model->vocab, token);
    return moe_yaml_holds(model->graph.stop, text) ||
           ((token == model->vocab->eos || token == model->vocab->eot) &&
            !moe_yaml_holds(model->graph.channels.close, text));
}

enum moe_reply_part moe_read_reply(const struct moe_model *model, struct moe_reply *reply,
                                   int32_t token)
{
    const struct moe_channels *channels = &model->graph.channels;
    struct moe_span text = model->vocab ? moe_decode(model->vocab, token) : (struct moe_span){""};
    if (text.markup && moe_yaml_holds(channels->body, text)) {
        bool for_user = !*reply->header || strstr(reply->header, channels->answer->text);
        *reply = (struct moe_reply){for_user ? MOE_REPLY_ANSWER : MOE_REPLY_REASONING};
    } else if (text.markup &&
               (moe_yaml_holds(channels->open, text) || moe_yaml_holds(channels->close, text))) {
        *reply = (struct moe_reply){MOE_REPLY_MARKUP};
    } else if (!text.markup && reply->part == MOE_REPLY_MARKUP) {
        size_t used = strlen(reply->header);
        snprintf(reply->header + used, sizeof reply->header - used, "%.*s", (int)text.length,
                 text.text);
    }
    return text.markup ? MOE_REPLY_MARKUP : reply->part;
}
