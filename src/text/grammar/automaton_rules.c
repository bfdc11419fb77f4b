/* An automaton as rules: one for each state, or with lengths, for each state and count. */
#include <stdlib.h>

#include "base/arith.h"
#include "text/grammar/ebnf.h"

/* XGrammar walks the vocabulary for each state that a reply reaches, unless the state takes few
 * first bytes or is a counted repeat. So a state that takes most of ASCII counts for more. */
enum { MOST_SIZE = 2000, WIDE_SIZE = 6, WIDE_CHARACTERS = 48, MOST_COUNT = 512 };

/* A state also counts for more if it has many ranges beyond ASCII, as a Unicode property has. */
enum { RANGES_A_SIZE = 8 };

/* The characters on which one state leads to another. */
struct edge {
    const struct moe_automaton *automaton;
    int from, to;
};

/* Finds the next run of the edge's characters, from `*first` to at most `limit`. */
static bool next_run(struct edge edge, uint32_t *first, uint32_t *last, uint32_t limit)
{
    const struct moe_automaton *automaton = edge.automaton;
    int symbol = 0;
    while (symbol < automaton->symbols &&
           (automaton->cuts[symbol + 1] <= *first ||
            moe_automaton_next(automaton, edge.from, symbol) != edge.to))
        symbol++;
    if (symbol == automaton->symbols)
        return false;
    *first = *first > automaton->cuts[symbol] ? *first : automaton->cuts[symbol];
    while (symbol < automaton->symbols &&
           moe_automaton_next(automaton, edge.from, symbol) == edge.to)
        symbol++;
    *last = automaton->cuts[symbol] - 1 < limit ? automaton->cuts[symbol] - 1 : limit;
    return *first <= limit;
}

static bool takes_any(struct edge edge, uint32_t first, uint32_t limit)
{
    uint32_t last;
    return next_run(edge, &first, &last, limit);
}

/* Templates that write single quotes leave newlines and tabs as they are. */
static bool stands_for_itself(uint32_t character, char quote)
{
    if (quote == '\'' && (character == '\n' || character == '\t'))
        return true;
    return quote ? character >= ' ' && character != '\\' && character != (uint32_t)quote
                 : character != (uint32_t)*MOE_CONTROL_MARK;
}

/* Begins an alternative with the characters that need no escape, if there are any. */
static bool put_plain(struct moe_bytes *body, struct edge edge, char quote)
{
    bool any = false;
    for (uint32_t first = 0, last; next_run(edge, &first, &last, MOE_LAST_CHARACTER);
         first = last + 1) {
        if (!stands_for_itself(first, quote)) {
            last = first;
            continue;
        }
        for (uint32_t at = first; at <= last && at <= '\\'; at++)
            last = stands_for_itself(at, quote) ? last : at - 1;
        if (!any)
            moe_put_or_text(body, " [");
        moe_put(body, "\\U%08x-\\U%08x", first, last);
        any = true;
    }
    moe_put(body, "%s", any ? "]" : "");
    return any;
}

static void put_hex_digit(struct moe_bytes *body, uint32_t low, uint32_t high)
{
    uint32_t letter = low > 10 ? low : 10;
    moe_put(body, " [");
    if (low < 10)
        moe_put(body, "%x-%x", low, high < 9 ? high : 9);
    if (high >= 10)
        moe_put(body, "%x-%x%X-%X", letter, high, letter, high);
    moe_put(body, "]");
}

/* The end of the longest block from `first` to at most `last` in which each hex digit has a range
 * of its own. */
static uint32_t block_end(uint32_t first, uint32_t last)
{
    uint32_t unit = 1;
    while (first % (unit * 16) == 0 && first + unit * 16 - 1 <= last)
        unit *= 16;
    uint32_t end = first | (unit * 16 - 1);
    return end <= last ? end : (last + 1) / unit * unit - 1;
}

/* Alternatives for uXXXX from `first` to `last`, each after `before`. */
static void put_code_units(struct moe_bytes *body, const char *before, uint32_t first,
                           uint32_t last)
{
    for (uint32_t end; first <= last; first = end + 1) {
        end = block_end(first, last);
        moe_put_or_text(body, "%s \"u\"", before);
        for (int shift = 12; shift >= 0; shift -= 4)
            put_hex_digit(body, first >> shift & 15, end >> shift & 15);
    }
}

/* Characters past U+FFFF, as pairs of surrogates. */
static void put_pairs(struct moe_bytes *body, const char *before, uint32_t first, uint32_t last)
{
    for (uint32_t end; first <= last; first = end + 1) {
        bool whole_rows = first % 0x400 == 0 && first + 0x3ff <= last;
        end = whole_rows ? (last + 1) / 0x400 * 0x400 - 1
                         : (uint32_t)moe_min((int)first | 0x3ff, (int)last);
        uint32_t last_high = 0xd7c0 + (end >> 10);
        for (uint32_t high = 0xd7c0 + (first >> 10), high_end; high <= last_high;
             high = high_end + 1) {
            struct moe_bytes start = {0};
            high_end = block_end(high, last_high);
            moe_put(&start, "%s \"u\"", before);
            for (int shift = 12; shift >= 0; shift -= 4)
                put_hex_digit(&start, high >> shift & 15, high_end >> shift & 15);
            moe_put(&start, " \"\\\\\"");
            put_code_units(body, moe_bytes_span(&start).text, 0xdc00 + first % 0x400,
                           0xdc00 + end % 0x400);
            body->failed |= start.failed;
            free(start.data);
        }
    }
}

/* Alternatives for what follows a backslash, each after `before`. An edge that takes only plain
 * ASCII gets none. */
static void put_escapes(struct moe_bytes *body, const char *before, struct edge edge, char quote)
{
    static const char meanings[] = "\b\f\n\r\t\\/\"'", letters[] = "bfnrt\\/\"'";
    if (!quote || !(takes_any(edge, 0, ' ' - 1) || takes_any(edge, 0x7f, MOE_LAST_CHARACTER) ||
                    takes_any(edge, '\\', '\\') || takes_any(edge, quote, quote)))
        return;
    for (int i = 0; meanings[i]; i++)
        if (takes_any(edge, meanings[i], meanings[i]) &&
            meanings[i] != (quote == '"' ? '\'' : '/')) {
            moe_put_or_text(body, "%s", before);
            moe_put_literal(body, moe_span_at(letters + i, 1));
        }
    uint32_t last;
    for (uint32_t first = 0; next_run(edge, &first, &last, 0xd7ff); first = last + 1)
        put_code_units(body, before, first, last);
    for (uint32_t first = 0xe000; next_run(edge, &first, &last, 0xffff); first = last + 1)
        put_code_units(body, before, first, last);
    for (uint32_t first = 0x10000; next_run(edge, &first, &last, MOE_LAST_CHARACTER);
         first = last + 1)
        put_pairs(body, before, first, last);
}

int moe_loop_rule(struct moe_ebnf *ebnf, const struct moe_automaton *automaton, int state,
                  char quote)
{
    const struct edge edge = {.automaton = automaton, .from = state, .to = state};
    struct moe_bytes body = {0};
    put_plain(&body, edge, quote);
    put_escapes(&body, " \"\\\\\"", edge, quote);
    return moe_ebnf_rule(ebnf, &body);
}

bool moe_is_final_loop(const struct moe_automaton *automaton, int state)
{
    for (int symbol = 0; symbol < automaton->symbols; symbol++) {
        int to = moe_automaton_next(automaton, state, symbol);
        if (to != MOE_NO_STATE && to != state)
            return false;
    }
    return automaton->accepts[state];
}

/* Whether `symbol` is the first on which the state leads to where it does. */
static bool begins_edge(const struct moe_automaton *automaton, int state, int symbol)
{
    int to = moe_automaton_next(automaton, state, symbol), earlier = 0;
    while (moe_automaton_next(automaton, state, earlier) != to)
        earlier++;
    return to != MOE_NO_STATE && earlier == symbol;
}

struct writer {
    struct moe_ebnf *ebnf;
    const struct moe_automaton *automaton;
    const struct moe_spelling *spelling;
    double least, most;
};

/* `next` has the rules that follow one more character, by their states. Those with 0 are left out.
 */
static void put_state(const struct writer *writer, struct moe_bytes *body, int state, int count,
                      const int *next)
{
    const struct moe_automaton *automaton = writer->automaton;
    for (int symbol = 0; count < writer->most && symbol < automaton->symbols; symbol++) {
        const struct edge edge = {.automaton = automaton,
                                  .from = state,
                                  .to = moe_automaton_next(automaton, state, symbol)};
        if (!begins_edge(automaton, state, symbol) || !next[edge.to])
            continue;
        if (put_plain(body, edge, writer->spelling->quote))
            moe_put_rule(body, next[edge.to]);
        struct moe_bytes escapes = {0};
        put_escapes(&escapes, "", edge, writer->spelling->quote);
        if (escapes.length)
            moe_put_or_text(body, " \"\\\\\" r%d r%d", moe_ebnf_rule(writer->ebnf, &escapes),
                            next[edge.to]);
    }
    if (automaton->accepts[state] && count >= writer->least)
        moe_put_or_literal(body, writer->spelling->close);
}

/* The rule for a run of the digits on which a state loops, or 0 if it has no such loop to cap. */
static int digits_rule(const struct writer *writer, int state)
{
    const struct edge loop = {.automaton = writer->automaton, .from = state, .to = state};
    struct moe_bytes body = {0};
    if (!writer->spelling->caps_digits || takes_any(loop, 0, '0' - 1) ||
        takes_any(loop, '9' + 1, MOE_LAST_CHARACTER) || !put_plain(&body, loop, 0)) {
        free(body.data);
        return 0;
    }
    moe_put_counts(&body, 0, MOE_MOST_DIGITS);
    return moe_ebnf_rule(writer->ebnf, &body);
}

/* Defines the rule of a state at which no length matters. `row` has those of all the states. */
static void define_state(const struct writer *writer, int state, int count, int *row)
{
    struct moe_bytes body = {0};
    int own = row[state], digits = digits_rule(writer, state);
    row[state] = digits ? 0 : own;
    put_state(writer, &body, state, count, row);
    row[state] = own;
    if (digits) {
        int rest = moe_ebnf_rule(writer->ebnf, &body);
        moe_put(&body, " r%d r%d", digits, rest);
    }
    moe_ebnf_define(writer->ebnf, own, &body);
}

/* XGrammar counts a repeat without copying it, if a literal follows. */
static bool is_counted(const struct writer *writer, int state)
{
    return writer->spelling->close.length > 0 && moe_is_final_loop(writer->automaton, state);
}

static void put_counted(const struct writer *writer, struct moe_bytes *body, int state, int count)
{
    int character = moe_loop_rule(writer->ebnf, writer->automaton, state, writer->spelling->quote);
    if (!character && count < writer->least)
        return;
    moe_put_or(body);
    if (character && count < writer->most) {
        moe_put_rule(body, character);
        moe_put_counts(body, fmax(writer->least - count, 0), writer->most - count);
    }
    moe_put_literal(body, writer->spelling->close);
}

static int size_of(const struct moe_automaton *automaton, int state)
{
    int characters = 0;
    for (int symbol = 0; symbol < automaton->symbols && automaton->cuts[symbol] < 0x80; symbol++)
        if (moe_automaton_next(automaton, state, symbol) != MOE_NO_STATE)
            characters +=
                moe_min((int)automaton->cuts[symbol + 1], 0x80) - (int)automaton->cuts[symbol];
    int ranges = 0;
    for (int symbol = 1; symbol < automaton->symbols; symbol++) {
        int to = moe_automaton_next(automaton, state, symbol);
        ranges += automaton->cuts[symbol] >= 0x80 && to != MOE_NO_STATE &&
                  to != moe_automaton_next(automaton, state, symbol - 1);
    }
    return moe_max(characters >= WIDE_CHARACTERS ? WIDE_SIZE : 1, ranges / RANGES_A_SIZE);
}

/* Whether no length is left to watch after `count` characters. */
static bool is_past_lengths(const struct writer *writer, int count)
{
    return isinf(writer->most) && count >= writer->least;
}

/* Marks in `rules`, by count and state, what a text can reach. Returns the first count at which
 * nothing is reached or no length matters, or -1 if the rules would be too many. */
static int mark_reached(const struct writer *writer, int *rules)
{
    const struct moe_automaton *automaton = writer->automaton;
    int count = 0, size = 0;
    rules[0] = true;
    for (bool goes_on = true; !is_past_lengths(writer, count); count++) {
        if (!goes_on || count > MOST_COUNT || size > MOST_SIZE)
            break;
        goes_on = false;
        for (int state = 0; state < automaton->states; state++) {
            if (!rules[count * automaton->states + state])
                continue;
            bool counted = is_counted(writer, state), is_last = counted || count >= writer->most;
            size += counted ? 1 : size_of(automaton, state);
            for (int symbol = 0; !is_last && symbol < automaton->symbols; symbol++) {
                int to = moe_automaton_next(automaton, state, symbol);
                if (to != MOE_NO_STATE)
                    rules[(count + 1) * automaton->states + to] = true;
                goes_on |= to != MOE_NO_STATE;
            }
        }
    }
    for (int state = 0; is_past_lengths(writer, count) && state < automaton->states; state++)
        size += size_of(automaton, state);
    if (count > MOST_COUNT || size > MOST_SIZE || size > writer->ebnf->size)
        return -1;
    writer->ebnf->size -= size;
    return count;
}

int moe_automaton_rule(struct moe_ebnf *ebnf, const struct moe_automaton *automaton,
                       const struct moe_spelling *spelling, double least, double most)
{
    const struct writer writer = {
        .ebnf = ebnf, .automaton = automaton, .spelling = spelling, .least = least, .most = most};
    int states = automaton->states;
    if (states == 0 || least > most)
        return 0;
    size_t rows = is_past_lengths(&writer, 0) ? 1 : MOST_COUNT + 2;
    int *rules = states <= MOST_SIZE ? calloc(rows * states, sizeof *rules) : NULL;
    int last = rules ? mark_reached(&writer, rules) : -1;
    struct moe_bytes body = {0};
    if (last >= 0 && is_past_lengths(&writer, last)) {
        int *row = rules + (size_t)last * states;
        for (int state = 0; state < states; state++)
            row[state] = ++ebnf->rules;
        for (int state = 0; state < states; state++)
            define_state(&writer, state, last, row);
    }
    for (int count = last - 1; count >= 0; count--)
        for (int state = 0, *row = rules + (size_t)count * states; state < states; state++) {
            if (row[state] && is_counted(&writer, state))
                put_counted(&writer, &body, state, count);
            else if (row[state])
                put_state(&writer, &body, state, count, row + states);
            row[state] = moe_ebnf_rule(ebnf, &body);
        }
    int start = last < 0 ? -1 : rules[0];
    free(rules);
    return start;
}
