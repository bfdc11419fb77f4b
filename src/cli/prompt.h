/* The prompt of a run: from its options to token ids. */
#ifndef MOE_CLI_PROMPT_H
#define MOE_CLI_PROMPT_H

#include "cli/options.h"

struct cli_prompt {
    const char *text, *file, *ids, *system;
    bool raw;
};

void cli_add_prompt_options(struct cli_parser *parser, struct cli_prompt *prompt);

/* Refuses options that contradict each other. */
bool cli_prompt_check(const struct cli_prompt *prompt, struct moe_error *error);

/* Gives at least one token. */
bool cli_prompt_encode(const struct cli_prompt *prompt, struct moe_model *model,
                       struct moe_tokens *tokens, struct moe_error *error);

#endif
