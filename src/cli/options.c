#include "cli/options.h"

#include <assert.h>
#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "cli/llama_flags.h"
#include "cli/sweep.h"

enum { FIRST_LONG = 256, OPERAND = 1 };

void cli_parser_add(struct cli_parser *parser, const char *spelling, const char *help,
                    struct cli_option option)
{
    assert(parser->count < CLI_MAX_OPTIONS);
    const char *name = strstr(spelling, "--") + 2, *end = strchrnul(name, ' ');
    snprintf(option.name, sizeof option.name, "%.*s", (int)(end - name), name);
    if (spelling[1] != '-')
        option.letter = spelling[1];
    option.value_name = *end ? end + 1 : NULL;
    option.help = help;
    option.most = option.most ? option.most : CLI_MAX_COUNT;
    option.takes_auto = option.integer && *option.integer == MOE_AUTO;
    parser->options[parser->count++] = option;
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

static bool store_number(const struct cli_option *option, const char *text, struct moe_error *error)
{
    if ((option->takes_auto && strcmp(text, "auto") == 0) ||
        (option->takes_minus_one && strcmp(text, "-1") == 0)) {
        *option->integer = MOE_AUTO;
        return true;
    }
    char *end;
    double number = option->real ? strtod(text, &end) : (double)strtoll(text, &end, 10);
    if (end == text || *end || !(number >= option->least && number <= option->most))
        return moe_fail_usage(error, "--%s takes a %snumber from %.10g to %.10g%s, not '%s'",
                              option->name, option->real ? "" : "whole ", option->least,
                              option->most, option->takes_minus_one ? ", or -1" : "", text);
    if (option->real)
        *option->real = number;
    else
        *option->integer = (int)number;
    return true;
}

/* A seed of -1 keeps the default, which is random. */
static bool store_seed(const struct cli_option *option, const char *text, struct moe_error *error)
{
    if (option->takes_minus_one && strcmp(text, "-1") == 0)
        return true;
    char *end;
    *option->seed = strtoull(text, &end, 10);
    return (isdigit((unsigned char)*text) && !*end && *option->seed <= INT64_MAX) ||
           moe_fail_usage(error, "--%s takes a whole number from 0 to 2^63 - 1, not '%s'",
                          option->name, text);
}

bool cli_store(const struct cli_option *option, const char *text, struct moe_error *error)
{
    if (option->flag) {
        *option->flag = true;
    } else if (option->toggle) {
        *option->toggle = strcmp(text, "on") == 0;
        if (!*option->toggle && strcmp(text, "off") != 0)
            return moe_fail_usage(error, "--%s takes on or off, not '%s'", option->name, text);
    } else if (option->text) {
        *option->text = text;
    } else if (option->texts) {
        if (option->texts->count == CLI_MAX_REPEATS)
            return moe_fail_usage(error, "--%s may be given %d times", option->name,
                                  CLI_MAX_REPEATS);
        option->texts->values[option->texts->count++] = text;
    } else if (option->parse) {
        return option->parse(text, option->target, error);
    } else if (option->seed) {
        return store_seed(option, text, error);
    } else {
        return store_number(option, text, error);
    }
    return true;
}

/* A later number or mode overrides an earlier one, as scripts expect. Two files, prompts or names
 * look as if both would be used, so they are refused. */
static bool store(struct cli_parser *parser, int index, const char *text, struct moe_error *error)
{
    struct cli_option *option = &parser->options[index];
    if (option->text && option->given && strcmp(*option->text, text) != 0)
        return moe_fail_usage(error, "--%s is given twice, but takes one value", option->name);
    option->given = true;
    return parser->sweep && option->sweeps ? cli_sweep_add(parser->sweep, option, text, error)
                                           : cli_store(option, text, error);
}

/* Finds an option by its name or, if that is NULL, by its letter. Returns the index, or -1. */
static int find_option(const struct cli_parser *parser, const char *name, char letter)
{
    for (int i = 0; i < parser->count; i++)
        if (name ? strcmp(parser->options[i].name, name) == 0 : parser->options[i].letter == letter)
            return i;
    return -1;
}

static bool store_operand(const struct cli_parser *parser, const char *text,
                          struct moe_error *error)
{
    bool is_model = find_option(parser, "model", 0) >= 0 && strstr(text, ".gguf");
    if (!parser->operand || *parser->operand)
        return moe_fail_usage(error, "unexpected argument '%s'%s", text,
                              is_model ? "; -m names a model" : "");
    *parser->operand = text;
    return true;
}

/* `word` is the argument that getopt read `code` from. An abbreviation is refused, since a later
 * option could make it ambiguous and break a script. */
static bool handle(struct cli_parser *parser, int code, const char *word, struct moe_error *error)
{
    if (code == OPERAND)
        return store_operand(parser, optarg, error);
    if (code == 'h' && word[1] == 'h' && word[2])
        return moe_fail_usage(error, "unknown option '%s'", word);
    if (code == 'h') {
        if (cli_rank() == 0)
            print_help(parser);
        cli_exit(fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE, NULL);
    }
    if (code == ':')
        return moe_fail_usage(error, "%s needs a value", word);
    for (int i = 0; i < parser->count; i++) {
        const struct cli_option *option = &parser->options[i];
        if (code == FIRST_LONG + i && strcspn(word + 2, "=") != strlen(option->name))
            return moe_fail_usage(error, "unknown option '%s'; did you mean --%s?", word,
                                  option->name);
        if (code == FIRST_LONG + i || code == option->letter)
            return store(parser, i, optarg, error);
    }
    return moe_fail_usage(error, "unknown option '%s'", word);
}

/* ---- llama.cpp's flags ---- */

/* The arguments that are left, of which the first is a flag. */
struct words {
    char **next, **end;
    char name[48];        /* the flag's, with dashes for underscores as llama.cpp allows */
    const char *attached; /* its value, if that follows an equals sign */
};

static struct words read_flag(char **next, char **end)
{
    struct words words = {.next = next + 1, .end = end};
    size_t length = strcspn(*next, "=");
    snprintf(words.name, sizeof words.name, "%.*s", (int)length, *next);
    words.attached = (*next)[length] ? *next + length + 1 : NULL;
    for (char *at = words.name; *at && words.name[1] == '-'; at++)
        *at = (char)(*at == '_' ? '-' : *at);
    return words;
}

/* NULL if the flag has no value. */
static const char *take_value(struct words *words)
{
    if (words->attached || words->next == words->end)
        return words->attached;
    return *words->next++;
}

static bool take_as_option(struct cli_parser *parser, int index, struct words *words,
                           struct moe_error *error)
{
    if (index < 0)
        return moe_fail_usage(error, "this command has no use for llama.cpp's %s", words->name);
    const struct cli_option *option = &parser->options[index];
    const char *value = option->value_name ? take_value(words) : words->attached;
    if (!value != !option->value_name)
        return moe_fail_usage(error, value ? "%s takes no value" : "%s needs a value", words->name);
    return store(parser, index, value ? value : "", error);
}

static bool accept_flag(const struct cli_llama_flag *flag, const char *command, struct words *words,
                        struct moe_error *error)
{
    bool ok = flag->accepted && (!flag->only_in || strcmp(flag->only_in, command) == 0);
    bool is_bare = words->next == words->end || **words->next == '-';
    const char *value = words->attached;
    if (ok && *flag->accepted && !(flag->may_lack_value && is_bare) && !(value = take_value(words)))
        return moe_fail_usage(error, "%s needs a value", words->name);
    return (ok && (!value || cli_lists(flag->accepted, value))) ||
           moe_fail_usage(error, "llama.cpp's %s%s%.40s is not supported%s%s", words->name,
                          value ? " " : "", value ? value : "", flag->hint ? ": " : "",
                          flag->hint ? flag->hint : "");
}

/* Handles the next argument, and steps past it, if getopt would not know it: either it is one of
 * llama.cpp's flags, or it is one of the command's own with underscores for dashes. */
static bool take_llama_flag(struct cli_parser *parser, int argc, char **argv,
                            struct moe_error *error)
{
    if (!parser->takes_llama_flags || optind >= argc || argv[optind][0] != '-' || !argv[optind][1])
        return true;
    struct words words = read_flag(argv + optind, argv + argc);
    bool is_long = words.name[1] == '-';
    int own = is_long || !words.name[2]
                  ? find_option(parser, is_long ? words.name + 2 : NULL, words.name[1])
                  : -1;
    const struct cli_llama_flag *flag = own < 0 ? cli_find_llama_flag(words.name) : NULL;
    bool has_underscores = strncmp(words.name, argv[optind], strlen(words.name)) != 0;
    if (!flag && !(own >= 0 && has_underscores))
        return true;
    bool ok = flag && !flag->option
                  ? accept_flag(flag, argv[0], &words, error)
                  : take_as_option(parser, flag ? find_option(parser, flag->option, 0) : own,
                                   &words, error);
    optind = (int)(words.next - argv);
    return ok;
}

/* ---- Parsing ---- */

bool cli_parse(struct cli_parser *parser, int argc, char **argv, struct moe_error *error)
{
    struct option longs[CLI_MAX_OPTIONS + 2] = {{.name = "help", .val = 'h'}};
    char letters[2 * CLI_MAX_OPTIONS + 4] = "-:h", *end = letters + strlen(letters);
    for (int i = 0; i < parser->count; i++) {
        const struct cli_option *option = &parser->options[i];
        longs[i + 1] = (struct option){
            .name = option->name, .has_arg = option->value_name != NULL, .val = FIRST_LONG + i};
        if (option->letter)
            *end++ = option->letter;
        if (option->letter && option->value_name)
            *end++ = ':';
    }
    for (int at = optind, code;; at = optind) {
        if (!take_llama_flag(parser, argc, argv, error))
            return false;
        if (optind > at)
            continue;
        if ((code = getopt_long(argc, argv, letters, longs, NULL)) == -1)
            break;
        if (!handle(parser, code, argv[at], error))
            return false;
    }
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
            return moe_fail_usage(error,
                                  "%s takes whole numbers and commas, such as 1,2,3, not '%.100s'",
                                  option, list);
        if (!moe_tokens_add(numbers, (int32_t)number, error))
            return false;
        if (!*at)
            return true;
    }
}
