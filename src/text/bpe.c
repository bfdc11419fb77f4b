#include "text/bpe.h"

#include <stdlib.h>

/* A linked list over the word's bytes. A symbol that was merged away has token -1. */
struct moe_bpe_symbol {
    int32_t token, previous, next;
};

/* The heap holds rank << 32 | place, so the best merge is the least, and the leftmost of equals. */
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

/* The rank of merging a symbol with the next, or -1. */
static int32_t rank_at(const struct moe_bpe *bpe, const struct moe_vocab *vocab, int32_t place)
{
    if (place < 0 || bpe->symbols[place].next < 0)
        return -1;
    int32_t pair[] = {bpe->symbols[place].token, bpe->symbols[bpe->symbols[place].next].token};
    return moe_table_find(&vocab->merge_ranks, pair, sizeof pair);
}

static void offer(struct moe_bpe *bpe, const struct moe_vocab *vocab, int32_t place)
{
    int32_t rank = rank_at(bpe, vocab, place);
    if (rank >= 0)
        push(bpe, (uint64_t)rank << 32 | (uint32_t)place);
}

static void merge_all(struct moe_bpe *bpe, const struct moe_vocab *vocab)
{
    while (bpe->heap_count > 0) {
        uint64_t entry = pop(bpe);
        int32_t rank = (int32_t)(entry >> 32), place = (int32_t)(uint32_t)entry;
        if (rank_at(bpe, vocab, place) != rank) /* a neighbour has merged since */
            continue;
        struct moe_bpe_symbol *left = &bpe->symbols[place], *right = &bpe->symbols[left->next];
        left->token = vocab->merges[rank].result;
        left->next = right->next;
        right->token = -1;
        if (left->next >= 0)
            bpe->symbols[left->next].previous = place;
        offer(bpe, vocab, left->previous);
        offer(bpe, vocab, place);
    }
}

static bool reserve(struct moe_bpe *bpe, size_t length, struct moe_error *error)
{
    if (length <= bpe->capacity)
        return true;
    if (length > INT32_MAX / 2)
        return moe_fail(error, "a word of %zu bytes is too long to tokenize", length);
    moe_bpe_free(bpe);
    bpe->symbols = moe_calloc(2 * length, sizeof *bpe->symbols, error);
    bpe->heap = moe_calloc(4 * length, sizeof *bpe->heap, error); /* a merge adds at most one net */
    bpe->capacity = bpe->symbols && bpe->heap ? 2 * length : 0;
    return bpe->capacity > 0;
}

bool moe_bpe_encode(struct moe_bpe *bpe, const struct moe_vocab *vocab, struct moe_span word,
                    struct moe_tokens *tokens, struct moe_error *error)
{
    if (!reserve(bpe, word.length, error))
        return false;
    int32_t length = (int32_t)word.length;
    for (int32_t i = 0; i < length; i++) {
        uint8_t byte = (uint8_t)word.text[i];
        if (vocab->byte_tokens[byte] < 0)
            return moe_fail(error, "%s has no token for the text's byte 0x%02x", vocab->path, byte);
        bpe->symbols[i] =
            (struct moe_bpe_symbol){vocab->byte_tokens[byte], i - 1, i + 1 < length ? i + 1 : -1};
    }
    for (int32_t i = 0; i < length; i++)
        offer(bpe, vocab, i);
    merge_all(bpe, vocab);
    for (int32_t i = 0; i < length; i++)
        if (bpe->symbols[i].token >= 0 && !moe_tokens_add(tokens, bpe->symbols[i].token, error))
            return false;
    return true;
}

void moe_bpe_free(struct moe_bpe *bpe)
{
    free(bpe->symbols);
    free(bpe->heap);
    *bpe = (struct moe_bpe){0};
}
