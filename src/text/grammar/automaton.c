#include "text/grammar/automaton.h"

#include <string.h>

#include "base/table.h"

static bool find_states(struct moe_automaton *automaton, const struct moe_machine *machine,
                        int most_states, struct moe_work *work, struct moe_arena *scratch)
{
    struct moe_error unused;
    struct moe_table known;
    size_t size = machine->state_size;
    char *states = moe_arena_array(scratch, most_states + 1, size, &unused);
    if (!states || !moe_table_init(&known, most_states + 1, scratch, &unused))
        return false;
    memcpy(states, machine->start, size);
    moe_table_add(&known, states, size, automaton->states++);
    for (int from = 0; from < automaton->states; from++) {
        automaton->accepts[from] = machine->accepts(machine->context, states + from * size);
        for (int symbol = 0; symbol < machine->symbols; symbol++) {
            char *state = memcpy(states + automaton->states * size, states + from * size, size);
            int *to = &automaton->next[from * machine->symbols + symbol];
            if (!machine->step(machine->context, state, machine->cuts[symbol]))
                *to = MOE_NO_STATE;
            else if ((*to = moe_table_find(&known, state, size)) < 0)
                moe_table_add(&known, state, size, *to = automaton->states++);
            if (automaton->states > most_states || (work->units -= (long)size) < 0 ||
                !moe_work_goes_on(work))
                return false;
        }
    }
    return true;
}

/* Makes `standing` of each state that can reach one that accepts the state itself, and of the
 * others MOE_NO_STATE. */
static void find_live(const struct moe_automaton *automaton, int *standing)
{
    for (int state = 0; state < automaton->states; state++)
        standing[state] = automaton->accepts[state] ? state : MOE_NO_STATE;
    for (bool changed = true; changed;) {
        changed = false;
        for (int state = automaton->states; state-- > 0;)
            for (int symbol = 0; standing[state] < 0 && symbol < automaton->symbols; symbol++) {
                int to = moe_automaton_next(automaton, state, symbol);
                if (to >= 0 && standing[to] >= 0) {
                    standing[state] = state;
                    changed = true;
                }
            }
    }
}

static int stand_in(const int *standing, int state)
{
    while (state >= 0 && standing[state] != state)
        state = standing[state];
    return state;
}

/* Fills `first` with one state of each group that is alike in acceptance and in the `groups` that
 * its edges lead to. Returns the number of groups, or 0 if memory runs out. With `groups` the same
 * as `first`, what is found for later states already serves the earlier ones. */
static int group_alike(const struct moe_automaton *automaton, const int *standing,
                       const int *groups, int *first)
{
    enum { ITSELF = -2 };
    struct moe_error unused;
    struct moe_arena scratch = {0};
    struct moe_table known;
    size_t width = automaton->symbols + 1, cells = automaton->states * width;
    int *rows = moe_new(&scratch, int, cells, &unused), count = 0;
    bool ok = rows && moe_table_init(&known, automaton->states, &scratch, &unused);
    for (int state = automaton->states; ok && state-- > 0;) {
        if (standing[state] != state)
            continue;
        int *row = rows + state * width;
        for (int symbol = 0; symbol < automaton->symbols; symbol++) {
            int to = stand_in(standing, moe_automaton_next(automaton, state, symbol));
            row[symbol] = to < 0 ? to : to == state && groups == first ? ITSELF : groups[to];
        }
        row[automaton->symbols] = automaton->accepts[state];
        count += moe_table_add(&known, row, width * sizeof *row, state);
        first[state] = moe_table_find(&known, row, width * sizeof *row);
    }
    moe_arena_free(&scratch);
    return count;
}

/* First merges states with the same edges, which takes a chain in one pass. Then tries Moore's
 * algorithm, which also merges cycles but takes a pass for each character that tells states apart.
 */
static void minimize(const struct moe_automaton *automaton, int *standing, struct moe_work *work,
                     struct moe_arena *scratch)
{
    enum { MERGING_PASSES = 3, MOST_MOORE_PASSES = 32 };
    for (int pass = 0; pass < MERGING_PASSES; pass++)
        group_alike(automaton, standing, standing, standing);
    struct moe_error unused;
    int *groups = moe_new(scratch, int, automaton->states, &unused),
        *finer = moe_new(scratch, int, automaton->states, &unused), before = 0, count = -1;
    for (int pass = 0; groups && finer && count != before && pass < MOST_MOORE_PASSES; pass++) {
        before = count;
        count = group_alike(automaton, standing, groups, finer);
        memcpy(groups, finer, automaton->states * sizeof *groups);
        work->units -= (long)automaton->states * automaton->symbols;
    }
    for (int state = 0; count > 0 && count == before && state < automaton->states; state++)
        if (standing[state] == state)
            standing[state] = groups[state];
}

/* Keeps the states that stand for others, in the order in which the start reaches them. */
static bool renumber(struct moe_automaton *automaton, const int *standing,
                     struct moe_arena *scratch)
{
    struct moe_error unused;
    const struct moe_automaton old = *automaton;
    int *order = moe_new(scratch, int, old.states + 1, &unused),
        *number = moe_new(scratch, int, old.states, &unused); /* counted from 1 */
    automaton->next = moe_new(&automaton->arena, int, (size_t)old.states *old.symbols, &unused);
    automaton->accepts = moe_new(&automaton->arena, bool, old.states, &unused);
    if (!order || !number || !automaton->next || !automaton->accepts)
        return false;
    automaton->states = 0;
    if ((order[0] = stand_in(standing, 0)) >= 0)
        number[order[0]] = ++automaton->states;
    for (int state = 0; state < automaton->states; state++) {
        automaton->accepts[state] = old.accepts[order[state]];
        for (int symbol = 0; symbol < old.symbols; symbol++) {
            int to = stand_in(standing, moe_automaton_next(&old, order[state], symbol));
            if (to >= 0 && !number[to]) {
                order[automaton->states] = to;
                number[to] = ++automaton->states;
            }
            automaton->next[state * old.symbols + symbol] = to < 0 ? to : number[to] - 1;
        }
    }
    return true;
}

bool moe_automaton_explore(struct moe_automaton *automaton, const struct moe_machine *machine,
                           int most_states, struct moe_work *work)
{
    struct moe_error unused;
    struct moe_arena scratch = {0};
    size_t cuts = machine->symbols + 1;
    uint32_t *own_cuts = moe_new(&automaton->arena, uint32_t, cuts, &unused);
    int *standing = moe_new(&scratch, int, most_states, &unused);
    automaton->symbols = machine->symbols;
    automaton->next = moe_new(&scratch, int, most_states *cuts, &unused);
    automaton->accepts = moe_new(&scratch, bool, most_states, &unused);
    work->units -= (long)(most_states * (cuts + machine->state_size) / 16);
    bool ok = own_cuts && standing && automaton->next && automaton->accepts &&
              find_states(automaton, machine, most_states, work, &scratch);
    if (ok) {
        automaton->cuts = memcpy(own_cuts, machine->cuts, cuts * sizeof *own_cuts);
        find_live(automaton, standing);
        minimize(automaton, standing, work, &scratch);
        ok = renumber(automaton, standing, &scratch);
    }
    moe_arena_free(&scratch);
    return ok;
}
