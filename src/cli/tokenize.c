/* moe-sched tokenize: the ids that `run --raw` would see. It reads only the vocabulary. */
#include <stdlib.h>

#include "cli/setup.h"
#include "text/tokenizer/vocab.h"

bool cli_tokenize(int argc, char **argv, struct moe_error *error)
{
    const char *model = NULL, *literal = NULL, *file = NULL;
    struct cli_hub hub = {0};
    struct cli_parser parser = {.usage = "tokenize [options]",
                                .summary = "Prints a text's token ids as a JSON list."};
    cli_add_option(&parser, "-m, --model FILE", "a GGUF file (default: the demo model)",
                   .text = &model);
    cli_add_option(&parser, "-p, --prompt TEXT", "the text; - is standard input", .text = &literal);
    cli_add_option(&parser, "-f, --prompt-file FILE", "the text, from a file", .text = &file);
    cli_add_hub_options(&parser, &hub);
    if (!cli_parse(&parser, argc, argv, error))
        return false;
    if (!literal == !file)
        return moe_fail_usage(error, "give the text with one of --prompt and --prompt-file");
    if (!cli_resolve_model(&hub, &model, error))
        return false;
    if (!model)
        cli_note("moe-sched: no --model given; using the demo model");

    struct moe_vocab *vocab = moe_vocab_open(model, error);
    struct moe_bytes text = {0};
    struct moe_tokens tokens = {0};
    bool ok =
        vocab && cli_read_text(literal, file, &text, error) &&
        moe_encode(vocab,
                   &(struct moe_span){.text = text.data, .length = text.length, .markup = true}, 1,
                   &tokens, error) &&
        cli_print_json(cli_json_tokens(&tokens), error);
    free(tokens.ids);
    free(text.data);
    moe_vocab_close(vocab);
    return ok;
}
