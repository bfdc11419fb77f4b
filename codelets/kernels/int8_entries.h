/* A codebook's levels, for vectors. Entries are looked up in *pairs*, whose two numbers are the
 * halves of a word. A pair's low bits lie 16 bits apart in a block, so one mask takes both.
 *
 * A file that includes this has first included unpack.h. */
#pragma once

/* How many entries lie from a pair's first to its second. */
SPECIALIZED int pair_distance(const struct moe_book *book)
{
    return book->low.bits == 8 ? 2 : 1;
}

SPECIALIZED int first_of_pair(const struct moe_book *book, int pair)
{
    return 2 * pair - pair % pair_distance(book);
}

/* The pairs of the part from weight `first` on. */
SPECIALIZED void unpack_pairs(const struct moe_layout *layout, const struct block *block, int first,
                              words *pairs)
{
    const struct moe_book *book = &layout->book;
    const int values = book->values, bits = book->low.bits;
    EACH (pair, MOE_QUANT_BLOCK / values / 2) {
        int weight = first + first_of_pair(book, pair) * values;
        pairs[pair] =
            packed_bits(layout, block, book->low, weight, values, 4) & ((1U << bits) - 1) * 0x10001;
        if (!book->high.bits)
            continue;
        int other = weight + pair_distance(book) * values;
        pairs[pair] |= packed_number(layout, block, book->high, weight, values) << bits |
                       packed_number(layout, block, book->high, other, values) << (bits + 16);
    }
}

/* Word `i` of a part's levels. Call it for each word in turn, with the same `entries`: they are
 * looked up as they are needed, so few registers hold them. */
SPECIALIZED words coded_levels(const struct moe_layout *layout, const words *pairs, words signs,
                               int i, words entries[BLOCK_WORDS])
{
    const struct moe_book *book = &layout->book;
    EACH (pair, MOE_QUANT_BLOCK / book->values / 2) {
        int first = first_of_pair(book, pair);
        if (first * book->values == 4 * i)
            look_up_pair(book, &pairs[pair], &entries[first],
                         &entries[first + pair_distance(book)]);
    }
    return entry_levels(layout, entries[4 * i / book->values], signs, i);
}
