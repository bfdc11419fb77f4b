/* From the options for sampling to a sampler. */
#pragma once

#include "cli/options.h"

/* A field whose flag is not given is NaN or INT_MIN, until the model's defaults are known. */
struct cli_sampling {
    struct moe_sampling filters;
    struct moe_penalties penalties;
    int reasoning_budget; /* -1 for none */
    struct cli_repeated biases, stops;
};

void cli_add_sampling_options(struct cli_parser *parser, struct cli_sampling *sampling);

/* Just the filters, the penalties and the budget for reasoning, which can serve many requests. */
void cli_add_sampling_defaults(struct cli_parser *parser, struct cli_sampling *sampling);

/* Fills in the fields that had no flag: from the model's file, or else with the usual value. */
void cli_resolve_sampling(struct cli_sampling *sampling, const struct moe_model *model);

/* Calls cli_resolve_sampling first. */
struct moe_sampler *cli_open_sampler(struct cli_sampling *sampling, const struct moe_model *model,
                                     struct moe_error *error);

/* `sampler` was opened from `sampling`. The prompt was encoded from `conversation`, or NULL. */
void cli_set_sampling(struct moe_generation *generation, const struct cli_sampling *sampling,
                      struct moe_sampler *sampler, const struct moe_conversation *conversation);

json_t *cli_json_sampling(const struct cli_sampling *sampling);
