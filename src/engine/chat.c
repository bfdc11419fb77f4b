/* A model's prompts for conversations: by a chat template, or by its graph's chat format. */
#include "engine/model.h"
#include "text/chat/format.h"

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

static bool use_template(struct moe_model *model, struct moe_template made, struct moe_error *error)
{
    struct moe_template *template = made.name && made.source.text
                                        ? moe_new(&model->arena, struct moe_template, 1, error)
                                        : NULL;
    if (!template)
        return false;
    if (model->template)
        moe_template_stop(model->template);
    *template = made;
    pthread_mutex_init(&template->lock, NULL);
    model->template = template;
    model->info.chat = true;
    return find_syntax(model, error);
}

bool moe_model_find_template(struct moe_model *model, struct moe_error *error)
{
    const char *source = moe_file_text(model->file, TEMPLATE_KEY);
    if (!source)
        return find_syntax(model, error);
    const char *name =
        moe_arena_format(&model->arena, error, "the chat template of %s", model->file->path);
    const char *for_tools = moe_file_text(model->file, TEMPLATE_KEY ".tool_use");
    return use_template(
        model, (struct moe_template){name, moe_span_of(source), moe_span_of(for_tools)}, error);
}

bool moe_model_set_template(struct moe_model *model, const char *name, const char *source,
                            size_t length, struct moe_error *error)
{
    const struct moe_template made = {
        moe_arena_format(&model->arena, error, "the chat template %s", name),
        {moe_arena_text(&model->arena, source, length, error), length},
    };
    if (!use_template(model, made, error))
        return false;
    model->template_is_given = true;
    return true;
}

static bool follows_graph(const struct moe_model *model)
{
    return model->graph.chat_count && !model->template_is_given;
}

bool moe_model_start_template(struct moe_model *model, struct moe_error *error)
{
    return follows_graph(model) || !model->template || moe_template_start(model->template, error);
}

bool moe_model_reads(const struct moe_model *model, const char *word)
{
    return !follows_graph(model) && model->template && moe_template_mentions(model->template, word);
}

static const struct moe_chat *choose_format(const struct moe_model *model)
{
    const struct moe_graph *graph = &model->graph;
    const char *template = moe_file_text(model->file, TEMPLATE_KEY);
    const struct moe_chat *chat =
        template ? moe_chat_recognize(graph->chats, graph->chat_count, template) : graph->chats;
    struct moe_span mark = moe_chat_mark(graph->chats);
    if (!chat)
        moe_warn(
            "the chat template of %s has no '%.*s', so the graph's chat format may not suit it",
            model->file->path, (int)mark.length, mark.text);
    return chat ? chat : graph->chats;
}

/* For a model that has neither a template nor a format. */
static const struct moe_chat *assume_chatml(const struct moe_model *model)
{
    static const struct moe_chat chatml = {.turns = {"<|im_start|>system\n$text<|im_end|>\n",
                                                     "<|im_start|>user\n$text<|im_end|>\n",
                                                     "<|im_start|>assistant\n$text<|im_end|>\n"}};
    moe_warn("%s has no chat template, so ChatML is assumed", model->file->path);
    return &chatml;
}

static bool encode_in_format(struct moe_model *model, const struct moe_conversation *conversation,
                             struct moe_tokens *tokens, struct moe_error *error)
{
    if (conversation->tools || conversation->has_calls ||
        json_object_size(conversation->variable_names))
        return follows_graph(model)
                   ? moe_fail(error,
                              "tools and variables need a chat template, but %s has a chat format "
                              "in its place; remove its text.chat",
                              model->graph.path)
                   : moe_fail(error, "tools and variables need a chat template, and %s has none",
                              model->file->path);
    if (!model->chat)
        model->chat = follows_graph(model) ? choose_format(model) : assume_chatml(model);
    return moe_chat_encode(model->chat, model->vocab, conversation, tokens, error);
}

static void warn_of_unread(const struct moe_template *template,
                           const struct moe_conversation *conversation)
{
    if (conversation->tools && !moe_template_mentions(template, "tools"))
        moe_warn("%s has no place for tools, so the model is not told of them", template->name);
    else if (conversation->has_calls && !moe_template_mentions(template, "tool_calls"))
        moe_warn("%s leaves out past tool calls, so the model sees only their results",
                 template->name);
    for (size_t i = 0; i < conversation->turns.count; i++) {
        enum moe_role role = conversation->turns.items[i].role;
        if (template->drops[role])
            moe_warn("%s leaves out the text of a %s message", template->name, moe_role_name(role));
    }
    const char *name;
    json_t *value;
    json_object_foreach (conversation->variable_names, name, value)
        if (!moe_template_mentions(template, name))
            moe_warn("%s does not read the variable '%.100s'", template->name, name);
}

bool moe_encode_conversation(struct moe_model *model, const struct moe_conversation *conversation,
                             struct moe_tokens *tokens, struct moe_error *error)
{
    if (!moe_model_start_template(model, error) || !moe_model_vocab(model, error))
        return false;
    if (follows_graph(model) || !model->template)
        return encode_in_format(model, conversation, tokens, error);
    if (!moe_template_encode(model->template, model->vocab, conversation, tokens, error))
        return false;
    warn_of_unread(model->template, conversation);
    return true;
}

bool moe_encode_chat(struct moe_model *model, const struct moe_message *messages, size_t count,
                     struct moe_tokens *tokens, struct moe_error *error)
{
    struct moe_conversation *conversation = moe_conversation_new(NULL, 0, error);
    bool ok = conversation != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = moe_conversation_add(conversation, messages[i], NULL, error);
    ok = ok && moe_encode_conversation(model, conversation, tokens, error);
    moe_conversation_close(conversation);
    return ok;
}
