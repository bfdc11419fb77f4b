/* Turns a conversation into a model's prompt. */
#include <sys/stat.h>

#include "base/data.h"
#include "model/model.h"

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

bool moe_model_check_chat(const struct moe_model *model, struct moe_error *error)
{
    if (!model->template)
        return is_demo(model) ||
               moe_fail(error, "%s has no chat template; --chat-template-file gives one",
                        basename(model->file->path));
    const char *failure = model->template->failure.message;
    return !*failure || moe_fail(error, "%s", failure);
}

/* The demo has no template and only continues text, so each of its messages is a line. */
static bool encode_lines(const struct moe_model *model, const struct moe_conversation *conversation,
                         struct moe_tokens *tokens, struct moe_error *error)
{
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
    if (!moe_model_prepare_text(model, error) || !moe_model_check_chat(model, error))
        return false;
    return model->template ? moe_template_encode(model->template, conversation, tokens, error)
                           : encode_lines(model, conversation, tokens, error);
}
