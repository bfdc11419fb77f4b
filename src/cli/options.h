/* A subcommand lists its options once; parsing, checking and --help all come from that list. */
#pragma once

#include "cli/cli.h"

enum { CLI_MAX_OPTIONS = 96, CLI_MAX_REPEATS = 64, CLI_MAX_COUNT = 1 << 24 };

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
    bool *toggle;      /* on or off */
    const char **text; /* a second, different one is an error */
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
    bool takes_auto[CLI_MAX_OPTIONS], given[CLI_MAX_OPTIONS];
    int count;
};

void cli_add(struct cli_parser *parser, const struct cli_option *options, int count);

/* Gives an option one value. */
bool cli_store(const struct cli_option *option, bool takes_auto, const char *text,
               struct moe_error *error);

/* For --help, prints it and exits. */
bool cli_parse(struct cli_parser *parser, int argc, char **argv, struct moe_error *error);

/* Appends the numbers of a list such as "1,2,3", the value of `option`. */
bool cli_parse_list(const char *option, const char *list, struct moe_tokens *numbers,
                    struct moe_error *error);
