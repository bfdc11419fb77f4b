/* Reads a byte-level BPE vocabulary: a printable character for each byte, and a list of merges. */
#include <string.h>

#include "text/tokenizer/reading.h"

enum { SYMBOLS = 256 + 68 };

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
static size_t unspell(const int bytes[SYMBOLS], struct moe_span spelling, char *out)
{
    const uint8_t *text = (const uint8_t *)spelling.text;
    size_t length = 0;
    for (size_t i = 0; i < spelling.length; i++) {
        bool pair = (text[i] & 0xe0) == 0xc0 && i + 1 < spelling.length;
        int symbol = pair ? (text[i] & 0x1f) << 6 | (text[i + 1] & 0x3f) : SYMBOLS;
        bool known = symbol < SYMBOLS && bytes[symbol] >= 0;
        out[length++] = (char)(known ? bytes[symbol] : text[i]);
        i += known;
    }
    return length;
}

static void read_tokens(struct moe_vocab_reading *work)
{
    int bytes[SYMBOLS]; /* for each symbol; -1 for a character that is none */
    memset(bytes, -1, sizeof bytes);
    for (int byte = 0; byte < 256; byte++)
        bytes[moe_byte_symbol((uint8_t)byte)] = byte;
    struct moe_vocab *vocab = work->vocab;
    const uint8_t *at = work->spellings->data;
    for (int32_t id = 0; id < vocab->count; id++) {
        struct moe_span spelling = moe_gguf_next_string(&at), *token = &vocab->tokens[id];
        char *text = work->text;
        work->text += spelling.length;
        double type = moe_gguf_number(work->types, id);
        bool special = moe_vocab_is_special(type, spelling);
        if (special || type == MOE_TOKEN_ADDED) {
            memcpy(text, spelling.text, spelling.length);
            *token = (struct moe_span){.text = text, .length = spelling.length, .markup = special};
            moe_vocab_match_whole(vocab, id);
            continue;
        }
        *token = moe_span_at(text, unspell(bytes, spelling, text));
        if (token->length == 1 && vocab->byte_tokens[(uint8_t)*text] < 0)
            vocab->byte_tokens[(uint8_t)*text] = id;
        if (vocab->pretokenizer.whole_words)
            moe_table_add(&vocab->pieces, text, token->length, id);
    }
}

bool moe_byte_level_read(struct moe_vocab_reading *work, const char *pretokenizer)
{
    struct moe_vocab *vocab = work->vocab;
    const char *named = moe_file_text(work->file, "tokenizer.ggml.pre");
    if (named && *named)
        pretokenizer = named;
    else if (!pretokenizer)
        return moe_fail(work->error,
                        "it has no tokenizer.ggml.pre, which says how to split text; convert it "
                        "again, or give -g a copy of its graph that has a text.splitter");
    else
        moe_warn("%s has no tokenizer.ggml.pre; using the %s pre-tokenizer", work->file->path,
                 pretokenizer);
    if (!moe_pretokenizer_init(&vocab->pretokenizer, pretokenizer, work->error) ||
        !moe_table_init(&vocab->pieces, vocab->pretokenizer.whole_words ? vocab->count : 0,
                        &vocab->arena, work->error))
        return false;
    vocab->pretokenizer.nfc =
        moe_vocab_flag(work, "tokenizer.ggml.normalizer.nfc", vocab->pretokenizer.nfc);
    read_tokens(work);
    return moe_vocab_read_merges(work);
}
