/* For a build without XGrammar. No compiler can be made, so the other functions get no object. */
#include "base/error.h"
#include "text/grammar/xgrammar.h"

static void *refuse(struct moe_error *error)
{
    moe_error_set(error, true,
                  "JSON schemas, JSON mode, and required or strict tool calls need XGrammar, and "
                  "this build is without it");
    return NULL;
}

struct moe_grammar_compiler *moe_grammar_compiler_new(const struct moe_grammar_vocab *vocab,
                                                      struct moe_error *error)
{
    (void)vocab;
    return refuse(error);
}

struct moe_grammar *moe_grammar_compile(struct moe_grammar_compiler *compiler, const char *tag,
                                        json_t *checks, struct moe_budget *budget,
                                        struct moe_error *error)
{
    (void)compiler, (void)tag, (void)checks, (void)budget;
    return refuse(error);
}

json_t *moe_grammar_checks(const struct moe_grammar *grammar)
{
    (void)grammar;
    return NULL;
}

bool moe_grammar_begin_after(struct moe_grammar *grammar, struct moe_span text,
                             struct moe_budget *budget, struct moe_error *error)
{
    (void)grammar, (void)text, (void)budget;
    return refuse(error) != NULL;
}

struct moe_matcher *moe_matcher_new(const struct moe_grammar *grammar, int vocabulary,
                                    struct moe_error *error)
{
    (void)grammar, (void)vocabulary;
    return refuse(error);
}

void moe_grammar_compiler_close(struct moe_grammar_compiler *compiler)
{
    (void)compiler;
}

void moe_grammar_close(struct moe_grammar *grammar)
{
    (void)grammar;
}

void moe_matcher_close(struct moe_matcher *matcher)
{
    (void)matcher;
}

const uint32_t *moe_matcher_advance(struct moe_matcher *matcher, int32_t token,
                                    struct moe_budget *budget, struct moe_error *error)
{
    (void)matcher, (void)token, (void)budget;
    return refuse(error);
}
