#include "text/tokenizer/bpe.h"

#include <stdlib.h>

#include "text/tokenizer/sentencepiece.h"

/* A longer word is merged in pieces, whose symbols and heap stay within a core's cache. */
enum { FIRST_WINDOW_BYTES = 8192 };

/* A linked list, in which a symbol's index is the offset of its first byte in the word. A symbol
 * that was merged away has token -1. From the vocabulary's count up, it is text that has no token.
 */
struct moe_bpe_symbol {
    int32_t token, previous, next;
};

/* The heap holds rank << 32 | index, so the best merge is the least, and the leftmost of equals. */
static void push(struct moe_bpe *bpe, uint64_t entry)
{
    size_t at = bpe->heap_count++;
    for (; at > 0 && entry < bpe->heap[(at - 1) / 2]; at = (at - 1) / 2)
        bpe->heap[at] = bpe->heap[(at - 1) / 2];
    bpe->heap[at] = entry;
}

static uint64_t pop(struct moe_bpe *bpe)
{
    uint64_t *heap = bpe->heap, least = heap[0], last = heap[--bpe->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < bpe->heap_count; at = child, child = 2 * at + 1) {
        child += child + 1 < bpe->heap_count && heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return least;
}

/* The merge of a symbol with the next, or NULL. */
static const struct moe_merge *merge_at(const struct moe_bpe *bpe, const struct moe_vocab *vocab,
                                        int32_t index)
{
    if (index < 0 || bpe->symbols[index].next < 0)
        return NULL;
    int32_t pair[] = {bpe->symbols[index].token, bpe->symbols[bpe->symbols[index].next].token};
    int32_t found = moe_table_find(&vocab->merge_index, pair, sizeof pair);
    return found < 0 ? NULL : &vocab->merges[found];
}

static void offer(struct moe_bpe *bpe, const struct moe_vocab *vocab, int32_t index)
{
    const struct moe_merge *merge = merge_at(bpe, vocab, index);
    if (merge)
        push(bpe, (uint64_t)merge->rank << 32 | (uint32_t)index);
}

static void merge_all(struct moe_bpe *bpe, const struct moe_vocab *vocab)
{
    while (bpe->heap_count > 0 && !moe_interrupted()) {
        uint64_t entry = pop(bpe);
        int32_t index = (int32_t)(uint32_t)entry;
        const struct moe_merge *merge = merge_at(bpe, vocab, index);
        if (!merge || merge->rank != entry >> 32) /* a neighbour has merged since */
            continue;
        struct moe_bpe_symbol *left = &bpe->symbols[index], *right = &bpe->symbols[left->next];
        left->token = merge->result;
        left->next = right->next;
        right->token = -1;
        if (left->next >= 0)
            bpe->symbols[left->next].previous = index;
        offer(bpe, vocab, left->previous);
        offer(bpe, vocab, index);
    }
}

static bool reserve(struct moe_bpe *bpe, size_t length, struct moe_error *error)
{
    if (length <= bpe->capacity)
        return true;
    if (length > INT32_MAX / 2)
        return moe_fail(error, "a word of %zu bytes is too long to tokenize", length);
    moe_bpe_free(bpe);
    bpe->symbols = moe_calloc(length, sizeof *bpe->symbols, error);
    bpe->heap = moe_calloc(2 * length, sizeof *bpe->heap, error); /* a merge pops 1, pushes 2 */
    bpe->capacity = bpe->symbols && bpe->heap ? length : 0;
    return bpe->capacity > 0;
}

/* The symbols before any merge: bytes, or SentencePiece's characters. */
static void link_symbols(struct moe_bpe *bpe, const struct moe_vocab *vocab, struct moe_span word)
{
    int32_t length = (int32_t)word.length;
    for (int32_t at = 0, previous = -1, size = 1; at < length; previous = at, at += size) {
        int32_t token = vocab->sentencepiece
                            ? moe_sentencepiece_symbol(vocab, word.text + at, length - at, &size)
                            : vocab->byte_tokens[(uint8_t)word.text[at]];
        bpe->symbols[at] = (struct moe_bpe_symbol){.token = token < 0 ? vocab->count : token,
                                                   .previous = previous,
                                                   .next = at + size < length ? at + size : -1};
    }
}

static bool add_bytes(const struct moe_vocab *vocab, const char *text, size_t length,
                      struct moe_tokens *tokens, struct moe_error *error)
{
    for (size_t i = 0; i < length; i++) {
        uint8_t byte = (uint8_t)text[i];
        if (vocab->byte_tokens[byte] < 0)
            return moe_fail(error, "%s has no token for the text's byte 0x%02x", vocab->path, byte);
        if (!moe_tokens_add(tokens, vocab->byte_tokens[byte], error))
            return false;
    }
    return true;
}

/* Merges all of `text`, which is not empty. */
static bool merge_text(struct moe_bpe *bpe, const struct moe_vocab *vocab, struct moe_span text,
                       struct moe_error *error)
{
    if (!reserve(bpe, text.length, error))
        return false;
    link_symbols(bpe, vocab, text);
    for (int32_t at = 0; at >= 0; at = bpe->symbols[at].next)
        offer(bpe, vocab, at);
    merge_all(bpe, vocab);
    return !moe_interrupted() || moe_fail(error, "interrupted");
}

static size_t end_of(const struct moe_bpe *bpe, size_t index, struct moe_span text)
{
    return bpe->symbols[index].next < 0 ? text.length : (size_t)bpe->symbols[index].next;
}

/* Symbols are a word's encoding if and only if each two neighbours, merged by themselves, stay
 * those two. So a word can be merged a window at a time. The next window starts at a symbol some
 * way before this one's end, and the two join if that symbol comes out again. `joined` says if all
 * did. */
static bool encode_in_windows(struct moe_bpe *bpe, const struct moe_vocab *vocab,
                              struct moe_span word, size_t window, bool *joined,
                              struct moe_tokens *tokens, struct moe_error *error)
{
    for (size_t shared_length = 0; word.length > 0;) {
        bool is_last = word.length <= window;
        struct moe_span text = {.text = word.text, .length = is_last ? word.length : window};
        if (!merge_text(bpe, vocab, text, error))
            return false;
        size_t at = 0, settled = is_last ? text.length : window - window / 8;
        size_t first_length = end_of(bpe, 0, text);
        *joined = first_length <= settled && (!shared_length || first_length == shared_length);
        if (!*joined)
            return true;
        for (size_t end; at < text.length && (end = end_of(bpe, at, text)) <= settled; at = end) {
            int32_t token = bpe->symbols[at].token;
            if (token < vocab->count ? !moe_tokens_add(tokens, token, error)
                                     : !add_bytes(vocab, text.text + at, end - at, tokens, error))
                return false;
        }
        shared_length = is_last ? 0 : end_of(bpe, at, text) - at;
        word = moe_span_at(word.text + at, word.length - at);
    }
    return true;
}

bool moe_bpe_encode(struct moe_bpe *bpe, const struct moe_vocab *vocab, struct moe_span word,
                    struct moe_tokens *tokens, struct moe_error *error)
{
    size_t count_before = tokens->count;
    bool joined = word.length == 0;
    for (size_t window = FIRST_WINDOW_BYTES; !joined; window *= 4) {
        tokens->count = count_before;
        if (!encode_in_windows(bpe, vocab, word, window, &joined, tokens, error))
            return false;
    }
    return true;
}

void moe_bpe_free(struct moe_bpe *bpe)
{
    free(bpe->symbols);
    free(bpe->heap);
    *bpe = (struct moe_bpe){0};
}
