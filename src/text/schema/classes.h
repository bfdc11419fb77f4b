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
