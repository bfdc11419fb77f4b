/* The pre-tokenizer: cuts text into the words within which BPE merges. */
#ifndef MOE_TEXT_SPLITTER_H
#define MOE_TEXT_SPLITTER_H

#include "base/error.h"

enum { MOE_MAX_PATTERNS = 2 };

struct moe_splitter {
    void *patterns[MOE_MAX_PATTERNS]; /* each cuts the pieces that the one before left */
    int count;
};

bool moe_splitter_init(struct moe_splitter *splitter, const char *name, struct moe_error *error);
void moe_splitter_free(struct moe_splitter *splitter);

typedef bool moe_word_fn(void *user, const char *word, size_t length);

/* The words cover the text exactly. A byte that is not UTF-8 is a word of its own. */
bool moe_split(const struct moe_splitter *splitter, struct moe_span text, moe_word_fn *on_word,
               void *user, struct moe_error *error);

#endif
