#include "cli/options.h"

#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_LONG = 256, OPERAND = 1 };

void cli_add(struct cli_parser *parser, const struct cli_option *options, int count)
{
    for (int i = 0; i < count && parser->count < CLI_MAX_OPTIONS; i++) {
        parser->takes_auto[parser->count] = options[i].integer && *options[i].integer == MOE_AUTO;
        parser->options[parser->count++] = options[i];
    }
}

static void print_help(const struct cli_parser *parser)
{
    printf("usage: moe-sched %s\n\n%s\n\n", parser->usage, parser->summary);
    for (const struct cli_option *option = parser->options;
         option < parser->options + parser->count; option++) {
        char letter[8] = "   ", name[64];
        if (option->letter)
            snprintf(letter, sizeof letter, "-%c,", option->letter);
        snprintf(name, sizeof name, "%s %s", option->name,
                 option->value_name ? option->value_name : "");
        printf("  %s --%-25s %s\n", letter, name, option->help);
    }
    printf("  -h, --%-25s %s\n", "help", "this text");
}

static bool store_number(const struct cli_option *option, bool takes_auto, const char *text,
                         struct moe_error *error)
{
    if (takes_auto && strcmp(text, "auto") == 0) {
        *option->integer = MOE_AUTO;
        return true;
    }
    char *end;
    double number = option->real ? strtod(text, &end) : (double)strtoll(text, &end, 10);
    if (end == text || *end || !(number >= option->least && number <= option->most))
        return cli_fail_usage(error, "--%s takes a %snumber from %.10g to %.10g, not '%s'",
                              option->name, option->real ? "" : "whole ", option->least,
                              option->most, text);
    if (option->real)
        *option->real = number;
    else
        *option->integer = (int)number;
    return true;
}

static bool store(const struct cli_option *option, bool takes_auto, const char *text,
                  struct moe_error *error)
{
    if (option->flag) {
        *option->flag = true;
    } else if (option->toggle) {
        *option->toggle = strcmp(text, "on") == 0;
        if (!*option->toggle && strcmp(text, "off") != 0)
            return cli_fail_usage(error, "--%s takes on or off, not '%s'", option->name, text);
    } else if (option->text) {
        *option->text = text;
    } else if (option->texts) {
        if (option->texts->count == CLI_MAX_REPEATS)
            return cli_fail_usage(error, "--%s may be given %d times", option->name,
                                  CLI_MAX_REPEATS);
        option->texts->values[option->texts->count++] = text;
    } else if (option->parse) {
        return option->parse(text, option->target, error);
    } else if (option->seed) {
        char *end;
        *option->seed = strtoull(text, &end, 10);
        if (!isdigit((unsigned char)*text) || *end || *option->seed > INT64_MAX)
            return cli_fail_usage(error, "--%s takes a whole number from 0 to 2^63 - 1, not '%s'",
                                  option->name, text);
    } else {
        return store_number(option, takes_auto, text, error);
    }
    return true;
}

static bool store_operand(const struct cli_parser *parser, const char *text,
                          struct moe_error *error)
{
    if (!parser->operand || *parser->operand)
        return cli_fail_usage(error, "unexpected argument '%s'", text);
    *parser->operand = text;
    return true;
}

/* `word` is the argument that getopt read `code` from. An abbreviation is refused, since a later
 * option could make it ambiguous and break a script. */
static bool handle(const struct cli_parser *parser, int code, const char *word,
                   struct moe_error *error)
{
    if (code == OPERAND)
        return store_operand(parser, optarg, error);
    if (code == 'h') {
        if (cli_rank() == 0)
            print_help(parser);
        cli_exit(fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE, NULL);
    }
    if (code == ':')
        return cli_fail_usage(error, "%s needs a value", word);
    for (int i = 0; i < parser->count; i++) {
        const struct cli_option *option = &parser->options[i];
        if (code == FIRST_LONG + i && strcspn(word + 2, "=") != strlen(option->name))
            return cli_fail_usage(error, "unknown option '%s'; did you mean --%s?", word,
                                  option->name);
        if (code == FIRST_LONG + i || code == option->letter)
            return store(option, parser->takes_auto[i], optarg, error);
    }
    return cli_fail_usage(error, "unknown option '%s'", word);
}

bool cli_parse(const struct cli_parser *parser, int argc, char **argv, struct moe_error *error)
{
    struct option longs[CLI_MAX_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    char letters[2 * CLI_MAX_OPTIONS + 4] = "-:h", *end = letters + strlen(letters);
    for (int i = 0; i < parser->count; i++) {
        const struct cli_option *option = &parser->options[i];
        longs[i + 1] =
            (struct option){option->name, option->value_name != NULL, NULL, FIRST_LONG + i};
        if (option->letter)
            *end++ = option->letter;
        if (option->letter && option->value_name)
            *end++ = ':';
    }
    for (int at = optind, code; (code = getopt_long(argc, argv, letters, longs, NULL)) != -1;
         at = optind)
        if (!handle(parser, code, argv[at], error))
            return false;
    for (int at = optind; at < argc; at++)
        if (!store_operand(parser, argv[at], error))
            return false;
    return true;
}

bool cli_parse_list(const char *option, const char *list, struct moe_tokens *numbers,
                    struct moe_error *error)
{
    for (const char *at = list;; at++) {
        char *end;
        long number = strtol(at, &end, 10);
        bool found = end > at;
        at = end + strspn(end, " ");
        if (!found || number < 0 || number > INT32_MAX || (*at && *at != ','))
            return cli_fail_usage(error,
                                  "%s takes whole numbers and commas, such as 1,2,3, not '%.100s'",
                                  option, list);
        if (!moe_tokens_add(numbers, (int32_t)number, error))
            return false;
        if (!*at)
            return true;
    }
}
