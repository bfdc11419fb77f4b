/* A byte-level BPE or SentencePiece vocabulary, read from a GGUF file's metadata. */
#pragma once

#include "base/span.h"
#include "loader/gguf.h"
#include "text/tokenizer/pretokenizer.h"

/* GGUF's token types, as far as they matter here. */
enum { MOE_TOKEN_NORMAL = 1, MOE_TOKEN_UNKNOWN, MOE_TOKEN_CONTROL, MOE_TOKEN_ADDED };

enum { MOE_MAX_WHOLE_TOKEN = 255 }; /* bytes in a token that is matched whole */

struct moe_merge {
    int32_t pair[2], result;
    uint32_t rank; /* the lowest merges first; SentencePiece's may be equal */
};

struct moe_vocab {
    struct moe_arena arena;
    const char *path;
    struct moe_span *tokens; /* plain bytes */
    int32_t count;
    int32_t bos, eos, eot, eom, unknown, padding; /* -1 where there is none */
    bool add_bos;
    bool sentencepiece; /* then there is no pre-tokenizer */
    bool space_prefix;  /* a space goes before each stretch of text between whole tokens */
    int32_t byte_tokens[256];
    struct moe_table pieces; /* what plain text may become, by its bytes; empty if not needed */
    struct moe_merge *merges;
    struct moe_table merge_index; /* from a pair */
    /* Special and added tokens are matched whole, before the text is split. */
    struct moe_table whole_tokens;
    bool whole_starts[256], whole_lengths[MOE_MAX_WHOLE_TOKEN + 1];
    struct moe_pretokenizer pretokenizer;
};

/* `pretokenizer` serves, with a warning, if the file needs one and names none. For NULL, such a
 * file is refused. */
struct moe_vocab *moe_vocab_read(const struct moe_file *file, const char *pretokenizer,
                                 struct moe_error *error);

/* The longest whole token at an offset of a span, or -1. */
int32_t moe_match_whole(const struct moe_vocab *vocab, struct moe_span span, size_t at);

/* As moe_match_whole, but only a control token counts. `vocab` may be NULL. */
int32_t moe_control_token_at(const struct moe_vocab *vocab, struct moe_span text, size_t at);

/* As moe_encode, for the output of a chat template, which writes its own BOS and its own spaces: as
 * in transformers, no BOS is added, and text that begins with a space gets no second one. Whole
 * tokens are looked for in `markup`: a copy of `prompt`, with 0xff for each byte of mere text. */
bool moe_encode_rendered(const struct moe_vocab *vocab, struct moe_span prompt, const char *markup,
                         struct moe_tokens *tokens, struct moe_error *error);

/* The printable character that stands for a byte in the file's tokens. */
int moe_byte_symbol(uint8_t byte);

void moe_vocab_close(struct moe_vocab *vocab);
