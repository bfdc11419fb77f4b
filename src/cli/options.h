/* A subcommand lists its options once; parsing, checking and --help all come from that list. */
#ifndef MOE_CLI_OPTIONS_H
#define MOE_CLI_OPTIONS_H

#include "cli/cli.h"

enum { CLI_MAX_OPTIONS = 64, CLI_MAX_REPEATS = 64, CLI_MAX_COUNT = 1 << 24 };

struct cli_repeated {
    const char *values[CLI_MAX_REPEATS];
    size_t count;
};

/* The pointer that is set gives the option's type. */
struct cli_option {
    const char *name;
    char letter;
    const char *value_name; /* NULL if it takes no value */
    const char *help;
    bool *flag;
    bool *toggle; /* on or off */
    const char **text;
    struct cli_repeated *texts;
    int *integer; /* takes "auto" too if it starts as MOE_AUTO */
    uint64_t *seed;
    double *real;
    double least, most;
    bool takes_minus_one; /* besides that range */
    bool sweeps;          /* a command with a sweep takes a list of its values */
    /* Anything else: `parse` reads the text into `target`. */
    bool (*parse)(const char *text, void *target, struct moe_error *error);
    void *target;
};

struct cli_parser {
    const char *usage, *summary;
    const char **operand; /* where the one operand goes, if the subcommand takes one */
    bool takes_llama_flags;
    struct cli_sweep *sweep; /* where lists of values go, if the subcommand takes them */
    struct cli_option options[CLI_MAX_OPTIONS];
    bool takes_auto[CLI_MAX_OPTIONS];
    int count;
};

void cli_add(struct cli_parser *parser, const struct cli_option *options, int count);

/* Gives an option one value. */
bool cli_store(const struct cli_option *option, bool takes_auto, const char *text,
               struct moe_error *error);

/* For --help, prints it and exits. */
bool cli_parse(const struct cli_parser *parser, int argc, char **argv, struct moe_error *error);

/* Appends the numbers of a list such as "1,2,3", the value of `option`. */
bool cli_parse_list(const char *option, const char *list, struct moe_tokens *numbers,
                    struct moe_error *error);

/* ---- pull.c ---- */

struct cli_hub {
    const char *name, *file;
    bool offline;
};

void cli_add_hub_options(struct cli_parser *parser, struct cli_hub *hub);

/* If the options name a model on the hub, gets it, and sets `*path`, which --model must not have.
 */
bool cli_resolve_model(const struct cli_hub *hub, const char **path, struct moe_error *error);

/* ---- setup.c and session_options.c: for every subcommand that runs a model ---- */

struct cli_setup {
    struct moe_model_options model;
    struct cli_hub hub;
    struct cli_repeated settings;
    struct moe_session_options session;
    int32_t split[MOE_MAX_RANKS];
    int gpu_layers, cpu_expert_layers;
    enum moe_kv_type key_type, value_type;
    int ubatch_size; /* 0 without the option */
    bool cpu_experts;
};

enum { CLI_USUAL_CONTEXT = 8192 }; /* the room for replies of any length, unless -c is given */

struct cli_speculation {
    enum moe_speculation kind;
    int draft_length; /* in tokens, or MOE_AUTO */
};

struct cli_engine_options {
    int parallel;
    bool prefix_cache, blocking;
    double trace_seconds;                      /* 0 for no limit */
    const struct cli_speculation *speculation; /* NULL for none */
};

void cli_add_model_options(struct cli_parser *parser, struct cli_setup *setup);
void cli_add_speeds_option(struct cli_parser *parser, struct moe_speeds *speeds);
void cli_add_schedule_options(struct cli_parser *parser, struct cli_setup *setup);
void cli_add_session_options(struct cli_parser *parser, struct cli_setup *setup); /* and context */

void cli_add_speculation_options(struct cli_parser *parser, struct cli_speculation *speculation);

/* Applies the options that wait for the model, or that belong to it. */
void cli_resolve_session(struct cli_setup *setup, struct moe_model *model);

/* For a command that runs one sequence, as llama-cli does whatever its -np. */
void cli_add_parallel_option(struct cli_parser *parser, int *parallel);

static inline bool cli_names_model(const struct cli_setup *setup)
{
    return setup->model.path || setup->hub.name;
}

/* Says so on standard error if it is the demo model. A rank other than the first does not return:
 * it serves rank 0, and exits. */
struct moe_model *cli_open_model(struct cli_setup *setup, struct moe_error *error);

/* Returns one that has started, or NULL. */
struct moe_engine *cli_start_engine(struct moe_model *model,
                                    const struct moe_session_options *options,
                                    struct cli_engine_options more, struct moe_error *error);

/* Waits for a token or the end, and shows the prompt's progress meanwhile. After an interrupt it
 * skips to the end. */
const struct moe_event *cli_next_event(struct moe_generation *generation);

/* Fails if that end is a failure. */
bool cli_check_end(const struct moe_event *end, struct moe_error *error);

/* ---- profile.c ---- */

void cli_add_profile_options(struct cli_parser *parser, struct cli_setup *setup);

json_t *cli_json_cache_counts(struct moe_cache_counts counts);

/* Adds the expert cache's counts since the last call to `result`, and with --profile the other
 * figures. For NULL, it prints any profile. */
bool cli_report_profile(struct moe_engine *engine, json_t *result, struct moe_error *error);

/* Adds any profile to a result, and then does as cli_print_json does. */
bool cli_print_result(struct moe_engine *engine, json_t *result, struct moe_error *error);

/* Writes any trace, even if the work was not `ok`. The engine may be NULL. Returns whether all went
 * well. */
bool cli_finish_trace(struct moe_engine *engine, bool ok, struct moe_error *error);

#endif
