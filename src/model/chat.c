/* A model's prompts for conversations: by a chat template, or by its graph's chat format. */
#include <sys/stat.h>

#include "base/data.h"
#include "model/model.h"
#include "text/chat/format.h"
#include "text/sampler/sampler.h"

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
    return use_template(model,
                        (struct moe_template){.name = name,
                                              .source = moe_span_of(source),
                                              .source_for_tools = moe_span_of(for_tools)},
                        error);
}

bool moe_model_set_template(struct moe_model *model, const char *name, const char *source,
                            size_t length, struct moe_error *error)
{
    const struct moe_template made = {
        .name = moe_arena_format(&model->arena, error, "the chat template %s", name),
        .source = {.text = moe_arena_text(&model->arena, source, length, error), .length = length},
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

static bool is_demo(const struct moe_model *model)
{
    struct moe_arena arena = {0};
    struct moe_error no_demo;
    const char *path = moe_data_path("demo/demo.gguf", &arena, &no_demo);
    struct stat demo, file;
    bool found = path && stat(path, &demo) == 0 && stat(model->file->path, &file) == 0;
    moe_arena_free(&arena);
    return found && demo.st_dev == file.st_dev && demo.st_ino == file.st_ino;
}

static bool encode_in_format(struct moe_model *model, const struct moe_conversation *conversation,
                             struct moe_tokens *tokens, struct moe_error *error)
{
    /* The demo only continues text. */
    static const struct moe_chat lines = {.turns = {"$text\n", "$text\n", "$text\n"}};
    if (!follows_graph(model) && !is_demo(model))
        return moe_fail(error, "%s has no chat template; --chat-template-file gives one",
                        basename(model->file->path));
    if (conversation->tools || conversation->has_calls || conversation->has_variables ||
        moe_continued_part(conversation, &model->syntax) == MOE_CONTINUED_REASONING)
        return moe_fail(
            error, "this model does not support tools, variables or continued reasoning: %s",
            follows_graph(model) ? "its graph's text.chat takes the place of a chat template"
                                 : "it has no chat template");
    if (!model->chat)
        model->chat = follows_graph(model) ? choose_format(model) : &lines;
    return moe_chat_encode(model->chat, model->vocab, conversation, tokens, error);
}

bool moe_encode_conversation(struct moe_model *model, const struct moe_conversation *conversation,
                             struct moe_tokens *tokens, struct moe_error *error)
{
    size_t count = conversation->turns.count;
    if (conversation->continues &&
        (count == 0 || conversation->turns.items[count - 1].role != MOE_ROLE_ASSISTANT))
        return moe_fail(error, "only a last message of the assistant's can be continued");
    if (!moe_model_start_template(model, error) || !moe_model_vocab(model, error))
        return false;
    if (follows_graph(model) || !model->template)
        return encode_in_format(model, conversation, tokens, error);
    return moe_template_encode(model->template, model->vocab, &model->syntax, conversation, tokens,
                               error);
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

/* Only moe_encode_chat does this, since its first release promised it. */
static bool encode_in_chatml(struct moe_model *model, const struct moe_conversation *conversation,
                             struct moe_tokens *tokens, struct moe_error *error)
{
    static const struct moe_chat chatml = {.turns = {"<|im_start|>system\n$text<|im_end|>\n",
                                                     "<|im_start|>user\n$text<|im_end|>\n",
                                                     "<|im_start|>assistant\n$text<|im_end|>\n"}};
    moe_warn("%s has no chat template, so ChatML is assumed", model->file->path);
    return moe_model_vocab(model, error) &&
           moe_chat_encode(&chatml, model->vocab, conversation, tokens, error);
}

bool moe_encode_chat(struct moe_model *model, const struct moe_message *messages, size_t count,
                     struct moe_tokens *tokens, struct moe_error *error)
{
    struct moe_conversation *conversation = moe_conversation_new(NULL, 0, error);
    bool ok = conversation != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = moe_conversation_add(conversation, messages[i], NULL, error);
    if (model->template || follows_graph(model))
        ok = ok && moe_encode_conversation(model, conversation, tokens, error);
    else
        ok = ok && encode_in_chatml(model, conversation, tokens, error);
    moe_conversation_close(conversation);
    return ok;
}
