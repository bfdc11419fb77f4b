#include "cli/conversation.h"

#include <stdlib.h>
#include <string.h>

void cli_add_conversation_options(struct cli_parser *parser, struct cli_conversation *options)
{
    cli_add_option(parser, "--system TEXT", "a system message (default: the template's)",
                   .text = &options->system);
    cli_add_option(parser, "--system-file FILE", "the same, from a file",
                   .text = &options->system_file);
    cli_add_template_options(parser, options);
}

void cli_add_template_options(struct cli_parser *parser, struct cli_conversation *options)
{
    cli_add_option(parser, "--chat-template-file FILE",
                   "a Jinja template, in place of the model's own",
                   .text = &options->template_file);
    cli_add_option(parser, "--chat-template-kwargs JSON",
                   "variables for the template, as one object", .text = &options->variables);
}

const char *cli_conversation_flag(const struct cli_conversation *options)
{
    const char *const flags[][2] = {
        {"--system", options->system},
        {"--system-file", options->system_file},
        {"--messages", options->messages_file},
        {"--chat-template-kwargs", options->variables},
        {"--chat-template-file", options->template_file},
    };
    for (int i = 0; i < MOE_COUNT(flags); i++)
        if (flags[i][1])
            return flags[i][0];
    return NULL;
}

/* Jinja would take a tokenizer's JSON as text, and the template within it as a part of that. */
static bool check_not_json(const char *path, const struct moe_bytes *source,
                           struct moe_error *error)
{
    json_t *value =
        json_loadb(source->data, source->length, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    const json_t *template = json_object_get(value, "chat_template");
    const char *name = cli_input_name(path);
    bool ok = !json_is_object(value);
    if (json_is_string(template) || json_is_array(template))
        moe_error_set(error, false,
                      "%s is JSON, and the template is its 'chat_template' key; extract that with: "
                      "jq -j '.chat_template%s' FILE > template.jinja",
                      name,
                      json_is_array(template) ? "[] | select(.name == \"default\").template" : "");
    else if (!ok)
        moe_error_set(error, false,
                      "%s is JSON, not a Jinja template, and has no 'chat_template' key to "
                      "extract; look for chat_template.jinja among the model's files",
                      name);
    json_decref(value);
    return ok;
}

bool cli_choose_template(struct cli_conversation *options, struct moe_model *model,
                         struct moe_error *error)
{
    const char *path = options->template_file, *flag = cli_conversation_flag(options);
    struct moe_bytes source = {0};
    bool ok = !path ||
              (cli_read_text(NULL, path, &source, error) && check_not_json(path, &source, error) &&
               moe_model_set_template(model, path, source.data, source.length, error));
    if (ok && path)
        cli_digest(source.data, source.length, options->template_digest);
    free(source.data);
    const struct moe_model_info *info = moe_model_info(model);
    return ok && (info->chat || !flag ||
                  moe_fail_usage(error,
                                 "%s needs a chat template, and %s has none; "
                                 "--chat-template-file gives one",
                                 flag, info->path));
}

static struct moe_conversation *read_messages(const char *path, struct moe_error *error)
{
    struct moe_bytes json = {0};
    struct moe_conversation *conversation = NULL;
    if ((!path || cli_read_text(NULL, path, &json, error)) &&
        !(conversation = moe_conversation_new(json.data, json.length, error)) && path)
        moe_error_prepend(error, "%s", cli_input_name(path));
    free(json.data);
    return conversation;
}

static bool add_system_message(const struct cli_conversation *options,
                               struct moe_conversation *conversation, struct moe_error *error)
{
    struct moe_bytes file = {0};
    bool ok = !options->system_file || cli_read_text(NULL, options->system_file, &file, error);
    const struct moe_message message = {.role = MOE_ROLE_SYSTEM,
                                        .text = options->system ? options->system : file.data,
                                        .length = options->system ? strlen(options->system)
                                                                  : file.length};
    ok = ok && (!message.text || moe_conversation_add(conversation, message, NULL, error));
    free(file.data);
    return ok;
}

static bool set_variables(const char *json, struct moe_conversation *conversation,
                          struct moe_error *error)
{
    if (!json || moe_conversation_set_variables(conversation, json, error))
        return true;
    error->usage = true;
    return moe_fail_in(error, "--chat-template-kwargs");
}

struct moe_conversation *cli_open_conversation(const struct cli_conversation *options,
                                               struct moe_error *error)
{
    if (!!options->system + !!options->system_file + !!options->messages_file > 1) {
        moe_error_set(error, true, "give only one of --system, --system-file and --messages");
        return NULL;
    }
    struct moe_conversation *conversation = read_messages(options->messages_file, error);
    if (conversation && add_system_message(options, conversation, error) &&
        set_variables(options->variables, conversation, error))
        return conversation;
    moe_conversation_close(conversation);
    return NULL;
}
