#include "text/tokenizer/vocab.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/data.h"
#include "base/names.h"
#include "base/yaml_tree.h"
#include "text/tokenizer/reading.h"

enum { MAX_TOKENS = 1 << 24 };

/* Returns NULL, and sets the error, unless the key holds a list of strings. */
static const struct moe_gguf_value *strings_at(const struct moe_vocab_reading *work,
                                               const char *key)
{
    const struct moe_gguf_value *list = moe_file_value(work->file, key);
    if (list && list->is_array && list->type == MOE_GGUF_STRING && list->count <= MAX_TOKENS)
        return list;
    moe_error_set(work->error, false, "%s is missing, or is not a list of at most %d strings", key,
                  MAX_TOKENS);
    return NULL;
}

size_t moe_vocab_strings_length(const struct moe_gguf_value *list)
{
    const uint8_t *at = list->data;
    size_t total = 0;
    for (size_t i = 0; i < list->count; i++)
        total += moe_gguf_next_string(&at).length;
    return total;
}

bool moe_vocab_flag(const struct moe_vocab_reading *work, const char *key, bool otherwise)
{
    double number = moe_gguf_number(moe_file_value(work->file, key), 0);
    return isnan(number) ? otherwise : number > 0;
}

/* Some converters give <|im_end|> and its kind the type of an ordinary added token. */
static bool looks_special(struct moe_span token)
{
    return token.length > 4 && memcmp(token.text, "<|", 2) == 0 &&
           memcmp(token.text + token.length - 2, "|>", 2) == 0;
}

bool moe_vocab_is_special(double type, struct moe_span spelling)
{
    return type == MOE_TOKEN_CONTROL || type == MOE_TOKEN_UNKNOWN || looks_special(spelling);
}

void moe_vocab_match_whole(struct moe_vocab *vocab, int32_t id)
{
    struct moe_span token = vocab->tokens[id];
    if (token.length == 0 || token.length > MOE_MAX_WHOLE_TOKEN)
        return;
    moe_table_add(&vocab->whole_tokens, token.text, token.length, id);
    vocab->whole_starts[(uint8_t)*token.text] = vocab->whole_lengths[token.length] = true;
}

/* A merge is "left right". One that names a missing token, or makes a special one, is unused. */
bool moe_vocab_read_merges(struct moe_vocab_reading *work)
{
    struct moe_vocab *vocab = work->vocab;
    const struct moe_gguf_value *list = strings_at(work, "tokenizer.ggml.merges");
    if (!list)
        return false;
    char *joined = moe_new(&work->passing, char, moe_vocab_strings_length(list), work->error);
    vocab->merges = moe_new(&vocab->arena, struct moe_merge, list->count, work->error);
    struct moe_table spellings; /* tokens as the file writes them */
    if (!joined || !vocab->merges ||
        !moe_table_init(&spellings, vocab->count, &work->passing, work->error) ||
        !moe_table_init(&vocab->merge_index, list->count, &vocab->arena, work->error))
        return false;
    const uint8_t *at = work->spellings->data;
    for (int32_t id = 0; id < vocab->count; id++) {
        struct moe_span spelling = moe_gguf_next_string(&at);
        moe_table_add(&spellings, spelling.text, spelling.length, id);
    }
    at = list->data;
    for (size_t rank = 0; rank < list->count; rank++) {
        struct moe_span rule = moe_gguf_next_string(&at);
        const char *space = rule.length ? memchr(rule.text + 1, ' ', rule.length - 1) : NULL;
        if (!space)
            return moe_fail(work->error, "merge %zu is not two tokens and a space", rank);
        size_t left = space - rule.text, right = rule.length - left - 1;
        memcpy(mempcpy(joined, rule.text, left), space + 1, right);
        struct moe_merge *merge = &vocab->merges[rank];
        merge->rank = (uint32_t)rank;
        merge->pair[0] = moe_table_find(&spellings, rule.text, left);
        merge->pair[1] = moe_table_find(&spellings, space + 1, right);
        merge->result = moe_table_find(&spellings, joined, left + right);
        if (merge->pair[0] >= 0 && merge->pair[1] >= 0 && merge->result >= 0 &&
            !vocab->tokens[merge->result].markup)
            moe_table_add(&vocab->merge_index, merge->pair, sizeof merge->pair, (int32_t)rank);
    }
    return true;
}

static bool prepare_tokens(struct moe_vocab_reading *work)
{
    struct moe_vocab *vocab = work->vocab;
    work->spellings = strings_at(work, "tokenizer.ggml.tokens");
    work->types = moe_file_value(work->file, "tokenizer.ggml.token_type");
    if (!work->spellings)
        return false;
    size_t count = work->spellings->count;
    if (work->types && work->types->count != count)
        return moe_fail(work->error, "there are %zu tokens but %zu token types", count,
                        work->types->count);
    vocab->count = (int32_t)count;
    memset(vocab->byte_tokens, -1, sizeof vocab->byte_tokens);
    work->text =
        moe_new(&vocab->arena, char, moe_vocab_strings_length(work->spellings), work->error);
    vocab->tokens = moe_new(&vocab->arena, struct moe_span, count, work->error);
    return work->text && vocab->tokens &&
           moe_table_init(&vocab->whole_tokens, count, &vocab->arena, work->error);
}

/* -1 unless the key holds a token's id. */
static int32_t optional_id(const struct moe_vocab_reading *work, const char *key)
{
    double number = moe_gguf_number(moe_file_value(work->file, key), 0);
    return number >= 0 && number < work->vocab->count ? (int32_t)number : -1;
}

static bool read_id(const struct moe_vocab_reading *work, const char *key, int32_t *id)
{
    const struct moe_gguf_value *value = moe_file_value(work->file, key);
    double number = moe_gguf_number(value, 0);
    *id = optional_id(work, key);
    return *id >= 0 || !value || number == -1 || number == UINT32_MAX ||
           moe_fail(work->error, "%s is %g, but there are %d tokens", key, number,
                    work->vocab->count);
}

static bool read_kind(struct moe_vocab_reading *work, const char *name)
{
    const char *path = moe_data_path("data/tokenizers.yaml", &work->passing, work->error);
    const struct moe_yaml *table = path ? moe_yaml_load(path, &work->passing, work->error) : NULL;
    if (!table || !moe_yaml_expect(table, MOE_YAML_MAP, "the tokenizers", work->error))
        return false;
    const struct moe_yaml *kind = moe_yaml_get(table, name);
    work->lists_merges = moe_yaml_holds(kind, moe_span_of("listed"));
    work->vocab->sentencepiece = work->lists_merges || moe_yaml_holds(kind, moe_span_of("scored"));
    char names[200] = "";
    moe_yaml_each (item, table)
        moe_list_add(names, sizeof names, item->key->text);
    return kind ||
           moe_fail(work->error, "tokenizer '%.40s' is not supported; these are: %s", name, names);
}

static bool read_vocab(struct moe_vocab_reading *work, const char *pretokenizer)
{
    struct moe_vocab *vocab = work->vocab;
    const char *kind = moe_file_text(work->file, "tokenizer.ggml.model");
    if (!kind || strcmp(kind, "none") == 0 || strcmp(kind, "no_vocab") == 0)
        return moe_fail(work->error, "the file has no vocabulary");
    if (!read_kind(work, kind) || !prepare_tokens(work) ||
        !read_id(work, "tokenizer.ggml.bos_token_id", &vocab->bos) ||
        !read_id(work, "tokenizer.ggml.eos_token_id", &vocab->eos) ||
        !read_id(work, "tokenizer.ggml.eot_token_id", &vocab->eot) ||
        !(vocab->sentencepiece ? moe_sentencepiece_read(work)
                               : moe_byte_level_read(work, pretokenizer)))
        return false;
    vocab->eom = optional_id(work, "tokenizer.ggml.eom_token_id");
    vocab->unknown = optional_id(work, "tokenizer.ggml.unknown_token_id");
    vocab->padding = optional_id(work, "tokenizer.ggml.padding_token_id");
    bool usual = vocab->sentencepiece || vocab->pretokenizer.add_bos;
    vocab->add_bos = vocab->bos >= 0 && moe_vocab_flag(work, "tokenizer.ggml.add_bos_token", usual);
    vocab->add_bos |= vocab->bos >= 0 && work->lists_merges; /* early files wrongly say no */
    return true;
}

struct moe_vocab *moe_vocab_read(const struct moe_file *file, const char *pretokenizer,
                                 struct moe_error *error)
{
    struct moe_vocab_reading work = {
        .vocab = moe_calloc(1, sizeof(struct moe_vocab), error), .file = file, .error = error};
    if (!work.vocab)
        return NULL;
    work.vocab->path = moe_arena_format(&work.vocab->arena, error, "%s", file->path);
    bool ok = work.vocab->path &&
              (read_vocab(&work, pretokenizer) || moe_fail_in(error, "%s", file->path));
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
    moe_pretokenizer_free(&vocab->pretokenizer);
    moe_arena_free(&vocab->arena);
    free(vocab);
}

/* A model's output may be padded past its vocabulary; those ids have no text. */
struct moe_span moe_decode(const struct moe_vocab *vocab, int32_t token)
{
    return token >= 0 && token < vocab->count ? vocab->tokens[token]
                                              : (struct moe_span){.text = ""};
}

int32_t moe_vocab_eos(const struct moe_vocab *vocab)
{
    return vocab->eos;
}

int32_t moe_vocab_bos(const struct moe_vocab *vocab, bool *required)
{
    if (required)
        *required = vocab->add_bos;
    return vocab->bos;
}
