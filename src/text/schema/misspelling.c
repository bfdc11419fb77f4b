/* Tells a misspelt keyword from an annotation. */
#include <ctype.h>
#include <string.h>

#include "base/arith.h"
#include "base/names.h"
#include "text/schema/schema.h"

enum { MOST_BYTES = 32 };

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

bool moe_is_misspelling(const char *key, const char *keyword)
{
    if (strlen(key) >= MOST_BYTES || is_annotation(key))
        return false;
    char typed[MOST_BYTES] = "", meant[MOST_BYTES] = "";
    fold(key, typed);
    fold(keyword, meant);
    return moe_is_slip(typed, meant);
}
