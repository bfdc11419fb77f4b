#include "base/names.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

enum { COMPARED = 127 };

/* Over the first COMPARED bytes, with the last three rows of the table. An edit adds, drops or
 * changes a letter, or swaps two. */
static int edit_distance(const char *a, const char *b)
{
    int a_length = (int)strnlen(a, COMPARED), b_length = (int)strnlen(b, COMPARED);
    int rows[3][COMPARED + 1];
    for (int i = 0; i <= a_length; i++) {
        int *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        for (int j = 0; j <= b_length; j++) {
            row[j] = i && j ? moe_min(above[j - 1] + (a[i - 1] != b[j - 1]),
                                      moe_min(above[j], row[j - 1]) + 1)
                            : i + j;
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = moe_min(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

bool moe_is_slip(const char *typed, const char *name)
{
    enum { LETTERS_FOR_ONE_EDIT = 4, LETTERS_FOR_TWO_EDITS = 10 };
    int letters = (int)strlen(name);
    int edits = (letters >= LETTERS_FOR_ONE_EDIT) + (letters >= LETTERS_FOR_TWO_EDITS);
    return abs((int)strlen(typed) - letters) <= edits && edit_distance(typed, name) <= edits;
}

void moe_list_add(char *list, size_t size, const char *name)
{
    static const char more[] = ", ...";
    size_t used = strlen(list);
    if (strstr(list, more))
        return;
    if (used + 2 + strlen(name) + sizeof more > size)
        snprintf(list + used, size - used, "%s", more);
    else
        snprintf(list + used, size - used, "%s%s", used ? ", " : "", name);
}

void moe_hint_offer(struct moe_hint *hint, const char *name)
{
    int distance = edit_distance(hint->typed, name);
    if (hint->offered++ == 0 || distance < hint->distance) {
        hint->distance = distance;
        snprintf(hint->nearest, sizeof hint->nearest, "%s", name);
    }
    moe_list_add(hint->list, sizeof hint->list, name);
}

bool moe_hint_append(const struct moe_hint *hint, struct moe_error *error)
{
    int length = (int)strnlen(hint->typed, COMPARED);
    if (hint->offered && hint->distance <= moe_max(2, length / 3))
        moe_error_append(error, "; did you mean '%s'?", hint->nearest);
    else if (hint->offered)
        moe_error_append(error, "; the choices are %s", hint->list);
    return false;
}
