/* The options that shape a conversation: its template, and the messages that it starts with. */
#pragma once

#include "cli/options.h"

struct cli_conversation {
    const char *system, *system_file, *template_file, *variables;
    const char *messages_file;                    /* only `run` has the option */
    char template_digest[CLI_DIGEST_LETTERS + 1]; /* of `template_file`, once it has been read */
};

void cli_add_conversation_options(struct cli_parser *parser, struct cli_conversation *options);

/* Only the options for the template. */
void cli_add_template_options(struct cli_parser *parser, struct cli_conversation *options);

/* The first option that was given, as "--system"; or NULL. */
const char *cli_conversation_flag(const struct cli_conversation *options);

/* Sets any --chat-template-file. Fails if an option needs a template, and the model has none. */
bool cli_choose_template(struct cli_conversation *options, struct moe_model *model,
                         struct moe_error *error);

struct moe_conversation *cli_open_conversation(const struct cli_conversation *options,
                                               struct moe_error *error);
