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

/* Lets one state stand for all that have the same edges. Unlike full minimizing, this leaves equal
 * cycles apart, but a pass takes linear time. Returns whether it merged any. */
static bool merge_equals(const struct moe_automaton *automaton, int *standing)
{
    enum { ITSELF = -2 };
    struct moe_error unused;
    struct moe_arena scratch = {0};
    struct moe_table known;
    size_t width = automaton->symbols + 1;
    int *rows = moe_new(&scratch, int, automaton->states *width, &unused);
    bool merged = false, ok = rows && moe_table_init(&known, automaton->states, &scratch, &unused);
    for (int state = automaton->states; ok && state-- > 0;) {
        if (standing[state] != state)
            continue;
        int *row = rows + state * width;
        for (int symbol = 0; symbol < automaton->symbols; symbol++) {
            int to = stand_in(standing, moe_automaton_next(automaton, state, symbol));
            row[symbol] = to == state ? ITSELF : to;
        }
        row[automaton->symbols] = automaton->accepts[state];
        if (!moe_table_add(&known, row, width * sizeof *row, state)) {
            standing[state] = moe_table_find(&known, row, width * sizeof *row);
            merged = true;
        }
    }
    moe_arena_free(&scratch);
    return merged;
}

/* Keeps the states that stand for others, in the order in which the start reaches them. */
static bool renumber(struct moe_automaton *automaton, const int *standing,
                     struct moe_arena *scratch)
{
    struct moe_error unused;
    const struct moe_automaton old = *automaton;
    int *order = moe_new(scratch, int, old.states + 1, &unused),
        *place = moe_new(scratch, int, old.states, &unused); /* counted from 1 */
    automaton->next = moe_new(&automaton->arena, int, (size_t)old.states *old.symbols, &unused);
    automaton->accepts = moe_new(&automaton->arena, bool, old.states, &unused);
    if (!order || !place || !automaton->next || !automaton->accepts)
        return false;
    automaton->states = 0;
    if ((order[0] = stand_in(standing, 0)) >= 0)
        place[order[0]] = ++automaton->states;
    for (int state = 0; state < automaton->states; state++) {
        automaton->accepts[state] = old.accepts[order[state]];
        for (int symbol = 0; symbol < old.symbols; symbol++) {
            int to = stand_in(standing, moe_automaton_next(&old, order[state], symbol));
            if (to >= 0 && !place[to]) {
                order[automaton->states] = to;
                place[to] = ++automaton->states;
            }
            automaton->next[state * old.symbols + symbol] = to < 0 ? to : place[to] - 1;
        }
    }
    return true;
}

bool moe_automaton_explore(struct moe_automaton *automaton, const struct moe_machine *machine,
                           int most_states, struct moe_work *work)
{
    enum { MOST_PASSES = 8 };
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
        for (int pass = 0; pass < MOST_PASSES && merge_equals(automaton, standing);)
            pass++;
        ok = renumber(automaton, standing, &scratch);
    }
    moe_arena_free(&scratch);
    return ok;
}
