/* Asks PCRE2 which characters a class holds, where that takes Unicode's tables. */
#pragma once

#include "base/bytes.h"

enum { MOE_MOST_CLASS_RANGES = 128 };

struct moe_characters {
    uint32_t first, last;
};

/* One class, escape or character of a pattern. */
struct moe_class {
    struct moe_span text;
    bool caseless;
    bool inverted; /* stands for the characters that the text does not match */
};

/* Fills `ranges` with the members up to `last`. Returns their number, or -1 if they are too many or
 * cannot be found. Takes time in proportion to `last`: some 10 ms for all of Unicode. */
int moe_class_ranges(const struct moe_class *class, uint32_t last,
                     struct moe_characters ranges[MOE_MOST_CLASS_RANGES]);

/* The code point that is `length` bytes of UTF-8. */
static inline int32_t moe_character_at(const char *text, int length)
{
    int32_t character = (uint8_t)*text & (length == 1 ? 0x7f : 0xff >> (length + 1));
    for (int i = 1; i < length; i++)
        character = character << 6 | (text[i] & 0x3f);
    return character;
}
