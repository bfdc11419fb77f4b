/* Writes a grammar in XGrammar's EBNF. A rule is known by its number, and 0 stands for one that
 * nothing fits. A *body* is a rule's alternatives as text, each begun by moe_put_or. */
#pragma once

#include "base/bytes.h"
#include "base/json.h"
#include "text/grammar/automaton.h"

/* To a grammar, a control token is this byte and then its spelling. No value holds the byte, and no
 * other token that holds it is allowed. So text cannot stand for a control token, nor one for text.
 */
#define MOE_CONTROL_MARK "\x01"

struct moe_ebnf {
    struct moe_bytes text; /* its `failed` is set when memory runs out for any rule */
    json_t *known;         /* by a body, or by another key: the rule */
    int rules;
    struct moe_work work;
    long size;    /* what is left for the states of automata */
    long scanned; /* as in moe_nfa, for all the patterns so far */
};

/* Begin an alternative of `body`. moe_put_or_rule adds none if `rule` is 0. */
#define moe_put_or(body) moe_put(body, (body)->length ? " |" : " ")
#define moe_put_or_text(body, ...) (moe_put_or(body), moe_put(body, __VA_ARGS__))
#define moe_put_or_literal(body, ...) (moe_put_or(body), moe_put_literal(body, __VA_ARGS__))
void moe_put_or_rule(struct moe_bytes *body, int rule);

void moe_put_rule(struct moe_bytes *body, int rule);
void moe_put_literal(struct moe_bytes *body, struct moe_span text);

/* Both free `body`, and leave it as zeros. moe_ebnf_rule gives equal bodies one rule.
 * moe_ebnf_define is for a rule that was numbered beforehand, by counting up `rules`. */
int moe_ebnf_rule(struct moe_ebnf *ebnf, struct moe_bytes *body);
void moe_ebnf_define(struct moe_ebnf *ebnf, int rule, struct moe_bytes *body);

/* -1 if the key has no rule yet. */
int moe_ebnf_recall(const struct moe_ebnf *ebnf, struct moe_span key);
int moe_ebnf_remember(struct moe_ebnf *ebnf, struct moe_span key, int rule);

/* ---- automaton_rules.c ---- */

/* The most digits in a row that a grammar leaves open. With no limit, a model may write zeros for
 * ever. */
enum { MOE_MOST_DIGITS = 40 };

/* How a text is written. */
struct moe_spelling {
    char quote;            /* which needs JSON's escapes; 0 if no character is escaped */
    struct moe_span close; /* follows the text */
    bool caps_digits;      /* a state that loops on digits alone takes MOE_MOST_DIGITS of them */
};

/* The rule for an automaton's texts that have from `least` to `most` characters, with their close.
 * -1 if that would be too large. */
int moe_automaton_rule(struct moe_ebnf *ebnf, const struct moe_automaton *automaton,
                       const struct moe_spelling *spelling, double least, double most);

/* Whether the state accepts, and all its edges lead back to it. */
bool moe_is_final_loop(const struct moe_automaton *automaton, int state);

/* The rule for one character on which `state` leads back to itself. */
int moe_loop_rule(struct moe_ebnf *ebnf, const struct moe_automaton *automaton, int state,
                  char quote);

/* Counts the last element of a body. `most` may be infinite. */
void moe_put_counts(struct moe_bytes *body, double least, double most);
