/* The subset construction, over all of an NFA's terms together. A state is a set of nodes, as bits.
 * It holds only nodes that wait for something, so that equal states have equal bits. */
#include <string.h>

#include "text/grammar/nfa.h"

enum { MOST_STATES = 2048, MOST_SYMBOLS = 512 };

/* Some 20 ms. An NFA that has been widened is the last resort, and may take a multiple of both. */
enum { MOST_WORK = 5000000, LAST_RESORT = 8 };

struct subsets {
    const struct moe_nfa *nfa;
    size_t words;
    uint64_t *reached, *visited;
    int *stack;
    struct moe_work *work;
};

static bool has(const uint64_t *set, int node)
{
    return set[node / 64] >> node % 64 & 1;
}

static void put(uint64_t *set, int node)
{
    set[node / 64] |= UINT64_C(1) << node % 64;
}

static void clear(struct subsets *subsets)
{
    memset(subsets->reached, 0, subsets->words * sizeof(uint64_t));
    memset(subsets->visited, 0, subsets->words * sizeof(uint64_t));
}

/* Adds what `first` reaches by empty edges, and by those of the kind `passable`. */
static void reach(struct subsets *subsets, int first, enum moe_edge_kind passable)
{
    int count = 0;
    for (subsets->stack[count++] = first; count > 0; subsets->work->units--) {
        int at = subsets->stack[--count];
        if (at == MOE_NO_STATE || has(subsets->visited, at))
            continue;
        put(subsets->visited, at);
        const struct moe_nfa_node *node = &subsets->nfa->nodes.items[at];
        if ((node->kind == MOE_EDGE_EMPTY || node->kind == passable) &&
            node->to[0] != MOE_NO_STATE) {
            subsets->stack[count++] = node->to[0];
            subsets->stack[count++] = node->to[1];
        } else if (node->kind != MOE_EDGE_AT_START) {
            put(subsets->reached, at);
        }
    }
}

static bool takes(const struct moe_nfa *nfa, const struct moe_nfa_node *node, uint32_t character)
{
    bool is_in = false;
    for (int i = node->first_range; i < node->first_range + node->range_count; i++)
        is_in |= character >= nfa->ranges.items[i].first && character <= nfa->ranges.items[i].last;
    return node->kind == (is_in ? MOE_EDGE_IN : MOE_EDGE_NOT_IN);
}

/* The first node of the set from `node` on, or one past `last`. */
static int next_in(const uint64_t *set, int node, int last)
{
    while (node <= last && !has(set, node))
        node += set[node / 64] >> node % 64 ? 1 : 64 - node % 64;
    return node;
}

/* Once a pattern is found, no other node of its term matters. Is false if a term has failed. */
static bool settle(const struct subsets *subsets, uint64_t *state)
{
    memset(state, 0, subsets->words * sizeof *state);
    for (size_t i = 0; i < subsets->nfa->terms.count; i++) {
        const struct moe_nfa_term *term = &subsets->nfa->terms.items[i];
        bool is_found = has(subsets->reached, term->found);
        int node = next_in(subsets->reached, is_found ? term->found : term->start, term->found);
        if (term->forbidden ? is_found : node > term->found)
            return false;
        for (; node <= term->found; node = next_in(subsets->reached, node + 1, term->found))
            put(state, node);
    }
    return true;
}

static bool step(void *context, void *state, uint32_t character)
{
    struct subsets *subsets = context;
    const struct moe_nfa *nfa = subsets->nfa;
    int last = (int)nfa->nodes.count - 1;
    clear(subsets);
    for (int at = next_in(state, 0, last); at <= last; at = next_in(state, at + 1, last)) {
        const struct moe_nfa_node *node = &nfa->nodes.items[at];
        subsets->work->units -= 1 + node->range_count;
        if (node->kind == MOE_EDGE_EMPTY)
            put(subsets->reached, at);
        else if (takes(nfa, node, character))
            reach(subsets, node->to[0], MOE_EDGE_EMPTY);
    }
    return settle(subsets, state);
}

static bool accepts(void *context, const void *state)
{
    struct subsets *subsets = context;
    const struct moe_nfa *nfa = subsets->nfa;
    int last = (int)nfa->nodes.count - 1;
    clear(subsets);
    for (int at = next_in(state, 0, last); at <= last; at = next_in(state, at + 1, last))
        reach(subsets, at, MOE_EDGE_AT_END);
    for (size_t i = 0; i < nfa->terms.count; i++)
        if (has(subsets->reached, nfa->terms.items[i].found) == nfa->terms.items[i].forbidden)
            return false;
    return true;
}

static int ascending(const void *a, const void *b)
{
    return (int)*(const uint32_t *)a - (int)*(const uint32_t *)b;
}

/* Returns the number of symbols. */
static int find_cuts(const struct moe_nfa *nfa, uint32_t *cuts)
{
    size_t count = 1, kept = 0;
    cuts[count++] = MOE_LAST_CHARACTER + 1;
    for (size_t i = 0; i < nfa->ranges.count; i++)
        if (nfa->ranges.items[i].first <= MOE_LAST_CHARACTER &&
            nfa->ranges.items[i].last <= MOE_LAST_CHARACTER) {
            cuts[count++] = nfa->ranges.items[i].first;
            cuts[count++] = nfa->ranges.items[i].last + 1;
        }
    qsort(cuts, count, sizeof *cuts, ascending);
    for (size_t i = 1; i < count; i++)
        if (cuts[i] != cuts[kept])
            cuts[++kept] = cuts[i];
    return (int)kept;
}

bool moe_nfa_automaton(struct moe_automaton *automaton, const struct moe_nfa *nfa,
                       struct moe_work *work)
{
    struct moe_error unused;
    struct moe_arena scratch = {0};
    size_t words = nfa->nodes.count / 64 + 1;
    uint64_t *start = moe_new(&scratch, uint64_t, 3 * words, &unused);
    uint32_t *cuts = moe_new(&scratch, uint32_t, 2 * nfa->ranges.count + 2, &unused);
    int *stack = moe_new(&scratch, int, 2 * nfa->nodes.count + 1, &unused);
    work->units -= 32 * (long)(nfa->nodes.count + nfa->ranges.count);
    int effort = nfa->widens ? LAST_RESORT : 1;
    long most = (long)effort * MOST_WORK, withheld = work->units > most ? work->units - most : 0;
    work->units -= withheld;
    bool ok = !nfa->failed && work->units > 0 && start && cuts && stack;
    if (ok) {
        struct subsets subsets = {.nfa = nfa,
                                  .words = words,
                                  .reached = start + words,
                                  .visited = start + 2 * words,
                                  .stack = stack,
                                  .work = work};
        for (size_t i = 0; i < nfa->terms.count; i++)
            reach(&subsets, nfa->terms.items[i].start, MOE_EDGE_AT_START);
        const struct moe_machine machine = {.context = &subsets,
                                            .start = start,
                                            .state_size = words * sizeof *start,
                                            .cuts = cuts,
                                            .symbols = find_cuts(nfa, cuts),
                                            .step = step,
                                            .accepts = accepts};
        ok = !settle(&subsets, start) ||
             (machine.symbols <= MOST_SYMBOLS &&
              moe_automaton_explore(automaton, &machine, effort * MOST_STATES, work));
    }
    work->units += withheld;
    moe_arena_free(&scratch);
    return ok;
}
