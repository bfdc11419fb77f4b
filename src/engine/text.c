/* A model's vocabulary, and the tokens that shape a reply. */
#include <string.h>

#include "engine/graph.h"
#include "engine/model.h"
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
