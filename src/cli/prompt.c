#include "cli/prompt.h"

#include <stdlib.h>
#include <string.h>

void cli_add_prompt_options(struct cli_parser *parser, struct cli_prompt *prompt)
{
    const struct cli_option options[] = {
        {"prompt", 'p', "TEXT", "the prompt; - is standard input", .text = &prompt->text},
        {"prompt-file", 'f', "FILE", "the prompt, from a file", .text = &prompt->file},
        {"prompt-ids", 0, "1,2,3", "the prompt, as token ids", .text = &prompt->ids},
        {"raw", 0, NULL, "no chat format; special tokens are parsed", .flag = &prompt->raw},
        {"system", 0, "TEXT", "a system message for the chat format", .text = &prompt->system},
    };
    cli_add(parser, options, CLI_COUNT(options));
}

bool cli_prompt_check(const struct cli_prompt *prompt, struct moe_error *error)
{
    if (!!prompt->text + !!prompt->file + !!prompt->ids > 1)
        return cli_fail_usage(error, "give only one of --prompt, --prompt-file and --prompt-ids");
    return !(prompt->system && (prompt->raw || prompt->ids)) ||
           cli_fail_usage(error, "--system needs the chat format, so not --raw or --prompt-ids");
}

static bool encode_text(const struct cli_prompt *prompt, struct cli_text text,
                        struct moe_model *model, struct moe_tokens *tokens, struct moe_error *error)
{
    const struct moe_model_info *info = moe_model_info(model);
    const struct moe_vocab *vocab = moe_model_vocab(model, error);
    if (!vocab)
        return false;
    if (prompt->system && !info->chat)
        return cli_fail_usage(error, "--system needs a chat format, and %s has none", info->path);
    if (text.length == 0 && !prompt->system) {
        int32_t bos = moe_vocab_bos(vocab, NULL);
        return bos >= 0
                   ? moe_tokens_add(tokens, bos, error)
                   : cli_fail(error, "the prompt is empty, and %s has no BOS token to start from",
                              info->path);
    }
    if (prompt->raw || !info->chat)
        return moe_encode(vocab, &(struct moe_span){text.data, text.length, prompt->raw}, 1, tokens,
                          error);
    const struct moe_message messages[] = {
        {MOE_ROLE_SYSTEM, prompt->system, prompt->system ? strlen(prompt->system) : 0},
        {MOE_ROLE_USER, text.data, text.length},
    };
    size_t first = prompt->system ? 0 : 1;
    return moe_encode_chat(model, messages + first, CLI_COUNT(messages) - first, tokens, error) &&
           (tokens->count > 0 || cli_fail(error, "the prompt is empty"));
}

bool cli_prompt_encode(const struct cli_prompt *prompt, struct moe_model *model,
                       struct moe_tokens *tokens, struct moe_error *error)
{
    if (prompt->ids)
        return cli_parse_list("--prompt-ids", prompt->ids, tokens, error);
    struct cli_text text = {0};
    bool ok = (!(prompt->text || prompt->file) ||
               cli_read_text(prompt->text, prompt->file, &text, error)) &&
              encode_text(prompt, text, model, tokens, error);
    free(text.data);
    return ok;
}
