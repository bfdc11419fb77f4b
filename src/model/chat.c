/* A model's prompts for conversations. */
#include <sys/stat.h>

#include "base/data.h"
#include "model/model.h"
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
    return use_template(model, made, error);
}

bool moe_model_start_template(struct moe_model *model, struct moe_error *error)
{
    return !model->template || moe_template_start(model->template, error);
}

bool moe_model_reads(const struct moe_model *model, const char *word)
{
    return model->template && moe_template_mentions(model->template, word);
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

/* The demo has no template and only continues text, so each of its messages is a line. */
static bool encode_lines(const struct moe_model *model, const struct moe_conversation *conversation,
                         struct moe_tokens *tokens, struct moe_error *error)
{
    if (!is_demo(model))
        return moe_fail(error, "%s has no chat template; --chat-template-file gives one",
                        basename(model->file->path));
    if (conversation->tools || conversation->has_calls || conversation->has_variables ||
        moe_continued_part(conversation, &model->syntax) == MOE_CONTINUED_REASONING)
        return moe_fail(error, "this model does not support tools, variables or continued "
                               "reasoning: it has no chat template");
    struct moe_bytes lines = {0};
    for (size_t i = 0; i < conversation->turns.count; i++) {
        moe_bytes_add(&lines, moe_bytes_span(&conversation->turns.items[i].text));
        if (i + 1 < conversation->turns.count || !conversation->continues)
            moe_bytes_add(&lines, moe_span_of("\n"));
    }
    const struct moe_span text = moe_bytes_span(&lines);
    bool ok = lines.failed ? moe_fail(error, "out of memory")
                           : moe_encode(model->vocab, &text, 1, tokens, error);
    free(lines.data);
    return ok;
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
    if (!model->template)
        return encode_lines(model, conversation, tokens, error);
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
