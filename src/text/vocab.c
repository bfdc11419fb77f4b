#include "text/vocab.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

enum { MAX_TOKENS = 1 << 24, SYMBOLS = 256 + 68 };

struct reading {
    struct moe_vocab *vocab;
    const struct moe_gguf *file;
    struct moe_table spellings; /* tokens as the file writes them */
    struct moe_arena passing;
    int bytes[SYMBOLS]; /* for each symbol; -1 for a character that is none */
    struct moe_error *error;
};

/* Printable Latin-1 stands for itself; the other 68 bytes take the code points from 256 on. */
int moe_byte_symbol(uint8_t byte)
{
    if (byte <= ' ')
        return 256 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 256 + 33 + (byte - 0x7f);
    return byte == 0xad ? SYMBOLS - 1 : byte;
}

/* Writes the bytes that a spelling stands for. Anything that is not a symbol stays as it is. */
static size_t unspell(const struct reading *work, struct moe_span spelling, char *out)
{
    const uint8_t *text = (const uint8_t *)spelling.text;
    size_t length = 0;
    for (size_t i = 0; i < spelling.length; i++) {
        bool pair = (text[i] & 0xe0) == 0xc0 && i + 1 < spelling.length;
        int symbol = pair ? (text[i] & 0x1f) << 6 | (text[i + 1] & 0x3f) : SYMBOLS;
        bool known = symbol < SYMBOLS && work->bytes[symbol] >= 0;
        out[length++] = (char)(known ? work->bytes[symbol] : text[i]);
        i += known;
    }
    return length;
}

static const struct moe_gguf_value *string_list(const struct reading *work, const char *key)
{
    const struct moe_gguf_value *list = moe_gguf_value(work->file, key);
    if (list && list->is_array && list->type == MOE_GGUF_STRING && list->count <= MAX_TOKENS)
        return list;
    moe_error_set(work->error, false, "%s is missing, or is not a list of at most %d strings", key,
                  MAX_TOKENS);
    return NULL;
}

static size_t total_length(const struct moe_gguf_value *list)
{
    const uint8_t *at = list->data;
    size_t total = 0;
    for (size_t i = 0; i < list->count; i++)
        total += moe_gguf_next_string(&at).length;
    return total;
}

/* Some converters give <|im_end|> and its kind the type of an ordinary added token. */
static bool looks_special(struct moe_span token)
{
    return token.length > 4 && memcmp(token.text, "<|", 2) == 0 &&
           memcmp(token.text + token.length - 2, "|>", 2) == 0;
}

static void add_token(struct reading *work, struct moe_span spelling, double type, char *text)
{
    struct moe_vocab *vocab = work->vocab;
    int32_t id = vocab->count++;
    struct moe_span *token = &vocab->tokens[id];
    moe_table_add(&work->spellings, spelling.text, spelling.length, id);
    bool special =
        type == MOE_TOKEN_CONTROL || type == MOE_TOKEN_UNKNOWN || looks_special(spelling);
    if (!special && type != MOE_TOKEN_ADDED) {
        *token = (struct moe_span){text, unspell(work, spelling, text)};
        if (token->length == 1 && vocab->byte_tokens[(uint8_t)*text] < 0)
            vocab->byte_tokens[(uint8_t)*text] = id;
        if (vocab->splitter.whole_words)
            moe_table_add(&vocab->pieces, text, token->length, id);
        return;
    }
    *token =
        (struct moe_span){memcpy(text, spelling.text, spelling.length), spelling.length, special};
    if (token->length > 0 && token->length <= MOE_MAX_WHOLE_TOKEN) {
        moe_table_add(&vocab->whole_tokens, text, token->length, id);
        vocab->whole_starts[(uint8_t)*text] = vocab->whole_lengths[token->length] = true;
    }
}

static bool read_tokens(struct reading *work)
{
    struct moe_vocab *vocab = work->vocab;
    const struct moe_gguf_value *list = string_list(work, "tokenizer.ggml.tokens");
    const struct moe_gguf_value *types = moe_gguf_value(work->file, "tokenizer.ggml.token_type");
    if (!list)
        return false;
    if (types && types->count != list->count)
        return moe_fail(work->error, "there are %zu tokens but %zu token types", list->count,
                        types->count);
    char *text = moe_new(&vocab->arena, char, total_length(list), work->error);
    vocab->tokens = moe_new(&vocab->arena, struct moe_span, list->count, work->error);
    size_t pieces = vocab->splitter.whole_words ? list->count : 0;
    if (!text || !vocab->tokens ||
        !moe_table_init(&vocab->pieces, pieces, &vocab->arena, work->error) ||
        !moe_table_init(&work->spellings, list->count, &work->passing, work->error) ||
        !moe_table_init(&vocab->whole_tokens, list->count, &vocab->arena, work->error))
        return false;
    const uint8_t *at = list->data;
    for (size_t id = 0; id < list->count; id++) {
        struct moe_span spelling = moe_gguf_next_string(&at);
        add_token(work, spelling, moe_gguf_number(types, id), text);
        text += spelling.length;
    }
    return true;
}

/* A merge is "left right". One that names a missing token, or makes a special one, never applies.
 */
static bool read_merges(struct reading *work)
{
    struct moe_vocab *vocab = work->vocab;
    const struct moe_gguf_value *list = string_list(work, "tokenizer.ggml.merges");
    if (!list)
        return false;
    char *joined = moe_new(&work->passing, char, total_length(list), work->error);
    vocab->merges = moe_new(&vocab->arena, struct moe_merge, list->count, work->error);
    if (!joined || !vocab->merges ||
        !moe_table_init(&vocab->merge_ranks, list->count, &vocab->arena, work->error))
        return false;
    const uint8_t *at = list->data;
    for (size_t rank = 0; rank < list->count; rank++) {
        struct moe_span rule = moe_gguf_next_string(&at);
        const char *space = rule.length ? memchr(rule.text + 1, ' ', rule.length - 1) : NULL;
        if (!space)
            return moe_fail(work->error, "merge %zu is not two tokens and a space", rank);
        size_t left = space - rule.text, right = rule.length - left - 1;
        memcpy(mempcpy(joined, rule.text, left), space + 1, right);
        struct moe_merge *merge = &vocab->merges[rank];
        merge->pair[0] = moe_table_find(&work->spellings, rule.text, left);
        merge->pair[1] = moe_table_find(&work->spellings, space + 1, right);
        merge->result = moe_table_find(&work->spellings, joined, left + right);
        if (merge->pair[0] >= 0 && merge->pair[1] >= 0 && merge->result >= 0 &&
            !vocab->tokens[merge->result].markup)
            moe_table_add(&vocab->merge_ranks, merge->pair, sizeof merge->pair, (int32_t)rank);
    }
    return true;
}

static bool read_id(const struct reading *work, const char *key, int32_t *id)
{
    const struct moe_gguf_value *value = moe_gguf_value(work->file, key);
    double number = moe_gguf_number(value, 0);
    bool valid = number >= 0 && number < work->vocab->count;
    *id = valid ? (int32_t)number : -1;
    return valid || !value || number == -1 || number == UINT32_MAX ||
           moe_fail(work->error, "%s is %g, but there are %d tokens", key, number,
                    work->vocab->count);
}

static bool read_flag(const struct reading *work, const char *key, bool otherwise)
{
    double number = moe_gguf_number(moe_gguf_value(work->file, key), 0);
    return isnan(number) ? otherwise : number > 0;
}

static bool read_vocab(struct reading *work, const char *default_splitter)
{
    struct moe_vocab *vocab = work->vocab;
    const char *kind = moe_gguf_text(work->file, "tokenizer.ggml.model");
    if (!kind || strcmp(kind, "none") == 0 || strcmp(kind, "no_vocab") == 0)
        return moe_fail(work->error, "the file has no vocabulary");
    if (strcmp(kind, "gpt2") != 0)
        return moe_fail(work->error, "tokenizer '%.40s' is not supported; gpt2 (byte-level BPE) is",
                        kind);
    const char *splitter = moe_gguf_text(work->file, "tokenizer.ggml.pre");
    if (!splitter || !*splitter) {
        splitter = default_splitter;
        moe_warn("%s has no tokenizer.ggml.pre; using the %s splitter", work->file->path, splitter);
    }
    memset(work->bytes, -1, sizeof work->bytes);
    memset(vocab->byte_tokens, -1, sizeof vocab->byte_tokens);
    for (int byte = 0; byte < 256; byte++)
        work->bytes[moe_byte_symbol((uint8_t)byte)] = byte;
    if (!moe_splitter_init(&vocab->splitter, splitter, work->error) || !read_tokens(work) ||
        !read_merges(work) || !read_id(work, "tokenizer.ggml.bos_token_id", &vocab->bos) ||
        !read_id(work, "tokenizer.ggml.eos_token_id", &vocab->eos) ||
        !read_id(work, "tokenizer.ggml.eot_token_id", &vocab->eot))
        return false;
    vocab->add_bos =
        vocab->bos >= 0 && read_flag(work, "tokenizer.ggml.add_bos_token", vocab->splitter.add_bos);
    return true;
}

struct moe_vocab *moe_vocab_read(const struct moe_gguf *file, const char *splitter,
                                 struct moe_error *error)
{
    struct reading work = {moe_calloc(1, sizeof(struct moe_vocab), error), file, .error = error};
    if (!work.vocab)
        return NULL;
    work.vocab->path = moe_arena_format(&work.vocab->arena, error, "%s", file->path);
    bool ok =
        work.vocab->path && (read_vocab(&work, splitter) || moe_fail_in(error, "%s", file->path));
    moe_arena_free(&work.passing);
    if (ok)
        return work.vocab;
    moe_vocab_close(work.vocab);
    return NULL;
}

void moe_vocab_close(struct moe_vocab *vocab)
{
    if (!vocab)
        return;
    moe_splitter_free(&vocab->splitter);
    moe_arena_free(&vocab->arena);
    free(vocab);
}

/* A model's output may be padded past its vocabulary; those ids have no text. */
struct moe_span moe_decode(const struct moe_vocab *vocab, int32_t token)
{
    return token >= 0 && token < vocab->count ? vocab->tokens[token] : (struct moe_span){""};
}

int32_t moe_vocab_bos(const struct moe_vocab *vocab, bool *required)
{
    if (required)
        *required = vocab->add_bos;
    return vocab->bos;
}
