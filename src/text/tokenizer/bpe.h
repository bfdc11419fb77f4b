/* Byte-pair encoding of one word, in time that follows its length, and in little memory. */
#pragma once

#include "text/tokenizer/vocab.h"

/* Working memory, kept from word to word. Starts as zeros. */
struct moe_bpe {
    struct moe_bpe_symbol *symbols;
    uint64_t *heap;
    size_t capacity, heap_count;
};

bool moe_bpe_encode(struct moe_bpe *bpe, const struct moe_vocab *vocab, struct moe_span word,
                    struct moe_tokens *tokens, struct moe_error *error);
void moe_bpe_free(struct moe_bpe *bpe);
