#include "text/chat/barring.h"

#include <ctype.h>
#include <math.h>

#include "base/arith.h"
#include "base/json.h"
#include "text/tokenizer/vocab.h"

enum { MOST_BYTES = 256, MOST_HEADER_TOKENS = 16 };

enum scope {
    ANYWHERE,
    IN_HEADER, /* of a channel's message */
    AT_START,  /* of the reply, where a token that only begins the text is barred too */
};

struct barred {
    struct moe_span text; /* of at most MOST_BYTES */
    enum scope scope;
};

struct moe_barring {
    const struct moe_syntax *syntax;
    const struct moe_vocab *vocab;
    bool has_begun; /* the reply has more than white space */
    int count;
    struct barred texts[];
};

static void add(struct moe_barring *barring, struct moe_span text, enum scope scope)
{
    text.length = text.length < MOST_BYTES ? text.length : MOST_BYTES;
    if (text.length > 0)
        barring->texts[barring->count++] = (struct barred){.text = text, .scope = scope};
}

static int count_texts(const struct moe_yaml *node)
{
    int count = 0;
    while (moe_yaml_nth(node, count))
        count++;
    return count;
}

static void add_each(struct moe_barring *barring, const struct moe_yaml *node, enum scope scope)
{
    for (int i = 0; moe_yaml_nth(node, i); i++)
        add(barring, moe_span_of(moe_yaml_nth(node, i)->text), scope);
}

/* A call with no tag is known by its form, up to the character after the tool's name. */
static bool add_bare_calls(struct moe_barring *barring, const json_t *tools,
                           struct moe_arena *arena, struct moe_error *error)
{
    const struct moe_yaml *form = barring->syntax->calls.form;
    const char *slot = form ? strstr(form->text, "$name") : NULL;
    if (!slot)
        return true;
    moe_json_each (tool, tools) {
        const json_t *function = json_object_get(tool, "function");
        const char *text = moe_arena_format(
            arena, error, "%.*s%s%.1s", (int)(slot - form->text), form->text,
            json_string_value(json_object_get(function, "name")), slot + strlen("$name"));
        if (!text)
            return false;
        add(barring, moe_span_of(text), ANYWHERE);
    }
    return true;
}

/* A model that is stopped at the last token of a tag writes a broken tag, and no answer. So a reply
 * may not start on a tag that takes several tokens. */
static void add_tags_in_pieces(struct moe_barring *barring)
{
    const struct moe_yaml *tag;
    for (int i = 0; (tag = moe_yaml_nth(barring->syntax->calls.open, i)); i++) {
        struct moe_span text = {.text = tag->text, .length = strlen(tag->text), .markup = true};
        if (*tag->text == '<' && moe_match_whole(barring->vocab, text, 0) < 0)
            add(barring, text, AT_START);
    }
}

struct moe_barring *moe_barring_new(const struct moe_syntax *syntax, const struct moe_vocab *vocab,
                                    const json_t *tools, struct moe_arena *arena,
                                    struct moe_error *error)
{
    const struct moe_call_syntax *calls = &syntax->calls;
    size_t most = 2 * count_texts(calls->open) + count_texts(calls->ignore) +
                  count_texts(syntax->preamble) + 1 + (calls->bare ? json_array_size(tools) : 0);
    struct moe_barring *barring =
        moe_arena_array(arena, 1, sizeof *barring + most * sizeof *barring->texts, error);
    if (!barring)
        return NULL;
    *barring = (struct moe_barring){.syntax = syntax, .vocab = vocab};
    add_each(barring, calls->bare ? NULL : calls->open, ANYWHERE);
    add_tags_in_pieces(barring);
    add_each(barring, calls->ignore, ANYWHERE);
    add_each(barring, syntax->preamble, IN_HEADER);
    /* Once the word for a recipient is written, no header without one can follow. */
    struct moe_span word = {.text = syntax->recipient ? syntax->recipient->text : ""};
    while (isalpha((unsigned char)word.text[word.length]))
        word.length++;
    add(barring, word, IN_HEADER);
    return !calls->bare || add_bare_calls(barring, tools, arena, error) ? barring : NULL;
}

static bool is_in_header(const struct moe_barring *barring, const struct moe_tokens *history)
{
    for (size_t back = 1; back <= history->count && back <= MOST_HEADER_TOKENS; back++) {
        struct moe_span text = moe_decode(barring->vocab, history->ids[history->count - back]);
        if (text.markup)
            return moe_yaml_holds(barring->syntax->channels.open, text);
    }
    return false;
}

/* The last MOST_BYTES of the history's text, or all of it, at the end of `buffer`. */
static struct moe_span tail_of(const struct moe_vocab *vocab, const struct moe_tokens *history,
                               char buffer[MOST_BYTES])
{
    size_t start = MOST_BYTES;
    for (size_t next = history->count; next > 0 && start > 0;) {
        struct moe_span text = moe_decode(vocab, history->ids[--next]);
        size_t length = text.length < start ? text.length : start;
        start -= length;
        memcpy(buffer + start, text.text + text.length - length, length);
    }
    return moe_span_at(buffer + start, MOST_BYTES - start);
}

static bool completes(struct moe_span tail, struct moe_span token, struct moe_span text)
{
    for (size_t written = 1; written < text.length && written <= tail.length; written++)
        if (moe_span_begins(token, moe_span_from(text, written)) &&
            memcmp(tail.text + tail.length - written, text.text, written) == 0)
            return true;
    return memmem(token.text, token.length, text.text, text.length) != NULL;
}

static bool begins(struct moe_span token, struct moe_span text)
{
    token = moe_span_trim(token);
    return token.length > 0 && moe_span_begins(text, token);
}

static bool bars(const struct barred *barred, struct moe_span tail, struct moe_span token)
{
    return barred->scope == AT_START ? begins(token, barred->text)
                                     : completes(tail, token, barred->text);
}

bool moe_barring_rejects(struct moe_barring *barring, const struct moe_tokens *history,
                         int32_t token, float *logits, int vocabulary)
{
    char buffer[MOST_BYTES];
    const struct moe_vocab *vocab = barring->vocab;
    struct moe_span tail = tail_of(vocab, history, buffer), text = moe_decode(vocab, token);
    const bool is_at[] = {[ANYWHERE] = true,
                          [IN_HEADER] = is_in_header(barring, history),
                          [AT_START] = !barring->has_begun};
    for (const struct barred *it = barring->texts; it < barring->texts + barring->count; it++) {
        if (!is_at[it->scope] || !bars(it, tail, text))
            continue;
        for (int32_t other = 0; other < vocabulary; other++)
            if (bars(it, tail, moe_decode(vocab, other)))
                logits[other] = -INFINITY;
        return true;
    }
    barring->has_begun |= moe_span_trim(text).length > 0;
    return false;
}
