/* int8_weights.h's look_up_entries, for a set whose registers are too small to hold a codebook. A
 * load for each lane is faster than AVX2's gather, beside which other instructions cannot run. */
#pragma once

SPECIALIZED void look_up_entries(const struct moe_book *book, const words *numbers, int count,
                                 words *entries)
{
    EACH (i, count) {
        words found = {0};
        EACH (lane, LANES)
            found[lane] = moe_codebooks[(size_t)book->first + numbers[i][lane]];
        entries[i] = found;
    }
}
