/* Answers tests/text/test_schema_grammars.py, a line of JSON for a line.
 *
 * The first line lists a vocabulary, each token as a list of bytes. Each later one has a `schema`
 * as text, a `style`, `texts` to feed as lists of tokens, `values` to validate, and a number of
 * `samples` to draw with a `seed` and with `closers`, the tokens that bring an end nearer. */
#include <stdio.h>

#include "base/random.h"
#include "text/grammar/value_grammar.h"
#include "text/grammar/xgrammar.h"
#include "text/schema/checks.h"
#include "text/schema/schema.h"

enum { END = 0, MOST_TOKENS = 600 };

static struct moe_error error;
static int vocabulary;

static struct moe_grammar_compiler *read_vocabulary(const json_t *tokens)
{
    struct moe_arena arena = {0};
    vocabulary = (int)json_array_size(tokens);
    struct moe_span *spellings = moe_new(&arena, struct moe_span, vocabulary, &error);
    for (int token = 0; token < vocabulary; token++) {
        const json_t *bytes = json_array_get(tokens, token);
        char *text = moe_new(&arena, char, json_array_size(bytes) + 1, &error);
        for (size_t i = 0; i < json_array_size(bytes); i++)
            text[i] = (char)json_integer_value(json_array_get(bytes, i));
        spellings[token] = (struct moe_span){.text = text, .length = json_array_size(bytes)};
    }
    const struct moe_tokens stops = {.ids = (int32_t[]){END}, .count = 1};
    struct moe_grammar_compiler *compiler = moe_grammar_compiler_new(
        &(struct moe_grammar_vocab){.spellings = spellings, .count = vocabulary, .stops = &stops},
        &error);
    moe_arena_free(&arena);
    return compiler;
}

static bool allows(const uint32_t *mask, int token)
{
    return mask && mask[token / 32] >> token % 32 & 1;
}

static const uint32_t *advance(struct moe_matcher *matcher, int token)
{
    return moe_matcher_advance(matcher, token,
                               &(struct moe_budget){.work = "for a mask", .seconds = 60}, &error);
}

static bool passes(const struct moe_grammar *grammar, const json_t *tokens)
{
    struct moe_matcher *matcher = moe_matcher_new(grammar, vocabulary, &error);
    const uint32_t *mask = advance(matcher, -1);
    for (size_t i = 0; mask && i < json_array_size(tokens); i++) {
        int token = (int)json_integer_value(json_array_get(tokens, i));
        mask = allows(mask, token) ? advance(matcher, token) : NULL;
    }
    bool ok = allows(mask, END);
    moe_matcher_close(matcher);
    return ok;
}

/* Prefers one of the closers, a third of the time. -1 if no token is allowed. */
static int draw(const uint32_t *mask, const json_t *closers, uint64_t *seed)
{
    size_t count = json_array_size(closers), first = moe_random(seed) % count;
    for (size_t i = 0, tried = moe_random(seed) % 3 ? 0 : count; i < tried; i++) {
        int token = (int)json_integer_value(json_array_get(closers, (first + i) % count));
        if (allows(mask, token))
            return token;
    }
    int drawn = -1;
    for (int token = 0, allowed = 0; token < vocabulary; token++)
        if (allows(mask, token) && moe_random(seed) % ++allowed == 0)
            drawn = token;
    return drawn;
}

/* The last token is END, or -1 at a dead end, unless the sample grew too long. */
static json_t *sample(const struct moe_grammar *grammar, const json_t *closers, uint64_t *seed)
{
    struct moe_matcher *matcher = moe_matcher_new(grammar, vocabulary, &error);
    json_t *tokens = json_array();
    int token = -1;
    do {
        token = draw(advance(matcher, token), closers, seed);
        json_array_append_new(tokens, json_integer(token));
    } while (token > END && json_array_size(tokens) < MOST_TOKENS);
    moe_matcher_close(matcher);
    return tokens;
}

static struct moe_grammar *compile(struct moe_grammar_compiler *compiler, const json_t *schema,
                                   const json_t *forms)
{
    const struct moe_value_style style = {
        .quote = json_string_value(json_object_get(forms, "quote")),
        .argument = json_string_value(json_object_get(forms, "argument")),
        .string_argument = json_string_value(json_object_get(forms, "string_argument")),
        .between = json_string_value(json_object_get(forms, "between")),
        .python = json_is_true(json_object_get(forms, "python"))};
    struct moe_budget budget = {.work = "to compile", .seconds = 60};
    json_t *tag = json_pack("{ss s{ss so}}", "type", "structural_tag", "format", "type", "grammar",
                            "grammar", moe_value_grammar(schema, &style, &budget, &error));
    char *text = json_dumps(tag, 0);
    struct moe_grammar *grammar =
        text ? moe_grammar_compile(compiler, text, NULL, &budget, &error) : NULL;
    free(text);
    json_decref(tag);
    return grammar;
}

static bool fits(json_t *schema, const json_t *text)
{
    json_t *schemas = json_pack("{sO}", "answer", schema);
    struct moe_checks checks = {0};
    moe_checks_begin(&checks, schemas);
    moe_checks_add_answer(&checks, moe_json_span(text));
    bool ok = moe_checks_hold(&checks, true, &(struct moe_error){0});
    moe_checks_free(&checks);
    json_decref(schemas);
    return ok;
}

static json_t *answer(struct moe_grammar_compiler *compiler, const json_t *asked)
{
    json_t *passed = json_array(), *fitted = json_array(), *samples = json_array(),
           *schema = moe_json_parse(moe_json_span(json_object_get(asked, "schema")),
                                    JSON_DECODE_ANY, NULL);
    const json_t *texts = json_object_get(asked, "texts"),
                 *values = json_object_get(asked, "values");
    uint64_t seed = json_integer_value(json_object_get(asked, "seed"));
    struct moe_grammar *grammar = compile(compiler, schema, json_object_get(asked, "style"));
    json_t *refusal = grammar ? json_null() : json_string(error.message);
    for (size_t i = 0; i < json_array_size(texts); i++)
        json_array_append(passed,
                          json_boolean(grammar && passes(grammar, json_array_get(texts, i))));
    for (size_t i = 0; i < json_array_size(values); i++)
        json_array_append(fitted, json_boolean(fits(schema, json_array_get(values, i))));
    for (int i = 0; grammar && i < json_integer_value(json_object_get(asked, "samples")); i++)
        json_array_append_new(samples, sample(grammar, json_object_get(asked, "closers"), &seed));
    moe_grammar_close(grammar);
    json_decref(schema);
    return json_pack("{so so so so}", "refusal", refusal, "passed", passed, "fitted", fitted,
                     "samples", samples);
}

int main(void)
{
    struct moe_grammar_compiler *compiler = NULL;
    for (json_t *asked; (asked = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL));
         json_decref(asked)) {
        json_t *reply =
            compiler ? answer(compiler, asked)
                     : json_pack("{sb}", "ready", (compiler = read_vocabulary(asked)) != NULL);
        json_dumpf(reply, stdout, JSON_COMPACT);
        puts("");
        fflush(stdout);
        json_decref(reply);
    }
    moe_grammar_compiler_close(compiler);
    return 0;
}
