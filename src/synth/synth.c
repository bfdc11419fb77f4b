/* Writes a recipe as a GGUF file, with seeded weights and a made-up vocabulary. loader/gguf.c shows
 * the file's layout. */
#include <errno.h>
#include <string.h>

#include "base/arith.h"
#include "base/random.h"
#include "synth/recipe.h"
#include "text/tokenizer/vocab.h"

struct writer {
    FILE *out;
    size_t written;
};

/* A failure stays in the stream, and is looked for once a chunk. */
static void put(struct writer *writer, const void *data, size_t bytes)
{
    writer->written += fwrite(data, 1, bytes, writer->out);
}

static void put_u32(struct writer *writer, uint32_t number)
{
    put(writer, &number, sizeof number);
}

static void put_u64(struct writer *writer, uint64_t number)
{
    put(writer, &number, sizeof number);
}

/* The string `first`, or "first<separator>second". */
static void put_joined(struct writer *writer, const char *first, char separator, const char *second)
{
    put_u64(writer, strlen(first) + (second ? 1 + strlen(second) : 0));
    put(writer, first, strlen(first));
    if (second) {
        put(writer, &separator, 1);
        put(writer, second, strlen(second));
    }
}

static void put_string(struct writer *writer, const char *text)
{
    put_joined(writer, text, 0, NULL);
}

static void put_key(struct writer *writer, const char *scope, const char *key,
                    enum moe_gguf_type type)
{
    put_joined(writer, scope, '.', key);
    put_u32(writer, type);
}

static void put_text(struct writer *writer, const char *scope, const char *key, const char *text)
{
    put_key(writer, scope, key, MOE_GGUF_STRING);
    put_string(writer, text);
}

static void put_integer(struct writer *writer, const char *scope, const char *key, uint32_t number)
{
    put_key(writer, scope, key, MOE_GGUF_U32);
    put_u32(writer, number);
}

static void put_numbers(struct writer *writer, const char *scope,
                        const struct moe_recipe_numbers *numbers)
{
    put_key(writer, scope, numbers->key, numbers->is_array ? MOE_GGUF_ARRAY : numbers->type);
    if (numbers->is_array) {
        put_u32(writer, numbers->type);
        put_u64(writer, numbers->count);
    }
    for (const double *value = numbers->values; value < numbers->values + numbers->count; value++)
        if (numbers->type == MOE_GGUF_F32)
            put(writer, &(float){(float)*value}, sizeof(float));
        else if (numbers->type == MOE_GGUF_BOOL)
            put(writer, &(uint8_t){(uint8_t)*value}, 1);
        else
            put_u32(writer, (uint32_t)*value);
}

static void put_padding(struct writer *writer)
{
    static const char zeros[MOE_GGUF_ALIGNMENT];
    put(writer, zeros, moe_round_up(writer->written, MOE_GGUF_ALIGNMENT) - writer->written);
}

/* ---- The vocabulary: the bytes, lower-case words by length, and an end-of-text token ---- */

#define TOKENIZER "tokenizer.ggml"

enum { VOCABULARY_KEYS = 7, LETTERS = 26, WORD_BYTES = 16 };

/* Word 0 is "aa". Each is an earlier word, or a letter, and one more letter. */
static void spell_word(int index, char *word)
{
    char reversed[WORD_BYTES];
    int length = 0;
    for (int rest = index + LETTERS + 1; rest > 0; rest = (rest - 1) / LETTERS)
        reversed[length++] = (char)('a' + (rest - 1) % LETTERS);
    while (length > 0)
        *word++ = reversed[--length];
    *word = '\0';
}

static void put_list(struct writer *writer, const char *key, enum moe_gguf_type type, int count)
{
    put_key(writer, TOKENIZER, key, MOE_GGUF_ARRAY);
    put_u32(writer, type);
    put_u64(writer, count);
}

static void put_vocabulary(struct writer *writer, const struct moe_recipe *recipe)
{
    int end = recipe->vocabulary - 1, words = end - 256;
    char word[WORD_BYTES];
    put_text(writer, TOKENIZER, "model", "gpt2");
    put_text(writer, TOKENIZER, "pre", recipe->pretokenizer);
    put_integer(writer, TOKENIZER, "bos_token_id", end);
    put_integer(writer, TOKENIZER, "eos_token_id", end);

    put_list(writer, "tokens", MOE_GGUF_STRING, recipe->vocabulary);
    for (int byte = 0; byte < 256; byte++) {
        int symbol = moe_byte_symbol((uint8_t)byte);
        const char narrow[] = {(char)symbol, 0};
        const char wide[] = {(char)(0xc0 | symbol >> 6), (char)(0x80 | (symbol & 0x3f)), 0};
        put_string(writer, symbol < 0x80 ? narrow : wide);
    }
    for (int i = 0; i < words; i++) {
        spell_word(i, word);
        put_string(writer, word);
    }
    put_string(writer, "<|endoftext|>");

    put_list(writer, "token_type", MOE_GGUF_I32, recipe->vocabulary);
    for (int id = 0; id <= end; id++)
        put_u32(writer, id == end ? MOE_TOKEN_CONTROL : MOE_TOKEN_NORMAL);

    put_list(writer, "merges", MOE_GGUF_STRING, words);
    for (int i = 0; i < words; i++) {
        spell_word(i, word);
        const char last[] = {word[strlen(word) - 1], 0};
        word[strlen(word) - 1] = '\0';
        put_joined(writer, word, ' ', last);
    }
}

/* ---- The header and the weights ---- */

static size_t tensor_bytes(const struct moe_recipe_tensor *tensor)
{
    return moe_round_up(moe_format_bytes(tensor->format, tensor->values), MOE_GGUF_ALIGNMENT);
}

/* Returns the bytes of tensor data that must follow. */
static size_t put_header(struct writer *writer, const struct moe_recipe *recipe)
{
    put(writer, "GGUF", 4);
    put_u32(writer, 3);
    put_u64(writer, recipe->tensor_count);
    put_u64(writer, 3 + VOCABULARY_KEYS + recipe->number_count +
                        (recipe->texts ? recipe->texts->count : 0));
    put_text(writer, "general", "architecture", recipe->architecture);
    put_text(writer, "general", "name", "synthetic weights");
    put_integer(writer, recipe->architecture, "block_count", recipe->layers);
    for (int i = 0; i < recipe->number_count; i++)
        put_numbers(writer, recipe->architecture, &recipe->numbers[i]);
    moe_yaml_each (item, recipe->texts)
        put_text(writer, recipe->architecture, item->key->text, item->value->text);
    put_vocabulary(writer, recipe);

    size_t offset = 0;
    for (size_t i = 0; i < recipe->tensor_count; i++) {
        const struct moe_recipe_tensor *tensor = &recipe->tensors[i];
        put_string(writer, tensor->name);
        put_u32(writer, tensor->rank);
        for (int axis = 0; axis < tensor->rank; axis++)
            put_u64(writer, tensor->extent[axis]);
        put_u32(writer, tensor->format->gguf_type);
        put_u64(writer, offset);
        offset += tensor_bytes(tensor);
    }
    put_padding(writer);
    return offset;
}

/* Drawing each weight would take minutes. So each tensor draws and encodes a pool of values, and is
 * then written as random draws of that pool's blocks. */
enum { POOL_VALUES = 1 << 17, CHUNK_VALUES = 1 << 18 };

struct drawing {
    uint64_t seed;
    size_t total_bytes;
    float values[POOL_VALUES];
    uint8_t pool[sizeof(float) * POOL_VALUES], chunk[sizeof(float) * CHUNK_VALUES];
};

/* Nearly normal: the sum of three uniform numbers, scaled to a deviation of 1. */
static double draw(uint64_t *seed)
{
    double sum = 0;
    for (int i = 0; i < 3; i++)
        sum += moe_random_unit(seed);
    return 2 * sum - 3;
}

static bool put_tensor(struct writer *writer, const struct moe_recipe_tensor *tensor,
                       struct drawing *work, struct moe_error *error)
{
    for (int i = 0; i < MOE_COUNT(work->values); i++)
        work->values[i] = (float)(tensor->mean + tensor->deviation * draw(&work->seed));
    moe_format_encode(tensor->format, work->values, POOL_VALUES, work->pool);
    size_t span = moe_format_bytes(tensor->format, MOE_QUANT_BLOCK); /* or a larger block */
    size_t spans = moe_format_bytes(tensor->format, POOL_VALUES) / span;
    size_t chunk = moe_format_bytes(tensor->format, CHUNK_VALUES);
    for (size_t left = moe_format_bytes(tensor->format, tensor->values); left > 0;) {
        size_t bytes = left < chunk ? left : chunk;
        for (size_t at = 0; at < bytes; at += span)
            memcpy(work->chunk + at, work->pool + moe_random(&work->seed) % spans * span, span);
        if (!moe_keep_going("writing", (double)writer->written / (double)work->total_bytes, error))
            return false;
        put(writer, work->chunk, bytes);
        if (ferror(writer->out))
            return moe_fail(error, "cannot write the model: %s", strerror(errno));
        left -= bytes;
    }
    put_padding(writer);
    return true;
}

bool moe_synth(const struct moe_synth_options *options, FILE *out, struct moe_error *error)
{
    struct moe_arena arena = {0};
    struct moe_recipe recipe;
    struct writer writer = {.out = out};
    struct drawing *work = moe_new(&arena, struct drawing, 1, error);
    bool ok = work && moe_recipe_load(&recipe, options, &arena, error);
    if (ok) {
        work->seed = options->seed;
        work->total_bytes = put_header(&writer, &recipe);
        work->total_bytes += writer.written;
    }
    for (size_t i = 0; ok && i < recipe.tensor_count; i++)
        ok = put_tensor(&writer, &recipe.tensors[i], work, error);
    moe_progress("writing", 1);
    moe_arena_free(&arena);
    return ok;
}
