/* Patterns as nondeterministic automata, by Thompson's construction. */
#pragma once

#include "base/list.h"
#include "text/grammar/automaton.h"
#include "text/schema/classes.h"

enum moe_edge_kind {
    MOE_EDGE_EMPTY,
    MOE_EDGE_AT_START,
    MOE_EDGE_AT_END,
    MOE_EDGE_IN,
    MOE_EDGE_NOT_IN
};

/* A node has one edge, or two that are empty. */
struct moe_nfa_node {
    enum moe_edge_kind kind;
    int to[2];                    /* MOE_NO_STATE where there is no edge */
    int first_range, range_count; /* for MOE_EDGE_IN and MOE_EDGE_NOT_IN */
};

/* One pattern, which a text must hold, or must not. Its nodes are those from `start` to `found`. */
struct moe_nfa_term {
    int start, found;
    bool forbidden;
};

/* Starts as zeros. */
struct moe_nfa {
    MOE_LIST(struct moe_nfa_node) nodes;
    MOE_LIST(struct moe_characters) ranges;
    MOE_LIST(struct moe_nfa_term) terms;
    long scanned; /* characters that PCRE2 has been asked about */
    bool widens;  /* long counted repeats lose their bounds, and properties hold only for ASCII */
    bool failed;  /* it grew too large */
};

/* Adds a pattern that PCRE2 compiles. The NFA allows every text that the pattern does, and more
 * where it has what no automaton can hold, such as a back reference. */
void moe_nfa_add(struct moe_nfa *nfa, struct moe_span pattern, bool forbidden);

/* If the pattern is one class repeated, as ^[a-z]{2,9}$ is, adds it without its counts and narrows
 * the lengths to them. */
bool moe_nfa_add_run(struct moe_nfa *nfa, struct moe_span pattern, double *least, double *most);

void moe_nfa_free(struct moe_nfa *nfa);

/* In subsets.c: the texts that satisfy every term. Fails as moe_automaton_explore does. */
bool moe_nfa_automaton(struct moe_automaton *automaton, const struct moe_nfa *nfa,
                       struct moe_work *work);
