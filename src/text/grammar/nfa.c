/* Each read_ function adds the nodes for the next piece of the pattern. Each takes the last node so
 * far, which has no edge yet, and returns the new last one. */
#include "text/grammar/nfa.h"

#include <ctype.h>
#include <unistr.h>

#include "base/arith.h"
#include "text/schema/regex.h"

enum { MOST_NODES = 8000, MOST_RANGES = 32000, MOST_LOOKAHEADS = 8, LONG_REPEAT = 16 };
enum { UNBOUNDED = -1, CLASS = -1 };

/* Scanning for one grammar's classes takes a fraction of a second. */
enum { MOST_SCANNED = 16 * MOE_LAST_CHARACTER };

/* The last character that is another case of one in ASCII, and the last that may have any case. */
enum { KELVIN_SIGN = 0x212a, LAST_CASED = 0x1ffff };

/* A class that has been looked up, and its ranges in the NFA. */
struct known_class {
    const char *text;
    size_t first_range, end_range;
};

struct reader {
    struct moe_nfa *nfa;
    const char *at, *end;
    int depth;
    bool widened;     /* the nodes allow more than the pattern does */
    bool unknown;     /* the syntax is not ECMAScript's, so the nodes mean nothing */
    bool branches;    /* there is a | outside all groups */
    const char *head; /* the end of the opening ^ and of the lookaheads that follow it, or NULL */
    struct moe_span lookaheads[MOST_LOOKAHEADS]; /* those, each from its = or ! to its ) */
    int lookahead_count;
    bool caseless;
    bool has_property; /* in the class that is being read */
    MOE_LIST(struct known_class) known;
};

static bool skip(struct reader *reader, const char *text)
{
    bool found =
        moe_span_begins(moe_span_at(reader->at, reader->end - reader->at), moe_span_of(text));
    reader->at += found ? strlen(text) : 0;
    return found;
}

static bool goes_on(const struct reader *reader)
{
    return reader->at < reader->end && !reader->unknown && !reader->nfa->failed;
}

static int add_node(struct moe_nfa *nfa)
{
    nfa->failed |=
        nfa->nodes.count >= MOST_NODES ||
        !moe_append(&nfa->nodes, (struct moe_nfa_node){.to = {MOE_NO_STATE, MOE_NO_STATE}});
    return (int)nfa->nodes.count - 1;
}

static void join(struct moe_nfa *nfa, int from, int to)
{
    if (!nfa->failed)
        nfa->nodes.items[from].to[nfa->nodes.items[from].to[0] != MOE_NO_STATE] = to;
}

/* An edge to a new node. Its characters are the ranges that were added from `first_range` on. */
static int add_edge(struct moe_nfa *nfa, int from, enum moe_edge_kind kind, size_t first_range)
{
    int to = add_node(nfa);
    if (!nfa->failed)
        nfa->nodes.items[from] =
            (struct moe_nfa_node){.kind = kind,
                                  .to = {to, MOE_NO_STATE},
                                  .first_range = (int)first_range,
                                  .range_count = (int)(nfa->ranges.count - first_range)};
    return to;
}

static int add_after(struct moe_nfa *nfa, int from)
{
    int node = add_node(nfa);
    join(nfa, from, node);
    return node;
}

static int add_any_text(struct moe_nfa *nfa, int from)
{
    join(nfa, add_edge(nfa, add_after(nfa, from), MOE_EDGE_NOT_IN, nfa->ranges.count), from);
    return add_after(nfa, from);
}

/* ---- Characters ---- */

static void add_range(struct moe_nfa *nfa, uint32_t first, uint32_t last)
{
    nfa->failed |= nfa->ranges.count >= MOST_RANGES ||
                   !moe_append(&nfa->ranges, (struct moe_characters){.first = first, .last = last});
}

/* For \d, \D, \w or \W. */
static void add_escaped_class(struct moe_nfa *nfa, char letter)
{
    bool is_inverse = isupper((unsigned char)letter), is_word = tolower(letter) == 'w';
    for (int first = 0, at = 0; at <= 0x80; at++) {
        bool is_member = (at >= '0' && at <= '9') ||
                         (is_word && (at == '_' || ((at | 32) >= 'a' && (at | 32) <= 'z')));
        if (is_member != is_inverse && at < 0x80)
            continue;
        if (first < at)
            add_range(nfa, first, at - 1);
        first = at + 1;
    }
    if (is_inverse)
        add_range(nfa, 0x80, MOE_LAST_CHARACTER);
}

/* Adds what properties and other cases bring to a class, whose ranges begin at `first_range`. If
 * that is too much, it is taken to hold whatever beyond ASCII lets it allow more. */
static void look_up_class(struct reader *reader, const char *text, size_t first_range, bool negated)
{
    struct moe_nfa *nfa = reader->nfa;
    const struct moe_class class = {.text = {.text = text, .length = reader->at - text},
                                    .caseless = reader->caseless,
                                    .inverted = negated};
    uint32_t last = reader->has_property ? MOE_LAST_CHARACTER : KELVIN_SIGN;
    for (size_t i = first_range; last == KELVIN_SIGN && i < nfa->ranges.count; i++)
        last = nfa->ranges.items[i].last < 0x80 ? last : LAST_CASED;
    struct moe_characters ranges[MOE_MOST_CLASS_RANGES];
    bool scans = !(nfa->widens && reader->has_property) && (nfa->scanned += last) <= MOST_SCANNED;
    int count = scans ? moe_class_ranges(&class, last, ranges) : -1;
    if (count < 0) {
        count = moe_class_ranges(&class, 0x7f, ranges);
        reader->widened = true;
        reader->unknown |= count < 0;
        if (!negated)
            add_range(nfa, 0x80, MOE_LAST_CHARACTER);
    }
    for (int i = 0; i < count; i++)
        add_range(nfa, ranges[i].first, ranges[i].last);
}

/* A repeat reads its class again for each copy, but looks it up once. */
static void complete_class(struct reader *reader, const char *text, size_t first_range,
                           bool negated)
{
    struct moe_nfa *nfa = reader->nfa;
    for (size_t i = 0; i < reader->known.count; i++) {
        const struct known_class *known = &reader->known.items[i];
        if (known->text != text)
            continue;
        for (size_t at = known->first_range; at < known->end_range; at++)
            add_range(nfa, nfa->ranges.items[at].first, nfa->ranges.items[at].last);
        return;
    }
    size_t first_added = nfa->ranges.count;
    look_up_class(reader, text, first_range, negated);
    nfa->failed |=
        !moe_append(&reader->known, (struct known_class){.text = text,
                                                         .first_range = first_added,
                                                         .end_range = nfa->ranges.count});
}

static int32_t read_hex(struct reader *reader, size_t digits)
{
    char text[9] = "";
    size_t length = strspn(reader->at, "0123456789abcdefABCDEF");
    digits = digits ? digits : length;
    reader->unknown |= length < digits || digits >= sizeof text;
    if (reader->unknown)
        return 0;
    memcpy(text, reader->at, digits);
    reader->at += digits;
    return (int32_t)strtol(text, NULL, 16);
}

static int32_t read_utf8(struct reader *reader)
{
    ucs4_t character;
    reader->at += u8_mbtouc(&character, (const uint8_t *)reader->at, reader->end - reader->at);
    return (int32_t)character;
}

/* Returns the character, or CLASS once it has added the ranges of an escape such as \d. */
static int32_t read_character(struct reader *reader)
{
    static const char letters[] = "btnfr", controls[] = "\b\t\n\f\r";
    if (!skip(reader, "\\") || !isalnum((unsigned char)*reader->at))
        return reader->at < reader->end ? read_utf8(reader) : 0;
    char letter = *reader->at++;
    if (strchr(letters, letter))
        return controls[strchr(letters, letter) - letters];
    if (letter == 'u' && skip(reader, "{")) {
        int32_t character = read_hex(reader, 0);
        reader->unknown |= !skip(reader, "}");
        return character;
    }
    if (letter == 'x' || letter == 'u')
        return read_hex(reader, letter == 'x' ? 2 : 4);
    if (letter == 'c' && isalpha((unsigned char)*reader->at))
        return *reader->at++ % 32;
    if (letter == '0' && !isdigit((unsigned char)*reader->at))
        return 0;
    if (letter == 'p' || letter == 'P') {
        reader->at += *reader->at == '{' ? strcspn(reader->at, "}") + 1 : 1;
        reader->has_property = true;
    } else if (strchr("dDwW", letter)) {
        add_escaped_class(reader->nfa, letter);
    } else {
        reader->unknown = true;
    }
    return CLASS;
}

/* A class, or one character. */
static int read_characters(struct reader *reader, int from)
{
    size_t first_range = reader->nfa->ranges.count;
    const char *text = reader->at;
    reader->has_property = false;
    bool in_class = skip(reader, "["), negated = in_class && skip(reader, "^");
    while (goes_on(reader) && !(in_class && skip(reader, "]"))) {
        int32_t first = read_character(reader), last = first;
        if (in_class && first != CLASS && *reader->at == '-' && reader->at[1] != ']' &&
            skip(reader, "-"))
            last = read_character(reader);
        if (first != CLASS)
            add_range(reader->nfa, first, last);
        if (!in_class)
            break;
    }
    if ((reader->caseless || reader->has_property) && !reader->unknown && !reader->nfa->failed)
        complete_class(reader, text, first_range, negated);
    return add_edge(reader->nfa, from, negated ? MOE_EDGE_NOT_IN : MOE_EDGE_IN, first_range);
}

/* ---- Groups and repeats ---- */

static int read_branches(struct reader *reader, int from);

/* Flags that open no group, and hold to the end of the one they are in. */
static bool skip_flags(struct reader *reader)
{
    bool caseless = reader->caseless;
    size_t length =
        moe_regex_flags(moe_span_at(reader->at, reader->end - reader->at), 'i', &caseless);
    if (!length || reader->at[length - 1] != ')')
        return false;
    reader->at += length;
    reader->caseless = caseless;
    return true;
}

static int read_group(struct reader *reader, int from, bool caseless)
{
    bool outside = reader->caseless;
    reader->caseless = caseless;
    reader->depth++;
    int last = read_branches(reader, from);
    reader->caseless = outside;
    reader->depth--;
    reader->unknown |= !skip(reader, ")");
    return last;
}

/* Only a lookahead at the very start can be held, as a term of its own. */
static int read_lookaround(struct reader *reader, const char *opening, int from)
{
    bool at_head =
        opening == reader->head && opening[2] != '<' && reader->lookahead_count < MOST_LOOKAHEADS;
    read_group(reader, add_node(reader->nfa), reader->caseless);
    reader->widened = true;
    if (at_head && !(*reader->at && strchr("?*+{", *reader->at))) {
        reader->lookaheads[reader->lookahead_count++] =
            moe_span_at(opening + 2, reader->at - opening - 3);
        reader->head = reader->at;
    }
    return from;
}

static int read_atom(struct reader *reader, int from)
{
    struct moe_nfa *nfa = reader->nfa;
    const char *opening = reader->at;
    if (skip(reader, "^") || skip(reader, "\\A"))
        return add_edge(nfa, from, MOE_EDGE_AT_START, nfa->ranges.count);
    if (skip(reader, "$") || skip(reader, "\\z"))
        return add_edge(nfa, from, MOE_EDGE_AT_END, nfa->ranges.count);
    if (skip(reader, "(?=") || skip(reader, "(?!") || skip(reader, "(?<=") || skip(reader, "(?<!"))
        return read_lookaround(reader, opening, from);
    if (skip(reader, "(?<") || skip(reader, "(?P<")) {
        reader->at += strcspn(reader->at, ">");
        reader->unknown |= !skip(reader, ">");
        return read_group(reader, from, reader->caseless);
    }
    if (skip_flags(reader))
        return from;
    if (*opening == '(') {
        bool caseless = reader->caseless;
        size_t flags = moe_regex_flags(moe_span_at(opening, reader->end - opening), 'i', &caseless);
        reader->at += flags ? flags : 1;
        reader->unknown |= *reader->at == '?' || *reader->at == '*';
        return read_group(reader, from, caseless);
    }
    if (skip(reader, "\\b") || skip(reader, "\\B")) {
        reader->widened = true;
        return from;
    }
    if (*opening == '\\' && opening[1] >= '1' && opening[1] <= '9') {
        reader->at += 1 + strspn(opening + 1, "0123456789");
        reader->widened = true;
        return add_any_text(nfa, from);
    }
    return read_characters(reader, from);
}

struct counts {
    long least, most;
};

static struct counts read_counts(struct reader *reader)
{
    struct counts counts = {.least = 1, .most = 1};
    char *end;
    if (skip(reader, "?")) {
        counts.least = 0;
    } else if (skip(reader, "*") || skip(reader, "+")) {
        counts = (struct counts){.least = reader->at[-1] == '+', .most = UNBOUNDED};
    } else if (*reader->at == '{' && isdigit((unsigned char)reader->at[1])) {
        counts.least = counts.most = strtol(reader->at + 1, &end, 10);
        if (*end == ',')
            counts.most = isdigit((unsigned char)*++end) ? strtol(end, &end, 10) : UNBOUNDED;
        if (*end != '}')
            return (struct counts){.least = 1, .most = 1};
        reader->at = end + 1;
    } else {
        reader->unknown |= *reader->at == '{'; /* PCRE2's releases differ on {,2} */
        return counts;
    }
    if (!skip(reader, "?"))
        reader->widened |= skip(reader, "+");
    return counts;
}

/* An atom with its counts. The atom is read again for each copy after the first. */
static int read_piece(struct reader *reader, int from)
{
    struct moe_nfa *nfa = reader->nfa;
    const char *atom = reader->at;
    int entry = add_node(nfa), last = read_atom(reader, entry);
    struct counts counts = read_counts(reader);
    if (nfa->widens && (counts.most >= LONG_REPEAT || counts.least >= LONG_REPEAT)) {
        counts = (struct counts){.least = counts.least < LONG_REPEAT ? counts.least : 1,
                                 .most = UNBOUNDED};
        reader->widened = true;
    }
    if (counts.most == 0)
        return from;
    const char *after = reader->at;
    long copies = counts.most == UNBOUNDED ? counts.least : counts.most;
    int exit = add_node(nfa);
    for (long copy = 0; (copy == 0 || copy < copies) && !nfa->failed; copy++) {
        if (copy > 0) {
            reader->at = atom;
            last = read_atom(reader, entry = add_node(nfa));
        }
        join(nfa, from, entry);
        if (copy >= counts.least)
            join(nfa, from, exit);
        from = last;
    }
    if (counts.most == UNBOUNDED)
        join(nfa, from, entry);
    join(nfa, from, exit);
    reader->at = after;
    return exit;
}

static int read_branches(struct reader *reader, int from)
{
    struct moe_nfa *nfa = reader->nfa;
    for (int exit = add_node(nfa);; from = add_after(nfa, from)) {
        int last = add_after(nfa, from);
        while (goes_on(reader) && *reader->at != '|' && *reader->at != ')')
            last = read_piece(reader, last);
        join(nfa, last, exit);
        if (!goes_on(reader) || !skip(reader, "|"))
            return exit;
        reader->branches |= reader->depth == 0;
    }
}

/* ---- Terms ---- */

/* `pattern` has been translated, and lies in a text that ends with a zero. One that is `anchored`
 * must match at the start. A forbidden pattern that was widened would forbid too much. */
static void add_term(struct moe_nfa *nfa, struct moe_span pattern, bool forbidden, bool anchored,
                     bool caseless)
{
    struct reader reader = {.nfa = nfa, .at = pattern.text, .end = pattern.text + pattern.length};
    reader.caseless = caseless;
    while (skip_flags(&reader))
        caseless = reader.caseless;
    reader.head = *reader.at == '^' ? reader.at + 1 : NULL;
    int start = add_node(nfa), first = add_node(nfa), last = read_branches(&reader, first);
    free(reader.known.items);
    bool at_start = reader.head && !reader.branches;
    join(nfa, anchored || at_start ? start : add_any_text(nfa, start), first);
    const struct moe_nfa_term term = {
        .start = start, .found = add_after(nfa, last), .forbidden = forbidden};
    if (reader.unknown || reader.at != reader.end || (forbidden && reader.widened))
        return;
    nfa->failed |= !moe_append(&nfa->terms, term);
    for (int i = 0; at_start && i < reader.lookahead_count; i++)
        add_term(nfa, moe_span_from(reader.lookaheads[i], 1), *reader.lookaheads[i].text == '!',
                 true, caseless);
}

void moe_nfa_add(struct moe_nfa *nfa, struct moe_span pattern, bool forbidden)
{
    struct moe_bytes text = {0};
    moe_regex_translate(pattern, &text);
    nfa->failed |= text.failed;
    add_term(nfa, moe_bytes_span(&text), forbidden, false, false);
    free(text.data);
}

bool moe_nfa_add_run(struct moe_nfa *nfa, struct moe_span pattern, double *least, double *most)
{
    struct moe_bytes text = {0};
    struct moe_nfa scratch = {.scanned = MOST_SCANNED};
    moe_regex_translate(pattern, &text);
    const char *start = moe_bytes_span(&text).text;
    struct reader reader = {.nfa = &scratch, .at = start, .end = start + text.length};
    skip_flags(&reader);
    bool is_run =
        skip(&reader, "^") && (*reader.at == '[' || (*reader.at == '\\' && reader.at[1] != 'b'));
    if (is_run)
        read_characters(&reader, add_node(&scratch));
    size_t class_end = reader.at - start;
    struct counts counts = read_counts(&reader);
    is_run = is_run && goes_on(&reader) && skip(&reader, "$") && reader.at == reader.end;
    if (is_run) {
        *least = fmax(*least, (double)counts.least);
        *most = counts.most == UNBOUNDED ? *most : fmin(*most, (double)counts.most);
        text.length = class_end;
        moe_bytes_add(&text, moe_span_of("*$"));
        add_term(nfa, moe_bytes_span(&text), false, false, false);
    }
    nfa->failed |= text.failed;
    moe_nfa_free(&scratch);
    free(reader.known.items);
    free(text.data);
    return is_run;
}

void moe_nfa_free(struct moe_nfa *nfa)
{
    free(nfa->nodes.items);
    free(nfa->ranges.items);
    free(nfa->terms.items);
}
