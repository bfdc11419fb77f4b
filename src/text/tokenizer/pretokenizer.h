/* The pre-tokenizer: cuts text into the words within which BPE merges. */
#pragma once

#include "base/error.h"

enum { MOE_MAX_PATTERNS = 8 };

struct moe_pretokenizer {
    void *patterns[MOE_MAX_PATTERNS]; /* each cuts the pieces that the one before left */
    int count;
    /* What else the pre-tokenizer's name says of the vocabulary. */
    bool whole_words; /* a word that is a token is taken as it is, whatever the merges make of it */
    bool add_bos;     /* unless the file says otherwise */
    bool nfc;         /* the text is put in Unicode's NFC first */
};

/* The names and their patterns are in data/pretokenizers.yaml. */
bool moe_pretokenizer_init(struct moe_pretokenizer *pretokenizer, const char *name,
                           struct moe_error *error);
void moe_pretokenizer_free(struct moe_pretokenizer *pretokenizer);

typedef bool moe_word_fn(void *user, const char *word, size_t length);

/* The words cover the text exactly, after any NFC. A byte that is not UTF-8 is a whole word. */
bool moe_pretokenize(const struct moe_pretokenizer *pretokenizer, struct moe_span text,
                     moe_word_fn *on_word, void *user, struct moe_error *error);
