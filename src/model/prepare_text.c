/* What a model needs for text: its vocabulary, chat template, reply syntax and stop tokens. */
#include "model/find_graph.h"
#include "model/model.h"
#include "text/tokenizer/vocab.h"

#define TEMPLATE_KEY "tokenizer.chat_template"

/* A graph's own channels come before those that the template suggests. */
static bool find_syntax(struct moe_model *model, struct moe_error *error)
{
    if (!moe_syntax_find(&model->syntax, model->template, &model->arena, error))
        return false;
    if (model->graph.channels.open)
        model->syntax.channels = model->graph.channels;
    return true;
}

/* `name` is NULL if memory has run out. */
static bool use_template(struct moe_model *model, const char *name, struct moe_span source,
                         struct moe_span source_for_tools, struct moe_error *error)
{
    model->template = name ? moe_new(&model->arena, struct moe_template, 1, error) : NULL;
    if (!model->template)
        return false;
    *model->template = (struct moe_template){.name = name,
                                             .source = source,
                                             .source_for_tools = source_for_tools,
                                             .lock = PTHREAD_MUTEX_INITIALIZER};
    model->info.chat = true;
    return find_syntax(model, error);
}

bool moe_model_find_template(struct moe_model *model, struct moe_error *error)
{
    const char *source = moe_file_text(model->file, TEMPLATE_KEY),
               *for_tools = moe_file_text(model->file, TEMPLATE_KEY ".tool_use");
    if (!source)
        return find_syntax(model, error);
    const char *name =
        moe_arena_format(&model->arena, error, "the chat template of %s", model->file->path);
    return use_template(model, name, moe_span_of(source), moe_span_of(for_tools), error);
}

bool moe_model_set_template(struct moe_model *model, const char *name, const char *source,
                            size_t length, struct moe_error *error)
{
    if (model->vocab)
        return moe_fail_usage(error, "a chat template must be set before the model is used");
    name = moe_arena_format(&model->arena, error, "the chat template %s", name);
    source = moe_arena_text(&model->arena, source, length, error);
    return source && use_template(model, name, moe_span_at(source, length), moe_span_of(""), error);
}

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

const struct moe_vocab *moe_model_begin_text(struct moe_model *model, struct moe_error *error)
{
    if (model->vocab)
        return model->vocab;
    if (model->template) /* moe_template_prepare meets any failure again, and keeps it */
        moe_template_start(model->template, &(struct moe_error){0});
    model->vocab = read_vocab(model->file, &model->graph, error);
    if (!model->vocab && model->template)
        moe_template_stop(model->template);
    return model->vocab;
}

bool moe_model_prepare_text(struct moe_model *model, struct moe_error *error)
{
    if (model->text_is_ready)
        return true;
    if (!moe_model_begin_text(model, error))
        return false;
    if (model->template) {
        moe_template_prepare(model->template, model->vocab, &model->syntax);
        if (*model->template->failure.message && moe_interrupted())
            return moe_fail(error, "interrupted");
    }
    model->text_is_ready = true;
    return true;
}

const struct moe_vocab *moe_model_vocab(struct moe_model *model, struct moe_error *error)
{
    return moe_model_prepare_text(model, error) ? model->vocab : NULL;
}

/* Some files give an end of turn another type than control. Such a token may also be a mere word,
 * as </s> is in HTML, so the template must show that it is markup. */
static bool is_listed_end(const struct moe_model *model, struct moe_span text)
{
    moe_yaml_each (item, model->syntax.end_of_turn)
        if (moe_span_equals(text, moe_span_of(item->value->text)))
            return text.markup || moe_template_mentions(model->template, item->value->text);
    return false;
}

/* The token that closes a channel ends only one message of a reply, whatever else it is called. */
bool moe_model_stops_at(const struct moe_model *model, int32_t token)
{
    if (!model->text_is_ready || token < 0)
        return false;
    const struct moe_vocab *vocab = model->vocab;
    struct moe_span text = moe_decode(vocab, token);
    bool ends_turn = token == vocab->eos || token == vocab->eot || token == vocab->eom ||
                     (model->template && token == model->template->end_of_turn) ||
                     is_listed_end(model, text);
    return moe_yaml_holds(model->graph.stop, text) ||
           (ends_turn && !moe_yaml_holds(model->syntax.channels.close, text));
}
