/* XGrammar, for C. No exception leaves these functions. In a build without it, the first fails. */
#pragma once

#include <jansson.h>

#include "moe_sched.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "text/budget.h"

struct moe_grammar_compiler;
struct moe_matcher;

/* A token that is spelled as nothing is never allowed. One of `stops` is allowed where the grammar
 * is complete. */
struct moe_grammar_vocab {
    const struct moe_span *spellings;
    int count;
    const struct moe_tokens *stops;
};

struct moe_grammar_compiler *moe_grammar_compiler_new(const struct moe_grammar_vocab *vocab,
                                                      struct moe_error *error);
void moe_grammar_compiler_close(struct moe_grammar_compiler *compiler);

/* From the JSON of a *structural tag*, for any thread. Fails where XGrammar would warn and leave
 * something out. The grammar may outlast the compiler. It keeps `checks`, which may be NULL, for
 * those who read its replies. */
struct moe_grammar *moe_grammar_compile(struct moe_grammar_compiler *compiler, const char *tag,
                                        json_t *checks, struct moe_budget *budget,
                                        struct moe_error *error);

json_t *moe_grammar_checks(const struct moe_grammar *grammar);

/* Makes every matcher start after `text`, which must begin a match. Call it before any matcher. */
bool moe_grammar_begin_after(struct moe_grammar *grammar, struct moe_span text,
                             struct moe_budget *budget, struct moe_error *error);

/* Where a reply has got to in a grammar. It may outlast the grammar. */
struct moe_matcher *moe_matcher_new(const struct moe_grammar *grammar, int vocabulary,
                                    struct moe_error *error);
void moe_matcher_close(struct moe_matcher *matcher);

/* Moves past `token`, unless that is -1, and returns the mask for the next one. After a failure the
 * matcher can only be closed. */
const uint32_t *moe_matcher_advance(struct moe_matcher *matcher, int32_t token,
                                    struct moe_budget *budget, struct moe_error *error);

#ifdef __cplusplus
}
#endif
