#include "text/tokenizer/sentencepiece.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistr.h>

#include "base/arith.h"
#include "base/span.h"
#include "text/tokenizer/reading.h"

/* Finding a token's merges takes the square of its length, so these bound the time to load. */
enum { MAX_TOKEN_BYTES = MOE_MAX_WHOLE_TOKEN, MAX_TOTAL_BYTES = 1 << 24 };

enum { USUAL_BOS = 1, USUAL_EOS = 2, CODE_POINTS = 0x110000 };

size_t moe_sentencepiece_unmark(char *text, size_t length)
{
    static const char mark[] = {'\xe2', '\x96', '\x81'};
    size_t kept = 0;
    for (size_t at = 0; at < length; kept++) {
        bool marked = length - at >= sizeof mark && memcmp(text + at, mark, sizeof mark) == 0;
        text[kept] = (char)(marked ? ' ' : text[at]);
        at += marked ? sizeof mark : 1;
    }
    return kept;
}

static int character_size(const char *text, size_t length)
{
    return moe_max(moe_utf8_length(text, length), 1);
}

int32_t moe_sentencepiece_symbol(const struct moe_vocab *vocab, const char *text, size_t length,
                                 int *size)
{
    *size = character_size(text, length);
    int32_t id = moe_table_find(&vocab->pieces, text, *size);
    if (id >= 0)
        return id;
    ucs4_t code = CODE_POINTS + (uint8_t)*text;
    if (*size > 1)
        u8_mbtouc(&code, (const uint8_t *)text, *size);
    return vocab->count + (int32_t)code;
}

/* The byte that a spelling such as <0x0A> stands for, or -1. */
static int spelt_byte(struct moe_span spelling)
{
    const char *text = spelling.text;
    if (spelling.length != 6 || memcmp(text, "<0x", 3) != 0 || !isxdigit((uint8_t)text[3]) ||
        !isxdigit((uint8_t)text[4]) || text[5] != '>')
        return -1;
    return (int)strtol((char[]){text[3], text[4], 0}, NULL, 16);
}

static void add_token(struct moe_vocab_reading *work, int32_t id, struct moe_span spelling)
{
    struct moe_vocab *vocab = work->vocab;
    double type = moe_gguf_number(work->types, id);
    bool special = moe_vocab_is_special(type, spelling) || id == vocab->bos || id == vocab->eos ||
                   id == vocab->eot;
    char *text = memcpy(work->text, spelling.text, spelling.length);
    work->text += spelling.length;
    struct moe_span *token = &vocab->tokens[id];
    *token = (struct moe_span){.text = text, .length = spelling.length, .markup = special};
    int byte = spelt_byte(spelling);
    if (special) {
        moe_vocab_match_whole(vocab, id);
    } else if (byte >= 0) {
        *text = (char)byte;
        token->length = 1;
        if (vocab->byte_tokens[byte] < 0)
            vocab->byte_tokens[byte] = id;
    } else {
        token->length = moe_sentencepiece_unmark(text, spelling.length);
        /* A space in the text is a mark when it is merged, and a space when it is matched whole. */
        if (!memchr(spelling.text, ' ', spelling.length))
            moe_table_add(&vocab->pieces, text, token->length, id);
        if (type == MOE_TOKEN_ADDED && token->length == spelling.length)
            moe_vocab_match_whole(vocab, id);
    }
}

static bool read_tokens(struct moe_vocab_reading *work)
{
    struct moe_vocab *vocab = work->vocab;
    if (!moe_table_init(&vocab->pieces, vocab->count, &vocab->arena, work->error))
        return false;
    const uint8_t *at = work->spellings->data;
    for (int32_t id = 0; id < vocab->count; id++) {
        struct moe_span spelling = moe_gguf_next_string(&at);
        if (spelling.length > MAX_TOKEN_BYTES)
            return moe_fail(work->error,
                            "token %d has %zu bytes; a SentencePiece token may have %d", id,
                            spelling.length, MAX_TOKEN_BYTES);
        add_token(work, id, spelling);
    }
    return true;
}

/* A rank that falls as the score rises, and is equal for equal scores. A float's bits grow with its
 * magnitude, so positive scores count down from 2^31 - 1, and negative ones up from 2^31. */
static uint32_t rank_of(float score)
{
    uint32_t bits = 0; /* for both zeros */
    if (score != 0)
        memcpy(&bits, &score, sizeof bits);
    return score < 0 ? bits : INT32_MAX - bits;
}

/* The symbol for all of a text, which is one character or a token; else -1. */
static int32_t symbol_of(const struct moe_vocab *vocab, const char *text, size_t length)
{
    int size = character_size(text, length);
    return (size_t)size == length ? moe_sentencepiece_symbol(vocab, text, length, &size)
                                  : moe_table_find(&vocab->pieces, text, length);
}

/* Writes a merge for each way to cut a token into two symbols. Returns how many. */
static size_t list_merges(const struct moe_vocab *vocab, int32_t id, uint32_t rank,
                          struct moe_merge *merges)
{
    const char *text = vocab->tokens[id].text;
    size_t length = vocab->tokens[id].length, count = 0;
    if (length == 0 || moe_table_find(&vocab->pieces, text, length) != id)
        return 0;
    for (size_t cut = character_size(text, length); cut < length;
         cut += character_size(text + cut, length - cut)) {
        int32_t left = symbol_of(vocab, text, cut);
        int32_t right = left < 0 ? -1 : symbol_of(vocab, text + cut, length - cut);
        if (right >= 0)
            merges[count++] = (struct moe_merge){.pair = {left, right}, .result = id, .rank = rank};
    }
    return count;
}

/* `most` bounds the merges: a token has fewer of them than it has bytes. */
static bool derive_merges(struct moe_vocab_reading *work, const struct moe_gguf_value *scores,
                          size_t most)
{
    struct moe_vocab *vocab = work->vocab;
    vocab->merges = moe_new(&vocab->arena, struct moe_merge, most, work->error);
    if (!vocab->merges)
        return false;
    size_t count = 0;
    for (int32_t id = 0; id < vocab->count; id++) {
        double score = moe_gguf_number(scores, id);
        if (isnan(score))
            return moe_fail(work->error, "the score of token %d is not a number", id);
        count += list_merges(vocab, id, rank_of((float)score), vocab->merges + count);
    }
    if (!moe_table_init(&vocab->merge_index, count, &vocab->arena, work->error))
        return false;
    for (size_t i = 0; i < count; i++)
        moe_table_add(&vocab->merge_index, vocab->merges[i].pair, sizeof vocab->merges[i].pair,
                      (int32_t)i);
    return true;
}

/* A file that names no such token means SentencePiece's usual one, if that is special. */
static void default_id(const struct moe_vocab_reading *work, const char *key, int32_t usual,
                       int32_t *id)
{
    if (!moe_file_value(work->file, key) && moe_decode(work->vocab, usual).markup)
        *id = usual;
}

bool moe_sentencepiece_read(struct moe_vocab_reading *work)
{
    struct moe_vocab *vocab = work->vocab;
    vocab->space_prefix =
        moe_vocab_flag(work, "tokenizer.ggml.add_space_prefix", !work->lists_merges);
    if (work->lists_merges)
        return read_tokens(work) && moe_vocab_read_merges(work);
    const struct moe_gguf_value *scores = moe_file_value(work->file, "tokenizer.ggml.scores");
    if (!scores || !scores->is_array)
        return moe_fail(work->error, "tokenizer.ggml.scores is missing, or is not a list");
    if (scores->count != (size_t)vocab->count)
        return moe_fail(work->error, "there are %d tokens but %zu scores", vocab->count,
                        scores->count);
    size_t total = moe_vocab_strings_length(work->spellings);
    if (total > MAX_TOTAL_BYTES)
        return moe_fail(work->error,
                        "the tokens have %zu bytes in all; SentencePiece's may have %d", total,
                        MAX_TOTAL_BYTES);
    if (!read_tokens(work) || !derive_merges(work, scores, total))
        return false;
    default_id(work, "tokenizer.ggml.bos_token_id", USUAL_BOS, &vocab->bos);
    default_id(work, "tokenizer.ggml.eos_token_id", USUAL_EOS, &vocab->eos);
    return true;
}
