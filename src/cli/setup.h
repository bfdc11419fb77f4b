/* What the subcommands that open a model share: their options, and the steps from those to a model,
 * an engine and a profile. */
#pragma once

#include "cli/options.h"
#include "engine/engine.h"

/* ---- pull.c ---- */

struct cli_hub {
    const char *name, *file;
    bool offline;
};

void cli_add_hub_options(struct cli_parser *parser, struct cli_hub *hub);

/* If the options name a model on the hub, gets it and sets `*path`. Fails beside --model. */
bool cli_resolve_model(const struct cli_hub *hub, const char **path, struct moe_error *error);

/* ---- setup.c and settings.c: for every subcommand that runs a model ---- */

struct cli_setup {
    struct moe_model_options model;
    struct cli_hub hub;
    struct cli_repeated parameters; /* from --set */
    struct moe_settings settings;
    int ubatch_size; /* 0 without the option */
    bool cpu_experts;
};

struct moe_settings cli_default_settings(void);

/* Also sets those defaults, so it comes before other options that are settings. */
void cli_add_model_options(struct cli_parser *parser, struct cli_setup *setup);
void cli_add_speeds_option(struct cli_parser *parser, struct moe_speeds *speeds);
void cli_add_schedule_options(struct cli_parser *parser, struct cli_setup *setup);
void cli_add_session_options(struct cli_parser *parser, struct cli_setup *setup); /* and context */

void cli_add_speculation_options(struct cli_parser *parser, struct cli_setup *setup);
void cli_add_cache_options(struct cli_parser *parser, struct cli_setup *setup);

/* Applies the options that wait for the model, or for each other. */
void cli_resolve_session(struct cli_setup *setup, const struct moe_model *model);

/* The context for replies of any length after `prompt_length` tokens, where -c is not given. */
int cli_context_for_replies(const struct moe_model *model, struct moe_settings settings,
                            size_t prompt_length);

/* For a command that runs one sequence, as llama-cli does whatever its -np. */
void cli_add_parallel_option(struct cli_parser *parser, struct cli_setup *setup);

static inline bool cli_names_model(const struct cli_setup *setup)
{
    return setup->model.path || setup->hub.name;
}

/* Notes on standard error if the model is the demo. A rank other than the first does not return,
 * but serves rank 0 and exits. */
struct moe_model *cli_open_model(struct cli_setup *setup, struct moe_error *error);

/* Waits for a token or the end, and shows the prompt's progress meanwhile. An interrupt
 * skips to the end. */
const struct moe_event *cli_next_event(struct moe_generation *generation);

/* Fails if `end` is a failure, or after an interrupt. */
bool cli_check_end(const struct moe_event *end, struct moe_error *error);

/* Runs a prompt with no reply. `on_logits` gets the logits of each position from `first` on. */
bool cli_evaluate(struct moe_engine *engine, const int32_t *prompt, size_t count, size_t first,
                  moe_logits_fn *on_logits, void *user, struct moe_error *error);

/* ---- dump.c ---- */

/* Has an engine with these settings write its stages' results in `folder`, which is made now. */
bool cli_dump_to(const char *folder, const struct moe_model *model, struct moe_settings *settings,
                 struct moe_error *error);

/* ---- profile.c ---- */

void cli_add_profile_options(struct cli_parser *parser, struct cli_setup *setup);

json_t *cli_json_cache_counts(struct moe_cache_counts counts);

/* Adds the expert cache's counts since the last call to `result`, and with --profile the other
 * figures. If `result` is NULL, prints any profile. */
bool cli_report_profile(struct moe_engine *engine, json_t *result, struct moe_error *error);

/* Adds any profile to a result, and then does as cli_print_json does. */
bool cli_print_result(struct moe_engine *engine, json_t *result, struct moe_error *error);

/* Writes any trace, even if the work was not `ok`. The engine may be NULL. Returns whether all went
 * well. */
bool cli_finish_trace(struct moe_engine *engine, bool ok, struct moe_error *error);
