#include "cli/prompt.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "model/model.h"

#define DEMO_PROMPT "Chapter 1\n"

void cli_add_prompt_options(struct cli_parser *parser, struct cli_prompt *prompt)
{
    cli_add_option(parser, "-p, --prompt TEXT", "the prompt; - is standard input",
                   .text = &prompt->text);
    cli_add_option(parser, "-f, --prompt-file FILE", "the prompt, or the rest of it, from a file",
                   .text = &prompt->file);
    cli_add_option(parser, "--prompt-ids 1,2,3", "the prompt, as token ids", .text = &prompt->ids);
    cli_add_option(parser, "--messages FILE", "a conversation in OpenAI's JSON, with any tools",
                   .text = &prompt->chat.messages_file);
    cli_add_option(parser, "--raw", "no chat template; special tokens are parsed",
                   .flag = &prompt->raw);
    cli_add_conversation_options(parser, &prompt->chat);
}

static bool is_standard_input(const char *path)
{
    return path && strcmp(path, "-") == 0;
}

static bool has_waiting_input(void)
{
    int waiting = 0;
    return !isatty(STDIN_FILENO) && ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 && waiting > 0;
}

bool cli_prompt_resolve(struct cli_prompt *prompt, bool for_demo, struct moe_error *error)
{
    const char *flag = cli_conversation_flag(&prompt->chat);
    if (prompt->ids && (prompt->text || prompt->file))
        return moe_fail_usage(error, "--prompt-ids does not go with --prompt or --prompt-file");
    if (flag && (prompt->raw || prompt->ids))
        return moe_fail_usage(error, "%s needs the chat template, so not --raw or --prompt-ids",
                              flag);
    const struct cli_conversation *chat = &prompt->chat;
    int readers = is_standard_input(prompt->text) + is_standard_input(prompt->file) +
                  is_standard_input(chat->messages_file) + is_standard_input(chat->system_file) +
                  is_standard_input(chat->template_file);
    if (readers > 1)
        return moe_fail_usage(error, "only one option can read standard input");
    if (readers == 0 && prompt->text && !prompt->file && has_waiting_input())
        cli_note("moe-sched: standard input is not read beside -p; add -f - to read it");
    if (prompt->text || prompt->file || prompt->ids || chat->messages_file)
        return true;
    if (for_demo)
        prompt->text = DEMO_PROMPT;
    else if (readers == 0 && !isatty(STDIN_FILENO))
        prompt->file = "-";
    return true;
}

/* The text of -p and then that of -f, with a blank line between them. */
static bool read_prompt(const struct cli_prompt *prompt, struct moe_bytes *text,
                        struct moe_error *error)
{
    if (!prompt->text || !prompt->file)
        return !(prompt->text || prompt->file) ||
               cli_read_text(prompt->text, prompt->file, text, error);
    struct moe_bytes rest = {0};
    bool ok = cli_read_text(prompt->text, NULL, text, error) &&
              cli_read_text(NULL, prompt->file, &rest, error);
    if (ok) {
        moe_put(text, "\n\n");
        moe_bytes_add(text, (struct moe_span){.text = rest.data, .length = rest.length});
    }
    free(rest.data);
    return ok && (!text->failed || moe_fail(error, "out of memory"));
}

static bool encode_plain(struct cli_prompt *prompt, struct moe_bytes text, struct moe_model *model,
                         struct moe_error *error)
{
    const struct moe_vocab *vocab = moe_model_begin_text(model, error);
    if (!vocab)
        return false;
    if (text.length > 0)
        return moe_encode(
            vocab,
            &(struct moe_span){.text = text.data, .length = text.length, .markup = prompt->raw}, 1,
            &prompt->tokens, error);
    int32_t bos = moe_vocab_bos(vocab, NULL);
    prompt->is_empty = true;
    return bos >= 0 ? moe_tokens_add(&prompt->tokens, bos, error)
                    : moe_fail(error, "the prompt is empty, and %s has no BOS token to start from",
                               moe_model_info(model)->path);
}

/* A prompt that is given beside --messages follows them. */
static bool encode_conversation(struct cli_prompt *prompt, struct moe_bytes text,
                                struct moe_model *model, struct moe_error *error)
{
    const struct moe_message message = {
        .role = MOE_ROLE_USER, .text = text.data, .length = text.length};
    bool adds = text.data || !prompt->chat.messages_file;
    if (!(prompt->conversation = cli_open_conversation(&prompt->chat, error)) ||
        (adds && !moe_conversation_add(prompt->conversation, message, NULL, error)))
        return false;
    if (moe_conversation_length(prompt->conversation) == 0)
        return moe_fail(error, "%s holds no messages", prompt->chat.messages_file);
    return moe_encode_conversation(model, prompt->conversation, &prompt->tokens, error) &&
           (prompt->tokens.count > 0 || moe_fail(error, "the chat template writes nothing"));
}

bool cli_prompt_encode(struct cli_prompt *prompt, struct moe_model *model, struct moe_error *error)
{
    if (prompt->ids)
        return cli_parse_list("--prompt-ids", prompt->ids, &prompt->tokens, error);
    struct moe_bytes text = {0};
    bool ok = cli_choose_template(&prompt->chat, model, error) && read_prompt(prompt, &text, error);
    bool converses = !prompt->raw && moe_model_info(model)->chat &&
                     (text.length > 0 || cli_conversation_flag(&prompt->chat));
    ok = ok && (converses ? encode_conversation(prompt, text, model, error)
                          : encode_plain(prompt, text, model, error));
    free(text.data);
    return ok;
}

void cli_prompt_free(struct cli_prompt *prompt)
{
    moe_conversation_close(prompt->conversation);
    free(prompt->tokens.ids);
}
