/* The prompt of a run: from its options to token ids. */
#pragma once

#include "cli/conversation.h"

struct cli_prompt {
    const char *text, *file, *ids;
    bool raw;
    struct cli_conversation chat;

    struct moe_conversation *conversation; /* NULL for plain text or ids */
    struct moe_tokens tokens;
    bool is_empty; /* so the tokens are just BOS */
};

void cli_add_prompt_options(struct cli_parser *parser, struct cli_prompt *prompt);

/* Refuses options that contradict each other, and chooses a prompt if none was given. */
bool cli_prompt_resolve(struct cli_prompt *prompt, bool for_demo, struct moe_error *error);

/* Gives at least one token. */
bool cli_prompt_encode(struct cli_prompt *prompt, struct moe_model *model, struct moe_error *error);
void cli_prompt_free(struct cli_prompt *prompt);
