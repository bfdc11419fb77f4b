#include <unistr.h>

#include "base/arith.h"
#include "text/grammar/nfa.h"
#include "text/grammar/values.h"

/* A bare key holds nothing that could end it in any style, and has no space at either end. */
#define KEY_CHARACTER(more) "[^\\x00-\\x1f" more "<>\"'=:,(){}\\[\\]]"
#define BARE_KEY "^" KEY_CHARACTER(" ") "(" KEY_CHARACTER("") "*" KEY_CHARACTER(" ") ")?$"

/* One way of writing a string. */
struct form {
    struct moe_span open;
    struct moe_spelling spelling;
    struct moe_span end; /* which a bare string cannot hold; may be empty */
    bool is_key;
};

/* What a string must satisfy. The lists hold patterns. */
struct terms {
    json_t *patterns, *formats, *forbidden;
    double least, most;
};

/* ---- Given strings ---- */

/* As Python's json.dumps writes it, with or without ensure_ascii. */
static void add_escaped(struct moe_bytes *text, struct moe_span string, char quote, bool only_ascii)
{
    static const char meanings[] = "\b\f\n\r\t\\", letters[] = "bfnrt\\";
    while (string.length > 0) {
        ucs4_t character;
        int length = u8_mbtouc(&character, (const uint8_t *)string.text, string.length);
        const char *meaning = character && length == 1 ? strchr(meanings, *string.text) : NULL;
        if (meaning || character == (ucs4_t)quote)
            moe_put(text, "\\%c", meaning ? letters[meaning - meanings] : quote);
        else if (character > 0xffff && only_ascii)
            moe_put(text, "\\u%04x\\u%04x", 0xd7c0 + (character >> 10), 0xdc00 + character % 0x400);
        else if (character < ' ' || (character > 0x7e && only_ascii))
            moe_put(text, "\\u%04x", character);
        else
            moe_bytes_add(text, moe_span_at(string.text, length));
        string = moe_span_from(string, length);
    }
}

static bool can_hold(const struct form *form, struct moe_span string)
{
    if (form->end.length > 0 &&
        memmem(string.text, string.length, form->end.text, form->end.length))
        return false;
    return form->spelling.quote || !memchr(string.text, *MOE_CONTROL_MARK, string.length);
}

static void put_given(struct moe_bytes *body, const struct form *form, struct moe_span string)
{
    size_t last_length = 0;
    for (int only_ascii = 0; only_ascii <= 1 && can_hold(form, string); only_ascii++) {
        struct moe_bytes text = {0};
        moe_bytes_add(&text, form->open);
        if (form->spelling.quote)
            add_escaped(&text, string, form->spelling.quote, only_ascii);
        else
            moe_bytes_add(&text, string);
        moe_bytes_add(&text, form->spelling.close);
        if (!only_ascii || text.length != last_length)
            moe_put_or_literal(body, moe_bytes_span(&text));
        last_length = text.length;
        body->failed |= text.failed;
        free(text.data);
    }
}

/* ---- Terms ---- */

/* A new pattern that finds `text`, between two anchors that may be empty. */
static json_t *pattern_for(const char *before, struct moe_span text, const char *after)
{
    struct moe_bytes pattern = {0};
    moe_put(&pattern, "%s", before);
    for (size_t i = 0; i < text.length; i++)
        if ((uint8_t)text.text[i] < 0x80)
            moe_put(&pattern, "\\x%02x", text.text[i]);
        else
            moe_put(&pattern, "%c", text.text[i]);
    moe_put(&pattern, "%s", after);
    json_t *string = pattern.failed ? NULL : json_stringn(pattern.data, pattern.length);
    free(pattern.data);
    return string;
}

/* From a `not` that has one pattern, enum or const, and no other keyword but a type. */
static void add_forbidden(json_t *forbidden, const json_t *negated)
{
    const json_t *only = json_object_get(negated, "const"), *all = json_object_get(negated, "enum");
    if (!(moe_schema_types(negated) & MOE_JSON_STRING) ||
        json_object_size(negated) != 1U + (json_object_get(negated, "type") != NULL))
        return;
    json_array_append(forbidden, json_object_get(negated, "pattern"));
    for (size_t i = 0; i < (only ? 1 : json_array_size(all)); i++) {
        const json_t *value = only ? only : json_array_get(all, i);
        if (json_is_string(value))
            json_array_append_new(forbidden, pattern_for("^", moe_json_span(value), "$"));
    }
}

/* A term that finds no memory is left to the check of the finished value. */
static struct terms terms_of(const json_t *clauses)
{
    const struct terms terms = {.patterns = json_array(),
                                .formats = json_array(),
                                .forbidden = json_array(),
                                .least = moe_clauses_least(clauses, "minLength"),
                                .most = moe_clauses_most(clauses, "maxLength")};
    moe_json_each (clause, clauses) {
        const char *format =
            moe_format_pattern(json_string_value(json_object_get(clause, "format")));
        json_array_append(terms.patterns, json_object_get(clause, "pattern"));
        json_array_append_new(terms.formats, json_string(format));
        add_forbidden(terms.forbidden, json_object_get(clause, "not"));
    }
    return terms;
}

/* ---- Rules. Each is -1 if it would be too large, and does not hold the form's opening. ---- */

/* Adds the terms to `nfa`, and frees that. Lengths that a pattern states move into `terms`. */
static bool make_automaton(struct moe_automaton *automaton, struct moe_ebnf *ebnf,
                           struct moe_nfa *nfa, struct terms *terms, const struct form *form)
{
    nfa->scanned = ebnf->scanned;
    moe_json_each (item, terms->patterns) {
        struct moe_span pattern = moe_json_span(item);
        if (!moe_nfa_add_run(nfa, pattern, &terms->least, &terms->most))
            moe_nfa_add(nfa, pattern, false);
    }
    moe_json_each (format, terms->formats)
        moe_nfa_add(nfa, moe_json_span(format), false);
    moe_json_each (pattern, terms->forbidden)
        moe_nfa_add(nfa, moe_json_span(pattern), true);
    if (form->end.length > 0) {
        json_t *pattern = pattern_for("", form->end, "");
        nfa->failed |= !pattern;
        moe_nfa_add(nfa, moe_json_span(pattern), true);
        json_decref(pattern);
    }
    if (form->is_key)
        moe_nfa_add(nfa, moe_span_of(BARE_KEY), false);
    ebnf->scanned = nfa->scanned;
    bool ok = moe_nfa_automaton(automaton, nfa, &ebnf->work);
    moe_nfa_free(nfa);
    return ok;
}

/* A count and the search for a bare string's end would multiply each other's states. So characters
 * are counted only up to the first one that may begin the end, which is mostly '<'. */
static int counted_until_end_rule(struct moe_ebnf *ebnf, struct terms terms,
                                  const struct form *form)
{
    const struct moe_span first = {.text = form->end.text, .length = 1};
    struct moe_automaton before = {0}, after = {0};
    struct moe_nfa without = {0}, beginning = {0};
    json_t *anywhere = pattern_for("", first, ""), *at_start = pattern_for("^", first, "");
    moe_nfa_add(&without, moe_json_span(anywhere), true);
    moe_nfa_add(&beginning, moe_json_span(at_start), false);
    bool ok = make_automaton(&before, ebnf, &without, &terms, form);
    ok = make_automaton(&after, ebnf, &beginning, &terms, form) && ok && anywhere && at_start &&
         before.states == 1 && after.states > 1;
    int counted =
        ok ? moe_automaton_rule(ebnf, &before, &form->spelling, terms.least, terms.most) : -1;
    int rest = counted > 0 ? moe_automaton_rule(ebnf, &after, &form->spelling, 0, INFINITY) : -1;
    int character = rest > 0 ? moe_loop_rule(ebnf, &before, 0, 0) : 0;
    struct moe_bytes body = {0};
    if (character) {
        moe_put(&body, " r%d | r%d", counted, character);
        moe_put_counts(&body, 0, terms.most - 1);
        moe_put_literal(&body, first);
        moe_put_rule(&body, rest + 1); /* the state after that character */
    }
    json_decref(anywhere);
    json_decref(at_start);
    moe_arena_free(&before.arena);
    moe_arena_free(&after.arena);
    return character ? moe_ebnf_rule(ebnf, &body) : -1;
}

/* Gives up the longest length, and then the shortest, where they would take too many rules. */
static int rule_with_lengths(struct moe_ebnf *ebnf, struct terms terms, const struct form *form,
                             bool widens)
{
    struct moe_automaton automaton = {0};
    struct moe_spelling spelling = form->spelling;
    spelling.caps_digits = json_array_size(terms.formats) && !json_array_size(terms.patterns);
    int rule = -1;
    if (make_automaton(&automaton, ebnf, &(struct moe_nfa){.widens = widens}, &terms, form)) {
        rule = moe_automaton_rule(ebnf, &automaton, &spelling, terms.least, terms.most);
        if (rule < 0 && form->end.length > 0)
            rule = counted_until_end_rule(ebnf, terms, form);
        if (rule < 0 && isfinite(terms.most))
            rule = moe_automaton_rule(ebnf, &automaton, &spelling, terms.least, INFINITY);
        if (rule < 0 && terms.least > 0)
            rule = moe_automaton_rule(ebnf, &automaton, &spelling, 0, INFINITY);
    }
    moe_arena_free(&automaton.arena);
    return rule;
}

/* XGrammar's own search for tags is faster than an automaton's rules. */
static int any_bare_string_rule(struct moe_ebnf *ebnf, const struct form *form)
{
    struct moe_bytes body = {0};
    moe_put(&body, " TagDispatch(loop_after_dispatch=false, excludes=(");
    moe_put_literal(&body, moe_span_of(MOE_CONTROL_MARK));
    if (form->end.length > 0) {
        moe_put(&body, ",");
        moe_put_literal(&body, form->end);
    }
    moe_put(&body, "))");
    int text = moe_ebnf_rule(ebnf, &body);
    moe_put_rule(&body, text);
    moe_put_literal(&body, form->spelling.close);
    return moe_ebnf_rule(ebnf, &body);
}

/* Never returns -1. With no term to compile, the work is small, and is done whatever is left. */
static int plain_rule(struct moe_ebnf *ebnf, double least, double most, const struct form *form)
{
    enum { SPARE_WORK = 1000000, SPARE_SIZE = 200 };
    if (least == 0 && isinf(most) && !form->spelling.quote && !form->is_key)
        return any_bare_string_rule(ebnf, form);
    long work = ebnf->work.units, size = ebnf->size;
    ebnf->work.units = SPARE_WORK;
    ebnf->size = size > SPARE_SIZE ? size : SPARE_SIZE;
    int rule = rule_with_lengths(ebnf, (struct terms){.least = least, .most = most}, form, false);
    ebnf->work.units = work;
    ebnf->size = size < ebnf->size ? size : ebnf->size;
    ebnf->text.failed |= rule < 0;
    return moe_max(rule, 0);
}

/* What is given up here is left to the check of the finished value. */
static int rule_for_terms(struct moe_ebnf *ebnf, struct terms terms, const struct form *form)
{
    size_t patterns = json_array_size(terms.patterns), formats = json_array_size(terms.formats);
    int rule = -1;
    for (int widens = 0; widens <= 1 && rule < 0; widens++)
        if (patterns + formats + json_array_size(terms.forbidden) > 0)
            rule = rule_with_lengths(ebnf, terms, form, widens);
    if (rule <= 0 && patterns > 0 && formats > 0)
        terms.formats = NULL;
    else if (rule < 0 && patterns + formats > 0 && json_array_size(terms.forbidden) > 0)
        terms.forbidden = NULL;
    else
        return rule >= 0 ? rule : plain_rule(ebnf, terms.least, terms.most, form);
    return rule_for_terms(ebnf, terms, form);
}

static void put_any(struct moe_values *values, struct moe_bytes *body, const struct form *form,
                    const json_t *clauses)
{
    const struct terms terms = terms_of(clauses);
    struct moe_bytes key = {0};
    moe_put(&key, "string %d %d %.0f %.17g", form->spelling.quote, form->is_key,
            fmin(terms.least, 1e9), terms.most);
    moe_put_literal(&key, form->spelling.close);
    json_t *lists = json_pack("[ooo]", terms.patterns, terms.formats, terms.forbidden);
    moe_json_each (list, lists) {
        moe_put(&key, ";");
        moe_json_each (pattern, list)
            moe_put_literal(&key, moe_json_span(pattern));
    }
    key.failed |= !lists;
    values->ebnf.text.failed |= key.failed;
    int rule = key.failed ? 0 : moe_ebnf_recall(&values->ebnf, moe_bytes_span(&key));
    if (rule < 0)
        rule = moe_ebnf_remember(&values->ebnf, moe_bytes_span(&key),
                                 rule_for_terms(&values->ebnf, terms, form));
    if (rule) {
        moe_put_or_literal(body, form->open);
        moe_put_rule(body, rule);
    }
    json_decref(lists);
    free(key.data);
}

/* ---- Forms ---- */

/* No value holds a control token, so a close with one needs no search. */
static struct moe_span end_of(struct moe_span close)
{
    return memchr(close.text, *MOE_CONTROL_MARK, close.length) ? moe_span_of("")
                                                               : moe_span_trim(close);
}

int moe_string_rule(struct moe_values *values, const json_t *clauses, const json_t *literal,
                    enum moe_notation notation)
{
    const struct moe_value_style *style = values->style;
    struct form forms[] = {
        {.open = moe_span_of("\""), .spelling = {.quote = '"', .close = moe_span_of("\"")}},
        {.open = moe_span_of("'"), .spelling = {.quote = '\'', .close = moe_span_of("'")}}};
    int count = 1;
    if (notation == MOE_AS_BARE_KEY) {
        forms[0] =
            (struct form){.open = {.text = ""}, .spelling.close = {.text = ""}, .is_key = true};
    } else if (notation == MOE_AS_BARE_STRING || style->quote) {
        bool is_argument = notation == MOE_AS_BARE_STRING;
        struct moe_span close =
            is_argument ? moe_form_end(style->string_argument) : moe_span_of(style->quote);
        forms[0] = (struct form){.open = is_argument ? moe_span_of("") : close,
                                 .spelling.close = close,
                                 .end = end_of(close)};
    } else if (style->python && !style->string_argument) {
        count = 2;
    }
    struct moe_bytes body = {0};
    for (int i = 0; i < count; i++)
        if (literal)
            put_given(&body, &forms[i], moe_json_span(literal));
        else
            put_any(values, &body, &forms[i], clauses);
    return moe_ebnf_rule(&values->ebnf, &body);
}
