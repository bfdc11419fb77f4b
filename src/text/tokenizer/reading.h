/* What the readers of the two kinds of vocabulary share. */
#pragma once

#include "text/tokenizer/vocab.h"

/* When a reader starts, the vocabulary has its count and its ids, and room for its tokens. */
struct moe_vocab_reading {
    struct moe_vocab *vocab;
    const struct moe_file *file;
    const struct moe_gguf_value *spellings, *types; /* of the tokens; there may be no types */
    bool lists_merges;        /* the file has SentencePiece's symbols, but lists its merges */
    char *text;               /* room for the tokens' bytes: as much as the spellings take */
    struct moe_arena passing; /* freed when the reading ends */
    struct moe_error *error;
};

size_t moe_vocab_strings_length(const struct moe_gguf_value *list);

bool moe_vocab_flag(const struct moe_vocab_reading *work, const char *key, bool otherwise);

/* Whether a token's type or its spelling keeps it from plain text. */
bool moe_vocab_is_special(double type, struct moe_span spelling);

/* Makes the encoder match a token whole, once the token is in `vocab->tokens`. */
void moe_vocab_match_whole(struct moe_vocab *vocab, int32_t id);

bool moe_vocab_read_merges(struct moe_vocab_reading *work);

/* `pretokenizer` is as for moe_vocab_read. */
bool moe_byte_level_read(struct moe_vocab_reading *work, const char *pretokenizer);
bool moe_sentencepiece_read(struct moe_vocab_reading *work);
