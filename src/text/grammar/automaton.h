/* Deterministic automata over Unicode's characters. Strings and numbers reach a grammar as these,
 * so that the parser is in one state at a time, however ambiguous a pattern is. */
#pragma once

#include "base/arena.h"
#include "text/budget.h"

enum { MOE_NO_STATE = -1, MOE_LAST_CHARACTER = 0x10ffff };

/* What is left for making a grammar's automata. Past `units`, which do not depend on the machine, a
 * grammar does without them. Past the budget, it fails. */
struct moe_work {
    long units;
    struct moe_budget *budget;
    struct moe_error *error;
    bool stopped; /* by the budget, which has set the error */
};

static inline bool moe_work_goes_on(struct moe_work *work)
{
    work->stopped = work->stopped || !moe_budget_check(work->budget, work->error);
    return !work->stopped;
}

/* An automaton as code, whose states are compared as bytes. A *symbol* is a range of characters
 * that it does not tell apart: symbol s is from cuts[s] to just before cuts[s + 1]. */
struct moe_machine {
    void *context;
    const void *start;
    size_t state_size;
    const uint32_t *cuts;
    int symbols;
    bool (*step)(void *context, void *state, uint32_t character); /* false at a dead end */
    bool (*accepts)(void *context, const void *state);
};

/* State 0 is the start. Every state can reach one that accepts, so there are none if no text is
 * accepted. */
struct moe_automaton {
    int states, symbols;
    const uint32_t *cuts;
    int *next; /* [state][symbol] */
    bool *accepts;
    struct moe_arena arena; /* which the owner frees, even after a failure */
};

/* Fills an automaton that is zeros but for its arena. Fails if memory or `work` runs out, or past
 * `most_states`. Takes what it spends from `work`. */
bool moe_automaton_explore(struct moe_automaton *automaton, const struct moe_machine *machine,
                           int most_states, struct moe_work *work);

static inline int moe_automaton_next(const struct moe_automaton *automaton, int state, int symbol)
{
    return automaton->next[state * automaton->symbols + symbol];
}
