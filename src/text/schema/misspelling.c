#include "text/schema/misspelling.h"

#include <ctype.h>
#include <string.h>

#include "base/arith.h"
#include "base/names.h"

enum { MOST_BYTES = 32, SHORT_KEYWORD = 3, LONG_KEYWORD = 10 };

/* Extensions, and words that happen to be one letter from a keyword. */
static bool is_annotation(const char *key)
{
    static const char *const words[] = {"$type", "cost", "dtype", "href", "num", "when", "xtype"};
    for (int i = 0; i < MOE_COUNT(words); i++)
        if (strcmp(key, words[i]) == 0)
            return true;
    return *key == '_' || *key == '@' || (tolower((unsigned char)*key) == 'x' && key[1] == '-');
}

/* In lower case, with nothing between its words. */
static void fold(const char *name, char *folded)
{
    for (; *name; name++)
        if (!strchr("_- ", *name))
            *folded++ = (char)tolower((unsigned char)*name);
    *folded = '\0';
}

static bool swaps_neighbours(const char *a, const char *b)
{
    size_t at = 0;
    while (a[at] && a[at] == b[at])
        at++;
    return a[at] && b[at] && a[at] == b[at + 1] && a[at + 1] == b[at] &&
           strcmp(a + at + 2, b + at + 2) == 0;
}

bool moe_is_misspelling(const char *key, const char *keyword)
{
    if (strlen(key) >= MOST_BYTES || is_annotation(key))
        return false;
    char typed[MOST_BYTES] = "", meant[MOST_BYTES] = "";
    fold(key, typed);
    fold(keyword, meant);
    struct moe_hint hint = {.typed = typed};
    moe_hint_offer(&hint, meant);
    size_t length = strlen(meant);
    int slips = swaps_neighbours(typed, meant) ? 1 : hint.distance;
    return slips <= (length > SHORT_KEYWORD) + (length >= LONG_KEYWORD);
}
