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
    bool *flag;
    bool *toggle;      /* on or off */
    const char **text; /* a second, different one is an error */
    struct cli_repeated *texts;
    int *integer; /* takes "auto" too if it starts as MOE_AUTO */
    uint64_t *seed;
    double *real;
    double least, most;   /* a `most` of 0 is CLI_MAX_COUNT */
    bool takes_minus_one; /* besides that range */
    bool sweeps;          /* a command with a sweep takes a list of its values */
    /* Anything else: `parse` reads the text into `target`. */
    bool (*parse)(const char *text, void *target, struct moe_error *error);
    void *target;

    /* cli_add_option fills in the rest. */
    char name[32], letter;
    const char *value_name; /* NULL if the option takes no value */
    const char *help;
    bool takes_auto, given;
};

struct cli_parser {
    const char *usage, *summary;
    const char **operand; /* where the one operand goes, if the subcommand takes one */
    bool takes_llama_flags;
    struct cli_sweep *sweep; /* where lists of values go, if the subcommand takes them */
    struct cli_option options[CLI_MAX_OPTIONS];
    int count;
};

/* `spelling` is as --help shows it, such as "-m, --model FILE" or "--json". The arguments after
 * `help` are fields of the option. */
#define cli_add_option(parser, spelling, help, ...)                                                \
    cli_parser_add(parser, spelling, help, (struct cli_option){__VA_ARGS__})
void cli_parser_add(struct cli_parser *parser, const char *spelling, const char *help,
                    struct cli_option option);

/* Gives an option one value. */
bool cli_store(const struct cli_option *option, const char *text, struct moe_error *error);

/* Given --help, prints the options and exits. */
bool cli_parse(struct cli_parser *parser, int argc, char **argv, struct moe_error *error);

/* Appends the numbers of a list such as "1,2,3", the value of `option`. */
bool cli_parse_list(const char *option, const char *list, struct moe_tokens *numbers,
                    struct moe_error *error);
