/* Text to tokens: whole tokens are picked out, and what lies between them is split and merged. */
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/list.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/sentencepiece.h"

struct encoding {
    const struct moe_vocab *vocab;
    struct moe_tokens *tokens;
    struct moe_bpe bpe;
    char *plain; /* text since the last whole token; a word may run across spans */
    size_t plain_length;
    const char *markup; /* for the output of a chat template: see moe_encode_rendered */
    struct moe_error *error;
};

bool moe_tokens_add(struct moe_tokens *tokens, int32_t id, struct moe_error *error)
{
    if (!moe_grow((void **)&tokens->ids, &tokens->capacity, tokens->count + 1, sizeof id))
        return moe_fail(error, "out of memory for %zu tokens", tokens->count + 1);
    tokens->ids[tokens->count++] = id;
    return true;
}

static bool encode_word(void *user, const char *word, size_t length)
{
    struct encoding *work = user;
    if (moe_interrupted())
        return moe_fail(work->error, "interrupted");
    int32_t id = work->vocab->pretokenizer.whole_words
                     ? moe_table_find(&work->vocab->pieces, word, length)
                     : -1;
    if (id >= 0)
        return moe_tokens_add(work->tokens, id, work->error);
    return moe_bpe_encode(&work->bpe, work->vocab, moe_span_at(word, length), work->tokens,
                          work->error);
}

static bool flush_plain(struct encoding *work)
{
    struct moe_span plain = {.text = work->plain, .length = work->plain_length};
    work->plain_length = 0;
    if (work->vocab->sentencepiece) /* its merges run across spaces, so the text is one word */
        return encode_word(work, plain.text, moe_sentencepiece_unmark(work->plain, plain.length));
    return moe_pretokenize(&work->vocab->pretokenizer, plain, encode_word, work, work->error);
}

int32_t moe_match_whole(const struct moe_vocab *vocab, struct moe_span span, size_t at)
{
    if (!vocab->whole_starts[(uint8_t)span.text[at]])
        return -1;
    for (size_t length = span.length - at < MOE_MAX_WHOLE_TOKEN ? span.length - at
                                                                : MOE_MAX_WHOLE_TOKEN;
         length > 0; length--) {
        if (!vocab->whole_lengths[length])
            continue;
        int32_t id = moe_table_find(&vocab->whole_tokens, span.text + at, length);
        if (id >= 0 && (span.markup || !vocab->tokens[id].markup))
            return id;
    }
    return -1;
}

int32_t moe_control_token_at(const struct moe_vocab *vocab, struct moe_span text, size_t at)
{
    text.markup = true;
    int32_t token = vocab && at < text.length ? moe_match_whole(vocab, text, at) : -1;
    return token >= 0 && vocab->tokens[token].markup ? token : -1;
}

static bool encode_span(struct encoding *work, struct moe_span span)
{
    struct moe_span searched =
        work->markup
            ? (struct moe_span){.text = work->markup, .length = span.length, .markup = true}
            : span;
    for (size_t at = 0; at < span.length;) {
        int32_t id = moe_match_whole(work->vocab, searched, at);
        if (id < 0) {
            if (work->plain_length == 0 && work->vocab->space_prefix &&
                !(work->markup && span.text[at] == ' '))
                work->plain[work->plain_length++] = ' ';
            work->plain[work->plain_length++] = span.text[at++];
            continue;
        }
        if (!flush_plain(work) || !moe_tokens_add(work->tokens, id, work->error))
            return false;
        at += work->vocab->tokens[id].length;
    }
    return true;
}

/* Whether the spans write BOS themselves, as a raw prompt may. */
static bool opens_with_bos(const struct moe_vocab *vocab, const struct moe_span *spans,
                           size_t count)
{
    return count > 0 && spans[0].markup && spans[0].length > 0 &&
           moe_match_whole(vocab, spans[0], 0) == vocab->bos;
}

static bool encode(struct encoding work, const struct moe_span *spans, size_t count)
{
    size_t total = work.vocab->space_prefix;
    for (size_t i = 0; i < count; i++)
        total = moe_size_add(total, spans[i].length);
    bool ok = (work.plain = moe_calloc(total, 1, work.error)) != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = encode_span(&work, spans[i]);
    ok = ok && flush_plain(&work);
    moe_bpe_free(&work.bpe);
    free(work.plain);
    return ok;
}

bool moe_encode(const struct moe_vocab *vocab, const struct moe_span *spans, size_t count,
                struct moe_tokens *tokens, struct moe_error *error)
{
    bool add_bos = vocab->add_bos && tokens->count == 0 && !opens_with_bos(vocab, spans, count);
    return (!add_bos || moe_tokens_add(tokens, vocab->bos, error)) &&
           encode((struct encoding){.vocab = vocab, .tokens = tokens, .error = error}, spans,
                  count);
}

bool moe_encode_rendered(const struct moe_vocab *vocab, struct moe_span prompt, const char *markup,
                         struct moe_tokens *tokens, struct moe_error *error)
{
    return encode(
        (struct encoding){.vocab = vocab, .tokens = tokens, .markup = markup, .error = error},
        &prompt, 1);
}
